//! The two checks that compare Kafka with the database: where to start a partition, and an audit of
//! those that are being read. Both block.

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;

use super::{
    KafkaAssignment, Member,
    fetcher::StopCause,
    start_position::{Evidence, LogState, StartPosition, stop_reason},
};
use crate::{
    model::{
        Checkpoint, Checkpoints, Cursor, LogIdentity, Micros, Partition, Range,
        topic::{any_matches, is_pattern},
    },
    settings::Start,
    source::{
        Bound, block_on,
        kafka::{
            consumer::CommittedOffset,
            continuity::{Continuity, Inspector},
            native::Topic,
            unguarded::TopicPruning,
        },
        report_incident,
    },
};

const NO_LEADER: &str = "no broker leads it. Start the broker that holds it";

/// A request to find where a partition is to be read from.
#[derive(Clone)]
pub struct StartRequest {
    pub partition: Partition,
    /// The offset that the last assignment reached, if this host has held the partition since.
    pub reached: Option<Cursor>,
    /// Why that assignment's fetcher stopped.
    pub stop: Option<StopCause>,
}

pub type CheckResults = Vec<(Partition, CheckResult)>;

/// What a check has found of one partition.
pub enum CheckResult {
    /// It can be read from here.
    Ready(StartPosition),
    /// It waits for Kafka, or for another host, for this reason.
    Waits(String),
    /// It waits for an operator, for this reason.
    Stopped(String),
    /// An audit found its topic recreated.
    Recreated,
    /// An audit found nothing wrong.
    Unchanged,
}

/// The state of one check.
pub struct Starter<'a> {
    member: &'a Member,
    /// The inspector has a client of its own, and so is made only when a partition needs it.
    inspector: Option<Inspector<'a>>,
    /// Why a leader did not answer. Asking it again would keep the other partitions waiting.
    failed_leaders: BTreeMap<i32, String>,
    /// The offsets that Kafka must be told.
    moved: Vec<(Partition, CommittedOffset)>,
}

impl<'a> Starter<'a> {
    pub fn new(member: &'a Member) -> Self {
        Self { member, inspector: None, failed_leaders: BTreeMap::new(), moved: Vec::new() }
    }

    /// Finds each partition's start position, and makes Kafka and the database agree on it. A
    /// partition that cannot be started keeps no other waiting.
    pub fn start(mut self, requests: &[StartRequest]) -> Result<CheckResults> {
        let Member { consumer, store, .. } = self.member;
        let mut topics = BTreeMap::new();
        for name in BTreeSet::from_iter(requests.iter().map(|request| &*request.partition.topic)) {
            let topic = consumer.describe(name)?;
            self.start_at_latest(name, topic.as_ref())?;
            topics.insert(name, topic);
        }
        let partitions: Vec<_> = requests.iter().map(|request| &request.partition).collect();
        let committed = consumer.committed(&partitions)?;
        let checkpoints = block_on(store.checkpoints())?;
        let mut results = Vec::new();
        for (request, committed) in requests.iter().zip(committed) {
            let name = &*request.partition.topic;
            let topic = topics[name].as_ref().ok_or_else(|| anyhow!(Topic::missing(name)));
            let result =
                topic.and_then(|topic| self.start_one(request, topic, committed, &checkpoints));
            let result = result.unwrap_or_else(|error| CheckResult::Waits(format!("{error:#}")));
            results.push((request.partition.clone(), result));
        }
        consumer.commit_offsets(&self.moved)?;
        Ok(results)
    }

