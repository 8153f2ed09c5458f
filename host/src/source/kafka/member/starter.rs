//! Gathers the evidence for a placement, and acts on it. It blocks on Kafka and the database, so
//! it runs beside the polling thread.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use tokio::runtime::Handle;

use super::{
    Group,
    errands::Findings,
    lease::Lease,
    placement::{Evidence, Log, Placement, stop_reason},
    reading::{Placed, Stop},
};
use crate::{
    model::{Micros, Range},
    settings::Start,
    source::kafka::{
        Bound, CommittedOffset, Consumer, Partition, Reader, Topic,
        continuity::{Continuity, Inspector},
        unguarded::TopicPruning,
    },
    store::{Positions, StoredPosition},
};

const NO_LEADER: &str = "no broker leads it. Start the broker that holds it";

/// A partition that needs a lease.
#[derive(Clone)]
pub struct Request {
    pub partition: Partition,
    /// How far the last lease had come, if the partition has been ours since.
    pub reached: Option<i64>,
    /// Why that lease stopped reading.
    pub stop: Option<Stop>,
}

pub enum Finding {
    Placed(Placed),
    /// It waits for Kafka, or for another host, for this reason.
    Waits(String),
    /// It waits for an operator, for this reason.
    Stopped(String),
    /// An audit found its topic recreated.
    Recreated,
    /// An audit found nothing wrong.
    Sound,
}

pub struct Placer {
    pub group: Arc<Group>,
    pub consumer: Arc<Consumer>,
    pub runtime: Handle,
}

/// What the partitions of one call share.
struct Round<'a> {
    placer: &'a Placer,
    /// Made when a partition first needs it.
    reader: Option<Reader>,
    /// Why a leader did not answer. Asking it again would keep the other partitions waiting.
    silent_leaders: BTreeMap<i32, String>,
    /// The offsets that Kafka must be told.
    moved: Vec<(Partition, CommittedOffset)>,
}

impl Placer {
    /// A partition that cannot be placed keeps no other waiting.
    pub fn place(&self, requests: &[Request]) -> Result<Findings> {
        let mut round = Round::new(self);
        let mut topics = BTreeMap::new();
        for name in BTreeSet::from_iter(requests.iter().map(|request| &*request.partition.topic)) {
            let topic = self.consumer.describe(name)?;
            round.note_start(name, topic.as_ref())?;
            topics.insert(name, topic);
        }
        let partitions: Vec<_> = requests.iter().map(|request| &request.partition).collect();
        let committed = self.consumer.committed(&partitions)?;
        let positions = self.positions()?;
        let mut findings = Vec::new();
        for (request, committed) in requests.iter().zip(committed) {
            let name = &*request.partition.topic;
            let topic = topics[name].as_ref().ok_or_else(|| anyhow!(Topic::missing(name)));
            let finding =
                topic.and_then(|topic| round.place(request, topic, committed, &positions));
            let finding = finding.unwrap_or_else(|error| Finding::Waits(format!("{error:#}")));
            findings.push((request.partition.clone(), finding));
        }
        self.consumer.commit_offsets(round.moved.iter().map(|(partition, to)| (partition, *to)))?;
        Ok(findings)
    }

    /// Ends the leases that a restore of the database has overtaken, and finds recreated topics. A
    /// busy group would notice either with its next record, but an idle one would not.
    pub fn audit(&self, leases: &[Arc<Lease>]) -> Result<Findings> {
        let settled: Vec<i64> = leases.iter().map(|lease| lease.settled()).collect();
        let positions = self.positions()?;
        for (lease, settled) in leases.iter().zip(settled) {
            if positions.get(&key(&lease.partition)).is_none_or(|it| it.next_offset < settled) {
                lease.end();
            }
        }
        let mut topics = BTreeMap::new();
        for name in self.group.plugin().subscription.topics.clone() {
            let topic = self.consumer.describe(&name)?;
            if topic.is_none() {
                Round::new(self).note_start(&name, None)?;
            }
            topics.insert(name, topic);
        }
        // A topic that does not exist is a reason to wait, and to say so.
        if let Some((name, _)) = topics.iter().find(|(_, topic)| topic.is_none()) {
            bail!(Topic::missing(name));
        }
        let finding = |lease: &Arc<Lease>| {
            let topic = topics.get(&*lease.partition.topic)?.as_ref()?;
            let finding = match topic.leaders.get(&lease.partition.number) {
                _ if topic.id != lease.topic_id => Finding::Recreated,
                Some(Some(_)) => Finding::Sound,
                _ => Finding::Waits(NO_LEADER.into()),
            };
            Some((lease.partition.clone(), finding))
        };
        Ok(leases.iter().filter_map(finding).collect())
    }

