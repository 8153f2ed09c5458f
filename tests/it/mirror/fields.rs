//! How a record's key and fields become a row.

use super::*;

#[test]
fn fields_go_to_their_columns_in_any_case_style_and_lose_nothing() {
    let world = mirroring("orders", "", 1);
    world.set("rename = { CUST = 'customer' }").set("exclude = ['debugInfo']");
    let schema = "CREATE TABLE orders (order_id bigint PRIMARY KEY, event_id text, event_type text,
        customer text, \"TotalPrice\" numeric(9,2), is_paid boolean, lines jsonb, note jsonb, tags text[],
        photo bytea, placed_at timestamptz, until timestamptz, own text DEFAULT 'kept')";
    let order = json!({
        "$key": "9007199254740993", "eventId": "same", "EVENT_TYPE": {"a": 1}, "cust": "é\"", "total-price": 12.30,
        "Is Paid": true, "lines": [{"n": 1}], "note": "5", "tags": ["a", null], "photo": "AP8=",
        "placedAt": "2026-01-31T18:30:00+09:00", "until": "infinity", "debug_info": 1, "unknown": null,
    });
    let later = json!({ "orderId": 2, "event_id": "same", "note": 5 });
    for trial in world.trials(schema, &[order, later]) {
        assert_eq!(outcomes(&trial), ["applied"; 2]);
        let rows = &trial["tables"]["orders"];
        assert_eq!((&rows[0]["order_id"], &rows[0]["note"]), (&json!(2), &json!(5)));
        let expected = json!({
            "order_id": 9_007_199_254_740_993_i64, "event_id": "same", "event_type": "{\"a\":1}", "customer": "é\"",
            "TotalPrice": "12.30", "is_paid": true, "lines": [{"n": 1}], "note": "5", "tags": ["a", null],
            "photo": "\\x00ff", "placed_at": "2026-01-31T09:30:00Z", "until": "infinity", "own": "kept",
        });
        assert_eq!(rows[1], expected);
    }
}

#[test]
fn record_that_would_lose_something_is_a_dead_letter_that_says_why() {
    let world = mirroring("items", "", 1);
    world.set("pause_window = 0");
    let schema = "CREATE TABLE items (id bigint PRIMARY KEY, user_id text, photo bytea, n int,
        twice int GENERATED ALWAYS AS (n * 2) STORED)";
    let wide = Value::from_iter((0..1_601).map(|n| (n.to_string(), Value::Null)));
    let cases = [
        (json!({ "$key": "1", "userName": "a" }), "no column for the field \"userName\""),
        (json!({ "$key": { "id": 2, "tenant": "a" } }), "no column for the field \"tenant\""),
        (json!({ "$key": "3", "userId": "a", "user_id": "b" }), "both go to items.user_id"),
        (json!({ "$key": "4", "id": 5 }), "key_from = \"fields\""),
        (json!({ "n": 1 }), "neither the record's key nor a field gives items.id"),
        (json!({ "$key": "6", "n": 1.5 }), "not a whole number"),
        (json!({ "$key": "7", "photo": "a b" }), "is not base64"),
        (json!({ "$key": "8", "twice": 2 }), "List its field in `exclude`"),
        (json!({ "$key": "9", "$body": "[1]" }), "no JSON object"),
        (json!({ "$key": "10", "": 1 }), "empty name"),
        (json!({ "$key": "11", "$body": wide }), "over 1600 fields"),
        (json!({ "$body": null }), "A tombstone names its row"),
        (json!({ "$key": { "user_id": "a" }, "$body": null }), "key does not give items.id"),
        (json!({ "$key": "\"12\"", "id": 12.0 }), "applied"),
    ];
    for trial in world.trials(schema, &cases.clone().map(|case| case.0)) {
        assert_all_contain(&outcomes(&trial), &cases.clone().map(|case| case.1));
        assert_eq!(trial["tables"]["items"].as_array().unwrap().len(), 1);
    }
}

#[test]
fn key_comes_from_the_fields_if_the_records_have_another() {
    let world = mirroring("items", "", 1);
    world.set("key_from = 'fields'");
    let lines = [json!({ "$key": "7", "id": 1 }), json!({ "$key": "1", "$body": null })];
    for trial in world.trials("CREATE TABLE items (id bigint PRIMARY KEY)", &lines) {
        assert_all_contain(&outcomes(&trial), &["applied", "A tombstone names its row"]);
        assert_eq!(trial["tables"]["items"], json!([{ "id": 1 }]));
    }
}

