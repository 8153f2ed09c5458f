//! Tests types that only the database can read: those without an order, with a modifier, or whose
//! input function raises unusual errors.

use serde_json::{Value, json};

use super::upsert;
use crate::support::{Message, World};

const SCHEMA: &str = "
    CREATE SCHEMA extra;
    CREATE EXTENSION hstore SCHEMA extra;
    CREATE TYPE note AS (author text, body json);
    CREATE TABLE things (id int PRIMARY KEY, tags extra.hstore UNIQUE, page xml, area box, areas box[],
        spot point, note note, flags bit(3), days interval day, query tsquery, source regclass, label name,
        EXCLUDE USING gist (area WITH &&));
    CREATE TABLE terms (days interval day PRIMARY KEY);
";

fn world() -> World {
    let world = World::new(SCHEMA, 1).with_puppet("things,terms");
    world.set("pause_window = 0");
    world
}

fn set(id: &str, values: Value) -> Message {
    upsert(id, "things", json!({ "id": 1 }), values)
}

/// An event that is dead unless the condition holds.
fn test(id: &str, column: &str, comparison: &str, operand: Value) -> Message {
    let condition = json!([column, comparison, operand, "reject-event"]);
    Message::writes(
        id,
        json!([{ "update": "things", "key": { "id": 1 }, "if": [condition], "absent": "reject-event" }]),
    )
}

fn dead(world: &World) -> Vec<String> {
    world.db.rows("SELECT event_id FROM semel.failed_event WHERE status = 'dead' ORDER BY id")
}

#[test]
fn types_without_an_order_are_written_and_tested_for_equality() {
    let world = world();
    world.send([
        set("first", json!({ "tags": "a=>1", "area": "(0,0),(1,1)" })),
        set(
            "second",
            json!({
                "tags": "when=>now, b=>2", "page": "<p>today</p>", "area": "(0,0),(1,2)",
                "areas": { "json": r#"["(0,0),(1,1)", "(2,2),(3,3)"]"# }, "spot": "1,2",
                "note": "(,)", "source": "public.things",
            }),
        ),
        test("tags", "tags", "equals", json!("b=>2,when=>now")),
        test("page", "page", "one-of", json!(["<a/>", "<p>today</p>"])),
        test("spot", "spot", "equals", json!("(1.0,2)")),
        test("same area", "area", "not-equals", json!("(0,0),(2,1)")),
        test("empty fields", "note", "not-equals", Value::Null),
        test("tags in order", "tags", "less-than", json!("z=>1")),
        test("areas in order", "area", "at-most", json!("(0,0),(9,9)")),
    ]);
    world.consume();

    assert_eq!(
        world.db.rows("SELECT tags, page, area, areas, spot, note, source FROM things"),
        [
            r#""b"=>"2", "when"=>"now"|<p>today</p>|(1,2),(0,0)|{(1,1),(0,0);(3,3),(2,2)}|(1,2)|(,)|things"#
        ]
    );
    assert_eq!(dead(&world), ["tags in order", "areas in order"]);
    assert_eq!(world.db.count("semel.failed_event WHERE reason LIKE '%has no order%'"), 2);

    let dry_run = ["replay", "--group", &world.name, "--force", "--dry-run"];
    let changes = world.run(&dry_run).ok();
    assert!(changes.contains("area") && !changes.contains("spot"), "{changes}");
}

#[test]
fn what_an_input_function_or_a_modifier_refuses_is_that_events_dead_letter() {
    let world = world();
    let refused = [
        ("tags", "a=>"),
        ("query", "a & & b"),
        ("page", "<p>"),
        ("source", "public.nowhere"),
        ("source", "things"),
        ("flags", "1011"),
        ("days", "5"),
        ("label", &*"n".repeat(64)),
    ]
    .map(|(column, text)| (format!("{column} {text}"), json!({ column: text })));
    // Each stands between two events that overwrite it, as in a chain.
    world.send(refused.iter().flat_map(|(id, values)| {
        let fit = |id: String| set(&id, json!({ "flags": "101" }));
        [fit(format!("before {id}")), set(id, values.clone()), fit(format!("after {id}"))]
    }));
    let term = |id, days| upsert(id, "terms", json!({ "days": days }), json!({}));
    world.send([
        set("cut", json!({ "days": "5 days 3 hours" })),
        test("cut alike", "days", "equals", json!("5 days 3 hours")),
        test("not padded", "flags", "not-equals", json!("1011")),
        test("operand", "tags", "none-of", json!(["a=>1", "b"])),
        term("exact key", "P5D"),
        term("cut key", "P5DT3H"),
    ]);
    world.consume();

    let expected = refused.iter().map(|(id, _)| &**id).chain(["operand", "cut key"]);
    assert_eq!(dead(&world), expected.collect::<Vec<_>>());
    assert_eq!(world.db.rows("SELECT flags, days FROM things"), ["101|5 days"]);
    assert_eq!(world.db.rows("SELECT days FROM terms"), ["5 days"]);

    // A dry run has one connection, which a refusal must not cost.
    world.send([set("dry_run", json!({ "tags": "a=>" }))]);
    let dry_run = world.run(&["replay", "--group", &world.name, "--dry-run", "--json"]);
    assert!(dry_run.stdout.contains("SQLSTATE"), "{}{}", dry_run.stdout, dry_run.stderr);
}

#[test]
fn ranges_of_your_own_and_multiranges_are_checked_by_their_bounds() {
    let schema = "CREATE TYPE hours AS RANGE (subtype = time); CREATE TABLE shops (id int PRIMARY KEY, open hours)";
    let world = World::new(schema, 1).with_puppet("shops");
    // PostgreSQL 13 has no multiranges, and an array of ranges is spelled much like one.
    let has_multiranges = world.db.count("pg_type WHERE typname = 'datemultirange'") == 1;
    let (kind, quote) =
        if has_multiranges { ("datemultirange", "") } else { ("daterange[]", "\"") };
    world.db.execute(&format!("ALTER TABLE shops ADD closed {kind}"));
    let closed = |bound: &str| format!("{{{quote}[{bound},){quote}}}");
    let shop = |id, values| upsert(id, "shops", json!({ "id": 1 }), values);
    world.send([
        shop("fit", json!({ "open": "[09:00:00.9999999,24:00)", "closed": closed("2026-12-24") })),
        shop("now", json!({ "open": "[now,)" })),
        shop("tomorrow", json!({ "closed": closed("tomorrow") })),
    ]);
    world.consume();

    let stored = format!("[09:00:00.999999,24:00:00)|{}", closed("2026-12-24"));
    assert_eq!(world.db.rows("SELECT open, closed FROM shops"), [stored]);
    assert_eq!(dead(&world), ["now", "tomorrow"]);
}
