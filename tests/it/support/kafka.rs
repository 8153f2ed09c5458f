use std::time::Duration;

use futures_util::future::join_all;
use rdkafka::{
    ClientConfig, Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    client::DefaultClientContext,
    consumer::{BaseConsumer, Consumer},
    message::{Header, OwnedHeaders},
    producer::{FutureProducer, FutureRecord, Producer},
};

use super::{Message, block_on, eventually, service};

pub const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Kafka {
    pub brokers: String,
    pub admin: AdminClient<DefaultClientContext>,
    producer: FutureProducer,
}

impl Kafka {
    pub fn new() -> Self {
        Self::at(&service("TEST_BROKERS"))
    }

    pub fn at(brokers: &str) -> Self {
        Self {
            brokers: brokers.into(),
            admin: config(brokers, &[]).create().unwrap(),
            producer: producer(brokers, &[]),
        }
    }

    pub fn create_topic(&self, name: &str, partitions: i32) {
        // As many replicas as the cluster's default.
        let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(-1));
        block_on(self.admin.create_topics([&topic], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
        let ready = |partition| {
            // The client may have asked too soon, and would go on believing that there is no topic.
            self.admin.inner().fetch_metadata(Some(name), TIMEOUT).ok();
            self.admin.inner().fetch_watermarks(name, partition, Duration::from_secs(1)).is_ok()
        };
        eventually("the topic to have leaders", || (0..partitions).all(ready));
    }

    /// Deletes a topic that holds records, and creates it again.
    pub fn recreate_topic(&self, name: &str, partitions: i32) {
        block_on(self.admin.delete_topics(&[name], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
        self.create_topic(name, partitions);
        // The controller answers first. Until the broker follows, it takes records into the old log.
        let watermarks = || self.admin.inner().fetch_watermarks(name, 0, Duration::from_secs(1));
        eventually("the new topic to replace the old", || watermarks() == Ok((0, 0)));
    }

    /// Has the broker delete the records of partition 0 that lie before this offset.
    pub fn delete_before(&self, topic: &str, offset: i64) {
        block_on(self.admin.delete_records(&at(topic, offset), &AdminOptions::new())).unwrap();
    }

    pub fn producer(&self, settings: &[(&str, &str)]) -> FutureProducer {
        producer(&self.brokers, settings)
    }

    pub fn transactional_producer(&self, id: &str) -> FutureProducer {
        let producer =
            self.producer(&[("transactional.id", id), ("transaction.timeout.ms", "600000")]);
        producer.init_transactions(TIMEOUT).unwrap();
        producer
    }

    pub fn send(&self, topic: &str, messages: impl IntoIterator<Item = Message>) {
        send(&self.producer, topic, messages);
    }

    /// The ids of the group's members. One that leaves and joins again gets another.
    pub fn members(&self, group: &str) -> Vec<String> {
        let groups = self.admin.inner().fetch_group_list(Some(group), TIMEOUT).unwrap();
        let members: Vec<_> =
            groups.groups()[0].members().iter().map(|member| member.id().to_owned()).collect();
        assert!(!members.is_empty());
        members
    }

    /// A client that can read and set the group's offsets without joining it.
    pub fn group(&self, group: &str) -> BaseConsumer {
        config(&self.brokers, &[("group.id", group)]).create().unwrap()
    }
}

/// The group's committed offset on each partition, or 0.
pub fn committed(group: &BaseConsumer, topic: &str, partitions: i32) -> Vec<i64> {
    let mut list = TopicPartitionList::new();
    list.add_partition_range(topic, 0, partitions - 1);
    // A broker that has just started is not yet the group's coordinator.
    let mut found = None;
    eventually("the coordinator to answer", || {
        found = group.committed_offsets(list.clone(), TIMEOUT).ok();
        found.is_some()
    });
    let found = found.unwrap();
    found
        .elements()
        .iter()
        .map(|entry| if let Offset::Offset(offset) = entry.offset() { offset } else { 0 })
        .collect()
}

/// An offset on a topic's first partition.
pub fn at(topic: &str, offset: i64) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, 0, Offset::Offset(offset)).unwrap();
    list
}

/// Sends in order, and returns when the broker has every message.
pub fn send(producer: &FutureProducer, topic: &str, messages: impl IntoIterator<Item = Message>) {
    let messages: Vec<Message> = messages.into_iter().collect();
    for chunk in messages.chunks(20_000) {
        let deliveries = chunk.iter().map(|message| {
            let headers =
                message.headers.iter().fold(OwnedHeaders::new(), |headers, (name, value)| {
                    headers.insert(Header { key: name, value: value.as_deref() })
                });
            let mut record = FutureRecord::<[u8], [u8]>::to(topic).headers(headers);
            (record.partition, record.key) = (message.partition, message.key.as_deref());
            (record.payload, record.timestamp) = (message.value.as_deref(), message.timestamp);
            producer.send_result(record).map_err(|(error, _)| error).unwrap()
        });
        for delivery in block_on(join_all(deliveries)) {
            delivery.unwrap().map_err(|(error, _)| error).unwrap();
        }
    }
}

fn producer(brokers: &str, settings: &[(&str, &str)]) -> FutureProducer {
    let mut config = config(brokers, settings);
    config.set("enable.idempotence", "true").set("message.max.bytes", "2000000").create().unwrap()
}

fn config(brokers: &str, settings: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("reconnect.backoff.max.ms", "500");
    config.extend(settings.iter().map(|(name, value)| (name.to_string(), value.to_string())));
    config
}
