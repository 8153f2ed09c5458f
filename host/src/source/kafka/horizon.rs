//! Works out which of a group's guard rows can be pruned, given what Kafka may still deliver to it.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use jiff::Timestamp;

use super::continuity::{Continuity, Inspector, SampledRecord};
use crate::{
    model::{Checkpoint, Checkpoints, Cursor, PruneBoundary, Range, topic::is_pattern},
    source::{Bound, Horizon, Reader, pruning::Limits},
};

pub fn find(
    inspector: &mut Inspector,
    mut checkpoints: Checkpoints,
    age: Duration,
) -> Result<Horizon> {
    // A pattern's checkpoint only says that the group has met the pattern.
    checkpoints.retain(|partition, _| !is_pattern(&partition.topic));
    let mut topics: Vec<_> = checkpoints.keys().map(|partition| partition.topic.clone()).collect();
    topics.dedup();
    let (mut gone, mut stable) = (checkpoints, Vec::new());
    let mut oldest_unread = Timestamp::now();
    for topic in topics {
        let topic_id = inspector.reader.topic_id(&topic)?;
        for range in inspector.reader.retained(&topic)?.unwrap_or_default() {
            let mut unread_from = range.start;
            if let Some(checkpoint) = gone.remove(&range.partition)
                && is_stable(inspector, &range, &checkpoint, topic_id.as_deref())?
            {
                let committed = inspector.reader.committed(&range)?.unwrap_or(Cursor::MAX);
                unread_from = committed.min(checkpoint.next).clamp(range.start, range.end);
                stable.push((range.clone(), unread_from, checkpoint));
            }
            inspector.reader.read(&[Range { start: unread_from, ..range }]);
            // Any unread record may be a duplicate, so the age is counted back from the oldest of them.
            if let Some(record) = inspector.reader.next(1)?.pop() {
                oldest_unread = oldest_unread.min(Timestamp::from_microsecond(record.timestamp)?);
            }
        }
    }
    let before = oldest_unread.checked_sub(age)?;
    let (mut limits, mut boundaries) = (BTreeMap::new(), BTreeMap::new());
    // Nothing comes from a partition that Kafka no longer has, unless a restore brings it back.
    for (partition, Checkpoint { next, log, .. }) in gone {
        limits.insert(partition.clone(), Limits { unread: next..next, young_from: next });
        boundaries.insert(partition, PruneBoundary { cursor: next, log_id: log.id });
    }
    for (range, committed, Checkpoint { next, log, .. }) in stable {
        let partition = range.partition.clone();
        let (unread, read) = (committed..range.end, Range { end: committed, ..range });
        let first_young = inspector.reader.offset_of(Bound::Time(before), &read)?;
        // The group makes rows in the order of the offsets, so after a young one all are young.
        let has_young_row = |sample: &SampledRecord| {
            sample.is_same_position
                && sample.row.as_ref().is_some_and(|it| it.is_live && it.processed_at >= before)
        };
        let samples = inspector.sample(&Range { start: first_young, ..read })?;
        let young = samples.into_iter().find(has_young_row);
        let young_from = young.map_or(committed, |sample| sample.digest.cursor).min(next);
        limits.insert(partition.clone(), Limits { unread, young_from });
        boundaries
            .insert(partition, PruneBoundary { cursor: first_young.min(next), log_id: log.id });
    }
    Ok(Horizon { before, boundaries, limits })
}

/// Whether the group has worked through any restore, cut or recreation of the partition.
fn is_stable(
    inspector: &mut Inspector,
    retained: &Range,
    checkpoint: &Checkpoint,
    topic_id: Option<&str>,
) -> Result<bool> {
    Ok(!checkpoint.is_of_another_topic(topic_id)
        && (checkpoint.unproven().is_empty() || checkpoint.next >= retained.end)
        && inspector.check(retained, checkpoint, Cursor::MAX)? != Continuity::Cut)
}
