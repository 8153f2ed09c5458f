//! Tests troubles that must neither stop the relay for good nor make it skip a row.

use rdkafka::mocking::MockCluster;
use semel::source::kafka::Publisher;

use super::rig::{
    INSERT, add, assert_in_order, fill, first_arrivals, records, relay, wait_until_published, world,
};
use crate::support::{Host, Kafka, eventually_eq};

#[test]
fn new_row_with_the_id_of_a_lost_one_is_not_marked_for_it() {
    let world = world(1);
    world
        .db
        .execute("ALTER TABLE outbox_event ADD CONSTRAINT hinder CHECK (status <> 'PUBLISHED')");
    add(&world, "Order", "order", 1, 0);
    let host = relay(&world);
    host.wait_for_log("cannot mark rows that were sent");

    // As after a failover to a standby that had neither the row nor its id.
    world.db.execute(&format!(
        "TRUNCATE outbox_event RESTART IDENTITY; ALTER TABLE outbox_event DROP CONSTRAINT hinder;
         {INSERT} SELECT gen_random_uuid(), 'Order', 'order', 'Changed', jsonb_build_object('n', n)
         FROM generate_series(2, 3) n"
    ));
    wait_until_published(&world);
    assert_eq!(first_arrivals(&records(&world, &world.name))["order"], [1, 2, 3]);
}

#[test]
fn rows_that_are_too_slow_to_read_together_are_read_in_smaller_batches() {
    let world = world(1);
    world.configure("database_timeout = '2s'");
    fill(&world, 1, 40, 3);
    // It stands for payloads of many megabytes.
    world.db.execute(
        "CREATE TYPE slow AS (body text);
         CREATE FUNCTION spell(slow) RETURNS text LANGUAGE sql AS 'SELECT $1.body FROM pg_sleep(0.06)';
         CREATE CAST (slow AS text) WITH FUNCTION spell;
         ALTER TABLE outbox_event ALTER payload TYPE slow USING ROW(payload::text)::slow",
    );
    let _host = relay(&world);
    wait_until_published(&world);
    assert_in_order(&records(&world, &world.name), 40, 3);
}

#[test]
fn partition_without_a_leader_delays_only_its_own_rows() {
    let brokers = MockCluster::new(1).unwrap();
    let mut world = world(3);
    brokers.create_topic(&world.name, 3, 1).unwrap();
    brokers.partition_leader(&world.name, 1, None).unwrap();
    world.kafka = Kafka::at(&brokers.bootstrap_servers());
    world.configure("outbox.batch_size = 4");
    fill(&world, 1, 60, 12);
    let relay = ["relay", "--topic", &world.name, "--brokers", &world.kafka.brokers];
    let host = Host::spawn(&mut world.command(&relay));

    let waiting = || world.db.count("outbox_event WHERE status <> 'PUBLISHED'");
    host.wait_for_log("waiting for a leader of the partitions [1]");
    // Of the 12 aggregates, of 5 rows each, these are on that partition.
    let blocked =
        (0..12).filter(|n| Publisher::partition_of(format!("order-{n}").as_bytes(), 3) == 1);
    let blocked = 5 * blocked.count();
    eventually_eq("the rows that wait", waiting, blocked);
    brokers.partition_leader(&world.name, 1, Some(1)).unwrap();
    wait_until_published(&world);

    let sent = records(&world, &world.name);
    assert_in_order(&sent, 60, 12);
    assert_eq!(sent.iter().filter(|record| record.partition == 1).count(), blocked);
}

#[test]
fn empty_aggregate_id_is_one_key() {
    let world = world(8);
    world.configure("kafka.'sticky.partitioning.linger.ms' = 0");
    (1..=10).for_each(|n| add(&world, "Order", "", n, 0));
    let _host = relay(&world);
    wait_until_published(&world);
    let sent = records(&world, &world.name);
    assert!(
        sent.iter().all(|record| record.key.is_empty() && record.partition == sent[0].partition)
    );
}