    fn positions(&self) -> Result<Positions> {
        Ok(self.runtime.block_on(self.group.store.positions(&self.group.name))?)
    }
}

impl<'a> Round<'a> {
    fn new(placer: &'a Placer) -> Self {
        Self { placer, reader: None, silent_leaders: BTreeMap::new(), moved: Vec::new() }
    }

    /// Where a group with `start = "latest"` first meets a topic, records where every partition
    /// ends, also those of other hosts. Any partition without a position was then added later.
    fn note_start(&mut self, name: &str, topic: Option<&Topic>) -> Result<()> {
        let Placer { group, consumer, runtime } = self.placer;
        if group.plugin().settings.start != Start::Latest
            || self.placer.positions()?.keys().any(|(topic, _)| topic == name)
        {
            return Ok(());
        }
        // All of a topic that does not exist yet comes later.
        let mut starts = vec![(0, 0, 0)];
        if let Some(topic) = topic {
            let partition = |&number: &i32| Partition { topic: name.into(), number };
            let partitions: Vec<_> = topic.leaders.keys().map(partition).collect();
            if consumer.committed(&Vec::from_iter(&partitions))?.iter().any(Option::is_some) {
                return Ok(());
            }
            let now = Timestamp::now().as_microsecond();
            let start = |partition: &Partition| match self.retained(partition, topic) {
                Ok(retained) => (partition.number, retained.end, 0),
                Err(_) => (partition.number, 0, now),
            };
            starts = partitions.iter().map(start).collect();
        }
        let topic = (name, topic.and_then(|topic| topic.id.as_deref()));
        Ok(runtime.block_on(group.store.start_positions(&group.name, topic, &starts))?)
    }

    fn place(
        &mut self,
        request @ Request { partition, reached, stop }: &Request,
        topic: &Topic,
        committed: Option<CommittedOffset>,
        positions: &Positions,
    ) -> Result<Finding> {
        let retained = self.retained(partition, topic)?;
        let previous = positions.get(&key(partition));
        let is_reset = committed.is_some_and(|committed| committed.began.is_none());
        let (mut stored, mut log) = (previous.cloned(), Log::Same);
        if let Some(stored) = &mut stored {
            if stored.is_of_another_topic(topic.id.as_deref()) {
                log = Log::Recreated;
            } else if let Some(time @ 1..) = stored.start_time {
                stored.next_offset = self.first_after(time, &retained)?;
            } else if is_reset || stored.next_offset < retained.start {
                log = self.compare(request, &retained, stored, i64::MAX)?;
            } else if let Some(reason) = &stored.stop_reason {
                return Ok(Finding::Stopped(reason.clone()));
            } else if *stop == Some(Stop::Unproven) && !stored.unproven().is_empty() {
                return self.stop(partition, &retained, stored).map(Finding::Stopped);
            } else {
                let began = committed.and_then(|committed| committed.began).unwrap_or(i64::MAX);
                log = self.compare(request, &retained, stored, began)?;
            }
        }
        let mut pruning = TopicPruning::of(positions, &partition.topic, topic.id.as_deref());
        if let Some(pruning) = &mut pruning
            && let Some(time) = pruning.time
            && log == Log::Recreated
            && self.inspector()?.is_restamped_copy(&retained, time)?
        {
            pruning.time = None;
        }
        // Kafka's offset trails the last lease by up to a second.
        let up_to_date = |committed: CommittedOffset| match (reached, committed.began) {
            (Some(reached), Some(_)) => CommittedOffset { offset: *reached, ..committed },
            _ => committed,
        };
        let evidence = Evidence {
            committed: committed.map(up_to_date),
            stored,
            log,
            pruning,
            topic_id: topic.id.clone(),
            watermarks: (retained.start, retained.end),
        };
        let Placement { offset, began, is_new, position, incidents } = evidence.weigh();
        incidents.iter().try_for_each(|incident| self.report(partition, incident))?;
        // The database first: an offset that bears the mark must never be ahead of it.
        if is_new {
            self.store(partition, previous, &position)?;
            self.moved.push((partition.clone(), CommittedOffset { offset, began: Some(began) }));
        }
        Ok(Finding::Placed(Placed {
            lease: Lease::new(partition.clone(), topic.id.clone(), began, offset),
            last: position.last.filter(|last| last.offset >= retained.start),
            unproven: position.unproven(),
            pruned_time: position.pruned_time,
        }))
    }

