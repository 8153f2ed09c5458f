//! Running events again: waiting ones by a host, dead ones by an operator, processed ones by force.

mod forced;
mod pause;
mod waiting;
mod without_writes;

use serde_json::{Value, json};

use crate::support::{Message, World, events::ITEMS};

fn puppet() -> World {
    World::new(ITEMS, 1).with_puppet("items")
}

/// Waits for a row to exist, and then sets its `n`.
fn early(id: impl ToString, row: i64, n: i64) -> Message {
    Message::writes(id, json!([update(row, n, "retry-event")]))
}

fn update(row: i64, n: i64, absent: &str) -> Value {
    json!({ "update": "items", "key": { "id": row }, "values": { "n": n }, "absent": absent })
}

/// Waits until `n` of the row is one less than this, and then sets it.
fn step(row: i64, n: i64) -> Message {
    let mut write = update(row, n, "retry-event");
    write["if"] = json!([["n", "equals", n - 1, "retry-event"]]);
    Message::writes(format!("step-{row}-{n}"), json!([write])).key(row.to_string())
}

#[test]
fn retried_record_that_conflicts_stays_stored() {
    let world = puppet();
    let update = |n| Message { headers: Vec::new(), ..Message::put("", 1, n) };
    let numbered = [1, 2, 3, 2].into_iter().zip(1..);
    world.send(numbered.map(|(n, number)| update(n).header("number", number.to_string())));
    world.consume();
    let shown = world.run(&["dead", "show", "#1"]).ok();
    assert!(shown.contains("only if no two events share a key"), "{shown}");

    let with_id = |id| format!("--set=topics.{}.id={id}", world.name);
    for _ in 0..2 {
        world.run(&["dead", "retry", "--all", &with_id("key")]).fails(1, &["3 failed again"]);
        assert_eq!(world.db.rows("SELECT cause FROM semel.failed_event"), ["conflict"; 3]);
    }
    world.db.audit("items");
    world.run(&["dead", "retry", "--all", &with_id("header:number")]).ok();
    assert_eq!(world.db.rows("SELECT new->>'n' FROM audit ORDER BY ctid"), ["2", "3", "2"]);
    assert_eq!(world.db.rows("SELECT outcome FROM semel.claim"), ["applied"; 4]);
}
