//! Reads ranges of topics without joining a group, and without moving any offset.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, RDKafkaErrorCode},
};

use super::{
    Cluster, Listener,
    consumer::{DEFAULTS, REQUEST_TIMEOUT, list, retained},
    fetch_limit::FetchLimit,
    matching::Matching,
    native,
    sign_in::SignedIn,
};
use crate::{
    model::{Cursor, Partition, Range, Record},
    settings::BadSettings,
    source::{Bound, Opened, READ_BYTES, Reader, Selection},
};

/// How long a read waits without a record before it fails.
const READ_TIMEOUT: Duration = Duration::from_mins(1);

/// A client that reads one list of ranges at a time.
pub struct RangeReader {
    inner: SignedIn<BaseConsumer<Listener>>,
    /// The ranges that have not been begun. One topic is read at a time, as librdkafka does not name
    /// the topic when it reports the end of a partition.
    queued: VecDeque<Range>,
    open: BTreeMap<i32, Range>,
    /// The last record's topic, which saves allocating the name for each record.
    topic: Arc<str>,
    /// The name and the id of the topic that was opened last.
    opened: (Arc<str>, Option<String>),
    fetch_limit: FetchLimit,
}

impl RangeReader {
    /// Makes a client. It joins no group, so `group` only needs to be one that the user may describe.
    pub fn new(cluster: &Cluster, group: &str) -> Result<Self> {
        let mut config = cluster.config(&DEFAULTS);
        config
            .set("group.id", group)
            .set("enable.auto.commit", "false")
            .remove("group.instance.id");
        config.set("enable.partition.eof", "true").set("auto.offset.reset", "error");
        let inner: SignedIn<BaseConsumer<_>> = cluster.client(&config, Listener::default())?;
        Ok(Self {
            fetch_limit: FetchLimit::new(inner.client()),
            inner,
            queued: VecDeque::new(),
            open: BTreeMap::new(),
            topic: Arc::default(),
            opened: Default::default(),
        })
    }

    /// Turns a selection into ranges, and makes ready to read them.
    pub fn select(mut self, group: &str, selection: &Selection) -> Result<Opened> {
        let Selection { topics, partition: only, start, end } = selection;
        let Matching { topics, mut warnings } = Matching::find(self.inner.client(), topics)?;
        ensure!(!topics.is_empty(), "{}. Check `brokers`", warnings.join(", and "));
        let (mut ranges, mut trimmed) = (Vec::new(), Vec::new());
        for topic in &topics {
            let missing = || anyhow!("Kafka has no topic `{topic}`. Check `brokers`");
            let mut retained = self.retained(topic)?.ok_or_else(missing)?;
            retained.retain(|range| only.is_none_or(|only| only == range.partition.number));
            for mut range in retained {
                trimmed.extend((range.start > Cursor::MIN).then(|| range.partition.clone()));
                if let Some(Bound::Cursor(first)) = *start
                    && first < range.start
                {
                    let (partition, last) = (&range.partition, range.start.plus(-1));
                    warnings.push(format!("{partition} no longer has offsets {first} to {last}"));
                }
                range.start = start.map_or(Ok(range.start), |it| self.offset_of(it, &range))?;
                range.end = end.map_or(Ok(range.end), |it| self.offset_of(it, &range))?;
                ranges.push(range);
            }
        }
        if let (Some(number), true) = (only, ranges.is_empty()) {
            let problem =
                anyhow!("no topic of `{group}` has a partition {number}. They are numbered from 0");
            return Err(BadSettings(problem).into());
        }
        self.read(&ranges);
        Ok(Opened { reader: Box::new(self), ranges, warnings, trimmed })
    }

    /// The topic's id. None if there is no such topic, or the broker gives topics no ids.
    pub fn topic_id(&self, topic: &str) -> Result<Option<String>> {
        Ok(native::describe(self.inner.client(), topic)?.and_then(|it| it.id))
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
        let range = |number| retained(&*self.inner, Partition { topic: topic.into(), number });
        (0..found.partitions().len() as i32).map(range).collect::<Result<_>>().map(Some)
    }

