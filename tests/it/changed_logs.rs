//! When the log behind a partition's offsets becomes another: restores, cuts and recreated topics.

use std::{ops::Range, process::Command};

use rdkafka::producer::Producer;
use rustix::process::Signal;

use crate::support::{
    Database, Host, Kafka, Message, Ran, World, events::ITEMS, eventually, eventually_eq, kafka,
    services::Server,
};

const DAY: i64 = 86_400_000;
const CUT: &str = "no longer has the records that the group read last";

fn audited(world: World) -> World {
    let world = world.with_puppet("items");
    world.db.audit("items");
    world
}

/// Each event has the row of its number.
fn events(numbers: Range<i64>, timestamp: Option<i64>) -> impl Iterator<Item = Message> {
    numbers.map(move |n| Message { timestamp, ..Message::put(n, n, n).partition(0) })
}

fn days_ago(days: i64) -> Option<i64> {
    Some(jiff::Timestamp::now().as_millisecond() - days * DAY)
}

/// Makes the guard rows of these events old, and prunes them.
fn prune(world: &World, Range { start, end }: Range<i64>) {
    world.db.execute(&format!(
        "UPDATE semel.claim SET processed_at = now() - '5 days'::interval
         WHERE event_id::int >= {start} AND event_id::int < {end}"
    ));
    let pruned = world.run(&["prune", "--older-than", "3d", "--json"]).json();
    assert_eq!(pruned["groups"][&world.name]["guard_rows"], end - start);
}

/// Waits for this many rows, and asserts that none was written twice.
#[track_caller]
fn expect_once(world: &World, rows: usize) {
    eventually_eq("the rows", || world.db.count("items"), rows);
    assert_eq!(world.db.count("audit"), rows);
}

fn incidents(world: &World, part: &str) -> usize {
    world.db.count(&format!("semel.incident WHERE message LIKE '%{part}%'"))
}

/// Waits until `status` shows the partition waiting, and gives the commands that it offers.
#[track_caller]
fn choices(world: &World, host: &Host, partition: i32) -> Vec<String> {
    let name = format!("--partition {}/{partition}", world.name);
    eventually("the partition to wait", || {
        let report = world.report(host);
        report["state"] == "waiting" && report["reason"].as_str().unwrap().contains(&name)
    });
    let told = world.db.rows(&format!(
        "SELECT message FROM semel.incident WHERE message LIKE '%{name}%' ORDER BY id DESC"
    ));
    let commands = told[0].split('`').filter_map(|part| part.strip_prefix("semel "));
    commands.map(String::from).collect()
}

fn choose(world: &World, command: &str) {
    world.run(&Vec::from_iter(command.split(' '))).ok();
}

fn copy_log(broker: &Server, from: &str, to: &str) {
    broker.control("stop");
    let [from, to] = [from, to].map(|name| broker.folder().join("server").join(name));
    std::fs::remove_dir_all(&to).ok();
    Ran::of(Command::new("cp").arg("-a").args([from, to])).ok();
    broker.control("start");
}

/// The broker has the same leader epoch after the restore as before it.
#[test]
fn broker_that_is_restored_from_a_snapshot_loses_no_new_event_and_repeats_no_old_one() {
    let broker = Server::kafka();
    let world =
        |partitions| audited(World::on(Database::new(), broker.cluster(), ITEMS, partitions));
    let worlds = [world(1), world(1), world(1), world(2), world(1), world(1)];
    let [down, frozen, partly_pruned, pruned, transactional, uncut] = &worlds;
    for world in &worlds {
        world.send(events(0..300, days_ago(5)));
    }
    uncut.consume();
    uncut.send(events(300..900, days_ago(5)));
    for world in &worlds[..5] {
        world.send(events(300..900, None));
    }
    copy_log(&broker, "data", "snapshot");

    for world in &worlds[..5] {
        world.send(events(900..1_000, None));
    }
    [down, partly_pruned, pruned, transactional, uncut].into_iter().for_each(World::consume);
    prune(partly_pruned, 0..300);
    prune(pruned, 0..1_000);
    prune(uncut, 0..900);
    let frozen_host = frozen.start();
    frozen.drain();
    frozen_host.signal(Signal::STOP);
    copy_log(&broker, "snapshot", "data");

    let send = |world: &World, numbers| broker.cluster().send(&world.name, events(numbers, None));
    for world in [down, frozen, partly_pruned, uncut] {
        send(world, 1_000..1_200);
    }
    frozen_host.signal(Signal::CONT);
    let _hosts = [down, partly_pruned, uncut].map(World::start);
    for world in [down, frozen, partly_pruned] {
        expect_once(world, 1_200);
        assert_eq!(incidents(world, CUT), 1);
    }
    // Its offset in Kafka is 300 again, behind the pruned rows.
    expect_once(uncut, 1_100);

    // A marker takes the offset of the last record that was read.
    let producer = transactional.kafka.transactional_producer(&transactional.name);
    for numbers in [1_000..1_099, 1_099..1_200] {
        producer.begin_transaction().unwrap();
        kafka::send(&producer, &transactional.name, events(numbers, None));
        producer.commit_transaction(kafka::TIMEOUT).unwrap();
    }
    let _host = transactional.start();
    expect_once(transactional, 1_200);

    send(pruned, 1_000..1_001);
    let replay = || pruned.run(&["replay", "--group", &pruned.name, "--from", "800"]);
    replay().fails(1, &["was restored, cut or recreated", "--force"]);
    let host = pruned.start();
    let commands = choices(pruned, &host, 0);
    broker.cluster().send(&pruned.name, [Message::put(2_000, 2_000, 1).partition(1)]);
    expect_once(pruned, 1_001);
    replay().fails(1, &["--force"]);
    assert!(commands[0].ends_with("--from 900"), "{commands:?}");
    choose(pruned, &commands[0]);
    expect_once(pruned, 1_002);
    eventually_eq("the group's state", || pruned.report(&host)["state"].clone(), "running");
    replay().fails(1, &["before offset 900 were pruned"]);

    // The new topic's leader epoch is lower than the one that the host knows.
    down.kafka.recreate_topic(&down.name, 1);
    send(down, 1_200..1_210);
    expect_once(down, 1_210);
}

