//! Tests `semel replay --force`: what it records in the guard, and events that come too early.

use serde_json::{Value, json};

use super::{early, puppet, step, update};
use crate::support::{
    Host, Message, Ran, World, block_on, events::ITEMS, eventually, eventually_eq, guest, sqlite,
    world::stamped,
};

fn force(world: &World, flags: &[&str]) -> Ran {
    world.run(&[&["replay", "--group", &world.name, "--force", "--json"], flags].concat())
}

fn counts(summary: &Value) -> [u64; 5] {
    ["applied", "duplicate", "skipped", "waiting", "dead"]
        .map(|name| summary["outcomes"][name].as_u64().unwrap())
}

/// Has a host process the events, and then empties the table.
fn process_and_empty(world: &World, events: impl IntoIterator<Item = Message>) {
    world.send(events);
    let host = world.start();
    world.drain();
    eventually_eq("the retries", || world.db.count("semel.failed_event"), 0);
    host.stop();
    world.db.execute("TRUNCATE items");
}

#[test]
fn guard_row_gets_the_new_version_only_if_the_event_writes_again() {
    let world = puppet();
    let insert =
        |row: i64, keep| json!([{ "upsert": "items", "key": { "id": row }, "keep": keep }]);
    let events = [
        Message::put("writes", 1, 1),
        Message::writes("skipped", insert(2, "skip-event")),
        Message::writes("ignored", insert(3, "ignore")),
        Message::writes("rejected", insert(4, "reject-event")),
        Message::writes("early", insert(5, "retry-event")),
        Message::writes("nothing", json!([])),
        Message::writes("was skipped, writes", json!([update(6, 1, "skip-event")])),
    ];
    world.send(events.iter().chain(&events).cloned());
    world.consume();
    world.db.execute(
        "INSERT INTO items VALUES (6, 0); CREATE TABLE before AS TABLE semel.processed_event",
    );

    world.install_bytes(&stamped(&guest("puppet"), 1), "puppet.wasm");
    let ran = force(&world, &[]).fails(1, &["2 processed events failed"]);
    assert_eq!(counts(&serde_json::from_str(&ran.stdout).unwrap()), [4, 7, 1, 1, 1]);
    let changed = "SELECT event_id, outcome, plugin_version IN (SELECT plugin_version FROM before)
                   FROM (TABLE semel.processed_event EXCEPT TABLE before) changed ORDER BY 1";
    assert_eq!(world.db.rows(changed), ["was skipped, writes|applied|f", "writes|applied|f"]);
}

#[test]
fn early_events_apply_once_their_cause_has_run_again() {
    let world = puppet();
    let filler = (0..20).map(|n| Message::put(n, 100 + n, n));
    let events = [step(1, 2), step(1, 1), early("other key", 2, 7).key("x"), early("older", 3, 1)];
    let causes = [1, 2, 3].map(|row| Message::put(format!("cause-{row}"), row, 0));
    let newer = [Message::put("newer", 3, 2)];
    process_and_empty(&world, events.into_iter().chain(causes).chain(filler).chain(newer));
    let rows = || world.db.rows("SELECT * FROM items WHERE id < 100 ORDER BY id");

    assert_eq!(counts(&force(&world, &["--dry-run"]).json()), [28, 0, 0, 0, 0]);
    let summary = force(&world, &[&format!("--set=groups.{}.batch_size=3", world.name)]).json();
    assert_eq!((counts(&summary), &summary["failures"]), ([28, 0, 0, 0, 0], &json!([])));
    assert_eq!(rows(), ["1|2", "2|7", "3|2"]);

    // As after pruning, the events are new to the guard.
    world.db.execute("TRUNCATE items, semel.claim");
    assert_eq!(force(&world, &["--to", "6"]).json()["applied_after_waiting"], 4);
    assert_eq!(rows(), ["1|2", "2|7", "3|1"]);
}

#[test]
fn early_event_outlives_a_kill_and_no_host_takes_it() {
    let world = puppet();
    let filler = (0..1_000).map(|n| Message::put(n, 100 + n, n));
    let events = [early("paid", 1, 7).key("1")].into_iter().chain(filler);
    process_and_empty(&world, events.chain([Message::put("placed", 1, 0)]));
    let _host = world.start();
    let slow = ["replay", "--group", &world.name, "--force", "--rate", "10"];
    let slow = Host::spawn(&mut world.command(&slow));
    eventually("the replay to begin", || world.db.count("items") >= 15);
    drop(slow);
    assert_eq!(world.db.count("items WHERE id = 1"), 0);

    assert_eq!(counts(&force(&world, &[]).json()), [1_002, 0, 0, 0, 0]);
    assert_eq!(world.db.rows("SELECT n FROM items WHERE id = 1"), ["7"]);
    assert_eq!(world.db.count("semel.replay_event"), 0);
}

#[test]
fn event_whose_cause_is_outside_the_range_is_reported() {
    let world = puppet();
    process_and_empty(&world, [Message::put("placed", 1, 0), early("paid", 1, 7).key("1")]);

    let ran = force(&world, &["--from", "1"]).fails(1, &["1 processed events failed"]);
    let summary: Value = serde_json::from_str(&ran.stdout).unwrap();
    let failures = summary["failures"].as_array().unwrap();
    assert_eq!((failures.len(), &failures[0]["event_id"]), (1, &json!("paid")));
    assert_eq!(world.db.rows("SELECT records, waiting, failed_again FROM semel.replay"), ["1|1|1"]);
    assert_eq!(
        (world.db.count("semel.processed_event"), world.db.count("semel.failed_event")),
        (2, 0)
    );
}

#[test]
fn dead_letter_does_not_hold_the_processed_events_of_its_key() {
    let world = puppet();
    world.set("hold_key = true");
    world.send([Message::put("good", 1, 1), Message::put("bad", 1, -1)]);
    world.consume();
    world.db.execute("TRUNCATE items");
    assert_eq!(counts(&force(&world, &[]).json()), [1, 1, 0, 0, 0]);
    assert_eq!(world.db.rows("TABLE items"), ["1|1"]);
}

#[test]
fn early_events_apply_on_sqlite() {
    let world = puppet();
    world.send([step(1, 2), step(1, 1), Message::put("first", 1, 0)]);
    let store = sqlite(&world.path("shop.db"), ITEMS);
    for applied_again in [0, 3] {
        let summary = force(&world, &["--database=sqlite:shop.db"]).json();
        assert_eq!(summary["applied_again"], applied_again);
        assert_eq!(
            json!(block_on(store.rows(&["items".into()])).unwrap()[0].rows),
            json!([[1, 2]])
        );
        block_on(store.run_script("DELETE FROM items")).unwrap();
    }
}