    /// Compares the log with what the group has read, where the lease cannot or has found a
    /// difference. `stored.last` becomes a record that the log does have.
    fn compare(
        &mut self,
        request: &Request,
        retained: &Range,
        stored: &mut StoredPosition,
        began: i64,
    ) -> Result<Log> {
        let floor = retained.start.max(began).max(stored.pruned_to.unwrap_or(0));
        let is_suspect = matches!(request.stop, Some(Stop::Changed | Stop::FellBack(_)))
            || stored.last.map_or(stored.next_offset > floor, |last| last.offset >= retained.end);
        if !is_suspect {
            return Ok(Log::Same);
        }
        let mut inspector = self.inspector()?;
        // A return to the start although the offset is still there is the client's doing. Any other
        // return is the leader's word that the log left the last record's epoch there.
        let is_gone = matches!(request.stop, Some(Stop::FellBack(offset))
            if stored.next_offset > retained.end
                || (offset > retained.start && stored.last.is_some_and(|last| offset < last.offset)));
        if !is_gone && let Continuity::Intact(last) = inspector.check(retained, stored, began)? {
            stored.last = last;
            return Ok(Log::Same);
        }
        let began = began.min(stored.next_offset);
        Ok(Log::Cut { shared_to: inspector.last_shared(retained, stored, began)? })
    }

    /// Makes the partition wait for an operator, and gives the reason.
    fn stop(
        &mut self,
        partition: &Partition,
        retained: &Range,
        stored: &StoredPosition,
    ) -> Result<String> {
        let unread = Range { start: stored.next_offset.min(retained.end), ..retained.clone() };
        let first_new =
            stored.pruned_time.map(|time| self.first_after(time, &unread)).transpose()?;
        let reason = stop_reason(&self.placer.group.name, partition, stored.next_offset, first_new);
        self.report(partition, &reason)?;
        let stopped = StoredPosition {
            stop_reason: Some(reason.clone()),
            // A copy of the topic may still be under way.
            unproven_to: stored.unproven_to.max(Some(retained.end + 1)),
            ..stored.clone()
        };
        self.store(partition, Some(stored), &stopped).map(|()| reason)
    }

    fn retained(&mut self, partition: &Partition, topic: &Topic) -> Result<Range> {
        let leader = topic.leaders.get(&partition.number).copied().flatten().context(NO_LEADER)?;
        if let Some(reason) = self.silent_leaders.get(&leader) {
            bail!(reason.clone());
        }
        let (start, end) = self.placer.consumer.watermarks(partition).map_err(|error| {
            let reason = format!("its leader, broker {leader}, gives no offsets: {error:#}");
            anyhow!(self.silent_leaders.entry(leader).or_insert(reason).clone())
        })?;
        Ok(Range { topic: partition.topic.to_string(), partition: partition.number, start, end })
    }

    /// The offset of the range's first record that is later than `time`, or its end.
    fn first_after(&mut self, time: Micros, range: &Range) -> Result<i64> {
        // Kafka's timestamps are whole milliseconds.
        let later = Timestamp::from_millisecond(time / 1_000 + 1).unwrap_or(Timestamp::MAX);
        self.inspector()?.reader.offset_of(Bound::Time(later), range)
    }

    fn inspector(&mut self) -> Result<Inspector<'_>> {
        let Placer { group, runtime, .. } = self.placer;
        let Group { name, store, settings, cluster, .. } = &**group;
        let reader = match self.reader.take() {
            Some(reader) => reader,
            None => Reader::new(cluster, name)?,
        };
        Ok(Inspector { reader: self.reader.insert(reader), store, settings, group: name, runtime })
    }

    fn report(&self, partition: &Partition, incident: &str) -> Result<()> {
        let Placer { group, runtime, .. } = self.placer;
        let message = format!("{partition}: {incident}");
        runtime.block_on(group.store.record_incident(&group.name, &message))?;
        tracing::warn!("{message}");
        Ok(())
    }

    fn store(
        &self,
        partition: &Partition,
        previous: Option<&StoredPosition>,
        position: &StoredPosition,
    ) -> Result<()> {
        let Placer { group, runtime, .. } = self.placer;
        let place = (&*partition.topic, partition.number);
        let was_set =
            runtime.block_on(group.store.set_position(&group.name, place, previous, position))?;
        ensure!(was_set, "another host is still at work on it");
        Ok(())
    }
}

fn key(partition: &Partition) -> (String, i32) {
    (partition.topic.to_string(), partition.number)
}
