//! `semel ddl` and `evolve`.

use super::*;

fn columns(world: &World, table: &str) -> String {
    let sql = format!(
        "SELECT attname || ' ' || format_type(atttypid, atttypmod) FROM pg_attribute
         WHERE attrelid = '{table}'::regclass AND attnum > 0 ORDER BY attnum"
    );
    world.db.rows(&sql).join(", ")
}

#[test]
fn ddl_prints_what_the_topic_needs_and_changes_nothing() {
    let world = mirroring("shop.orders", "", 1);
    world.configure("tables.'shop.orders'.deleted = 'deleted_at'");
    let order = |id: i64, mut fields: Value| {
        fields["id"] = id.into();
        Message::body(fields).key(id.to_string())
    };
    world.send([
        order(1, json!({ "totalPrice": 4, "code": 1, "never": null, "x\"; DROP TABLE y": [] })),
        order(2, json!({ "total_price": 4.5, "code": "A", "isPaid": true })),
        Message::body("broken"),
    ]);
    let printed = world.run_for_group(&["ddl"]);
    for warning in ["shop.orders.never has no type", "1 records cannot be mirrored"] {
        assert!(printed.stderr.contains(warning), "{}", printed.stderr);
    }
    world.db.execute(&printed.ok());
    assert_eq!(
        columns(&world, "shop.orders"),
        "id bigint, total_price numeric, code text, x\";_drop_table_y jsonb, \
         deleted_at timestamp with time zone, is_paid boolean"
    );

    world.send([order(3, json!({ "never": "now" }))]);
    world.consume();
    assert_all_contain(&failed(&world), &["no JSON object", "Add it, as `semel ddl` shows"]);
    let altered = world.run_for_group(&["ddl"]).ok();
    assert_eq!(altered, "ALTER TABLE \"shop\".\"orders\" ADD COLUMN \"never\" text;\n");
    world.db.execute(&altered);
    world.run_for_group(&["dead", "retry", "--all"]);
    assert_eq!(world.db.count("shop.orders"), 3);
    assert_eq!(world.run_for_group(&["ddl", "--json"]).json()["statements"], json!([]));
}

#[test]
fn two_hosts_create_a_table_for_each_new_topic_and_add_columns_within_the_limits() {
    let world = World::new("CREATE TABLE other (id int PRIMARY KEY)", 1);
    let name = &world.name;
    world.set("mirror = 'replica.{topic}'").set(&format!("topics = ['{name}.*']"));
    world.set("evolve = true").set("max_columns = 4").set("max_tables = 3");
    world.configure("kafka.topic.metadata.refresh.interval.ms = 500");
    let _hosts = [world.start(), world.start()];
    let send = |topic: &str, records: Vec<Message>| {
        world.kafka.create_topic(&format!("{name}.{topic}"), 4);
        world.kafka.send(&format!("{name}.{topic}"), records);
    };

    let noted = |n: i64| Message::body(json!({ "price": n, "note": "a" })).key(n.to_string());
    let prices = (0..200).map(|n| if n < 100 { price(&n.to_string(), n) } else { noted(n) });
    let wide = Message::body(json!({ "a": 1, "b": 1 })).key("wide");
    let system = Message::body(json!({ "xmin": 1 })).key("system");
    send(
        "price-list",
        [tombstone("early")].into_iter().chain(prices).chain([wide, system]).collect(),
    );
    let table = format!("replica.{name}_price_list");
    eventually_eq("the dead letters", || failed(&world).len(), 2);
    eventually_eq("the rows", || world.db.count(&table), 200);
    let mut found = Vec::from_iter(columns(&world, &table).split(", ").map(String::from));
    found.sort();
    assert_eq!(found, ["key text", "note text", "price numeric"]);

    send("stock", vec![Message::body(json!({ "n": 1 })).key(r#"{"siteId": 1, "sku": "a"}"#)]);
    eventually_eq(
        "the second table",
        || world.db.count("pg_tables WHERE schemaname = 'replica'"),
        2,
    );
    expect_rows(&world, &format!("replica.{name}_stock"), &["1|a|1"]);
    send("third", vec![price("a", 1)]);
    eventually_eq("the dead letters", || failed(&world).len(), 3);
    let limits = ["past `max_columns`", "past `max_columns`", "room under `max_tables`"];
    assert_all_contain(&failed(&world), &limits);
}

#[test]
fn test_and_a_dry_run_evolve_only_what_they_throw_away() {
    let world = mirroring("prices", "", 1);
    world.set("evolve = true").set("version = 'at'");
    let lines = [
        json!({ "$key": "a", "at": "2026-01-31T09:00:00Z" }),
        json!({ "$key": "a", "at": "2026-01-31T17:00:00+09:00" }),
        json!({ "$key": "b", "at": "2026-01-31T09:00:00Z", "tags": [1] }),
    ];
    for trial in world.trials("", &lines) {
        assert_eq!(outcomes(&trial), ["applied", "skipped", "applied"]);
        assert_eq!(
            trial["tables"]["prices"][1],
            json!({ "key": "b", "at": lines[2]["at"], "tags": [1] })
        );
    }
    world.run(&["test", &world.name, "events.jsonl"]).ok();
    let dry =
        world.run_for_group(&["replay", "--file", "events.jsonl", "--dry-run", "--json"]).json();
    assert_eq!(dry["tables"]["prices"]["inserts"], 2);
    assert_eq!(world.db.count("pg_tables WHERE tablename = 'prices'"), 0);
}

#[test]
fn nulls_use_up_no_column_and_a_version_in_digits_is_a_number() {
    let world = mirroring("prices", "", 1);
    world.set("evolve = true").set("version = 'v'").set("max_columns = 3");
    world.send([
        Message::body(json!({ "v": "9", "a": null, "b": null, "c": null })).key("k"),
        Message::body(json!({ "v": "10", "a@example.com": 1 })).key("k"),
    ]);
    world.consume();
    world.send([Message::body(json!({ "v": "11", "a@example.com": "x" })).key("k")]);
    world.consume();
    expect_rows(&world, "prices", &["k|10|1"]);
    assert_all_contain(&failed(&world), &["prices.a@example.com: the text"]);
    assert_eq!(world.db.count("semel.failed_event WHERE public_reason ~ 'example'"), 0);
}

#[test]
fn table_that_the_database_refuses_makes_a_dead_letter_and_stops_nothing() {
    let world = mirroring("taken", "CREATE TYPE taken AS ENUM ()", 1);
    world.set("evolve = true").send([price("a", 1)]);
    let host = world.start();
    world.drain();
    assert_all_contain(&failed(&world), &["`evolve` cannot create it"]);
    host.wait_for_log("already exists");
}
