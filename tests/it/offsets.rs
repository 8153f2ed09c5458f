//! When Kafka's offsets and the database disagree: freezes, restores, resets and retention.

use std::{ops::Range, process::Command};

use rdkafka::{
    admin::{AdminOptions, NewPartitions},
    consumer::Consumer,
    producer::Producer,
};
use rustix::process::Signal;

use crate::support::{
    Host, Kafka, Message, Ran, World, block_on, events::ITEMS, eventually, eventually_eq, kafka,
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

#[test]
fn recreated_topic_is_read_from_its_start() {
    let world = world();
    apply_and_stop(&world, 0..10);
    world.kafka.recreate_topic(&world.name, 1);
    // More than before, so that the old offset is a valid one.
    send(&world, 10..30);
    let host = world.start();
    world.expect_outcomes(&host, [20, 0, 0, 0, 0]);
    assert_reported(&world, &host, "the topic was recreated");

    world.kafka.recreate_topic(&world.name, 1);
    send(&world, 30..70);
    eventually_eq("the running host to read it all", || world.db.count("items"), 70);
    assert_eq!(world.db.count("semel.incident WHERE message LIKE '%recreated%'"), 2);
    world.drain();
}

#[test]
fn offsets_lost_to_retention_while_the_host_was_down_are_reported() {
    let world = world();
    apply_and_stop(&world, 0..10);
    send(&world, 10..20);
    world.kafka.delete_before(&world.name, 15);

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
    world.kafka.delete_before(&world.name, 150);
    lock.rows("COMMIT");
    world.drain();

    // What the host had in its queues is applied, and exactly the rest is reported.
    let kept = world.db.count("items WHERE id < 150");
    assert_eq!(world.db.count(&format!("items WHERE id < {kept} OR id >= 150")), kept + 50);
    assert_reported(&world, &host, &format!("offsets {kept} to 149 were deleted"));
}

#[test]
fn expired_markers_and_aborted_records_are_no_loss_but_an_event_after_them_is() {
    let world = world();
    let producer = world.kafka.transactional_producer(&world.name);
    // Takes up ten offsets: four records and a marker, twice.
    let commit_and_abort = |first: i64| {
        for (first, commits) in [(first, true), (first + 5, false)] {
            producer.begin_transaction().unwrap();
            kafka::send(&producer, &world.name, (first..first + 4).map(|n| Message::put(n, n, n)));
            let end =
                if commits { Producer::commit_transaction } else { Producer::abort_transaction };
            end(&producer, kafka::TIMEOUT).unwrap();
        }
        let client = world.kafka.group(&world.name);
        let end = || client.fetch_watermarks(&world.name, 0, kafka::TIMEOUT).unwrap().1;
        eventually_eq("the last marker", end, first + 10);
    };
    commit_and_abort(0);
    let host = world.start();
    world.drain();
    world.kafka.delete_before(&world.name, 10);
    commit_and_abort(10);
    world.drain();
    host.stop();
    world.kafka.delete_before(&world.name, 20);
    apply_and_stop(&world, 20..21);
    assert_eq!((world.db.count("items"), world.db.count("semel.incident")), (9, 0));

    commit_and_abort(21);
    world.consume();
    send(&world, 31..33);
    world.kafka.delete_before(&world.name, 32);
    assert_reported(&world, &world.start(), "offsets 31 to 31 were deleted");
}

#[test]
fn partitions_and_topics_that_come_after_a_late_start_begin_at_their_first_record() {
    let mut world = World::new(ITEMS, 2).with_puppet("items");
    world.set("start = 'latest'").configure("kafka.topic.metadata.refresh.interval.ms = 1000");
    let (other, later) = (format!("{}-other", world.name), format!("{}-later", world.name));
    world.configure(&format!(
        "[groups.{other}]\nplugin = 'puppet.wasm'\ntopics = ['{later}']\nstart = 'latest'\nsettings.tables = 'items'"
    ));
    let spread = |rows: Range<i64>, partitions: i64| {
        rows.map(move |n| Message::put(n, n, n).partition((n % partitions) as i32))
    };
    let grow = |world: &mut World, partitions: i32, rows: Range<i64>| {
        let more = NewPartitions::new(&world.name, partitions as usize);
        let grown = block_on(world.kafka.admin.create_partitions([&more], &AdminOptions::new()));
        grown.unwrap().remove(0).unwrap();
        world.partitions = partitions;
        eventually("the new partitions", || {
            let found = world.kafka.admin.inner().fetch_metadata(Some(&world.name), kafka::TIMEOUT);
            found.unwrap().topics()[0].partitions().len() == partitions as usize
        });
        Kafka::new().send(&world.name, spread(rows, partitions.into()));
    };
    world.send(spread(1_000..1_010, 2));
    let host = world.start();
    host.wait_for_log(&format!("no topic `{later}`"));
    world.drain();

    host.signal(Signal::STOP);
    grow(&mut world, 4, 0..40);
    world.kafka.create_topic(&later, 2);
    world.kafka.send(&later, spread(100..110, 2));
    host.signal(Signal::CONT);
    eventually_eq("the running host", || world.db.count("items"), 50);
    host.stop();
    grow(&mut world, 6, 40..100);
    world.consume();
    assert_eq!(world.db.rows("SELECT count(*), max(id) FROM items"), ["110|109"]);
    assert_eq!(world.db.count("semel.incident"), 0);
}
