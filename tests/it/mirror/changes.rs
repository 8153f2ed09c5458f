//! Change events that the tests write themselves, for the cases that need a certain order.

use super::*;

const ITEMS: &str =
    "CREATE TABLE items (id int PRIMARY KEY, price numeric, day date, body text, doc jsonb)";

fn world(partitions: i32) -> World {
    let world = mirroring("{table}", ITEMS, partitions);
    world.configure(&format!("topics.{}.format = 'debezium'", world.name));
    world
}

fn change(lsn: i64, op: &str, table: &str, row: Value) -> Value {
    let source =
        json!({ "connector": "postgresql", "lsn": lsn, "schema": "public", "table": table });
    json!({ "op": op, "source": source, if op == "d" { "before" } else { "after" }: row })
}

fn record(lsn: i64, op: &str, row: Value) -> Message {
    let key = row.get("id").map(|id| json!({ "id": id }).to_string().into());
    Message { key, ..Message::body(change(lsn, op, "items", row)) }.partition(0)
}

fn ids(world: &World) -> Vec<String> {
    world.db.rows("SELECT id FROM items ORDER BY id")
}

#[test]
fn value_that_needs_a_schema_or_a_row_is_a_dead_letter_that_names_the_setting() {
    let world = world(1);
    let unchanged = "__debezium_unavailable_value";
    let cases = [
        (
            "c",
            "items",
            json!({ "id": 1, "price": "1.50", "day": "2026-01-31Z", "body": "b", "doc": "{\"a\": 1}" }),
            "applied",
        ),
        ("u", "items", json!({ "id": 1, "price": "2", "body": unchanged }), "applied"),
        ("u", "items", json!({ "id": 2, "body": unchanged }), "REPLICA IDENTITY FULL"),
        ("c", "items", json!({ "id": 3, "price": "/2o=" }), "`decimal.handling.mode=string`"),
        ("c", "items", json!({ "id": 4, "day": 20_484 }), "`time.precision.mode=isostring`"),
        ("c", "other", json!({ "id": 5 }), "`semel ddl` prints"),
        ("c", "semel.claim", json!({ "id": 6 }), "semel_claim"),
    ];
    let line = |(lsn, (op, table, row, _)): (i64, &(&str, &str, Value, &str))| json!({ "$key": { "id": row["id"] }, "$body": change(lsn, op, table, row.clone()) });
    for trial in world.trials(ITEMS, &Vec::from_iter((1..).zip(&cases).map(line))) {
        assert_all_contain(&outcomes(&trial), &cases.clone().map(|case| case.3));
        let row =
            json!({ "id": 1, "price": "2", "day": "2026-01-31", "body": "b", "doc": { "a": 1 } });
        assert_eq!(trial["tables"]["items"], json!([row]));
    }
}

#[test]
fn truncate_is_reported_and_applies_only_if_it_is_allowed_and_safe() {
    let world = world(1);
    let create = |id| record(id, "c", json!({ "id": id }));
    let truncate = |lsn| record(lsn, "t", Value::Null);
    world.send([create(1), truncate(2)]);
    world.consume();
    assert_eq!(ids(&world), ["1"]);
    assert_all_contain(&failed(&world), &["Set `allow_truncate = true`"]);
    world.set("allow_truncate = true").run_for_group(&["dead", "retry", "--all"]).ok();
    assert_eq!(ids(&world), [""; 0]);

    let broken = record(6, "c", json!({ "id": 6, "unknown": 1 }));
    world.send([create(3), truncate(4), create(5), broken, truncate(7), create(8)]);
    world.consume();
    assert_all_contain(&failed(&world), &["no column", "whose retry would bring rows back"]);
    world.db.execute("ALTER TABLE items ADD unknown int");
    world.run_for_group(&["dead", "retry", "--all"]);
    assert_all_contain(&failed(&world), &["has since gone on to later records"]);
    assert_eq!(ids(&world), ["5", "6", "8"]);
}

#[test]
fn truncate_never_applies_on_a_topic_of_several_partitions() {
    let world = world(2);
    world.set("allow_truncate = true");
    world.send([
        record(1, "c", json!({ "id": 1 })),
        record(3, "c", json!({ "id": 3 })).partition(1),
    ]);
    world.send([record(2, "t", Value::Null)]);
    world.consume();
    assert_all_contain(&failed(&world), &["several partitions"]);
    assert_eq!(ids(&world), ["1", "3"]);
}

/// A later commit can have a lower LSN, and each row of a snapshot has the same.
#[test]
fn changes_apply_in_the_order_of_their_topic_whatever_their_lsns() {
    let world = world(1);
    let row = |id: i64, price: i64| json!({ "id": id, "price": price });
    world.send([record(9, "c", row(1, 1)), record(5, "u", row(1, 2)), record(9, "c", row(1, 1))]);
    world.send([record(3, "r", row(2, 1)), record(9, "u", row(2, 2)), record(3, "r", row(2, 3))]);
    world.consume();
    assert_eq!(world.db.rows("SELECT id, price FROM items ORDER BY id"), ["1|2", "2|3"]);
}

#[test]
fn truncate_is_not_retried_once_a_replay_has_applied_later_records() {
    let world = world(1);
    world.send([record(1, "t", Value::Null)]);
    world.consume();
    world.send([record(2, "c", json!({ "id": 2 }))]);
    world.run_for_group(&["replay"]).ok();
    world.set("allow_truncate = true").run_for_group(&["dead", "retry", "--all"]);
    assert_all_contain(&failed(&world), &["has since gone on to later records"]);
    assert_eq!(ids(&world), ["2"]);
}

/// Debezium fills the row before with made-up values, such as the `0` here.
#[test]
fn delete_names_its_row_only_by_its_record_key() {
    let world = world(1);
    world.set("key_from = 'fields'");
    let line = |lsn, op, id: i64, no: i64| json!({ "$key": { "id": id }, "$body": change(lsn, op, "items", json!({ "id": id, "no": no })) });
    let lines = [line(1, "c", 1, 0), line(2, "c", 2, 7), line(3, "d", 2, 0)];
    for trial in world.trials("CREATE TABLE items (id int, no int PRIMARY KEY)", &lines) {
        assert_all_contain(&outcomes(&trial), &["applied", "applied", "does not give items.no"]);
    }
}
