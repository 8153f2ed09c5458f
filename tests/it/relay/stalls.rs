//! What must neither stop the relay for good, nor make it pass a row over.

use super::rig::{
    INSERT, add, assert_in_order, fill, first_arrivals, records, relay, wait_until_published, world,
};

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