#[test]
fn version_turns_only_older_records_away() {
    let world = mirroring("items", "", 1);
    world.set("version = 'updated_at'");
    let schema = "CREATE TABLE items (id bigint PRIMARY KEY, n int, updated_at timestamptz)";
    let at = |n, time: &str| json!({ "id": 1, "n": n, "updatedAt": format!("2026-01-31T{time}") });
    let lines =
        [at(1, "09:00:00Z"), at(2, "17:00:00+09:00"), at(3, "09:00:00Z"), json!({ "id": 1 })];
    for trial in world.trials(schema, &lines) {
        let expected = ["applied", "skipped", "applied", "no value for `updated_at`"];
        assert_all_contain(&outcomes(&trial), &expected);
        assert_eq!(trial["tables"]["items"][0]["n"], 3);
    }
}

#[test]
fn tombstone_marks_the_row_if_the_table_has_a_mark_and_a_later_record_clears_it() {
    let lines =
        ["a", "b"].map(|key| [json!({ "$key": key }), json!({ "$key": key, "$body": null })]);
    let lines =
        [&lines.concat()[..], &[json!({ "$key": "a" }), json!({ "$key": "c", "$body": null })]]
            .concat();
    let world = mirroring("items", "", 1);
    world.configure("tables.items.deleted = 'gone'");
    for (kind, clear, marked) in [
        ("boolean", json!(false), json!(true)),
        ("timestamptz", json!(null), json!("2026-01-01T00:00:03Z")),
        ("date", json!(null), json!("2026-01-01")),
    ] {
        let schema = format!("CREATE TABLE items (id text PRIMARY KEY, gone {kind})");
        for trial in world.trials(&schema, &lines) {
            let expected = json!([{ "id": "a", "gone": clear }, { "id": "b", "gone": marked }]);
            assert_eq!(trial["tables"]["items"], expected);
        }
    }
}

#[test]
fn delete_cascades_and_one_that_is_refused_is_a_dead_letter() {
    let schema = format!(
        "{PRICES}; CREATE TABLE notes (sku text REFERENCES prices ON DELETE CASCADE);
         CREATE TABLE sales (sku text REFERENCES prices);
         CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NULL; END $$;
         CREATE TRIGGER keep BEFORE DELETE ON prices FOR EACH ROW WHEN (OLD.sku = 'c') EXECUTE FUNCTION keep();
         INSERT INTO prices VALUES ('a'), ('b'), ('c'); INSERT INTO notes VALUES ('a'); INSERT INTO sales VALUES ('b')"
    );
    let world = mirroring("prices", &schema, 1);
    world.send(["a", "b", "c", "never"].map(tombstone));
    let dry = world.run_for_group(&["replay", "--dry-run", "--json"]).json();
    assert_eq!((&dry["tables"]["prices"]["removals"], world.db.count("prices")), (&json!(1), 3));
    world.consume();
    expect_rows(&world, "prices", &["b|null", "c|null"]);
    assert_eq!(world.db.count("notes"), 0);
    assert_all_contain(&failed(&world), &["violates foreign key", "keeps the row"]);
}

#[test]
fn setting_names_only_one_of_two_fields_that_are_spelt_alike() {
    let world = mirroring("items", "", 1);
    world.set("rename = { user_id = 'legacy', amt = 'price' }").set("exclude = ['user_name']");
    let schema = "CREATE TABLE items (id int PRIMARY KEY, user_id text, legacy text, username text, price int)";
    let lines = [
        json!({ "id": 1, "userId": "new", "user_id": "old", "username": "a", "userName": "b" }),
        json!({ "id": 2, "amt": 1, "price": 2 }),
    ];
    for trial in world.trials(schema, &lines) {
        assert_all_contain(&outcomes(&trial), &["applied", "have one name"]);
        let row =
            json!({ "id": 1, "user_id": "new", "legacy": "old", "username": "a", "price": null });
        assert_eq!(trial["tables"]["items"], json!([row]));
    }
}
