//! The librdkafka client of one member of a consumer group.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context as _, Result};
use rdkafka::{
    ClientContext, Offset, TopicPartitionList,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, CommitMode, Consumer as _, ConsumerContext, RebalanceProtocol},
    error::{KafkaError, KafkaResult},
    types::RDKafkaRespErr,
};

use super::{
    Cluster, Listener,
    changes::Changes,
    fetch_limit::FetchLimit,
    matching::Matching,
    native::{self, Topic},
    sign_in::SignedIn,
    text_matches::DEBUG_CONTEXTS,
};
use crate::model::{Cursor, Partition, Range, Record};

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The default of `topic.metadata.refresh.interval.ms`, as in [`DEFAULTS`].
pub(super) const SEARCH_INTERVAL: Duration = Duration::from_secs(10);
/// The metadata of an offset that semel commits is this prefix, and then the offset at which the
/// group began. An operator's reset has none, and is recognised by that.
const METADATA_PREFIX: &str = "semel:";

pub(super) const DEFAULTS: [(&str, &str); 10] = [
    // The group's own code decides where to start; this is for offsets that have gone.
    ("auto.offset.reset", "earliest"),
    ("isolation.level", "read_committed"),
    ("enable.auto.offset.store", "false"),
    ("auto.commit.interval.ms", "1000"),
    // A small prefetch queue that is refilled at once. It bounds a fetch too, and one that has
    // room for few partitions often leaves a lane without work.
    ("queued.max.messages.kbytes", "8192"),
    ("queued.min.messages", "5000"),
    ("fetch.queue.backoff.ms", "10"),
    ("fetch.wait.max.ms", "200"),
    // Finds a topic that is created after the host has started.
    ("topic.metadata.refresh.interval.ms", "10000"),
    ("reconnect.backoff.max.ms", "2000"),
];

/// An offset that Kafka keeps for the group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CommittedOffset {
    pub offset: Cursor,
    /// Where the group began to read. None if something other than semel set the offset.
    pub began: Option<Cursor>,
}

/// What one poll has brought.
pub enum Polled {
    Record(Record),
    Assigned(Vec<Partition>),
    /// These partitions are taken away. It must be answered with [`Consumer::release`].
    Revoked(Vec<Partition>),
    /// An error after which librdkafka goes on trying by itself.
    Problem(String),
}

/// A consumer whose partitions are assigned paused, and stay so until [`Consumer::fetch_from`].
pub struct Consumer {
    inner: SignedIn<BaseConsumer<Context>>,
    polling: Mutex<Polling>,
}

/// What only the polling thread uses.
struct Polling {
    /// The last record's topic, which saves allocating the name for each record.
    last_topic: Arc<str>,
    fetch_limit: FetchLimit,
}

#[derive(Default)]
struct Context {
    listener: Listener,
    changes: Changes,
    /// Whether the user has set `debug`. Otherwise debug lines go only to `changes`.
    logs_debug: bool,
    rebalances: Mutex<VecDeque<Polled>>,
    closing: AtomicBool,
}

impl Consumer {
    pub fn new(cluster: &Cluster, group: &str) -> Result<Self> {
        let mut config = cluster.config(&DEFAULTS);
        config.set("group.id", group);
        // Under the newer protocol the broker chooses the strategy.
        if config.get("group.protocol") != Some("consumer")
            && config.get("partition.assignment.strategy").is_none()
        {
            config.set("partition.assignment.strategy", "cooperative-sticky");
        }
        let wanted = config.get("debug").filter(|parts| !parts.is_empty());
        let context = Context { logs_debug: wanted.is_some(), ..Context::default() };
        let debug = wanted.into_iter().chain([DEBUG_CONTEXTS]).collect::<Vec<_>>().join(",");
        config.set("debug", debug).set_log_level(RDKafkaLogLevel::Debug);
        let inner: SignedIn<BaseConsumer<_>> = cluster.client(&config, context)?;
        let fetch_limit = FetchLimit::new(inner.client());
        Ok(Self { inner, polling: Mutex::new(Polling { last_topic: Arc::default(), fetch_limit }) })
    }

    /// Asks the brokers which topics these names and patterns stand for.
    pub fn matching(&self, entries: &[String]) -> Result<Matching> {
        Matching::find(self.inner.client(), entries)
    }

    pub fn subscribe(&self, topics: &[String]) -> Result<()> {
        if topics.is_empty() {
            self.inner.unsubscribe();
            return Ok(());
        }
        Ok(self.inner.subscribe(&topics.iter().map(String::as_str).collect::<Vec<_>>())?)
    }

