//! The fetching of one partition under one assignment.
//!
//! An offset alone does not prove that the log is still the one that was read. So whenever fetching
//! resumes, or the client may have met another log, the last record that was read is fetched again,
//! and reading goes on only if it is unchanged.

use std::{ops::Range, sync::Arc};

use anyhow::Result;

use super::{
    KafkaAssignment,
    fetch_schedule::{ReadProgress, ScheduleEntry},
    silence::{Remedy, Silence},
    start_position::StartPosition,
};
use crate::{
    model::{Cursor, Digest, Micros, Partition, Record},
    source::{
        Assignment,
        kafka::consumer::{CommittedOffset, Consumer},
    },
};

/// Why a fetcher has stopped. Its partition is started again once all that it read has an outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopCause {
    /// The log may not be the one that was read.
    Changed,
    /// A record came at this offset, although the group had read past it.
    FellBack(Cursor),
    /// Kafka has deleted the next offset.
    Deleted,
    /// The next record may be one whose guard row was pruned.
    MaybePruned,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum FetchState {
    Paused,
    /// This record, the last that was read, is being fetched again.
    Checking(Digest),
    /// It has come unchanged, but lies ahead of the offset to read next, so a seek must follow.
    CheckedAhead,
    /// Nothing has come since the seek.
    AfterSeek,
    Steady,
}

/// What the polling thread knows of a partition that it reads.
pub struct Fetcher {
    pub assignment: KafkaAssignment,
    /// The offset after the last record that went to the subscriber.
    follows: Cursor,
    /// The next offset to read. It is past `follows` if only markers and aborted records lie between.
    next: Cursor,
    /// The offset that librdkafka has been given.
    pub stored: Cursor,
    /// The furthest record that the group has read, under any assignment, as of the last tick.
    last: Option<Digest>,
    /// A further one that has come since. Keeping it until the next tick saves hashing each record.
    newest: Option<Arc<Record>>,
    /// The offsets whose records must be later than `pruned_time`.
    unproven: Range<Cursor>,
    pruned_time: Option<Micros>,
    state: FetchState,
    /// The client's count of changes when fetching last resumed.
    changes: u64,
    pub stop: Option<StopCause>,
    /// The offset after the partition's last, as of when a broker was last asked for it.
    asked_end: Option<Cursor>,
    pub silence: Silence,
    /// Whether only a new client can read the partition.
    pub needs_new_client: bool,
    pub schedule: ScheduleEntry,
}

impl Fetcher {
    pub fn new(partition: Partition, lane: usize, start: StartPosition) -> Self {
        let StartPosition { offset, began, checkpoint, .. } = start;
        let topic_id = checkpoint.log.id.as_deref().map(Arc::from);
        let shared = Arc::new(Assignment::new(partition, lane, offset));
        Self {
            assignment: KafkaAssignment { shared, topic_id, began },
            follows: offset,
            next: offset,
            stored: offset,
            last: checkpoint.log.last,
            newest: None,
            unproven: checkpoint.unproven(),
            pruned_time: checkpoint.pruned_time,
            state: FetchState::Paused,
            changes: 0,
            stop: None,
            asked_end: None,
            silence: Silence::default(),
            needs_new_client: false,
            schedule: ScheduleEntry::default(),
        }
    }

    /// Checks a polled record. If it is the next to be applied, returns the offset after the record
    /// before it. Otherwise it is to be dropped, and the fetcher may have stopped.
    pub fn accept(&mut self, record: &Arc<Record>, consumer: &Consumer) -> Option<Cursor> {
        self.silence.reset();
        if !self.trusts_client(consumer) {
            return None;
        }
        let offset = record.position.cursor;
        let is_deleted = |offset| self.is_deleted(offset, consumer);
        let is_new = || self.pruned_time.is_some_and(|time| record.timestamp > time);
        self.stop = match self.state {
            FetchState::Checking(last) if record.digest() == last => {
                self.state = if last.cursor < self.next {
                    FetchState::Steady
                } else {
                    FetchState::CheckedAhead
                };
                return None;
            }
            FetchState::Checking(last) if offset < last.cursor => Some(StopCause::FellBack(offset)),
            FetchState::Checking(last) if !is_deleted(last.cursor) => Some(StopCause::Changed),
            _ if offset < self.next => Some(StopCause::FellBack(offset)),
            // Compaction and transactions leave gaps too, but none that starts below the log.
            _ if offset > self.next && is_deleted(self.next) => Some(StopCause::Deleted),
            _ if self.unproven.contains(&offset) && !is_new() => Some(StopCause::MaybePruned),
            _ => None,
        };
        if self.stop.is_some() {
            return None;
        }
        if self.last.is_none_or(|last| last.cursor < offset) {
            self.newest = Some(record.clone());
        }
        (self.state, self.next) = (FetchState::Steady, offset.plus(1));
        Some(std::mem::replace(&mut self.follows, self.next))
    }

