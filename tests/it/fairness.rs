//! Tests that a group which is behind reads all its partitions, and starves none.

use rdkafka::producer::Producer;

use crate::support::{Message, World, events::ITEMS, eventually, eventually_eq, kafka};

const BACKLOG: usize = 5_000;

/// Its transactions are short, but a partition's backlog takes at least ten seconds.
fn slowed(partitions: i32) -> World {
    let world = World::new(ITEMS, partitions).with_puppet("items");
    world.set("batch_size = 50").set("lanes = 1");
    world.db.execute(
        "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             PERFORM pg_sleep(0.002); RETURN NEW; END $$;
         CREATE TRIGGER dawdle BEFORE INSERT ON items FOR EACH ROW EXECUTE FUNCTION dawdle()",
    );
    world
}

fn backlog(partition: i32) -> impl Iterator<Item = Message> {
    let row = move |n| i64::from(partition) * 10_000 + n;
    (0..BACKLOG as i64).map(move |n| Message::put(row(n), row(n), n).partition(partition))
}

fn applied(world: &World, partition: i32) -> usize {
    world.db.count(&format!("items WHERE id / 10000 = {partition}"))
}

#[test]
fn no_partition_waits_until_another_is_drained() {
    let world = slowed(3);
    world.send((0..3).flat_map(backlog));
    let _host = world.start();

    let mut counts = [0; 3];
    eventually("all partitions to move", || {
        counts = [0, 1, 2].map(|partition| applied(&world, partition));
        !counts.contains(&0)
    });
    assert!(!counts.contains(&BACKLOG), "{counts:?}");
}

#[test]
fn partition_behind_an_open_transaction_stops_no_other() {
    let world = slowed(2);
    let producer = world.kafka.transactional_producer(&world.name);
    producer.begin_transaction().unwrap();
    kafka::send(&producer, &world.name, backlog(1).take(10));
    world.send(backlog(0));
    let host = world.start();

    eventually_eq("the free partition's rows", || applied(&world, 0), BACKLOG);
    producer.commit_transaction(kafka::TIMEOUT).unwrap();
    world.expect_outcomes(&host, [BACKLOG as u64 + 10, 0, 0, 0, 0]);
}
