//! Which records may have lost their guard rows, so that reading them could apply an event twice.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use tokio::{runtime::Handle, task::block_in_place};

use crate::{
    model::{Micros, Range, Record},
    settings::Settings,
    source::kafka::{
        Cluster, Reader,
        continuity::{Continuity, Inspector},
    },
    store::{Positions, Store},
};

/// What pruning has left to know of a topic, all of whose partitions a copy may have mixed.
#[derive(Clone, Copy, Debug)]
pub struct TopicPruning {
    /// No record with a later timestamp has lost its guard row. None if no such time is known.
    pub time: Option<Micros>,
    /// The rows were pruned while the topic had another log.
    pub is_of_earlier_log: bool,
}

impl TopicPruning {
    /// None if nothing of the topic has been pruned.
    pub fn of(positions: &Positions, topic: &str, topic_id: Option<&str>) -> Option<Self> {
        let of_topic = positions.range((topic.to_owned(), 0)..=(topic.to_owned(), i32::MAX));
        let pruned = of_topic.map(|(_, stored)| stored).filter(|stored| stored.pruned_to.is_some());
        let each = pruned.map(|stored| Self {
            time: stored.pruned_time,
            is_of_earlier_log: stored.is_of_another_topic(topic_id) || stored.unproven_to.is_some(),
        });
        each.reduce(|one, other| Self {
            time: one.time.zip(other.time).map(|(one, other)| one.max(other)),
            is_of_earlier_log: one.is_of_earlier_log || other.is_of_earlier_log,
        })
    }
}

/// The records of a group's partitions, as Kafka has them now, that may have lost their guard rows.
pub struct Unguarded(BTreeMap<(String, i32), Offsets>);

struct Offsets {
    pruned_to: i64,
    /// Here the offsets say nothing, and any record that is not later than `time` may be pruned.
    unproven: std::ops::Range<i64>,
    time: Option<Micros>,
}

impl Unguarded {
    /// Looks at the topics of these ranges. The group may not have noticed yet that one has changed.
    pub async fn find(
        store: &Store,
        settings: &Settings,
        group: &str,
        ranges: &[Range],
    ) -> Result<Self> {
        let positions = store.positions(group).await?;
        let mut topics: Vec<&str> = ranges.iter().map(|range| &*range.topic).collect();
        topics.dedup();
        topics.retain(|topic| TopicPruning::of(&positions, topic, None).is_some());
        let mut found = Self(BTreeMap::new());
        if !topics.is_empty() {
            block_in_place(|| {
                let reader = &mut Reader::new(&Cluster::new(settings)?, group)?;
                let runtime = &Handle::current();
                let mut inspector = Inspector { reader, store, settings, group, runtime };
                topics.iter().try_for_each(|topic| found.add(&mut inspector, &positions, topic))
            })?;
        }
        Ok(found)
    }

    fn add(&mut self, inspector: &mut Inspector, positions: &Positions, topic: &str) -> Result<()> {
        let topic_id = inspector.reader.topic_id(topic)?;
        let Some(pruning) = TopicPruning::of(positions, topic, topic_id.as_deref()) else {
            return Ok(());
        };
        for retained in inspector.reader.retained(topic)?.unwrap_or_default() {
            let key = (topic.to_owned(), retained.partition);
            let offsets = match positions.get(&key) {
                Some(stored) if !stored.is_of_another_topic(topic_id.as_deref()) => {
                    let (pruned_to, time) = (stored.pruned_to.unwrap_or(0), stored.pruned_time);
                    if inspector.check(&retained, stored, i64::MAX)? == Continuity::Cut {
                        let unproven = 0..pruned_to.max(stored.unproven().end);
                        Offsets { pruned_to: 0, unproven, time }
                    } else {
                        Offsets { pruned_to, unproven: stored.unproven(), time }
                    }
                }
                None if !pruning.is_of_earlier_log => continue,
                _ => Offsets { pruned_to: 0, unproven: 0..i64::MAX, time: pruning.time },
            };
            self.0.insert(key, offsets);
        }
        Ok(())
    }

    pub fn includes(&self, Record { position, timestamp, .. }: &Record) -> bool {
        self.0.get(&(position.topic.to_string(), position.partition)).is_some_and(|offsets| {
            let is_new = offsets.time.is_some_and(|time| *timestamp > time);
            position.offset < offsets.pruned_to
                || (offsets.unproven.contains(&position.offset) && !is_new)
        })
    }
}

/// Refuses a replay that could apply an event twice. It has no ranges if it is from a file, whose
/// events may be of any age.
pub async fn refuse_if_pruned(
    store: &Store,
    settings: &Settings,
    group: &str,
    ranges: Option<&[Range]>,
) -> Result<()> {
    let Some(ranges) = ranges else {
        let positions = store.positions(group).await?;
        ensure!(
            positions.values().all(|stored| stored.pruned_to.is_none()),
            "guard rows of `{group}` were pruned, so a replay from a file could apply events twice. \
             Add --force if the file holds none that the group has applied"
        );
        return Ok(());
    };
    let Unguarded(unguarded) = Unguarded::find(store, settings, group, ranges).await?;
    for Range { topic, partition, start, end } in ranges {
        let Some(Offsets { pruned_to, unproven, .. }) = unguarded.get(&(topic.clone(), *partition))
        else {
            continue;
        };
        ensure!(
            *start >= *pruned_to.min(end),
            "guard rows of {topic}/{partition} before offset {pruned_to} were pruned, so this replay could apply \
             events twice. Begin later with --from, or add --force"
        );
        ensure!(
            unproven.start.max(*start) >= unproven.end.min(*end),
            "{topic}/{partition} was restored, cut or recreated after guard rows were pruned, so this replay could \
             apply events twice. Let a host read the partition first, or add --force"
        );
    }
    Ok(())
}