    /// The bound as an offset inside the range, or at one of its ends.
    pub fn offset_of(&self, bound: Bound, range: &Range) -> Result<Cursor> {
        let offset = match bound {
            Bound::Cursor(offset) => Some(offset),
            Bound::Time(time) => {
                let mut wanted = list([&range.partition]);
                wanted.set_all_offsets(Offset::Offset(time.as_millisecond().max(0)))?;
                only_offset(&self.inner.offsets_for_times(wanted, REQUEST_TIMEOUT)?)?
            }
        };
        Ok(offset.unwrap_or(range.end).clamp(range.start, range.end))
    }

    /// The offset that Kafka keeps for the group on the range's partition.
    pub fn committed(&self, range: &Range) -> Result<Option<Cursor>> {
        only_offset(&self.inner.committed_offsets(list([&range.partition]), REQUEST_TIMEOUT)?)
    }

    /// Begins to read these ranges, and drops whatever was being read.
    pub fn read(&mut self, ranges: &[Range]) {
        self.queued = ranges.iter().filter(|range| range.start < range.end).cloned().collect();
        self.open.clear();
    }

    /// Begins the next topic if the last is finished. Returns whether anything is left to read.
    fn open_topic(&mut self) -> Result<bool> {
        if self.open.is_empty()
            && let Some(topic) = self.queued.front().map(|range| range.partition.topic.clone())
        {
            if self.opened.0 != topic {
                self.opened = (topic.clone(), self.topic_id(&topic)?);
            }
            let mut list = TopicPartitionList::new();
            while let Some(range) = self.queued.pop_front_if(|it| it.partition.topic == topic) {
                let (number, start) = (range.partition.number, range.start.to_raw());
                list.add_partition_offset(&topic, number, Offset::Offset(start))?;
                self.open.insert(number, range);
            }
            self.inner.assign(&list)?;
        }
        Ok(!self.open.is_empty())
    }
}

impl Reader for RangeReader {
    fn next(&mut self, most: usize) -> Result<Vec<Arc<Record>>> {
        let (mut records, mut bytes, mut heard) = (Vec::new(), 0, Instant::now());
        while records.len() < most && bytes < READ_BYTES && self.open_topic()? {
            let finished = match self.inner.poll(Duration::from_millis(100)) {
                Some(Ok(message)) => {
                    let record = native::record(&message, &mut self.topic);
                    self.fetch_limit.note(self.inner.client(), record.size());
                    let (partition, offset) = (record.position.partition, record.position.cursor);
                    let Some(range) = self.open.get_mut(&partition) else { continue };
                    (range.start, heard) = (offset.plus(1), Instant::now());
                    if offset < range.end {
                        bytes += record.size();
                        records.push(Arc::new(record.in_topic(self.opened.1.as_deref())));
                    }
                    (range.start >= range.end).then_some(partition)
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => Some(partition),
                Some(Err(KafkaError::MessageConsumption(RDKafkaErrorCode::AutoOffsetReset))) => {
                    bail!("Kafka has deleted part of the range before it was read")
                }
                _ if heard.elapsed() > READ_TIMEOUT => {
                    let cause = self.inner.token_error().map(|error| error.message);
                    let cause = cause.or_else(|| self.inner.context().take_error());
                    let cause = cause.unwrap_or_else(|| "no answer".into());
                    bail!("Kafka has sent nothing for {READ_TIMEOUT:?}: {cause}")
                }
                // librdkafka goes on trying.
                _ => None,
            };
            if let Some(range) = finished.and_then(|partition| self.open.remove(&partition)) {
                self.inner.incremental_unassign(&list([&range.partition]))?;
            }
        }
        Ok(records)
    }

    fn remaining(&self) -> u64 {
        let ranges = self.queued.iter().chain(self.open.values());
        ranges.map(|range| range.end.offsets_since(range.start) as u64).sum()
    }

    fn resume(&mut self, _: usize, left: &[Range]) {
        self.read(left);
    }
}

fn only_offset(list: &TopicPartitionList) -> Result<Option<Cursor>> {
    let entry = list.elements().pop().context("Kafka gave no offset")?;
    entry.error()?;
    let Offset::Offset(offset) = entry.offset() else { return Ok(None) };
    Ok(Some(Cursor::from_raw(offset)))
}
