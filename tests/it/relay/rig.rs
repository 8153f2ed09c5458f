//! Helpers for the relay's tests, which fill an outbox and read what was published.

use std::{collections::BTreeMap, time::Duration};

use rdkafka::{
    Message as _, Offset, TopicPartitionList,
    admin::{AdminOptions, NewTopic, TopicReplication},
    consumer::Consumer,
    message::Headers,
};
use serde_json::Value;

use crate::support::{
    Database, Host, Kafka, Redis, World, block_on, events::ITEMS, eventually, eventually_eq,
    kafka::TIMEOUT, unique_name,
};

pub const INSERT: &str =
    "INSERT INTO outbox_event (event_id, aggregate_type, aggregate_id, event_type, payload)";

pub struct Sent {
    pub partition: i32,
    pub key: String,
    pub value: String,
    pub headers: BTreeMap<String, String>,
}

/// A world with an empty outbox.
pub fn world(partitions: i32) -> World {
    world_on(Kafka::new(), partitions)
}

pub fn world_on(kafka: Kafka, partitions: i32) -> World {
    let world = World::on(Database::new(), kafka, ITEMS, partitions);
    world.configure("outbox.lease = '2s'");
    world.run(&["outbox", "create"]).ok();
    world
}

/// Sends every row to the world's topic.
pub fn relay(world: &World) -> Host {
    Host::spawn(&mut world.command(&["relay", "--topic", &world.name]))
}

/// Sends each row to the topic that its type names.
pub fn routing_relay(world: &World) -> Host {
    Host::spawn(&mut world.command(&["relay", "--topic", "{aggregate_type}"]))
}

/// Adds rows numbered `first` to `last`, dealt out to this many aggregates. Each has the puppet
/// handler write a row of its own.
pub fn fill(world: &World, first: usize, last: usize, aggregates: usize) {
    world.db.execute(&format!(
        "{INSERT} SELECT gen_random_uuid(), 'Order', 'order-' || n % {aggregates}, 'Changed',
         format('{{\"n\": %s, \"writes\": [{{\"upsert\": \"items\", \"key\": {{\"id\": %1$s}}, \
         \"values\": {{\"n\": 1}}}}]}}', n)::jsonb FROM generate_series({first}, {last}) n"
    ));
}

/// Adds one row numbered `n`, with this many bytes of padding.
pub fn add(world: &World, kind: &str, aggregate: &str, n: u64, padding: usize) {
    world.db.execute(&format!(
        "{INSERT} VALUES (gen_random_uuid(), '{kind}', '{aggregate}', 'Changed',
         jsonb_build_object('n', {n}, 'padding', repeat('x', {padding})))"
    ));
}

#[track_caller]
pub fn wait_until_published(world: &World) {
    let left = || world.db.count("outbox_event WHERE status <> 'PUBLISHED'");
    eventually_eq("the unpublished rows", left, 0);
}

pub fn outbox_status(world: &World) -> Value {
    world.run(&["status", "--json"]).json()["outbox"].clone()
}

pub fn relay_report(world: &World, host: &Host) -> Value {
    world.host_report(host)["relay"].take()
}

/// A topic with one partition that takes batches of at most this size.
pub fn narrow_topic(world: &World, bytes: &str) -> String {
    let name = unique_name();
    let topic = NewTopic::new(&name, 1, TopicReplication::Fixed(1)).set("max.message.bytes", bytes);
    let created = block_on(world.kafka.admin.create_topics([&topic], &AdminOptions::new()));
    created.unwrap().remove(0).unwrap();
    name
}

/// All that the topic holds, in order within each partition.
pub fn records(world: &World, topic: &str) -> Vec<Sent> {
    let consumer = world.kafka.group(&unique_name());
    let metadata = consumer.fetch_metadata(Some(topic), TIMEOUT).unwrap();
    let (mut partitions, mut count) = (TopicPartitionList::new(), 0);
    for partition in metadata.topics()[0].partitions() {
        partitions.add_partition_offset(topic, partition.id(), Offset::Beginning).unwrap();
        count += consumer.fetch_watermarks(topic, partition.id(), TIMEOUT).unwrap().1 as usize;
    }
    consumer.assign(&partitions).unwrap();
    let text = |bytes: Option<&[u8]>| String::from_utf8(bytes.unwrap_or(b"(null)").into()).unwrap();
    let mut sent = Vec::new();
    eventually("the topic's records", || {
        while let Some(Ok(message)) = consumer.poll(Duration::from_millis(50)) {
            let headers = message.headers().unwrap().iter();
            sent.push(Sent {
                partition: message.partition(),
                key: text(message.key()),
                value: text(message.payload()),
                headers: headers.map(|it| (it.key.into(), text(it.value))).collect(),
            });
        }
        sent.len() >= count
    });
    sent
}

/// All that a stream holds, in order.
pub fn entries(redis: &Redis, stream: &str) -> Vec<Sent> {
    let sent = |mut headers: BTreeMap<String, String>| {
        let [key, value] = ["key", "payload"].map(|field| headers.remove(field).unwrap());
        Sent { partition: 0, key, value, headers }
    };
    redis.entries(stream).into_iter().map(sent).collect()
}

/// For each key, the numbers of its rows as they first arrived.
pub fn first_arrivals(sent: &[Sent]) -> BTreeMap<String, Vec<u64>> {
    let mut arrivals = BTreeMap::<String, Vec<u64>>::new();
    for record in sent {
        let n = serde_json::from_str::<Value>(&record.value).unwrap()["n"].as_u64().unwrap();
        let seen = arrivals.entry(record.key.clone()).or_default();
        if !seen.contains(&n) {
            seen.push(n);
        }
    }
    arrivals
}

/// Asserts that the rows of [`fill`] from 1 to `last` are all there, in order per aggregate.
#[track_caller]
pub fn assert_in_order(sent: &[Sent], last: u64, aggregates: u64) {
    let mut expected = BTreeMap::<String, Vec<u64>>::new();
    for n in 1..=last {
        expected.entry(format!("order-{}", n % aggregates)).or_default().push(n);
    }
    assert_eq!(first_arrivals(sent), expected);
}
