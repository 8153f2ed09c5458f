//! Finds the applied events that a group's source no longer has, for `reset` and `repair`.
//!
//! The caller reads the whole source, and notes each event. A pass over the guard then finds the
//! others, whether retention, compaction or a recreated topic took them, or they came from a file.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::Progress;
use crate::{
    model::{Checkpoints, Cursor, Partition, Record},
    source::Opened,
    store::{IdRange, Store, StoredClaim},
};

/// The bits of a fingerprint that come from the payload's hash. The others come from the id.
const PAYLOAD_BITS: u64 = (1 << 20) - 1;

/// The events that a source has, at eight bytes for each.
#[derive(Default)]
pub struct Retained {
    fingerprints: Vec<u64>,
    /// The group's checkpoints from before the source was opened.
    checkpoints: Checkpoints,
    /// How far each partition is read.
    ends: BTreeMap<Partition, Cursor>,
    trimmed: BTreeSet<Partition>,
    /// The partitions that still have the record which the group read last.
    intact: BTreeSet<Partition>,
}

impl Retained {
    /// Reads the group's checkpoints, which must happen before the source is opened.
    pub async fn new(store: &Store, group: &str) -> Result<Self> {
        Ok(Self { checkpoints: store.checkpoints(group).await?, ..Self::default() })
    }

    pub fn note_opened(&mut self, opened: &Opened) {
        self.ends.extend(opened.ranges.iter().map(|range| (range.partition.clone(), range.end)));
        self.trimmed.extend(opened.trimmed.iter().cloned());
    }

    pub fn note_record(&mut self, record: &Record) {
        let (partition, cursor) = (Partition::of(&record.position), record.position.cursor);
        let last = self.checkpoints.get(&partition).and_then(|checkpoint| checkpoint.log.last);
        if last.is_some_and(|it| it.cursor == cursor && it.hash == record.digest().hash) {
            self.intact.insert(partition);
        }
    }

    pub fn note_event(&mut self, id: &str, payload_hash: i64) {
        self.fingerprints.push(fingerprint(id, payload_hash));
    }

    /// The partitions that may have lost events of which the guard knows nothing either.
    pub fn lost_without_trace(&self) -> impl Iterator<Item = &Partition> {
        self.checkpoints.iter().filter_map(|(partition, it)| {
            let is_pruned = it.pruned_to > Some(Cursor::MIN);
            let is_replaced = it.log.last.is_some() && !self.intact.contains(partition);
            let has_lost_records = is_replaced || self.trimmed.contains(partition);
            (is_pruned && has_lost_records || it.unproven_to.is_some()).then_some(partition)
        })
    }

    /// Calls `look` with each of the group's applied claims, and with whether its event is lost.
    /// With `compares_payloads`, another payload under the same id does not stand in for it.
    pub async fn check_claims(
        &mut self,
        store: &Store,
        group: &str,
        compares_payloads: bool,
        mut look: impl FnMut(StoredClaim, bool),
        progress: impl Progress,
    ) -> Result<()> {
        self.fingerprints.sort_unstable();
        let mut range = IdRange::default();
        while let Some(next) = store.next_id_range(&range).await? {
            range = next;
            let claims = store.applied_claims(group, &range).await?;
            let now = store.checkpoints(group).await?;
            for claim in claims {
                let payload_hash = claim.payload_hash.filter(|_| compares_payloads);
                let is_lost = !self.has(&claim.id, payload_hash) && !self.is_newer(&claim, &now);
                look(claim, is_lost);
            }
            progress(range.claims_so_far, 0);
        }
        Ok(())
    }

    fn has(&self, id: &str, payload_hash: Option<i64>) -> bool {
        let [least, most] = [0, -1].map(|bits| fingerprint(id, payload_hash.unwrap_or(bits)));
        let next = self.fingerprints.get(self.fingerprints.partition_point(|it| *it < least));
        next.is_some_and(|next| *next <= most)
    }

    /// Whether the running group has read the claim's record since the source was opened.
    fn is_newer(&self, claim: &StoredClaim, now: &Checkpoints) -> bool {
        claim.position.as_ref().is_some_and(|position| {
            let partition = Partition::of(position);
            let next = |checkpoints: &Checkpoints| checkpoints.get(&partition).map(|it| it.next);
            let known = self.ends.get(&partition).copied().max(next(&self.checkpoints));
            known <= Some(position.cursor) && Some(position.cursor) < next(now)
        })
    }
}

fn fingerprint(id: &str, payload_hash: i64) -> u64 {
    xxh3_64(id.as_bytes()) & !PAYLOAD_BITS | payload_hash as u64 & PAYLOAD_BITS
}
