//! Tests running events again: waiting ones by a host, dead and processed ones by an operator.

mod forced;
mod pause;
mod waiting;
mod without_writes;

use serde_json::{Value, json};

use crate::support::{Host, Message, World, events::ITEMS, eventually_eq};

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
    assert_eq!(world.db.rows("SELECT new->>'n' FROM audit ORDER BY place"), ["2", "3", "2"]);
    assert_eq!(world.db.rows("SELECT outcome FROM semel.claim"), ["applied"; 4]);
}

#[test]
fn retry_leaves_an_event_that_has_been_given_its_number_by_a_restore() {
    let world = puppet();
    for id in ["a", "b"] {
        world.send([Message::put(id, 1, -1)]);
        world.consume();
    }
    world.db.execute("ALTER TABLE items DROP CONSTRAINT items_n_check");
    let mut lock = world.db.session();
    lock.rows("BEGIN; LOCK items");
    let mut retry = Host::spawn(&mut world.command(&["dead", "retry", "a"]));
    eventually_eq("the retry to have read its event", || world.db.waiting_for("items").len(), 1);
    // After a restore the events fail anew, and those of two partitions in either order.
    lock.rows(
        "UPDATE semel.failed_event SET id = -id; UPDATE semel.failed_event SET id = 3 + id; COMMIT",
    );
    retry.wait();
    assert_eq!(world.db.rows("SELECT event_id FROM semel.failed_event"), ["b"]);
    assert_eq!(world.db.rows("SELECT event_id FROM semel.processed_event"), ["a"]);
}
