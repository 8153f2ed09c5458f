//! Reads one stream through its consumer group, and acknowledges what has been committed.

use std::{collections::VecDeque, sync::Arc};

use redis::Cmd;

use super::{
    entry::{Entry, EntryId, PackedEntries, PageSize},
    start_position::removed_unread,
    starter::Started,
    stream::Stream,
};
use crate::{
    model::{Cursor, Record},
    source::{Assignment, Subscriber},
};

/// What `step.lua` returns: how many entries were ever added, how many are left, the first of those,
/// and the entries that it has read.
pub type StepAnswer = (u64, u64, Option<EntryId>, PackedEntries);

/// One stream, for as long as its assignment lasts.
pub struct Fetcher {
    pub stream: Stream,
    pub assignment: Arc<Assignment>,
    /// The last entry that the group has delivered.
    pub delivered: EntryId,
    /// Whether the stream is likely to have entries after that.
    pub has_more: bool,
    /// Why it reads no further, once it has met an entry that cannot become a record.
    pub refusal: Option<String>,
    /// The entries that were passed on, and that Redis has had no acknowledgement for.
    pending: VecDeque<Cursor>,
    /// How many entries were delivered from the refused one on.
    refused: usize,
    /// How many entries the stream has had, and how many of them were read or are known to be gone.
    added: u64,
    counted: u64,
    page: PageSize,
}

/// What one step asks of Redis.
#[derive(Clone, Copy)]
pub struct Step {
    acknowledges: usize,
    reads: usize,
}

impl Fetcher {
    pub fn new(stream: Stream, lane: usize, Started { next, added, counted }: Started) -> Self {
        Self {
            assignment: Arc::new(Assignment::new(stream.partition(), lane, next)),
            stream,
            delivered: EntryId::before(next),
            has_more: true,
            refusal: None,
            pending: VecDeque::new(),
            refused: 0,
            added,
            counted,
            page: PageSize::new(),
        }
    }

    pub fn may_read(&self) -> bool {
        self.refusal.is_none() && !self.assignment.is_blocked() && !self.assignment.has_ended()
    }

    /// How many of the pending entries are committed.
    pub fn committed(&self) -> usize {
        let acknowledged = self.assignment.acknowledged();
        self.pending.partition_point(|entry| *entry < acknowledged)
    }

    /// Whether Redis has had an acknowledgement for every record.
    pub fn is_all_acknowledged(&self) -> bool {
        self.pending.is_empty()
    }

    /// How many entries have no outcome yet.
    pub fn lag(&self) -> u64 {
        self.added.saturating_sub(self.counted) + (self.pending.len() - self.committed()) as u64
    }

    /// The command that acknowledges what is committed. If `readers` streams are to be read at
    /// once, and this is one, it also reads its part of a page.
    pub fn step(&self, readers: usize) -> (Step, Cmd) {
        let is_reader = readers > 0 && self.has_more && self.may_read();
        let reads = if is_reader { self.page.per_stream(readers) } else { 0 };
        let (acknowledges, mut command) = (self.committed(), self.stream.step());
        command.arg(self.delivered.to_string()).arg(self.pending.len() + self.refused).arg(reads);
        for entry in self.pending.iter().take(acknowledges) {
            command.arg(entry.to_string());
        }
        (Step { acknowledges, reads }, command)
    }

    /// Counts the entries that have left the stream unread, and returns the incident if any have.
    /// The count is exact whenever the number of entries still to be read is known.
    pub fn find_removed(&mut self, step: Step, answer: &StepAnswer) -> Option<String> {
        let (added, length, first, PackedEntries(entries)) = answer;
        self.added = *added;
        let unread = if first.is_none_or(|first| first > self.delivered) {
            *length
        } else if entries.len() < step.reads {
            entries.len() as u64
        } else {
            return None;
        };
        let known = std::mem::replace(&mut self.counted, added.saturating_sub(unread));
        let is_exact = self.refusal.is_none();
        let removed = self.counted.checked_sub(known).filter(|removed| *removed > 0 && is_exact)?;
        Some(removed_unread(removed, self.delivered.next()))
    }

    /// Takes note that the step has run, and passes on the entries that it has read.
    pub fn accept(&mut self, step: Step, entries: Vec<Entry>, subscriber: &dyn Subscriber) {
        self.pending.drain(..step.acknowledges);
        if step.reads > 0 {
            self.has_more = entries.len() == step.reads;
            self.page.note(&entries, self.has_more);
        }
        for entry in entries {
            let follows = std::mem::replace(&mut self.delivered, entry.id).next();
            match self.stream.layout.record(&self.stream.key, entry) {
                Ok(record) if self.refusal.is_none() => {
                    self.counted += 1;
                    self.pending.push_back(record.position.cursor);
                    // The checkpoint keeps the tag, so the count survives this host.
                    let record = Record { source_tag: Some(self.counted as i32), ..record };
                    subscriber.push(&self.assignment, Arc::new(record), follows);
                }
                refused => {
                    self.refusal = self.refusal.take().or(refused.err().map(|it| it.to_string()));
                    self.refused += 1;
                }
            }
        }
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        self.assignment.end();
    }
}
