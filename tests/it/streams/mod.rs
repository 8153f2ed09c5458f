//! Redis Streams as a source. Each test has a Redis of its own.

mod commands;
mod connecting;
mod hosts;
mod losses;

use std::ops::RangeInclusive;

use crate::support::{
    Database, Kafka, Message, Redis, World, events::ITEMS, eventually, eventually_eq,
    services::free_port,
};

/// A world whose first group reads this many streams, and that has no Kafka to reach. Each write
/// of `items` is audited.
pub fn world(streams: i32) -> World {
    let world = World::on(Database::new(), Kafka::new(), ITEMS, streams).with_streams(Redis::new());
    let settings = std::fs::read_to_string(world.path("semel.toml")).unwrap();
    let nowhere = format!("127.0.0.1:{}", free_port());
    std::fs::write(world.path("semel.toml"), settings.replace(&world.kafka.brokers, &nowhere))
        .unwrap();
    world.db.audit("items");
    world.with_puppet("items")
}

/// Events that each set one row to their own number, so that the audit shows their order.
pub fn numbered(numbers: RangeInclusive<i64>) -> impl Iterator<Item = Message> {
    numbers.map(|number| Message::put(number, 1, number))
}

/// Adds those events to the first stream, under the ids from `0-{first}` on.
pub fn add_at(world: &World, first: i64, numbers: RangeInclusive<i64>) {
    let entry = |(message, id)| (world.stream(0), format!("0-{id}"), message);
    world.redis().add(numbered(numbers).zip(first..).map(entry));
}

/// Waits until exactly these events have been applied, each once, in this order.
#[track_caller]
pub fn expect_applied(world: &World, numbers: impl IntoIterator<Item = i64>) {
    let expected = Vec::from_iter(numbers.into_iter().map(|number| number.to_string()));
    let applied = || world.db.rows("SELECT new ->> 'n' FROM audit ORDER BY place");
    eventually("that many events", || applied().len() >= expected.len());
    assert_eq!(applied(), expected);
}

/// Waits for an incident that holds each part, and no other, and then forgets them.
#[track_caller]
pub fn expect_incidents(world: &World, parts: &[&str]) {
    eventually_eq(
        "the incidents",
        || world.db.count("semel.incident").min(parts.len()),
        parts.len(),
    );
    let messages = world.db.rows("SELECT message FROM semel.incident ORDER BY id");
    let is_each = messages.iter().zip(parts).all(|(message, part)| message.contains(part));
    assert!(is_each && messages.len() == parts.len(), "{messages:#?}");
    world.db.execute("DELETE FROM semel.incident");
}
