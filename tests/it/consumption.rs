//! Tests reading from Kafka: codecs, transactions, rebalances, back-pressure and stopping.

use std::process::Command;

use rdkafka::producer::Producer;

use crate::support::{
    Database, Host, Kafka, Message, Ran, World, block_on, events::ITEMS, eventually, eventually_eq,
    kafka, repository, semel, sqlite,
};

fn puts(range: std::ops::Range<i64>) -> impl Iterator<Item = Message> {
    range.map(|n| Message::put(n, n, n))
}

#[test]
fn every_codec_is_read() {
    let world = World::new(ITEMS, 1).with_puppet("items");
    for (index, codec) in (0..).zip(["gzip", "snappy", "lz4", "zstd"]) {
        let producer = world.kafka.producer(&[("compression.type", codec), ("linger.ms", "100")]);
        kafka::send(&producer, &world.name, puts(index * 200..(index + 1) * 200));
    }
    let host = world.start();
    world.expect_outcomes(&host, [800, 0, 0, 0, 0]);
    assert_eq!(world.db.count("items WHERE n = id"), 800);
}

#[test]
fn aborted_transactions_are_not_read() {
    let world = World::new(ITEMS, 1).with_puppet("items");
    let host = world.start();
    let producer = world.kafka.transactional_producer(&world.name);
    for (rows, commit) in [(0..2, true), (2..5, false), (5..6, true)] {
        producer.begin_transaction().unwrap();
        kafka::send(&producer, &world.name, puts(rows));
        if commit {
            producer.commit_transaction(kafka::TIMEOUT)
        } else {
            producer.abort_transaction(kafka::TIMEOUT)
        }
        .unwrap();
    }

    world.expect_outcomes(&host, [3, 0, 0, 0, 0]);
    assert_eq!(world.db.rows("SELECT id FROM items ORDER BY id"), ["0", "1", "5"]);
    assert_eq!(world.db.count("semel.incident"), 0, "the gaps that transactions leave are no loss");
}

#[test]
fn sigterm_under_load_stores_exactly_the_committed_offsets() {
    let world = World::new(ITEMS, 3).with_puppet("items");
    world.set("batch_size = 20");
    world.send(puts(0..6_000));
    let host = world.start();
    eventually("the first commit", || world.db.count("items") > 0);
    host.stop();

    let applied = world.db.count("items");
    assert!(applied < 6_000, "the host was done before it was stopped");
    assert_eq!(world.committed(&world.name).iter().sum::<i64>(), applied as i64);
    let host = world.start();
    world.expect_outcomes(&host, [6_000 - applied as u64, 0, 0, 0, 0]);
}

fn hosts_share_and_hand_over(settings: &str) {
    let world = World::new(ITEMS, 4).with_puppet("items");
    world.configure(settings);
    let first = world.start();
    world.wait_for_partitions(&first);
    let second = world.start();
    let mut sent = 0;
    let send_more = |sent: &mut i64| {
        world.send((*sent..*sent + 200).map(|n| Message::put(n, n % 40, n)));
        *sent += 200;
    };
    eventually("both hosts to apply events", || {
        send_more(&mut sent);
        world.report(&second)["outcomes"]["applied"].as_u64() > Some(0)
    });
    eventually_eq(
        "an even share",
        || [&first, &second].map(|host| world.report(host)["partitions"].as_u64()),
        [Some(2); 2],
    );
    send_more(&mut sent);
    first.stop();
    send_more(&mut sent);
    world.drain();

    assert_eq!(world.db.count("semel.processed_event"), sent as usize);
    assert_eq!(world.db.count(&format!("items WHERE n = {sent} - 40 + id")), 40);
    assert_eq!(world.db.count("semel.incident"), 0);
}

#[test]
fn hosts_share_a_group_and_hand_partitions_over() {
    hosts_share_and_hand_over("");
}

#[test]
fn hosts_hand_over_under_the_eager_protocol_too() {
    hosts_share_and_hand_over("kafka.partition.assignment.strategy = 'range'");
}

#[test]
fn group_that_starts_at_the_latest_offset_leaves_older_records_alone() {
    let world = World::new(ITEMS, 1).with_puppet("items");
    world.set("start = 'latest'");
    world.send(puts(0..5));
    let host = world.start();
    world.wait_for_partitions(&host);
    host.stop();
    world.send(puts(5..7));

    let host = world.start();
    world.expect_outcomes(&host, [2, 0, 0, 0, 0]);
    assert_eq!(world.db.rows("SELECT id FROM items ORDER BY id"), ["5", "6"]);
}

#[test]
fn topic_that_is_created_later_is_waited_for() {
    let world = World::new(ITEMS, 1).with_puppet("items");
    let topic = format!("{}-later", world.name);
    let host = Host::spawn(&mut world.command(&[
        "run",
        "--set=kafka.topic.metadata.refresh.interval.ms=1000",
        &format!("--set=groups.{}.topics=['{topic}']", world.name),
    ]));
    host.wait_for_log(&format!("Kafka has no topic `{topic}`"));
    world.kafka.create_topic(&topic, 1);
    world.kafka.send(&topic, puts(0..3));
    world.expect_outcomes(&host, [3, 0, 0, 0, 0]);
}

#[test]
fn hosts_that_start_together_migrate_once() {
    let (db, folder) = (Database::new(), tempfile::tempdir().unwrap());
    let arguments =
        ["run", "--plugins", ".", "--database", &db.url, "--brokers", &Kafka::new().brokers];
    let hosts: Vec<_> = (0..4).map(|_| Host::spawn(semel(folder.path()).args(arguments))).collect();
    for host in &hosts {
        host.wait_for_log("is running on");
        assert!(!host.log().contains("SQLSTATE"), "{}", host.log());
    }
    let files = crate::support::repository("migrations/postgres").read_dir().unwrap().count();
    assert_eq!(db.count("semel.migration"), files);
    assert_eq!(db.count("pg_tables WHERE schemaname = 'public'"), 0);
}

#[test]
fn order_example_runs_on_sqlite_against_kafka() {
    let world = World::new("", 2).with_orders();
    let store = sqlite(&world.path("shop.db"), include_str!("../../examples/orders/schema.sql"));
    let events = include_str!("../../examples/orders/events.jsonl").lines();
    world.send([0, 1].into_iter().flat_map(|partition| {
        events.clone().map(move |line| Message::body(line).partition(partition))
    }));

    let host = Host::spawn(&mut world.command(&["run", "--database", "sqlite:shop.db"]));
    world.drain();
    assert!(host.stop().contains("11 applied, 12 duplicate, 1 skipped, 0 waiting, 0 dead"));
    assert_eq!(block_on(store.rows(&["payments".into()])).unwrap()[0].rows.len(), 4);
}

/// Threads that have used OpenSSL end while the process does, and would free its memory twice.
#[test]
fn exit_does_not_free_openssl_under_running_threads() {
    let world = World::new(ITEMS, 1).with_puppet("items");
    let probe = world.path("probe.so");
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC"]).arg(repository("tests/fixtures/exit_probe.c"));
    Ran::of(compile.args(["-lcrypto", "-o"]).arg(&probe)).ok();
    let host = Host::spawn(world.command(&["run"]).env("LD_PRELOAD", probe));
    world.send(puts(0..1));
    world.expect_outcomes(&host, [1, 0, 0, 0, 0]);
    assert!(host.stop().contains("OpenSSL is whole"));
}
