//! Tests that an event has one effect per group, however often it comes and whenever the host dies.

use std::{os::unix::process::ExitStatusExt, thread::sleep, time::Duration};

use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng, SeedableRng},
};
use serde_json::json;

use crate::support::{Host, Message, World, events::ITEMS, eventually, unique_name};

fn audited(partitions: i32) -> World {
    let world = World::new(ITEMS, partitions).with_puppet("items");
    world.db.audit("items");
    world
}

#[test]
fn same_id_twice_in_one_batch_has_one_effect() {
    let world = audited(1);
    world.send((0..200).flat_map(|n| vec![Message::put(n, n, n); 2]));

    world.expect_outcomes(&world.start(), [200, 200, 0, 0, 0]);
    assert_eq!(world.db.rows("SELECT count(*), count(DISTINCT new) FROM audit"), ["200|200"]);
    let transactions = world.db.count("(SELECT DISTINCT xid::text FROM audit) found");
    assert!(transactions < 100, "with {transactions} batches, most pairs may have been split");
}

#[test]
fn same_id_in_two_batches_and_on_two_partitions_has_one_effect() {
    let world = audited(2);
    let host = world.start();
    world.send([Message::put("a", 1, 1).partition(0)]);
    world.drain();
    world.send([Message::put("a", 1, 1).partition(0), Message::put("a", 1, 1).partition(1)]);
    world.send([Message::put("b", 2, 1).partition(0), Message::put("b", 2, 1).partition(1)]);

    world.expect_outcomes(&host, [2, 3, 0, 0, 0]);
    assert_eq!(
        world.db.rows("SELECT op, new->>'id' FROM audit ORDER BY 2"),
        ["INSERT|1", "INSERT|2"]
    );
    let guard = "SELECT consumer_group, aggregate_id, source_type, source_position FROM semel.processed_event WHERE event_id = 'a'";
    assert_eq!(world.db.rows(guard), [format!("{0}|1|kafka|{0}/0/0", world.name)]);
}

#[test]
fn reused_id_with_another_payload_is_a_counted_conflict() {
    let world = audited(1);
    let host = world.start();
    world.send([Message::put("a", 1, 1), Message::put("a", 1, 2)]);

    world.expect_outcomes(&host, [1, 1, 0, 0, 0]);
    assert_eq!(world.report(&host)["conflicts"], 1);
    assert!(host.log().contains("conflict"));
    assert_eq!(world.db.rows("SELECT n FROM items"), ["1"]);
}

#[test]
fn two_groups_each_apply_an_event_once() {
    let (world, second) = (audited(2), unique_name());
    world.add_puppet(&second, "items");
    let _host = world.start();
    world.send([0, 1, 0].map(|partition| Message::put("a", 1, 1).partition(partition)));
    world.drain();
    world.drain_group(&second);

    assert_eq!(world.db.count("audit"), 2);
    assert_eq!(
        world.db.rows("SELECT count(*) FROM semel.processed_event GROUP BY consumer_group"),
        ["1", "1"]
    );
}

/// Runs a host until the failpoint aborts it, then a second one to the end. Gives how many events
/// the first had committed.
fn crash_at(failpoint: &str) -> usize {
    let world = audited(1);
    world.configure("kafka.session.timeout.ms = 4000");
    world.send((0..20).map(|n| Message::put(n, n, n)));
    let mut crashing =
        Host::spawn(world.command(&["run"]).env("FAILPOINTS", format!("{failpoint}=return")));
    assert_eq!(crashing.wait().signal(), Some(6));
    let committed = world.db.count("semel.processed_event");
    assert_eq!(world.db.count("audit"), committed);
    assert_eq!(world.committed(&world.name), [0]);

    let host = world.start();
    world.expect_outcomes(&host, [20 - committed as u64, committed as u64, 0, 0, 0]);
    assert_eq!(world.db.rows("SELECT count(*), count(DISTINCT new) FROM audit"), ["20|20"]);
    committed
}

#[test]
fn crash_after_the_commit_and_before_the_offset_applies_each_event_once() {
    assert!(crash_at("after_commit_before_offset") > 0);
}

#[test]
fn crash_before_the_commit_loses_nothing() {
    assert_eq!(crash_at("before_commit"), 0);
}

#[test]
fn two_hosts_killed_at_random_lose_nothing_and_repeat_nothing() {
    const ROUNDS: i64 = 8;
    const PER_ROUND: i64 = 1_500;
    let world = audited(6);
    world
        .configure("kafka.session.timeout.ms = 2000\ntables.items.independent_triggers = true")
        .set("batch_size = 50");
    let mut random = ChaCha8Rng::seed_from_u64(2);
    let mut hosts = [world.start(), world.start()];
    for round in 0..ROUNDS {
        let events =
            (round * PER_ROUND..(round + 1) * PER_ROUND).map(|n| Message::put(n, n % 300, n));
        let before = world.db.count("audit");
        world.send(
            events.flat_map(|event| vec![event; 1 + usize::from(random.next_u32() % 5 == 0)]),
        );
        eventually("the hosts to be at work", || world.db.count("audit") > before);
        // The moment of the fault, not a wait for anything.
        sleep(Duration::from_millis(u64::from(random.next_u32() % 150)));
        hosts[random.next_u32() as usize % 2] = world.start();
    }
    world.drain();

    let total = ROUNDS * PER_ROUND;
    assert_eq!(
        world.db.rows("SELECT count(*), count(DISTINCT new->'n') FROM audit"),
        [format!("{total}|{total}")]
    );
    assert_eq!(
        world.db.count(&format!("items WHERE n = {total} - 300 + id")),
        300,
        "each row holds its last event"
    );
    assert_eq!(world.db.count("semel.failed_event"), 0);
}

fn record_50_of_100_is_dead(schema: &str, bad: serde_json::Value, reason: &str) {
    let world = World::new(schema, 1).with_puppet("items");
    world.db.audit("items");
    world.configure("tables.items.independent_triggers = true");
    let bad =
        Message::writes(50, json!([{ "upsert": "items", "key": { "id": 50 }, "values": bad }]));
    world.send((1..=100).map(|n| if n == 50 { bad.clone() } else { Message::put(n, n, n) }));
    let host = world.start();

    world.expect_outcomes(&host, [99, 0, 0, 0, 1]);
    assert_eq!(world.db.rows("SELECT count(*), count(DISTINCT new) FROM audit"), ["99|99"]);
    assert_eq!(world.db.count("semel.processed_event"), 99);
    let dead = world.db.rows("SELECT event_id, status, reason FROM semel.failed_event");
    assert!(
        dead.len() == 1 && dead[0].starts_with("50|dead|") && dead[0].contains(reason),
        "{dead:?}"
    );
}

#[test]
fn record_that_breaks_a_constraint_is_dead_alone() {
    record_50_of_100_is_dead(ITEMS, json!({ "n": -1 }), "items_n_check");
}

#[test]
fn record_that_breaks_a_deferred_constraint_is_dead_alone() {
    // Row 51 arrives with the next event, which must not mend this one.
    let schema = format!(
        "{ITEMS} ALTER TABLE items ADD parent bigint REFERENCES items DEFERRABLE INITIALLY DEFERRED"
    );
    record_50_of_100_is_dead(&schema, json!({ "parent": 51 }), "items_parent_fkey");
}
