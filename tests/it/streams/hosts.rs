//! How hosts share streams, and where they start in one.

use rustix::process::Signal;

use super::{add_at, expect_applied, expect_incidents, numbered, world};
use crate::support::{Host, World, eventually, eventually_eq};

fn is_read_by(world: &World, stream: i32, host: &Host) -> bool {
    let consumers = world.redis().consumers(&world.stream(stream), &world.name);
    matches!(&consumers[..], [only] if only.contains(&format!(":{}:", host.pid())))
}

/// A consumer group alone would give the new entries to the second host at once, ahead of those
/// that the first still holds.
#[test]
fn frozen_hosts_pending_entries_apply_first_and_it_changes_nothing_when_it_wakes() {
    let world = world(1);
    let (redis, stream) = (world.redis(), world.stream(0));
    let first = world.start();
    world.drain();
    // The host then waits before it begins a transaction, which would stand in the other's way.
    let mut lock = world.db.session();
    lock.rows("BEGIN; LOCK semel.pause");
    eventually("the host to wait", || !world.db.waiting_for("semel.pause").is_empty());
    world.send(numbered(1..=30));
    eventually_eq("the pending entries", || redis.group(&stream, "pending"), Some(30));
    first.signal(Signal::STOP);
    drop(lock);
    world.send(numbered(31..=60));
    let second = world.start();
    expect_applied(&world, 1..=60);
    world.drain();
    assert!(is_read_by(&world, 0, &second));

    first.signal(Signal::CONT);
    world.send(numbered(61..=90));
    expect_applied(&world, 1..=90);
    world.drain();
    first.stop();
    second.stop();
    expect_applied(&world, 1..=90);
    expect_incidents(&world, &[]);
}

#[test]
fn streams_spread_over_the_hosts_and_a_host_that_stops_hands_its_own_over_at_once() {
    let world = world(4);
    // No lease expires within the test.
    let start = || Host::spawn(&mut world.command(&["run", "--set", "redis_timeout=1h"]));
    let (first, second) = (start(), start());
    let read_by = |host: &Host| (0..4).filter(|it| is_read_by(&world, *it, host)).count();
    eventually_eq("the shares", || [read_by(&first), read_by(&second)], [2, 2]);
    first.stop();
    eventually_eq("the share", || read_by(&second), 4);
    world.send(numbered(1..=4).zip(0..).map(|(message, stream)| message.partition(stream)));
    world.drain();
    assert_eq!(world.db.count("audit"), 4);
    expect_incidents(&world, &[]);
}

#[test]
fn host_that_dies_between_commit_and_acknowledgement_leaves_nothing_pending() {
    let world = world(1);
    world.send(numbered(1..=3));
    let mut dying = world.command(&["run"]);
    Host::spawn(dying.env("FAILPOINTS", "after_commit_before_offset=return")).wait();
    assert_eq!(world.redis().group(&world.stream(0), "pending"), Some(3));
    world.consume();
    expect_applied(&world, 1..=3);
}

#[test]
fn group_starts_where_another_program_stopped_once_that_has_nothing_pending() {
    let world = world(1);
    let (redis, name, stream) = (world.redis(), &world.name, world.stream(0));
    add_at(&world, 1, 1..=5);
    redis.run(&format!("XGROUP CREATE {stream} {name} 0"));
    redis.run(&format!("XREADGROUP GROUP {name} old COUNT 2 STREAMS {stream} >"));
    let host = world.start();
    host.wait_for_log("has left 2 entries pending");
    redis.run(&format!("XACK {stream} {name} 0-1 0-2"));
    expect_applied(&world, 3..=5);

    // Entries that a stray consumer takes from the group are read all the same.
    host.signal(Signal::STOP);
    add_at(&world, 6, 6..=8);
    redis.run(&format!("XREADGROUP GROUP {name} old COUNT 2 STREAMS {stream} >"));
    host.signal(Signal::CONT);
    expect_applied(&world, 3..=8);
    expect_incidents(&world, &[]);
}

#[test]
fn restored_database_rewinds_an_idle_group_but_not_past_its_start() {
    let world = world(1);
    world.set("start = 'latest'");
    add_at(&world, 1, 1..=2);
    let _host = world.start();
    world.drain();
    add_at(&world, 3, 3..=4);
    world.drain();
    world.db.execute("CREATE TABLE backup AS TABLE semel.position");
    add_at(&world, 5, 5..=6);
    world.drain();
    world.db.execute(
        "DELETE FROM semel.position; INSERT INTO semel.position TABLE backup;
         DELETE FROM semel.claim WHERE event_id > '4'; DELETE FROM audit WHERE new ->> 'n' > '4'",
    );
    expect_incidents(&world, &["lacks the events from 0-5 to 0-6"]);
    expect_applied(&world, 3..=6);
    world.drain();
    world.db.execute("TRUNCATE semel.position, semel.claim, audit");
    expect_incidents(&world, &["lacks the events from 0-3 to 0-6"]);
    expect_applied(&world, 3..=6);
}
