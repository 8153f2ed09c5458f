//! Tests that times are truncated and floats rounded, except in a key, and that no number explodes.

use serde_json::{Value, json};

use super::upsert;
use crate::support::{Message, World};

#[test]
fn times_are_cut_and_floats_are_nearest_except_in_keys() {
    let schema = "
        CREATE TABLE readings (id int PRIMARY KEY, at timestamptz, local timestamp(3), day date,
            opens time(0), share real, total double precision, days date[]);
        CREATE TABLE ticks (at timestamptz, share real, PRIMARY KEY (at, share))";
    let world = World::new(schema, 1).with_puppet("readings,ticks");
    world.set("pause_window = 0");
    let doc = |text: &str| json!({ "json": text });
    let last = "2026-01-31T23:59:59.9999999Z";
    let values = json!({
        "at": last, "local": doc("[2026,1,31,9,30,5,123999999]"), "day": doc("[2026,1,31]"),
        "opens": doc("[9,30,59,999999999]"), "share": 0.123_456_789,
        "total": "3.14159265358979323846", "days": doc("[[2026,1,31],[2026,2,1]]"),
    });
    let same = |column: &str| json!([column, "equals", values[column], "reject-event"]);
    let tested = ["at", "local", "share", "total"].map(same);
    let tick = |id, at: &str, share: f64| {
        upsert(id, "ticks", json!({ "at": at, "share": share }), json!({}))
    };
    world.send([
        upsert("1", "readings", json!({ "id": 1 }), values.clone()),
        Message::writes("2", json!([{ "upsert": "readings", "key": { "id": 1 }, "if": tested }])),
        upsert("no zone", "readings", json!({ "id": 1 }), json!({ "at": doc("[2026,1,31,9,30]") })),
        tick("3", "2026-01-31T23:59:59.999999000Z", 0.1),
        tick("time key", last, 0.1),
        tick("float key", "2026-01-31T00:00:00Z", 0.123_456_789),
    ]);
    world.consume();

    assert_eq!(
        world.db.rows("SELECT * FROM readings"),
        ["1|2026-01-31 23:59:59.999999+00|2026-01-31 09:30:05.123|2026-01-31|09:30:59|0.12345679|\
          3.141592653589793|{2026-01-31,2026-02-01}"]
    );
    assert_eq!(world.db.rows("SELECT * FROM ticks"), ["2026-01-31 23:59:59.999999+00|0.1"]);
    let dead = world.db.rows("SELECT event_id FROM semel.failed_event ORDER BY id");
    assert_eq!(dead, ["no zone", "time key", "float key"]);
}

#[test]
fn large_exponents_arrive_exactly_unless_no_one_could_read_the_value() {
    let schema = "CREATE TABLE sums (id numeric PRIMARY KEY, parts numeric[], doc jsonb)";
    let world = World::new(schema, 1).with_puppet("sums");
    let many =
        |number: &str, count| json!({ "json": format!("[{}]", vec![number; count].join(",")) });
    let sum = |id, key: &str, values: Value| upsert(id, "sums", json!({ "id": key }), values);
    world.send([
        sum("1", "1e40", json!({ "parts": many("1e999", 63_000) })),
        sum("2", &format!("1{}", "0".repeat(40)), json!({ "doc": many("1.50e-40", 1) })),
        sum("unreadable", "1", json!({ "doc": many("1e131071", 10_000) })),
    ]);
    world.consume();

    let facts =
        "SELECT id = 1e40, cardinality(parts), 1e999 = ALL (parts), doc = '[1.5e-40]' FROM sums";
    assert_eq!(world.db.rows(facts), ["t|63000|t|t"]);
    assert_eq!(world.db.count("semel.failed_event WHERE reason LIKE '%over 64 MiB%'"), 1);
}
