//! Reads stretches of topics without joining a group, and without moving any offset. It blocks.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, RDKafkaErrorCode},
};

use super::{
    Cluster, Listener,
    consumer::{DEFAULTS, REQUEST_TIMEOUT},
    explain,
    fetch_limit::FetchLimit,
    native,
};
use crate::model::{Range, Record};

const BATCH_BYTES: usize = 8 << 20;
const SILENCE_LIMIT: Duration = Duration::from_mins(1);

/// A place in any partition.
#[derive(Clone, Copy, Debug)]
pub enum Bound {
    Offset(i64),
    /// The first record whose timestamp is at or after this.
    Time(Timestamp),
}

pub struct Reader {
    inner: BaseConsumer<Listener>,
    /// Not begun yet. One topic is read at a time, as the end of a partition does not name its topic.
    queued: VecDeque<Range>,
    open: BTreeMap<i32, Range>,
    topic: Arc<str>,
    fetch_limit: FetchLimit,
}

impl Reader {
    /// `group` only needs to be one that the user may describe.
    pub fn new(cluster: &Cluster, group: &str) -> Result<Self> {
        let mut config = cluster.config(&DEFAULTS);
        config
            .set("group.id", group)
            .set("enable.auto.commit", "false")
            .remove("group.instance.id");
        config.set("enable.partition.eof", "true").set("auto.offset.reset", "error");
        let inner: BaseConsumer<_> =
            config.create_with_context(Listener::default()).map_err(explain)?;
        Ok(Self {
            fetch_limit: FetchLimit::new(inner.client()),
            inner,
            queued: VecDeque::new(),
            open: BTreeMap::new(),
            topic: Arc::default(),
        })
    }

    /// None if there is no such topic, or the broker gives topics no ids.
    pub fn topic_id(&self, topic: &str) -> Result<Option<String>> {
        Ok(native::describe(self.inner.client(), topic, REQUEST_TIMEOUT)?.and_then(|it| it.id))
    }

    /// All that each partition retains now. None if there is no such topic.
    pub fn retained(&self, topic: &str) -> Result<Option<Vec<Range>>> {
        let metadata = self.inner.fetch_metadata(Some(topic), REQUEST_TIMEOUT)?;
        let found = metadata.topics().first().context("Kafka described no topic")?;
        match found.error().map(RDKafkaErrorCode::from) {
            Some(RDKafkaErrorCode::UnknownTopicOrPartition) => return Ok(None),
            Some(error) => bail!("cannot read `{topic}`: {error}"),
            None => {}
        }
        let range = |partition| {
            let (start, end) = self.inner.fetch_watermarks(topic, partition, REQUEST_TIMEOUT)?;
            Ok(Range { topic: topic.into(), partition, start, end })
        };
        (0..found.partitions().len() as i32).map(range).collect::<Result<_>>().map(Some)
    }

    /// The bound as an offset inside the range, or at one of its ends.
    pub fn offset_of(&self, bound: Bound, range: &Range) -> Result<i64> {
        let offset = match bound {
            Bound::Offset(offset) => Some(offset),
            Bound::Time(time) => {
                let wanted = at(range, Offset::Offset(time.as_millisecond().max(0)))?;
                only_offset(&self.inner.offsets_for_times(wanted, REQUEST_TIMEOUT)?)?
            }
        };
        Ok(offset.unwrap_or(range.end).clamp(range.start, range.end))
    }

    /// The offset that Kafka keeps for the group on the range's partition.
    pub fn committed(&self, range: &Range) -> Result<Option<i64>> {
        only_offset(&self.inner.committed_offsets(at(range, Offset::Invalid)?, REQUEST_TIMEOUT)?)
    }

    /// Drops whatever was being read.
    pub fn read(&mut self, ranges: &[Range]) {
        self.queued = ranges.iter().filter(|range| range.start < range.end).cloned().collect();
        self.open.clear();
    }

    /// How many offsets are still to come.
    pub fn remaining(&self) -> u64 {
        self.queued
            .iter()
            .chain(self.open.values())
            .map(|range| (range.end - range.start) as u64)
            .sum()
    }

    /// Up to `most` records, in order within each partition. None are left when it gives none.
    pub fn next(&mut self, most: usize) -> Result<Vec<Record>> {
        let (mut records, mut bytes, mut heard) = (Vec::new(), 0, Instant::now());
        while records.len() < most && bytes < BATCH_BYTES && self.open_topic()? {
            let finished = match self.inner.poll(Duration::from_millis(100)) {
                Some(Ok(message)) => {
                    let record = native::record(&message, &mut self.topic);
                    self.fetch_limit.note(self.inner.client(), record.size());
                    let (partition, offset) = (record.position.partition, record.position.offset);
                    let Some(range) = self.open.get_mut(&partition) else { continue };
                    (range.start, heard) = (offset + 1, Instant::now());
                    if offset < range.end {
                        bytes += record.size();
                        records.push(record);
                    }
                    (range.start >= range.end).then_some(partition)
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => Some(partition),
                Some(Err(KafkaError::MessageConsumption(RDKafkaErrorCode::AutoOffsetReset))) => {
                    bail!("Kafka has deleted part of the range before it was read")
                }
                _ if heard.elapsed() > SILENCE_LIMIT => {
                    let cause =
                        self.inner.context().take_error().unwrap_or_else(|| "no answer".into());
                    bail!("Kafka has sent nothing for {SILENCE_LIMIT:?}: {cause}")
                }
                // librdkafka goes on trying.
                _ => None,
            };
            if let Some(range) = finished.and_then(|partition| self.open.remove(&partition)) {
                self.inner.incremental_unassign(&at(&range, Offset::Invalid)?)?;
            }
        }
        Ok(records)
    }

    /// Says whether there is anything left to read.
    fn open_topic(&mut self) -> Result<bool> {
        if self.open.is_empty()
            && let Some(topic) = self.queued.front().map(|range| range.topic.clone())
        {
            let mut list = TopicPartitionList::new();
            while let Some(range) = self.queued.pop_front_if(|range| range.topic == topic) {
                list.add_partition_offset(&topic, range.partition, Offset::Offset(range.start))?;
                self.open.insert(range.partition, range);
            }
            self.inner.assign(&list)?;
        }
        Ok(!self.open.is_empty())
    }
}

fn at(range: &Range, offset: Offset) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(&range.topic, range.partition, offset)?;
    Ok(list)
}

fn only_offset(list: &TopicPartitionList) -> Result<Option<i64>> {
    let entry = list.elements().pop().context("Kafka gave no offset")?;
    entry.error()?;
    Ok(if let Offset::Offset(offset) = entry.offset() { Some(offset) } else { None })
}
