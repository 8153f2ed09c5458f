//! Finds out whether a partition still holds the records that a group has read. A restored or cut
//! partition reuses their offsets for others. It blocks on Kafka and the database.

use anyhow::Result;
use tokio::runtime::Handle;

use crate::{
    decode::{claim_without_id, decode},
    model::{Digest, Micros, Range, Record},
    settings::{Settings, TopicSettings},
    source::kafka::Reader,
    store::{GuardRow, Store, StoredPosition},
};

/// How many offsets are compared with the guard at one place.
const WINDOW: i64 = 100;

pub struct Inspector<'a> {
    pub reader: &'a mut Reader,
    pub store: &'a Store,
    pub settings: &'a Settings,
    pub group: &'a str,
    pub runtime: &'a Handle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Continuity {
    /// With the last record before the group's position, if the partition still has one.
    Intact(Option<Digest>),
    Cut,
}

/// A record, and the guard row of its event.
pub struct Sample {
    pub digest: Digest,
    pub timestamp: Micros,
    pub row: Option<GuardRow>,
    /// The row was made for a record at this very offset.
    pub is_in_place: bool,
}

impl Inspector<'_> {
    /// Whether the records before the group's position are those that it read. Records before
    /// `began` need no outcome.
    pub fn check(
        &mut self,
        retained: &Range,
        stored: &StoredPosition,
        began: i64,
    ) -> Result<Continuity> {
        // A group whose offsets were lost has only seemingly begun after its last record.
        let has_read_before = stored.last.is_some_and(|last| last.offset < began);
        let mut from = stored.pruned_to.unwrap_or(0).max(if has_read_before { 0 } else { began });
        let mut confirmed = None;
        if let Some(last) = stored.last.filter(|last| last.offset >= retained.start) {
            if last.offset >= retained.end {
                return Ok(Continuity::Cut);
            }
            self.reader.read(&[part(retained, last.offset, last.offset + 1)]);
            match self.reader.next(1)?.pop().map(|record| record.digest()) {
                Some(found) if found != last => return Ok(Continuity::Cut),
                Some(_) => (from, confirmed) = (last.offset + 1, Some(last)),
                // Compaction has removed it, or a transaction's marker has taken its offset.
                None => {}
            }
        }
        let end = stored.next_offset.min(retained.end);
        let samples = self.sample(&part(retained, from.max(end - WINDOW), end))?;
        if samples.iter().any(|sample| sample.row.is_none()) {
            return Ok(Continuity::Cut);
        }
        let last = samples.last().map(|sample| sample.digest);
        Ok(Continuity::Intact(last.or(confirmed.filter(|_| from >= end - WINDOW))))
    }

    /// An offset of a cut partition before which the group has read every record, and from which
    /// the guard is whole. It looks back from the group's position in steps that double.
    pub fn last_shared(
        &mut self,
        retained: &Range,
        stored: &StoredPosition,
        began: i64,
    ) -> Result<Option<i64>> {
        let floor = retained.start.max(stored.pruned_to.unwrap_or(0));
        let end = stored.next_offset.min(retained.end);
        let steps = (0..48).map(|doublings| end - (WINDOW << doublings));
        let mut starts: Vec<i64> = steps.chain([began]).filter(|start| *start > floor).collect();
        starts.sort_unstable_by(|one, other| other.cmp(one));
        for start in starts.into_iter().chain([floor]) {
            let samples = self.sample(&part(retained, start, end.min(start + WINDOW)))?;
            let known = samples.iter().take_while(|sample| sample.row.is_some());
            // One record could have come to its old offset by chance, so it counts only as a last resort.
            let is_whole = known.clone().count() == samples.len();
            if (is_whole || start == floor || start == began)
                && known.clone().any(|sample| sample.is_in_place)
            {
                return Ok(Some(start));
            }
        }
        Ok(None)
    }

    /// Whether a recreated partition looks like a copy whose records were given new timestamps: it
    /// begins with an event that has no guard row, and has one with a row that is later than `time`.
    pub fn is_restamped_copy(&mut self, retained: &Range, time: Micros) -> Result<bool> {
        let steps = (0..48).map(|doublings| retained.end - (WINDOW << doublings));
        let starts = steps.take_while(|start| *start > retained.start);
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

    /// The records at the first offsets of the range.
    pub fn sample(&mut self, range: &Range) -> Result<Vec<Sample>> {
        self.reader.read(&[part(range, range.start, range.start.saturating_add(WINDOW))]);
        let mut read = Vec::new();
        while let records @ [_, ..] = &self.reader.next(WINDOW as usize)?[..] {
            let describe =
                |it: &Record| (self.claim_id(it), it.position.clone(), it.digest(), it.timestamp);
            read.extend(records.iter().map(describe));
        }
        let ids = read.iter().map(|(id, ..)| &**id);
        let rows = self.runtime.block_on(self.store.guard_rows(self.group, ids))?;
        let samples = read.into_iter().map(|(id, position, digest, timestamp)| {
            let row = rows.get(&id).cloned();
            let is_in_place = row.as_ref().is_some_and(|row| row.position == Some(position));
            Sample { digest, timestamp, row, is_in_place }
        });
        Ok(samples.collect())
    }

    fn claim_id(&self, record: &Record) -> String {
        let topic = TopicSettings::of(&record.position.topic, &self.settings.topics);
        let id = decode(record, topic).map_or_else(|fault| fault.id, |event| Some(event.id));
        id.unwrap_or_else(|| claim_without_id(record))
    }
}

/// What the range has of the offsets from `start` up to `end`.
fn part(range: &Range, start: i64, end: i64) -> Range {
    Range { start: start.max(range.start), end: end.min(range.end), ..range.clone() }
}
