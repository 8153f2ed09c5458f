//! Finds out whether a partition still holds the records that a group has read. A restore or an
//! unclean leader election can cut off its end, and new records then get the same offsets.

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Cluster, RangeReader};
use crate::{
    model::{Checkpoint, Cursor, Digest, GuardRow, Micros, Range, Record},
    source::{GroupStore, Reader, block_on},
};

/// How many offsets one sample covers.
const WINDOW: i64 = 100;

/// Reads samples of a partition's records, and looks up their guard rows.
pub struct Inspector<'a> {
    pub reader: RangeReader,
    store: &'a dyn GroupStore,
}

/// Whether a partition still holds the records that the group has read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Continuity {
    /// It still holds them. This is the last record before the checkpoint, if it still has one.
    Intact(Option<Digest>),
    /// It has lost some of them.
    Cut,
}

/// A record, and the guard row of its event.
pub struct SampledRecord {
    pub digest: Digest,
    pub timestamp: Micros,
    pub row: Option<GuardRow>,
    /// Whether the row was made for a record at this very position.
    pub is_same_position: bool,
}

impl Checkpoint {
    /// Whether the topic has been given another id since the checkpoint was stored.
    pub(super) fn is_of_another_topic(&self, topic_id: Option<&str>) -> bool {
        self.log.id.as_deref().zip(topic_id).is_some_and(|(then, now)| then != now)
    }
}

impl Record {
    /// Sets the `log_hash` from the topic's id, which is new in a recreated topic or another cluster,
    /// and the record's leader epoch, which is new after a cut. Ids hold it, so it must never change.
    pub(super) fn in_topic(self, topic_id: Option<&str>) -> Self {
        let epoch = self.source_tag.map_or(u64::MAX, |epoch| epoch as u64);
        let hash = xxh3_64_with_seed(topic_id.unwrap_or_default().as_bytes(), epoch);
        Self { log_hash: Some(hash as i64), ..self }
    }
}

impl<'a> Inspector<'a> {
    pub fn new(cluster: &Cluster, store: &'a dyn GroupStore) -> Result<Self> {
        Ok(Self { reader: RangeReader::new(cluster, store.group())?, store })
    }

    /// Checks that the records before the checkpoint are those that the group read. Records before
    /// `began`, where it began to read, need no guard row.
    pub fn check(
        &mut self,
        retained: &Range,
        checkpoint: &Checkpoint,
        began: Cursor,
    ) -> Result<Continuity> {
        // A group whose offsets were lost has only seemingly begun after its last record.
        let has_read_before = checkpoint.log.last.is_some_and(|last| last.cursor < began);
        let began = if has_read_before { Cursor::MIN } else { began };
        let mut from = checkpoint.pruned_to.unwrap_or(Cursor::MIN).max(began);
        let mut confirmed = None;
        if let Some(last) = checkpoint.log.last.filter(|last| last.cursor >= retained.start) {
            if last.cursor >= retained.end {
                return Ok(Continuity::Cut);
            }
            self.reader.read(&[part(retained, last.cursor, last.cursor.plus(1))]);
            match self.reader.next(1)?.pop().map(|record| record.digest()) {
                Some(found) if found != last => return Ok(Continuity::Cut),
                Some(_) => (from, confirmed) = (last.cursor.plus(1), Some(last)),
                // Compaction has removed it, or a transaction's marker has taken its offset.
                None => {}
            }
        }
        let end = checkpoint.next.min(retained.end);
        let samples = self.sample(&part(retained, from.max(end.plus(-WINDOW)), end))?;
        if samples.iter().any(|sample| sample.row.is_none()) {
            return Ok(Continuity::Cut);
        }
        let last = samples.last().map(|sample| sample.digest);
        Ok(Continuity::Intact(last.or(confirmed.filter(|_| from >= end.plus(-WINDOW)))))
    }

    /// Finds where to read a cut partition again: an offset before which the group has read every
    /// record, and from which no guard row has been pruned.
    pub fn last_shared(
        &mut self,
        retained: &Range,
        checkpoint: &Checkpoint,
        began: Cursor,
    ) -> Result<Option<Cursor>> {
        let floor = retained.start.max(checkpoint.pruned_to.unwrap_or(Cursor::MIN));
        let end = checkpoint.next.min(retained.end);
        let mut starts: Vec<_> =
            steps_back(end).chain([began]).filter(|start| *start > floor).collect();
        starts.sort_unstable_by(|one, other| other.cmp(one));
        for start in starts.into_iter().chain([floor]) {
            let samples = self.sample(&part(retained, start, end.min(start.plus(WINDOW))))?;
            let known = samples.iter().take_while(|sample| sample.row.is_some());
            // One record could have come to its old offset by chance, so it counts only as a last resort.
            let is_whole = known.clone().count() == samples.len();
            if (is_whole || start == floor || start == began)
                && known.clone().any(|sample| sample.is_same_position)
            {
                return Ok(Some(start));
            }
        }
        Ok(None)
    }

    /// Whether a recreated partition looks like a copy whose records were given new timestamps: it
    /// begins with an event that has no guard row, and has one with a row that is later than `time`.
    pub fn is_restamped_copy(&mut self, retained: &Range, time: Micros) -> Result<bool> {
        let starts = steps_back(retained.end).take_while(|start| *start > retained.start);
        for start in [retained.start].into_iter().chain(starts) {
            let samples = self.sample(&part(retained, start, retained.end))?;
            if start == retained.start && samples.first().is_some_and(|it| it.row.is_some()) {
                break;
            }
            if samples.iter().any(|sample| sample.row.is_some() && sample.timestamp > time) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The records at the first [`WINDOW`] offsets of the range, with their guard rows.
    pub fn sample(&mut self, range: &Range) -> Result<Vec<SampledRecord>> {
        self.reader.read(&[part(range, range.start, range.start.plus(WINDOW))]);
        let mut read = Vec::new();
        while let records @ [_, ..] = &self.reader.next(WINDOW as usize)?[..] {
            for it in records {
                read.push((
                    self.store.claim_id(it)?,
                    it.position.clone(),
                    it.digest(),
                    it.timestamp,
                ));
            }
        }
        let ids: Vec<_> = read.iter().map(|(id, ..)| id.clone()).collect();
        let rows = block_on(self.store.guard_rows(&ids))?;
        let samples = read.into_iter().map(|(id, position, digest, timestamp)| {
            let row = rows.get(&id).cloned();
            let is_same_position = row.as_ref().is_some_and(|row| row.position == Some(position));
            SampledRecord { digest, timestamp, row, is_same_position }
        });
        Ok(samples.collect())
    }
}

/// Offsets ever further before `end`, in steps that double.
fn steps_back(end: Cursor) -> impl Iterator<Item = Cursor> {
    (0..48).map(move |doublings| end.plus(-(WINDOW << doublings)))
}

/// The part of the range that lies from `start` up to `end`.
fn part(range: &Range, start: Cursor, end: Cursor) -> Range {
    Range { start: start.max(range.start), end: end.min(range.end), ..range.clone() }
}
