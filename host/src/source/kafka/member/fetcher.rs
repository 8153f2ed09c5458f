//! The reading of one partition under one lease.
//!
//! An offset alone does not say that the log is still the one that was read. So whenever fetching
//! starts again, or the client may have met another log, it starts with the last record that was
//! read, and goes on only if that is unchanged.

use std::{ops::Range, sync::Arc};

use anyhow::Result;

use super::{
    lease::Lease,
    rota::{Progress, Share},
};
use crate::{
    model::{Digest, Micros, Record},
    source::kafka::Consumer,
};

/// What a placement gives the polling thread.
pub struct Placed {
    pub lease: Lease,
    pub last: Option<Digest>,
    /// The offsets whose records must be later than `pruned_time`.
    pub unproven: Range<i64>,
    pub pruned_time: Option<Micros>,
}

/// Why reading has stopped. The partition is placed again once what was read has its outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The log may not be the one that was read.
    Changed,
    /// A record came at this offset, although the group had read past it.
    FellBack(i64),
    /// Kafka has deleted the next offset.
    Deleted,
    /// The next record may be one whose guard row was pruned.
    Unproven,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flow {
    Silent,
    /// The last record that was read is to come again.
    Checking(Digest),
    /// It has come, but lies ahead of where the lease reads.
    CheckedAhead,
    /// Nothing has come since the seek.
    Sought,
    Steady,
}

/// What the polling thread knows of a partition for which it holds a lease.
pub struct Reading {
    pub lease: Arc<Lease>,
    /// All its records go through this one, which keeps them in order.
    pub lane: usize,
    /// The offset after the last record that went into the inbox.
    follows: i64,
    /// The same, or further on if the offsets between hold only markers and aborted records.
    next: i64,
    /// The offset that Kafka has been given.
    pub stored: i64,
    /// The furthest record that the group has read, under any lease.
    last: Option<Digest>,
    unproven: Range<i64>,
    pruned_time: Option<Micros>,
    flow: Flow,
    /// The client's count of changes when the flow began.
    changes: u64,
    pub stop: Option<Stop>,
    /// The offset after the partition's last, when a broker was last asked.
    pub told_end: Option<i64>,
    pub share: Share,
}

impl Reading {
    pub fn new(Placed { lease, last, unproven, pruned_time }: Placed, lane: usize) -> Self {
        let offset = lease.settled();
        Self {
            lease: Arc::new(lease),
            lane,
            follows: offset,
            next: offset,
            stored: offset,
            last,
            unproven,
            pruned_time,
            flow: Flow::Silent,
            changes: 0,
            stop: None,
            told_end: None,
            share: Share::default(),
        }
    }

    /// Gives the offset that the record follows, if it is the next to be applied.
    pub fn accept(&mut self, record: &Record, consumer: &Consumer) -> Option<i64> {
        if !self.trusts_client(consumer) {
            return None;
        }
        let digest = record.digest();
        let is_deleted = |offset| self.is_deleted(offset, consumer);
        let is_new = || self.pruned_time.is_some_and(|time| record.timestamp > time);
        self.stop = match self.flow {
            Flow::Checking(last) if digest == last => {
                self.flow = if last.offset < self.next { Flow::Steady } else { Flow::CheckedAhead };
                return None;
            }
            Flow::Checking(last) if digest.offset < last.offset => {
                Some(Stop::FellBack(digest.offset))
            }
            Flow::Checking(last) if !is_deleted(last.offset) => Some(Stop::Changed),
            _ if digest.offset < self.next => Some(Stop::FellBack(digest.offset)),
            // Compaction and transactions leave gaps too, but none that starts below the log.
            _ if digest.offset > self.next && is_deleted(self.next) => Some(Stop::Deleted),
            _ if self.unproven.contains(&digest.offset) && !is_new() => Some(Stop::Unproven),
            _ => None,
        };
        if self.stop.is_some() {
            return None;
        }
        if self.last.is_none_or(|last| last.offset < digest.offset) {
            self.last = Some(digest);
        }
        (self.flow, self.next) = (Flow::Steady, digest.offset + 1);
        Some(std::mem::replace(&mut self.follows, self.next))
    }

