//! When Kafka's offsets and the database disagree: freezes, restores, resets and retention.

use std::{ops::Range, process::Command};

use rdkafka::admin::AdminOptions;
use rustix::process::Signal;

use crate::support::{
    Host, Message, Ran, World, block_on, events::ITEMS, eventually, eventually_eq, kafka,
};

fn world() -> World {
    World::new(ITEMS, 1).with_puppet("items")
}

fn send(world: &World, rows: Range<i64>) {
    world.send(rows.map(|n| Message::put(n, n, n)));
}

fn apply_and_stop(world: &World, rows: Range<i64>) {
    send(world, rows);
    world.consume();
}

/// Both the log and `semel status` must tell of it.
#[track_caller]
fn assert_reported(world: &World, host: &Host, incident: &str) {
    host.wait_for_log(incident);
    let status = world.run(&["status"]).ok();
    assert!(status.contains(incident), "{status}");
}

fn back_up(world: &World) {
    Ran::of(
        Command::new("pg_dump")
            .args(["--clean", "--file"])
            .arg(world.path("backup.sql"))
            .arg(&world.db.url),
    )
    .ok();
}

fn restore(world: &World) {
    let flags = ["--single-transaction", "--set=ON_ERROR_STOP=1", "--file"];
    // It can lose a deadlock to the host, and then changes nothing.
    eventually("the restore", || {
        Ran::of(Command::new("psql").args(flags).arg(world.path("backup.sql")).arg(&world.db.url))
            .code
            == Some(0)
    });
}

#[test]
fn host_that_is_frozen_past_its_session_and_resumed_does_no_harm() {
    let world = world();
    world.db.audit("items");
    world
        .configure("kafka.session.timeout.ms = 3000\ndatabase_timeout = '4s'")
        .set("batch_size = 10");
    let mut lock = world.db.session();
    lock.rows("BEGIN; LOCK items IN SHARE MODE");
    world.send((0..100).map(|n| Message::put(n, 1, n)));
    // It is frozen inside a transaction that holds claims, with more old events in its queues.
    let frozen = world.start();
    eventually("the host to wait for the lock", || !world.db.waiting_for("items").is_empty());
    frozen.signal(Signal::STOP);
    lock.rows("COMMIT");

    let other = world.start();
    world.send((100..200).map(|n| Message::put(n, 1, n)));
    world.drain();
    frozen.signal(Signal::CONT);
    other.stop();
    world.send([Message::put(200, 1, 200)]);
    world.drain();

    let in_order: Vec<String> = (0..=200).map(|n| n.to_string()).collect();
    assert_eq!(world.db.rows("SELECT new->>'n' FROM audit ORDER BY xid, ctid"), in_order);
    assert_eq!((world.db.count("semel.failed_event"), world.db.count("semel.incident")), (0, 0));
}

#[test]
fn host_that_starts_on_a_restored_database_applies_what_is_missing() {
    let world = world();
    apply_and_stop(&world, 0..10);
    back_up(&world);
    apply_and_stop(&world, 10..25);
    restore(&world);
    assert_eq!(world.db.count("items"), 10);

    let host = world.start();
    world.expect_outcomes(&host, [15, 0, 0, 0, 0]);
    assert_eq!(world.db.count("items"), 25);
    assert_reported(&world, &host, "the database lacks the events from offset 10 to 24");
}

#[test]
fn running_host_notices_a_restore_whether_busy_or_idle() {
    let world = world();
    world.db.audit("items");
    // From before the group's first commit, so that the backup has no position at all.
    back_up(&world);
    let host = world.start();
    send(&world, 0..10);
    world.drain();

    restore(&world);
    eventually_eq("the idle group to rewind", || world.db.count("items"), 10);
    assert_reported(&world, &host, "from offset 0 to 9");

    restore(&world);
    world.send([Message::put("newer", 3, 100)]);
    world.drain();
    eventually_eq("the busy group to rewind", || world.db.count("audit"), 11);
    assert_eq!(
        world.db.rows("SELECT n FROM items WHERE id = 3"),
        ["100"],
        "an older event overtook a newer"
    );
}

#[test]
fn operators_reset_is_followed_and_reported() {
    let world = world();
    apply_and_stop(&world, 0..10);
    send(&world, 10..20);
    world.reset_offset(15);
    let host = world.start();
    world.expect_outcomes(&host, [5, 0, 0, 0, 0]);
    assert_reported(&world, &host, "reset from 10 to 15; the records between are passed over");
    host.stop();

    world.reset_offset(5);
    let host = world.start();
    world.expect_outcomes(&host, [5, 10, 0, 0, 0]);
    assert_reported(&world, &host, "reset from 20 to 5");
    assert_eq!(world.db.count("items"), 20);
}

#[test]
fn group_that_kafka_has_forgotten_goes_on_where_the_database_stands() {
    let world = world();
    apply_and_stop(&world, 0..10);
    block_on(world.kafka.admin.delete_groups(&[&world.name], &AdminOptions::new()))
        .unwrap()
        .remove(0)
        .unwrap();
    send(&world, 10..12);

    let host = world.start();
    world.expect_outcomes(&host, [2, 0, 0, 0, 0]);
    assert_reported(&world, &host, "Kafka has no offset for the group, so it goes on at 10");
}

fn recreate_topic(world: &World) {
    block_on(world.kafka.admin.delete_topics(&[&world.name], &AdminOptions::new()))
        .unwrap()
        .remove(0)
        .unwrap();
    world.kafka.create_topic(&world.name, 1);
}

#[test]
fn recreated_topic_is_read_from_its_start() {
    let world = world();
    apply_and_stop(&world, 0..10);
    recreate_topic(&world);
    // More than before, so that the old offset is a valid one.
    send(&world, 10..30);
    let host = world.start();
    world.expect_outcomes(&host, [20, 0, 0, 0, 0]);
    assert_reported(&world, &host, "the topic was recreated");

    recreate_topic(&world);
    send(&world, 30..70);
    eventually_eq("the running host to read it all", || world.db.count("items"), 70);
    assert_eq!(world.db.count("semel.incident WHERE message LIKE '%recreated%'"), 2);
    world.drain();
}

fn delete_before(world: &World, offset: i64) {
    block_on(
        world.kafka.admin.delete_records(&kafka::at(&world.name, offset), &AdminOptions::new()),
    )
    .unwrap();
}

#[test]
fn offsets_lost_to_retention_while_the_host_was_down_are_reported() {
    let world = world();
    apply_and_stop(&world, 0..10);
    send(&world, 10..20);
    delete_before(&world, 15);

    let host = world.start();
    world.expect_outcomes(&host, [5, 0, 0, 0, 0]);
    assert_reported(&world, &host, "offsets 10 to 14 were deleted before the group read them");
}

#[test]
fn offsets_lost_to_retention_while_the_group_waited_are_reported() {
    let world = world();
    world.configure("database_timeout = '6s'").set("batch_size = 5");
    let mut lock = world.db.session();
    lock.rows("BEGIN; LOCK items IN SHARE MODE");
    send(&world, 0..200);
    let host = world.start();
    host.wait_for_log("holds a lock");
    delete_before(&world, 150);
    lock.rows("COMMIT");
    world.drain();

    // What the host had in its queues is applied, and exactly the rest is reported.
    let kept = world.db.count("items WHERE id < 150");
    assert_eq!(world.db.count(&format!("items WHERE id < {kept} OR id >= 150")), kept + 50);
    assert_reported(&world, &host, &format!("offsets {kept} to 149 were deleted"));
}
