//! Deletes what is no longer needed, in transactions too short to stall a group.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Serialize;
use tokio::task::block_in_place;

use crate::{
    kafka::{Bound, Cluster, Reader},
    model::{Position, Range},
    patience::Complaint,
    settings::{Retention, Settings},
    store::{GuardRow, Store},
};

const OUTBOX_ROWS_AT_ONCE: usize = 5_000;

#[derive(Default, Serialize)]
pub struct Pruned {
    pub groups: BTreeMap<String, PrunedGroup>,
    pub outbox_rows: usize,
}

#[derive(Serialize)]
pub struct PrunedGroup {
    pub guard_rows: usize,
    /// Rows that were processed before this time were old enough.
    pub before: Timestamp,
    /// Old rows that stay, as their records are past the committed offset.
    pub kept: usize,
}

/// What Kafka may still deliver to a group.
struct Horizon {
    before: Timestamp,
    /// For each partition, the offset from which the group would read after a crash.
    committed: BTreeMap<(String, i32), i64>,
    /// For each partition, the offset of the first record that is not as old as `before`.
    first_young: BTreeMap<(String, i32), i64>,
}

/// Runs for as long as the host does, if `retention.every` is set.
pub async fn schedule(store: Store, cluster: Cluster, settings: Arc<Settings>) {
    let Some(every) = settings.retention.every else { return };
    let complaint = Complaint::default();
    loop {
        match prune(&store, &cluster, &settings, &settings.retention, None).await {
            Ok(Pruned { groups, outbox_rows }) => {
                complaint.withdraw();
                let guard_rows: usize = groups.values().map(|group| group.guard_rows).sum();
                if guard_rows + outbox_rows > 0 {
                    tracing::info!(guard_rows, outbox_rows, "pruned");
                }
            }
            Err(error) => {
                complaint.raise(format!("pruning failed, and will be tried again: {error:#}"))
            }
        }
        tokio::time::sleep(every).await;
    }
}

pub async fn prune(
    store: &Store,
    cluster: &Cluster,
    settings: &Settings,
    retention: &Retention,
    only_group: Option<&str>,
) -> Result<Pruned> {
    let mut pruned = Pruned::default();
    if let Some(age) = retention.guard_rows {
        let mut horizons = BTreeMap::new();
        // A group that has never run has no position, and keeps the rows that were imported for it.
        for group in store.known_groups().await? {
            if only_group.is_none_or(|only| only == group) {
                let positions = store.positions(&group).await?.into_iter();
                let positions =
                    positions.map(|(key, position)| (key, position.next_offset)).collect();
                let horizon = block_in_place(|| Horizon::find(cluster, &group, &positions, age))
                    .with_context(|| format!("cannot prune `{group}`"))?;
                horizons.insert(group, horizon);
            }
        }
        pruned.groups = prune_guard(store, horizons).await?;
    }
    if let Some(age) = retention.outbox_rows {
        let before = Timestamp::now().checked_sub(age)?;
        while let deleted @ 1.. =
            store.prune_outbox(&settings.outbox, before, OUTBOX_ROWS_AT_ONCE).await?
        {
            pruned.outbox_rows += deleted;
        }
    }
    Ok(pruned)
}

/// One pass over the guard serves every group.
async fn prune_guard(
    store: &Store,
    mut horizons: BTreeMap<String, Horizon>,
) -> Result<BTreeMap<String, PrunedGroup>> {
    let nothing = |before| PrunedGroup { guard_rows: 0, before, kept: 0 };
    let mut groups: BTreeMap<_, _> =
        horizons.iter().map(|(group, horizon)| (group.clone(), nothing(horizon.before))).collect();
    let latest = horizons.values().map(|horizon| horizon.before).max();
    let mut after = Some(Default::default());
    while let (Some(key), Some(latest)) = (&after, latest) {
        let page;
        (page, after) = store.old_guard_rows(latest, key).await?;
        for ((group, horizon), pruned) in horizons.iter_mut().zip(groups.values_mut()) {
            let is_old = |row: &&GuardRow| row.group == *group && row.processed_at < horizon.before;
            let mut rows: Vec<_> = page.iter().filter(is_old).collect();
            let old = rows.len();
            rows.retain(|row| row.position.as_ref().is_none_or(|position| horizon.pass(position)));
            pruned.kept += old - rows.len();
            if !rows.is_empty() {
                pruned.guard_rows += store
                    .prune_guard_rows(group, horizon.before, &rows, &horizon.first_young)
                    .await?;
            }
        }
    }
    Ok(groups)
}

impl Horizon {
    /// Says whether the record is behind the committed offset, and if so counts it as pruned.
    fn pass(&mut self, position: &Position) -> bool {
        let key = (position.topic.to_string(), position.partition);
        let is_behind =
            self.committed.get(&key).is_some_and(|committed| position.offset < *committed);
        if is_behind {
            self.first_young
                .entry(key)
                .and_modify(|offset| *offset = (position.offset + 1).max(*offset));
        }
        is_behind
    }

    fn find(
        cluster: &Cluster,
        group: &str,
        positions: &BTreeMap<(String, i32), i64>,
        age: Duration,
    ) -> Result<Self> {
        let mut reader = Reader::new(cluster, group)?;
        let mut topics: Vec<&String> = positions.keys().map(|(topic, _)| topic).collect();
        topics.dedup();
        let (mut read, mut oldest_unread) = (Vec::new(), Timestamp::now());
        for topic in topics {
            for range in reader.retained(topic)?.unwrap_or_default() {
                let stored =
                    positions.get(&(topic.clone(), range.partition)).copied().unwrap_or_default();
                let committed = reader
                    .committed(&range)?
                    .unwrap_or(stored)
                    .min(stored)
                    .clamp(range.start, range.end);
                reader.read(&[Range { start: committed, ..range.clone() }]);
                // Any unread record may be a duplicate, so the age is counted back from the oldest of them.
                if let Some(record) = reader.next(1)?.pop() {
                    oldest_unread =
                        oldest_unread.min(Timestamp::from_microsecond(record.timestamp)?);
                }
                read.push(Range { end: committed, ..range });
            }
        }
        let before = oldest_unread.checked_sub(age)?;
        // Nothing comes again from a partition that Kafka no longer has.
        let committed = positions.keys().map(|key| (key.clone(), i64::MAX)).collect();
        let mut horizon = Self { before, committed, first_young: BTreeMap::new() };
        for range in read {
            let key = (range.topic.clone(), range.partition);
            horizon.first_young.insert(key.clone(), reader.offset_of(Bound::Time(before), &range)?);
            horizon.committed.insert(key, range.end);
        }
        Ok(horizon)
    }
}