    /// Waits for the next record or rebalance. After an error, this consumer is of no further use.
    pub fn poll(&self, timeout: Duration) -> Result<Option<Polled>> {
        let context = self.inner.context();
        let Polling { last_topic, fetch_limit } = &mut *self.polling.lock().unwrap();
        Ok(match self.inner.poll(timeout) {
            Some(Ok(message)) => {
                let record = native::record(&message, last_topic);
                fetch_limit.note(self.inner.client(), record.size());
                Some(Polled::Record(record))
            }
            Some(Err(error)) => {
                if let Some((_, reason)) = self.inner.client().fatal_error() {
                    anyhow::bail!("Kafka has ended this consumer: {reason}");
                }
                Some(Polled::Problem(
                    context.listener.take_error().unwrap_or_else(|| error.to_string()),
                ))
            }
            None => {
                fetch_limit.note_silence(self.inner.client());
                context.rebalances.lock().unwrap().pop_front()
            }
        })
    }

    /// Delivers the partition's records from `offset` on. If `leader_epoch` ends before that
    /// offset in the leader's log, they come from where it ends.
    pub fn fetch_from(
        &self,
        partition: &Partition,
        offset: Cursor,
        leader_epoch: Option<i32>,
    ) -> Result<()> {
        let mut wanted = list([partition]);
        wanted.set_all_offsets(Offset::Offset(offset.to_raw()))?;
        native::set_leader_epoch(&mut wanted, leader_epoch.unwrap_or(-1));
        let sought = self.inner.seek_partitions(wanted, REQUEST_TIMEOUT)?;
        sought.elements().iter().try_for_each(|entry| entry.error())?;
        Ok(self.inner.resume(&list([partition]))?)
    }

    /// Stops fetching, and drops what was fetched ahead. Polling goes on.
    pub fn pause(&self, partition: &Partition) -> Result<()> {
        Ok(self.inner.pause(&list([partition]))?)
    }

    /// Lets go of revoked partitions, after committing their stored offsets.
    pub fn release(&self, partitions: &[Partition]) -> Result<()> {
        Ok(unassign(&self.inner, &list(partitions))?)
    }

    /// Hands librdkafka an offset, which it commits within a second, or when the partition is released.
    pub fn store_offset(&self, partition: &Partition, offset: CommittedOffset) -> Result<()> {
        Ok(self.inner.store_offsets(&with_metadata(&[(partition.clone(), offset)])?)?)
    }

    /// Commits now, even an offset that is lower than the last.
    pub fn commit_offsets(&self, offsets: &[(Partition, CommittedOffset)]) -> Result<()> {
        let list = with_metadata(offsets)?;
        if list.count() > 0 {
            // Storing them first keeps an older stored offset from being committed over them.
            self.inner.store_offsets(&list)?;
            self.inner.commit(&list, CommitMode::Sync)?;
        }
        Ok(())
    }

    /// The offsets that Kafka keeps for these partitions, in the same order.
    pub fn committed(&self, partitions: &[&Partition]) -> Result<Vec<Option<CommittedOffset>>> {
        let found =
            self.inner.committed_offsets(list(partitions.iter().copied()), REQUEST_TIMEOUT)?;
        let committed = |partition: &&Partition| {
            let entry = found
                .find_partition(&partition.topic, partition.number)
                .context("Kafka gave no offset")?;
            entry.error()?;
            let Offset::Offset(offset) = entry.offset() else { return Ok(None) };
            let began =
                entry.metadata().strip_prefix(METADATA_PREFIX).and_then(|began| began.parse().ok());
            Ok(Some(CommittedOffset { offset: Cursor::from_raw(offset), began }))
        };
        partitions.iter().map(committed).collect()
    }

    /// Commits the stored offsets and leaves the group.
    pub fn close(&self) -> Result<()> {
        self.inner.context().closing.store(true, Ordering::Relaxed);
        self.inner.close_queue()?;
        while !self.inner.closed() {
            self.inner.poll(Duration::from_millis(10));
        }
        Ok(())
    }

    /// Asks the leader which offsets the partition retains.
    pub fn retained(&self, partition: &Partition) -> Result<Range> {
        retained(&*self.inner, partition.clone())
    }

    /// The first retained offset as of the last fetch. It asks no broker.
    pub fn known_low_watermark(&self, partition: &Partition) -> Option<Cursor> {
        let (low, _) = native::known_watermarks(self.inner.client(), partition)?;
        (low >= 0).then_some(Cursor::from_raw(low))
    }

    /// The offset after the last, as of the last fetch. It asks no broker.
    pub fn known_high_watermark(&self, partition: &Partition) -> Option<Cursor> {
        let (_, high) = native::known_watermarks(self.inner.client(), partition)?;
        (high >= 0).then_some(Cursor::from_raw(high))
    }