    /// Ends each assignment whose checkpoint has gone back, as after a restore of the database, and
    /// finds recreated topics. A busy group notices either with its next record, but an idle one not.
    pub fn audit(mut self, assignments: &[KafkaAssignment]) -> Result<CheckResults> {
        let Member { consumer, store, subscriber, .. } = self.member;
        // These are read first, so that no checkpoint can be behind them unless it has gone back.
        let acknowledged: Vec<_> = assignments.iter().map(|it| it.acknowledged()).collect();
        let checkpoints = block_on(store.checkpoints())?;
        for (assignment, acknowledged) in assignments.iter().zip(acknowledged) {
            if checkpoints.get(&assignment.partition).is_none_or(|it| it.next < acknowledged) {
                assignment.end();
            }
        }
        let mut topics = BTreeMap::new();
        for name in subscriber.topics().into_iter().filter(|entry| !is_pattern(entry)) {
            let topic = consumer.describe(&name)?;
            if topic.is_none() {
                self.start_at_latest(&name, None)?;
            }
            topics.insert(name, topic);
        }
        // The group waits for a topic that does not exist, and reports that.
        if let Some((name, _)) = topics.iter().find(|(_, topic)| topic.is_none()) {
            bail!(Topic::missing(name));
        }
        // One that only a pattern stands for may have been deleted, and then leaves the subscription.
        for assignment in assignments {
            if let Entry::Vacant(entry) = topics.entry(assignment.partition.topic.to_string()) {
                entry.insert(consumer.describe(&assignment.partition.topic)?);
            }
        }
        let result = |assignment: &KafkaAssignment| {
            let topic = topics.get(&*assignment.partition.topic)?.as_ref()?;
            let result = match topic.leaders.get(&assignment.partition.number) {
                _ if topic.id.as_deref() != assignment.topic_id.as_deref() => {
                    CheckResult::Recreated
                }
                Some(Some(_)) => CheckResult::Unchanged,
                _ => CheckResult::Waits(NO_LEADER.into()),
            };
            Some((assignment.partition.clone(), result))
        };
        Ok(assignments.iter().filter_map(result).collect())
    }

    /// When a group with `start = "latest"` first meets a topic, this stores a checkpoint at the end
    /// of every partition, also those of other hosts. A partition without one was then added later.
    fn start_at_latest(&mut self, name: &str, topic: Option<&Topic>) -> Result<()> {
        let Member { store, subscriber, .. } = self.member;
        if subscriber.start() != Start::Latest || any_matches(&self.known_entries()?, name) {
            return Ok(());
        }
        let starts = match topic {
            Some(topic) => self.ends(name, topic)?,
            // If the topic does not exist yet, all its records come after the group's start.
            None => Checkpoints::from([placeholder(name)]),
        };
        if starts.is_empty() { Ok(()) } else { block_on(store.start_checkpoints(&starts)) }
    }

    /// Does the same when the group first meets a pattern, for all of `topics` that match it. The
    /// same statement stores a checkpoint under the pattern itself. Any other topic that matches was
    /// therefore created later, even if no host ran at the time, and is read from its start.
    pub fn start_patterns_at_latest(mut self, entries: &[String], topics: &[String]) -> Result<()> {
        let Member { consumer, store, subscriber, .. } = self.member;
        if subscriber.start() != Start::Latest {
            return Ok(());
        }
        let known = self.known_entries()?;
        let is_new = |entry: &&String| is_pattern(entry) && !known.contains(entry);
        let patterns: Vec<_> = entries.iter().filter(is_new).cloned().collect();
        if patterns.is_empty() {
            return Ok(());
        }
        let mut starts = Checkpoints::from_iter(patterns.iter().map(|it| placeholder(it)));
        for name in
            topics.iter().filter(|it| any_matches(&patterns, it) && !any_matches(&known, it))
        {
            if let Some(topic) = consumer.describe(name)? {
                starts.extend(self.ends(name, &topic)?);
            }
        }
        // If another host has been first, these ends may lie after the group's start.
        let known = self.known_entries()?;
        starts.retain(|partition, _| {
            is_pattern(&partition.topic) || !any_matches(&known, &partition.topic)
        });
        block_on(store.start_checkpoints(&starts))
    }

    /// The topics that have a checkpoint, and those of the group's present patterns that have one.
    fn known_entries(&self) -> Result<Vec<String>> {
        let checkpoints = block_on(self.member.store.checkpoints())?;
        let mut known: Vec<_> = checkpoints.keys().map(|it| it.topic.to_string()).collect();
        known.dedup();
        let entries = self.member.subscriber.topics();
        known.retain(|entry| !is_pattern(entry) || entries.contains(entry));
        Ok(known)
    }

