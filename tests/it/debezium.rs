//! The real Debezium connector with the settings in docs/guides/outbox.md, into the order example.

use std::fs;

use crate::{
    relay::rig::records,
    support::{
        Kafka, World, debezium::documented_properties, eventually, repository, services::Server,
    },
};

fn insert(world: &World, events: &[&str]) {
    for event in events {
        world.db.execute(&format!(
            "INSERT INTO outbox_event (event_id, aggregate_type, aggregate_id, event_type, payload, created_at)
             SELECT (e->>'event_id')::uuid, '{}', e->>'order_id', e->>'event_type',
                 e - 'event_id' - 'event_type' - 'event_time', (e->>'event_time')::timestamptz AT TIME ZONE 'UTC'
             FROM CAST('{event}' AS jsonb) e",
            world.name
        ));
    }
}

#[test]
fn connector_that_is_killed_sends_again_and_each_event_has_one_effect() {
    let postgres = Server::postgres_for_debezium();
    let read = |path| fs::read_to_string(repository(path)).unwrap();
    let schema = read("examples/orders/schema.sql");
    let world = World::on(postgres.database(), Kafka::new(), &schema, 3).with_orders();
    world.run(&["outbox", "create"]).ok();
    world.configure(&format!("topics.{}.format = 'debezium-outbox'", world.name));
    world.db.audit("orders");

    let connector = documented_properties("guides/outbox.md")
        .replace("5432", &world.db.rows("SHOW port")[0])
        .replace("dbname=shop", &format!("dbname={}", world.db.name))
        .replace("outbox.event.$", "$");
    let connect = Server::debezium("postgres", &connector);

    let events = read("examples/orders/events.jsonl");
    let events: Vec<&str> = events.lines().collect();
    let host = world.start();
    // The first two come from the snapshot, and the others from the log.
    insert(&world, &events[..2]);
    connect.control("start");
    insert(&world, &events[2..4]);
    world.expect_outcomes(&host, [4, 0, 0, 0, 0]);
    connect.control("stop");
    connect.control("start");
    insert(&world, &events[4..9]);
    eventually("nine events", || world.db.count("semel.processed_event") == 9);
    connect.control("crash");
    insert(&world, &events[9..]);
    connect.control("start");
    eventually("every event", || world.db.count("semel.processed_event") == 12);

    let sent = records(&world, &world.name);
    let copies = |event: &&str| sent.iter().filter(|it| event.contains(&it.headers["id"])).count();
    assert_eq!(events[4..9].iter().map(copies).collect::<Vec<_>>(), [2; 5]);
    world.expect_outcomes(&host, [11, sent.len() as u64 - 12, 1, 0, 0]);
    assert_eq!(world.report(&host)["conflicts"], 0);
    assert_eq!(world.db.count("audit"), 11);
    assert_eq!(
        world.db.rows("SELECT status, total FROM orders ORDER BY id"),
        ["shipped|59.90", "shipped|1250.00", "cancelled|18.35", "paid|45000.00"]
    );
    assert_eq!(world.db.count("payments"), 4);
    // Each event has its row's time, and not that at which the connector came to read it.
    assert_eq!(
        world.db.count("orders WHERE placed_at IN ('2026-03-02 09:00Z', '2026-03-02 09:05Z')"),
        2
    );
    assert_eq!(world.db.count("orders WHERE updated_at >= '2026-04-01'"), 0);
}