    /// The offset after each partition's last readable one. It takes one request to each leader.
    pub fn ends(&self, partitions: &[Partition]) -> Result<Vec<(Partition, Cursor)>> {
        let mut wanted = list(partitions);
        wanted.set_all_offsets(Offset::End)?;
        let found = self.inner.offsets_for_times(wanted, REQUEST_TIMEOUT)?;
        let end = |partition: &Partition| Some((partition.clone(), offset_in(&found, partition)?));
        Ok(partitions.iter().filter_map(end).collect())
    }

    /// The offset after the last record or marker that was polled since [`Self::fetch_from`].
    pub fn next_offset(&self, partition: &Partition) -> Option<Cursor> {
        let mut list = list([partition]);
        native::fill_positions(self.inner.client(), &mut list);
        offset_in(&list, partition)
    }

    /// Asks the brokers about a topic. Returns None if there is no such topic.
    pub fn describe(&self, topic: &str) -> Result<Option<Topic>> {
        native::describe(self.inner.client(), topic)
    }

    /// The signs that a log may have been replaced, as of the last poll.
    pub fn changes(&self) -> &Changes {
        &self.inner.context().changes
    }
}

/// The inner consumer closes when it is dropped, and then nobody would answer its last revoke.
impl Drop for Consumer {
    fn drop(&mut self) {
        self.inner.context().closing.store(true, Ordering::Relaxed);
    }
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.changes.note(facility, message);
        if self.logs_debug || !matches!(level, RDKafkaLogLevel::Debug) {
            self.listener.log(level, facility, message);
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.listener.error(error, reason);
    }
}

impl ConsumerContext for Context {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        kind: RDKafkaRespErr,
        list: &mut TopicPartitionList,
    ) {
        let partitions = list.elements().into_iter();
        let partitions = partitions
            .map(|entry| Partition { topic: entry.topic().into(), number: entry.partition() });
        let partitions = partitions.collect();
        let polled = if kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            assign_paused(consumer, list).map(|()| Polled::Assigned(partitions))
        } else if self.closing.load(Ordering::Relaxed) {
            unassign(consumer, list).map(|()| Polled::Revoked(partitions))
        } else {
            Ok(Polled::Revoked(partitions))
        };
        let polled =
            polled.unwrap_or_else(|error| Polled::Problem(format!("a rebalance failed: {error}")));
        self.rebalances.lock().unwrap().push_back(polled);
    }
}

fn assign_paused(
    consumer: &BaseConsumer<Context>,
    list: &mut TopicPartitionList,
) -> KafkaResult<()> {
    // With an offset of its own a partition starts at once, and only a started one can seek.
    // It is a number, as the lookup of `Beginning` can be answered after that seek, and undo it.
    list.set_all_offsets(Offset::Offset(0))?;
    match consumer.rebalance_protocol() {
        RebalanceProtocol::Cooperative => consumer.incremental_assign(list)?,
        _ => consumer.assign(list)?,
    }
    consumer.pause(list)
}

fn unassign(consumer: &BaseConsumer<Context>, list: &TopicPartitionList) -> KafkaResult<()> {
    match consumer.rebalance_protocol() {
        RebalanceProtocol::Cooperative => consumer.incremental_unassign(list),
        _ => consumer.unassign(),
    }
}

/// The range between a partition's watermarks, as its leader gives them.
pub fn retained(
    consumer: &BaseConsumer<impl ConsumerContext>,
    partition: Partition,
) -> Result<Range> {
    let (low, high) =
        consumer.fetch_watermarks(&partition.topic, partition.number, REQUEST_TIMEOUT)?;
    Ok(Range { partition, start: Cursor::from_raw(low), end: Cursor::from_raw(high) })
}

pub fn list<'a>(partitions: impl IntoIterator<Item = &'a Partition>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for partition in partitions {
        list.add_partition(&partition.topic, partition.number);
    }
    list
}

fn offset_in(list: &TopicPartitionList, partition: &Partition) -> Option<Cursor> {
    match list.find_partition(&partition.topic, partition.number)?.offset() {
        Offset::Offset(offset) => Some(Cursor::from_raw(offset)),
        _ => None,
    }
}

fn with_metadata(offsets: &[(Partition, CommittedOffset)]) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, CommittedOffset { offset, began }) in offsets {
        let mut entry = list.add_partition(&partition.topic, partition.number);
        entry.set_offset(Offset::Offset(offset.to_raw()))?;
        if let Some(began) = began {
            entry.set_metadata(format!("{METADATA_PREFIX}{began}"));
        }
    }
    Ok(list)
}
