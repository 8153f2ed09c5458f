//! Which guard rows of a group of streams can be pruned, and which entries may have lost theirs.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::{Streams, entry::EntryId, start_position::Evidence, stream::Stream};
use crate::{
    model::{Checkpoint, Checkpoints, Cursor, Partition, PruneBoundary, Range},
    source::{Horizon, RecordFilter, pruning::Limits},
};

/// Works out which guard rows of this age can go, given what the streams may still deliver.
pub async fn horizon(
    source: &Streams,
    group: &str,
    checkpoints: Checkpoints,
    age: Duration,
) -> Result<Horizon> {
    let (mut redis, mut oldest_unread) = (source.server.connection(), Timestamp::now());
    let mut stable = Vec::new();
    for (partition, checkpoint) in checkpoints {
        let stream = Stream::new(source, group, "", &partition.topic);
        let state = match checkpoint.next.entry_id() {
            Some(_) => stream.inspect(&mut redis).await?,
            None => None,
        };
        // Nothing comes from a stream that is gone, or from a Kafka topic that the group once read.
        let Some(state) = state else {
            stable.push((partition, checkpoint.next..checkpoint.next, checkpoint.log.id));
            continue;
        };
        let preceding = stream.last_before(&mut redis, checkpoint.next).await?;
        let start =
            Evidence { stream: &state, checkpoint: Some(&checkpoint), preceding }.decide()?;
        // Any unread entry may be a duplicate, so the age is counted back from the oldest of them.
        let unread = stream.first_within(&mut redis, start.next..state.end).await?;
        if let Some((millis, _)) = unread.and_then(|id| id.floor().entry_id()) {
            oldest_unread = oldest_unread.min(Timestamp::from_millisecond(millis as i64)?);
        }
        if start.next == checkpoint.next && checkpoint.unproven().is_empty() {
            stable.push((partition, checkpoint.next..state.end, checkpoint.log.id));
        }
    }
    let before = oldest_unread.checked_sub(age)?;
    let (mut limits, mut boundaries) = (BTreeMap::new(), BTreeMap::new());
    for (partition, unread, log_id) in stable {
        let cursor = EntryId::first_at(before).min(unread.start);
        boundaries.insert(partition.clone(), PruneBoundary { cursor, log_id });
        limits.insert(partition, Limits { young_from: unread.start, unread });
    }
    Ok(Horizon { before, boundaries, limits })
}

/// The entries before this cursor may have lost their guard rows.
fn guarded_from(checkpoint: Option<&Checkpoint>) -> Cursor {
    checkpoint.and_then(|it| it.pruned_to.max(it.unproven_to)).unwrap_or(Cursor::MIN)
}

pub fn unguarded(checkpoints: Checkpoints) -> RecordFilter {
    Box::new(move |record| {
        record.position.cursor < guarded_from(checkpoints.get(&Partition::of(&record.position)))
    })
}

/// Fails, with advice for a replay, if any of the ranges may hold an entry without a guard row.
pub fn refuse_unguarded(checkpoints: &Checkpoints, ranges: &[Range]) -> Result<()> {
    for Range { partition, start, end } in ranges {
        let guarded = guarded_from(checkpoints.get(partition));
        ensure!(
            *start >= guarded.min(*end),
            "guard rows of {partition} before {guarded} were pruned, so this replay could apply \
             events twice. Begin later with --from, or add --force"
        );
    }
    Ok(())
}