    /// Reads past the markers and aborted records that the client has dropped since the last record.
    pub fn pass_markers(&mut self, consumer: &Consumer) {
        let is_unchecked =
            matches!(self.flow, Flow::Checking(last) if !self.is_deleted(last.offset, consumer));
        if is_unchecked || self.end(consumer).is_none_or(|end| end <= self.next) {
            return;
        }
        let position = consumer.position(&self.lease.partition).filter(|at| *at > self.next);
        if let Some(position) = position
            && self.trusts_client(consumer)
        {
            if self.is_deleted(self.next, consumer) {
                self.stop = Some(Stop::Deleted);
            } else {
                self.next = position;
            }
        }
    }

    /// Whether what the client gives now continues what has been read, as far as the client knows.
    fn trusts_client(&mut self, consumer: &Consumer) -> bool {
        let is_open = self.stop.is_none()
            && !matches!(self.flow, Flow::Silent | Flow::CheckedAhead)
            && self.changes == consumer.changes().count();
        if is_open && self.flow != Flow::Steady {
            let fetched = consumer.changes().topic_id(&self.lease.partition.topic);
            if fetched.zip(self.lease.topic_id.clone()).is_some_and(|(one, other)| one != other) {
                self.stop = Some(Stop::Changed);
            }
        }
        is_open && self.stop.is_none()
    }

    fn is_deleted(&self, offset: i64, consumer: &Consumer) -> bool {
        consumer.known_low_watermark(&self.lease.partition).is_some_and(|low| low > offset)
    }

    /// Each offset before this one has an outcome, or no record.
    pub fn done(&self) -> i64 {
        let settled = self.lease.settled();
        if settled >= self.follows { self.next } else { settled }
    }

    /// After a stop, the records in the inbox may be the last copies, so they go first.
    pub fn is_over(&self) -> bool {
        self.lease.has_ended() || (self.stop.is_some() && self.stored >= self.next)
    }

    pub fn is_flowing(&self) -> bool {
        self.flow != Flow::Silent
    }

    pub fn end(&self, consumer: &Consumer) -> Option<i64> {
        self.told_end.max(consumer.known_high_watermark(&self.lease.partition))
    }

    pub fn progress(&self, consumer: &Consumer) -> Progress {
        Progress { read: self.next, end: self.end(consumer).unwrap_or(0) }
    }

    pub fn store_offset(&mut self, consumer: &Consumer) {
        let Lease { partition, began, .. } = &*self.lease;
        // The classic bug, for showing that the chaos test would catch it.
        fail::fail_point!("offsets_early", |_| consumer
            .store_offset(partition, self.next, None)
            .unwrap_or_default());
        let settled = self.lease.settled();
        // It fails only for a partition that is no longer ours.
        if settled > self.stored && consumer.store_offset(partition, settled, Some(*began)).is_ok()
        {
            self.stored = settled;
        }
    }

    pub fn set_flow(&mut self, consumer: &Consumer, flowing: bool) -> Result<()> {
        let (partition, changes) = (&self.lease.partition, consumer.changes().count());
        if !flowing {
            if self.is_flowing() {
                consumer.silence(partition)?;
                self.flow = Flow::Silent;
            }
        } else if !self.is_flowing() || self.changes != changes {
            match self.last {
                Some(last) => consumer.flow(partition, last.offset, last.leader_epoch)?,
                None => consumer.flow(partition, self.next, None)?,
            }
            (self.flow, self.changes) = (self.last.map_or(Flow::Sought, Flow::Checking), changes);
        } else if self.flow == Flow::CheckedAhead {
            consumer.flow(partition, self.next, None)?;
            self.flow = Flow::Sought;
        }
        Ok(())
    }
}
