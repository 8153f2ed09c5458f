//! Finds the records that may have lost their guard rows, so that reading them could apply an event
//! twice.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::{
    Cluster,
    continuity::{Continuity, Inspector},
};
use crate::{
    model::{Checkpoints, Cursor, Micros, Partition, Range, Record},
    source::{GroupStore, block_on},
};

/// What is known of the pruning of a topic as a whole. A copy of a topic may spread the records over
/// its partitions in another way, so one partition's checkpoint does not say enough.
#[derive(Clone, Copy, Debug)]
pub struct TopicPruning {
    /// No record with a later timestamp has lost its guard row. None if no such time is known.
    pub time: Option<Micros>,
    /// Whether the rows were pruned while the topic had another log.
    pub is_of_earlier_log: bool,
}

impl TopicPruning {
    /// Sums up the topic's checkpoints. Returns None if nothing of the topic has been pruned.
    pub fn of(checkpoints: &Checkpoints, topic: &str, topic_id: Option<&str>) -> Option<Self> {
        let partition = |number| Partition { topic: topic.into(), number };
        let of_topic = checkpoints.range(partition(0)..=partition(i32::MAX)).map(|(_, it)| it);
        let each = of_topic.filter(|it| it.pruned_to.is_some()).map(|it| Self {
            time: it.pruned_time,
            is_of_earlier_log: it.is_of_another_topic(topic_id) || it.unproven_to.is_some(),
        });
        each.reduce(|one, other| Self {
            time: one.time.zip(other.time).map(|(one, other)| one.max(other)),
            is_of_earlier_log: one.is_of_earlier_log || other.is_of_earlier_log,
        })
    }
}

/// The records of a group's partitions, as Kafka has them now, that may have lost their guard rows.
pub struct Unguarded(BTreeMap<Partition, Offsets>);

struct Offsets {
    /// Any record before this offset may have lost its row.
    pruned_to: Cursor,
    /// So may any record at these offsets, unless it is later than `time`.
    unproven: std::ops::Range<Cursor>,
    time: Option<Micros>,
}

impl Unguarded {
    /// Inspects the topics of these ranges, as the group may not have noticed yet that one has changed.
    pub fn find(cluster: &Cluster, store: &dyn GroupStore, ranges: &[Range]) -> Result<Self> {
        let checkpoints = block_on(store.checkpoints())?;
        let mut topics: Vec<&str> = ranges.iter().map(|range| &*range.partition.topic).collect();
        topics.dedup();
        topics.retain(|topic| TopicPruning::of(&checkpoints, topic, None).is_some());
        let mut found = Self(BTreeMap::new());
        if !topics.is_empty() {
            let mut inspector = Inspector::new(cluster, store)?;
            topics.iter().try_for_each(|topic| found.add(&mut inspector, &checkpoints, topic))?;
        }
        Ok(found)
    }

    fn add(&mut self, inspector: &mut Inspector, all: &Checkpoints, topic: &str) -> Result<()> {
        let topic_id = inspector.reader.topic_id(topic)?;
        let Some(pruning) = TopicPruning::of(all, topic, topic_id.as_deref()) else {
            return Ok(());
        };
        let unproven_to =
            |end, time| Offsets { pruned_to: Cursor::MIN, unproven: Cursor::MIN..end, time };
        for retained in inspector.reader.retained(topic)?.unwrap_or_default() {
            let offsets = match all.get(&retained.partition) {
                Some(checkpoint) if !checkpoint.is_of_another_topic(topic_id.as_deref()) => {
                    let pruned_to = checkpoint.pruned_to.unwrap_or(Cursor::MIN);
                    let (unproven, time) = (checkpoint.unproven(), checkpoint.pruned_time);
                    match inspector.check(&retained, checkpoint, Cursor::MAX)? {
                        Continuity::Cut => unproven_to(pruned_to.max(unproven.end), time),
                        Continuity::Intact(_) => Offsets { pruned_to, unproven, time },
                    }
                }
                None if !pruning.is_of_earlier_log => continue,
                _ => unproven_to(Cursor::MAX, pruning.time),
            };
            self.0.insert(retained.partition, offsets);
        }
        Ok(())
    }

    pub fn includes(&self, Record { position, timestamp, .. }: &Record) -> bool {
        self.0.get(&Partition::of(position)).is_some_and(|offsets| {
            let is_new = offsets.time.is_some_and(|time| *timestamp > time);
            position.cursor < offsets.pruned_to
                || (offsets.unproven.contains(&position.cursor) && !is_new)
        })
    }

    /// Fails, with advice for a replay, if any of the ranges may hold such a record.
    pub fn refuse_any(&self, ranges: &[Range]) -> Result<()> {
        for Range { partition, start, end } in ranges {
            let Some(Offsets { pruned_to, unproven, .. }) = self.0.get(partition) else { continue };
            ensure!(
                *start >= *pruned_to.min(end),
                "guard rows of {partition} before offset {pruned_to} were pruned, so this replay could apply \
                 events twice. Begin later with --from, or add --force"
            );
            ensure!(
                unproven.start.max(*start) >= unproven.end.min(*end),
                "{partition} was restored, cut or recreated after guard rows were pruned, so this replay could \
                 apply events twice. Let a host read the partition first, or add --force"
            );
        }
        Ok(())
    }
}