    /// Moves past the markers and aborted records that the client has dropped since the last record.
    pub fn skip_gap(&mut self, consumer: &Consumer) {
        let is_unchecked = matches!(self.state, FetchState::Checking(last) if !self.is_deleted(last.cursor, consumer));
        if is_unchecked || self.end(consumer).is_none_or(|end| end <= self.next) {
            return;
        }
        let reached = consumer.next_offset(&self.assignment.partition).filter(|at| *at > self.next);
        if let Some(reached) = reached
            && self.trusts_client(consumer)
        {
            if self.is_deleted(self.next, consumer) {
                self.stop = Some(StopCause::Deleted);
            } else {
                self.next = reached;
                self.silence.reset();
            }
        }
    }

    /// Whether what the client gives now continues what has been read, as far as the client knows.
    fn trusts_client(&mut self, consumer: &Consumer) -> bool {
        let is_open = self.stop.is_none()
            && !matches!(self.state, FetchState::Paused | FetchState::CheckedAhead)
            && self.changes == consumer.changes().count();
        if is_open && self.state != FetchState::Steady {
            let fetched = consumer.changes().topic_id(&self.assignment.partition.topic);
            let ids = fetched.as_deref().zip(self.assignment.topic_id.as_deref());
            if ids.is_some_and(|(one, other)| one != other) {
                self.stop = Some(StopCause::Changed);
            }
        }
        is_open && self.stop.is_none()
    }

    fn is_deleted(&self, offset: Cursor, consumer: &Consumer) -> bool {
        consumer.known_low_watermark(&self.assignment.partition).is_some_and(|low| low > offset)
    }

    /// The offset before which each one has an outcome, or holds no record.
    pub fn finished_offset(&self) -> Cursor {
        let acknowledged = self.assignment.acknowledged();
        if acknowledged >= self.follows { self.next } else { acknowledged }
    }

    /// Whether the partition is to be started again. After a stop, that waits for the outcomes of the
    /// records that were read, since Kafka may no longer have them.
    pub fn is_over(&self) -> bool {
        self.assignment.has_ended() || (self.stop.is_some() && self.stored >= self.next)
    }

    pub fn is_fetching(&self) -> bool {
        self.state != FetchState::Paused
    }

    /// The offset after the partition's last, as far as it is known.
    pub fn end(&self, consumer: &Consumer) -> Option<Cursor> {
        self.asked_end.max(consumer.known_high_watermark(&self.assignment.partition))
    }

    /// Takes the leader's answer for the partition's end.
    pub fn note_end(&mut self, end: Cursor, consumer: &Consumer) {
        self.asked_end = Some(end);
        if end <= self.next || !self.is_fetching() {
            return self.silence.reset();
        }
        let has_record = self.last.is_some_and(|last| !self.is_deleted(last.cursor, consumer));
        match self.silence.note_behind(has_record) {
            Some(Remedy::Seek) => {
                tracing::debug!("{} is silent, and is sought again", self.assignment.partition);
                self.state = FetchState::Paused;
            }
            Some(Remedy::NewClient) => self.needs_new_client = true,
            None => {}
        }
    }

    pub fn progress(&self, consumer: &Consumer) -> ReadProgress {
        ReadProgress { read: self.next.to_raw(), end: self.end(consumer).map_or(0, Cursor::to_raw) }
    }

    /// Hands the offset that has been acknowledged to librdkafka, which commits it later.
    pub fn store_offset(&mut self, consumer: &Consumer) {
        let (partition, began) = (&self.assignment.partition, Some(self.assignment.began));
        let store =
            |offset, began| consumer.store_offset(partition, CommittedOffset { offset, began });
        // Storing an offset before its commit is the classic bug. The chaos test must catch it.
        fail::fail_point!("offsets_early", |_| store(self.next, None).unwrap_or_default());
        let offset = self.assignment.acknowledged();
        // It fails only for a partition that has gone to another host.
        if offset > self.stored && store(offset, began).is_ok() {
            self.stored = offset;
        }
    }

    /// Pauses the partition, or makes the client fetch from the right offset. Call it at each tick.
    pub fn set_fetching(&mut self, consumer: &Consumer, fetches: bool) -> Result<()> {
        self.last = self.newest.take().map(|record| record.digest()).or(self.last);
        let (partition, changes) = (&self.assignment.partition, consumer.changes().count());
        fail::fail_point!("client_falls_silent", self.last.is_some(), |_| consumer
            .pause(partition));
        if !fetches {
            if self.is_fetching() {
                consumer.pause(partition)?;
                self.state = FetchState::Paused;
            }
        } else if !self.is_fetching() || self.changes != changes {
            match self.last {
                Some(Digest { cursor, source_tag: leader_epoch, .. }) => {
                    consumer.fetch_from(partition, cursor, leader_epoch)?;
                }
                None => consumer.fetch_from(partition, self.next, None)?,
            }
            (self.state, self.changes) =
                (self.last.map_or(FetchState::AfterSeek, FetchState::Checking), changes);
        } else if self.state == FetchState::CheckedAhead {
            consumer.fetch_from(partition, self.next, None)?;
            self.state = FetchState::AfterSeek;
        }
        Ok(())
    }
}