#[test]
fn topic_that_is_recreated_and_at_once_refilled_past_its_old_end_keeps_its_order() {
    let world = audited(World::new(ITEMS, 1));
    let host = world.start();
    let mut sent = 0;
    for count in [10, 30, 90] {
        // Whatever the host does next, it finds the old offset in the new topic.
        if sent > 0 {
            host.signal(Signal::STOP);
            world.kafka.recreate_topic(&world.name, 1);
        }
        world.send((sent..sent + count).map(|n| Message::put(n, 1, n)));
        host.signal(Signal::CONT);
        sent += count;
        eventually_eq("the writes", || world.db.count("audit"), sent as usize);
    }
    let in_order: Vec<String> = (0..sent).map(|n| n.to_string()).collect();
    assert_eq!(world.db.rows("SELECT new->>'n' FROM audit ORDER BY xid, ctid"), in_order);
    assert_eq!([incidents(&world, "recreated"), incidents(&world, "")], [2, 2]);
}

#[test]
fn copy_of_a_pruned_topic_waits_in_every_partition_until_an_operator_chooses() {
    let (world, then) = (audited(World::new(ITEMS, 1)), days_ago(5));
    world.send(events(0..20, then));
    let host = world.start();
    world.drain();
    prune(&world, 0..20);

    // The copy is made under the running host, and has a partition more.
    world.kafka.recreate_topic(&world.name, 2);
    eventually_eq("the host to notice", || incidents(&world, "topic was recreated"), 1);
    let second_half = events(10..20, then).map(|message| message.partition(1));
    let copy = events(0..10, then).chain(second_half).chain(events(20..22, None));
    Kafka::new().send(&world.name, copy);
    let first = choices(&world, &host, 0);
    choices(&world, &host, 1);
    host.stop();
    let host = world.start();
    let second = choices(&world, &host, 1);
    assert_eq!((world.db.count("audit"), incidents(&world, "partition waits")), (20, 2));
    let verified = world.run(&["verify", "--json", "--group", &world.name]);
    let verified: serde_json::Value = serde_json::from_str(&verified.stdout).unwrap();
    assert_eq!([&verified["outcomes"]["pruned"], &verified["without_outcome"]], [20, 2]);
    assert!(world.run(&["resume", &world.name]).ok().contains(&second[1]));

    choose(&world, &first[0]);
    expect_once(&world, 22);
    world.run(&Vec::from_iter(first[1].split(' '))).fails(1, &["does not wait"]);
    choose(&world, &second[1]);
    eventually_eq("the forced events", || world.db.count("semel.claim"), 12);
}

#[test]
fn copy_with_new_timestamps_waits_if_a_guard_row_gives_it_away() {
    let world = audited(World::new(ITEMS, 1));
    world.send(events(0..20, None));
    world.consume();
    prune(&world, 0..15);
    world.kafka.recreate_topic(&world.name, 1);
    world.send(events(0..22, None));

    let host = world.start();
    let commands = choices(&world, &host, 0);
    assert_eq!(commands.len(), 1, "no record is provably new");
    choose(&world, &commands[0].replace("--from 0", "--from 15"));
    expect_once(&world, 22);
}

#[test]
fn new_records_of_a_recreated_topic_apply_and_outlive_the_rows_of_its_earlier_life() {
    let world = audited(World::new(ITEMS, 1));
    world.send(events(0..30, days_ago(5)));
    world.consume();
    prune(&world, 0..2);
    world.kafka.recreate_topic(&world.name, 1);
    world.send(events(30..40, None));
    world.consume();
    expect_once(&world, 40);

    prune(&world, 2..30);
    let replayed = world.run(&["replay", "--json", "--group", &world.name]).json();
    assert_eq!(replayed["outcomes"]["duplicate"], 10);
    prune(&world, 30..40);
    world.run(&["replay", "--group", &world.name]).fails(1, &["before offset 10 were pruned"]);
}

#[test]
fn host_that_wakes_with_records_whose_guard_rows_are_pruned_applies_none_again() {
    let world = audited(World::new(ITEMS, 1));
    world.configure("kafka.session.timeout.ms = 3000\ndatabase_timeout = '4s'");
    let mut lock = world.db.session();
    lock.rows("BEGIN; LOCK items IN SHARE MODE");
    world.send(events(0..10, None));
    let frozen = world.start();
    eventually("the host to wait for the lock", || !world.db.waiting_for("items").is_empty());
    frozen.signal(Signal::STOP);
    lock.rows("COMMIT");
    world.consume();
    prune(&world, 0..10);

    frozen.signal(Signal::CONT);
    world.send(events(10..11, None));
    expect_once(&world, 11);
}
