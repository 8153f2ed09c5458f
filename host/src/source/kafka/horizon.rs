//! Which of a group's guard rows may go, given what Kafka may still deliver to it.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use jiff::Timestamp;

use crate::{
    model::{Position, Range},
    source::kafka::{
        Bound,
        continuity::{Continuity, Inspector, Sample},
    },
    store::{Positions, PruneMark, StoredPosition},
};

type Key = (String, i32);

pub struct Horizon {
    /// Rows that were processed before this time are old enough.
    pub before: Timestamp,
    /// How far each partition is pruned, once the rows that have passed are gone.
    pub marks: BTreeMap<Key, PruneMark>,
    /// A partition that is not here keeps its rows.
    limits: BTreeMap<Key, Limits>,
}

struct Limits {
    /// The offsets that the group would read after a crash. No record has an offset past them, so a
    /// row that names one is from before the partition was cut or recreated.
    unread: std::ops::Range<i64>,
    /// No record from this offset on has an old row. One that names such an offset is as above.
    young_from: i64,
}

impl Horizon {
    /// Blocks on Kafka.
    pub fn find(inspector: &mut Inspector, positions: &Positions, age: Duration) -> Result<Self> {
        let mut topics: Vec<&String> = positions.keys().map(|(topic, _)| topic).collect();
        topics.dedup();
        let (mut gone, mut settled) = (positions.clone(), Vec::new());
        let mut oldest_unread = Timestamp::now();
        for topic in topics {
            let topic_id = inspector.reader.topic_id(topic)?;
            for range in inspector.reader.retained(topic)?.unwrap_or_default() {
                let mut unread_from = range.start;
                if let Some(stored) = gone.remove(&(topic.clone(), range.partition))
                    && is_settled(inspector, &range, &stored, topic_id.as_deref())?
                {
                    let committed = inspector.reader.committed(&range)?.unwrap_or(i64::MAX);
                    unread_from = committed.min(stored.next_offset).clamp(range.start, range.end);
                    settled.push((range.clone(), unread_from, stored));
                }
                inspector.reader.read(&[Range { start: unread_from, ..range }]);
                // Any unread record may be a duplicate, so the age is counted back from the oldest of them.
                if let Some(record) = inspector.reader.next(1)?.pop() {
                    oldest_unread =
                        oldest_unread.min(Timestamp::from_microsecond(record.timestamp)?);
                }
            }
        }
        let before = oldest_unread.checked_sub(age)?;
        let mut horizon = Self { before, marks: BTreeMap::new(), limits: BTreeMap::new() };
        // Nothing comes from a partition that Kafka no longer has, unless a restore brings it back.
        for (key, StoredPosition { next_offset, topic_id, .. }) in gone {
            horizon.limits.insert(key.clone(), Limits { unread: 0..0, young_from: next_offset });
            horizon.marks.insert(key, PruneMark { offset: next_offset, topic_id });
        }
        for (range, committed, StoredPosition { next_offset, topic_id, .. }) in settled {
            let key = (range.topic.clone(), range.partition);
            let (unread, read) = (committed..range.end, Range { end: committed, ..range });
            let first_young = inspector.reader.offset_of(Bound::Time(before), &read)?;
            // The group makes rows in the order of the offsets, so after a young one all are young.
            let has_young_row = |sample: &Sample| {
                sample.is_in_place
                    && sample.row.as_ref().is_some_and(|it| it.is_live && it.processed_at >= before)
            };
            let samples = inspector.sample(&Range { start: first_young, ..read })?;
            let young = samples.into_iter().find(has_young_row);
            let young_from =
                young.map_or(committed, |sample| sample.digest.offset).min(next_offset);
            horizon.limits.insert(key.clone(), Limits { unread, young_from });
            horizon.marks.insert(key, PruneMark { offset: first_young.min(next_offset), topic_id });
        }
        Ok(horizon)
    }

    /// Says whether an old row of the record at this position may go, and if so counts it as pruned.
    pub fn pass(&mut self, position: &Position) -> bool {
        let key = (position.topic.to_string(), position.partition);
        let Some((limits, mark)) = self.limits.get(&key).zip(self.marks.get_mut(&key)) else {
            return false;
        };
        if position.offset < limits.young_from {
            mark.offset = mark.offset.max(position.offset + 1);
        }
        !limits.unread.contains(&position.offset)
    }
}

/// False while the group has still to work through a restore, a cut or a recreation of the partition.
fn is_settled(
    inspector: &mut Inspector,
    retained: &Range,
    stored: &StoredPosition,
    topic_id: Option<&str>,
) -> Result<bool> {
    Ok(!stored.is_of_another_topic(topic_id)
        && (stored.unproven().is_empty() || stored.next_offset >= retained.end)
        && inspector.check(retained, stored, i64::MAX)? != Continuity::Cut)
}