    /// A checkpoint at the end of each partition. There is none if the group has offsets there.
    fn ends(&mut self, name: &str, topic: &Topic) -> Result<Checkpoints> {
        let partition = |&number: &i32| Partition { topic: name.into(), number };
        let partitions: Vec<_> = topic.leaders.keys().map(partition).collect();
        let committed = self.member.consumer.committed(&Vec::from_iter(&partitions))?;
        if committed.iter().any(Option::is_some) {
            return Ok(Checkpoints::new());
        }
        let checkpoint = |next, start_time| Checkpoint {
            next,
            log: LogIdentity { id: topic.id.clone(), last: None },
            start_time: Some(start_time),
            ..Checkpoint::default()
        };
        let now = Timestamp::now().as_microsecond();
        let start = |partition: Partition| match self.retained(&partition, topic) {
            Ok(retained) => (partition, checkpoint(retained.end, 0)),
            Err(_) => (partition, checkpoint(Cursor::MIN, now)),
        };
        Ok(partitions.into_iter().map(start).collect())
    }

    fn start_one(
        &mut self,
        request @ StartRequest { partition, reached, stop }: &StartRequest,
        topic: &Topic,
        committed: Option<CommittedOffset>,
        checkpoints: &Checkpoints,
    ) -> Result<CheckResult> {
        let retained = self.retained(partition, topic)?;
        let previous = checkpoints.get(partition);
        // After `semel reset`, the partition starts like one that the group has never read.
        let is_reset = previous.is_some_and(|previous| previous.is_reset);
        let committed = committed.filter(|_| !is_reset);
        let is_set_by_others = committed.is_some_and(|committed| committed.began.is_none());
        let (mut checkpoint, mut log) = (previous.filter(|_| !is_reset).cloned(), LogState::Same);
        if let Some(checkpoint) = &mut checkpoint {
            if checkpoint.is_of_another_topic(topic.id.as_deref()) {
                log = LogState::Recreated;
            } else if let Some(time @ 1..) = checkpoint.start_time {
                checkpoint.next = self.first_after(time, &retained)?;
            } else if is_set_by_others || checkpoint.next < retained.start {
                log = self.compare(request, &retained, checkpoint, Cursor::MAX)?;
            } else if let Some(reason) = &checkpoint.stop_reason {
                return Ok(CheckResult::Stopped(reason.clone()));
            } else if *stop == Some(StopCause::MaybePruned) && !checkpoint.unproven().is_empty() {
                return self.stop(partition, &retained, checkpoint).map(CheckResult::Stopped);
            } else {
                let began = committed.and_then(|committed| committed.began).unwrap_or(Cursor::MAX);
                log = self.compare(request, &retained, checkpoint, began)?;
            }
        }
        let mut pruning = TopicPruning::of(checkpoints, &partition.topic, topic.id.as_deref());
        if let Some(pruning) = &mut pruning
            && let Some(time) = pruning.time
            && log == LogState::Recreated
            && self.inspector()?.is_restamped_copy(&retained, time)?
        {
            pruning.time = None;
        }
        // Kafka's offset trails the last assignment by up to a second.
        let up_to_date = |committed: CommittedOffset| match (reached, committed.began) {
            (Some(reached), Some(_)) => CommittedOffset { offset: *reached, ..committed },
            _ => committed,
        };
        let evidence = Evidence {
            committed: committed.map(up_to_date),
            checkpoint,
            log,
            pruning,
            topic_id: topic.id.clone(),
            watermarks: (retained.start, retained.end),
        };
        let mut start = evidence.decide();
        start.incidents.iter().try_for_each(|incident| self.report(partition, incident))?;
        let new_offset = CommittedOffset { offset: start.offset, began: Some(start.began) };
        if is_reset {
            // Kafka's old offset must be gone before the flag is, or it could pass for an operator's.
            self.member.consumer.commit_offsets(&[(partition.clone(), new_offset)])?;
        }
        // The database is told first, as an offset that semel commits must never be ahead of it.
        if start.is_new {
            self.replace_checkpoint(partition, previous, &start.checkpoint)?;
            self.moved.push((partition.clone(), new_offset));
        }
        // The fetcher checks the log against the topic's present id, and a record that it still has.
        let last = start.checkpoint.log.last.filter(|last| last.cursor >= retained.start);
        start.checkpoint.log = LogIdentity { id: topic.id.clone(), last };
        Ok(CheckResult::Ready(start))
    }

    /// Compares the log with what the group has read, if the fetcher has found a difference or has no
    /// record to check. The checkpoint's last record becomes one that the log does have.
    fn compare(
        &mut self,
        request: &StartRequest,
        retained: &Range,
        checkpoint: &mut Checkpoint,
        began: Cursor,
    ) -> Result<LogState> {
        let (next, last) = (checkpoint.next, checkpoint.log.last);
        let floor = retained.start.max(began).max(checkpoint.pruned_to.unwrap_or(Cursor::MIN));
        let may_differ = matches!(request.stop, Some(StopCause::Changed | StopCause::FellBack(_)))
            || last.map_or(next > floor, |last| last.cursor >= retained.end);
        if !may_differ {
            return Ok(LogState::Same);
        }
        let inspector = self.inspector()?;
        // The client itself may fall back to the log's start although the offset is still there. If it
        // fell back to anywhere else, the leader has said that the last record's epoch ends there.
        let is_gone = matches!(request.stop, Some(StopCause::FellBack(offset))
            if next > retained.end
                || (offset > retained.start && last.is_some_and(|last| offset < last.cursor)));
        if !is_gone
            && let Continuity::Intact(last) = inspector.check(retained, checkpoint, began)?
        {
            checkpoint.log.last = last;
            return Ok(LogState::Same);
        }
        Ok(LogState::Cut {
            shared_to: inspector.last_shared(retained, checkpoint, began.min(next))?,
        })
    }

    /// Makes the partition wait for an operator, and returns the reason.
    fn stop(
        &mut self,
        partition: &Partition,
        retained: &Range,
        checkpoint: &Checkpoint,
    ) -> Result<String> {
        let unread = Range { start: checkpoint.next.min(retained.end), ..retained.clone() };
        let first_new =
            checkpoint.pruned_time.map(|time| self.first_after(time, &unread)).transpose()?;
        let reason = stop_reason(self.member.store.group(), partition, checkpoint.next, first_new);
        self.report(partition, &reason)?;
        let stopped = Checkpoint {
            stop_reason: Some(reason.clone()),
            // It reaches past the end, as a copy of the topic may still be under way.
            unproven_to: checkpoint.unproven_to.max(Some(retained.end.plus(1))),
            ..checkpoint.clone()
        };
        self.replace_checkpoint(partition, Some(checkpoint), &stopped).map(|()| reason)
    }

    fn retained(&mut self, partition: &Partition, topic: &Topic) -> Result<Range> {
        let leader = topic.leaders.get(&partition.number).copied().flatten().context(NO_LEADER)?;
        if let Some(reason) = self.failed_leaders.get(&leader) {
            bail!(reason.clone());
        }
        self.member.consumer.retained(partition).map_err(|error| {
            let reason = format!("its leader, broker {leader}, gives no offsets: {error:#}");
            anyhow!(self.failed_leaders.entry(leader).or_insert(reason).clone())
        })
    }

    /// The offset of the range's first record that is later than `time`, or the range's end.
    fn first_after(&mut self, time: Micros, range: &Range) -> Result<Cursor> {
        // Kafka's timestamps are whole milliseconds.
        let later = Timestamp::from_millisecond(time / 1_000 + 1).unwrap_or(Timestamp::MAX);
        self.inspector()?.reader.offset_of(Bound::Time(later), range)
    }

    fn inspector(&mut self) -> Result<&mut Inspector<'a>> {
        let Member { cluster, store, .. } = self.member;
        let made = self.inspector.take().map_or_else(|| Inspector::new(cluster, &**store), Ok)?;
        Ok(self.inspector.insert(made))
    }

    fn report(&self, partition: &Partition, incident: &str) -> Result<()> {
        block_on(report_incident(&*self.member.store, partition, incident))
    }

    fn replace_checkpoint(
        &self,
        partition: &Partition,
        previous: Option<&Checkpoint>,
        new: &Checkpoint,
    ) -> Result<()> {
        let was_set = block_on(self.member.store.replace_checkpoint(partition, previous, new))?;
        ensure!(was_set, "another host is still at work on it");
        Ok(())
    }
}

/// A checkpoint that passes over nothing, and says that the group has met this name or pattern.
fn placeholder(entry: &str) -> (Partition, Checkpoint) {
    let checkpoint = Checkpoint { next: Cursor::MIN, start_time: Some(0), ..Checkpoint::default() };
    (Partition { topic: entry.into(), number: 0 }, checkpoint)
}
