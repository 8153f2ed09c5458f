//! Deletes what is no longer needed, in transactions too short to stall a group.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::Serialize;
use tokio::{sync::watch, task::block_in_place};

use crate::{
    group::StoredGroup,
    handler::Deployment,
    logging::OngoingError,
    model::GuardRow,
    settings::{Retention, Settings},
    source::{Horizon, LiveSource},
    store::Store,
};

const OUTBOX_ROWS_AT_ONCE: usize = 5_000;
const WENT_BACK: &str = "it went back to an earlier offset meanwhile. Prune again";

#[derive(Default, Serialize)]
pub struct Pruned {
    pub groups: BTreeMap<String, PrunedGroup>,
    pub outbox_rows: usize,
    /// Why a group was not pruned, or not to the end, by group.
    pub failed: BTreeMap<String, String>,
}

#[derive(Serialize)]
pub struct PrunedGroup {
    pub guard_rows: usize,
    /// Rows that were processed before this time were old enough.
    pub before: Timestamp,
    /// Old rows that stay, as their records may be delivered again.
    pub kept: usize,
}

impl Pruned {
    /// An error that names each group that failed.
    pub fn check(&self) -> Result<()> {
        let each = self.failed.iter().map(|(group, why)| format!("cannot prune `{group}`: {why}"));
        ensure!(self.failed.is_empty(), each.collect::<Vec<_>>().join("; "));
        Ok(())
    }
}

/// Runs for as long as the host does, if `retention.every` is set.
pub async fn schedule(
    store: Store,
    source: Arc<dyn LiveSource>,
    settings: Arc<Settings>,
    deployment: watch::Receiver<Deployment>,
) {
    let Some(every) = settings.retention.every else { return };
    let complaint = OngoingError::default();
    loop {
        // Another group may read another cluster, or be kept for longer by the hosts that run it.
        let own: Vec<String> = deployment.borrow().plugins.keys().cloned().collect();
        match prune_due(&store, &*source, &settings, own, every).await {
            Ok(()) => _ = complaint.clear(),
            Err(error) => {
                complaint.report(format!("pruning failed, and will be tried again: {error:#}"))
            }
        }
        tokio::time::sleep(every).await;
    }
}

/// Prunes those of the groups that no host has pruned within `every`, and the outbox.
async fn prune_due(
    store: &Store,
    source: &dyn LiveSource,
    settings: &Settings,
    groups: Vec<String>,
    every: Duration,
) -> Result<()> {
    let (mut due, mut failed) = (Vec::new(), BTreeMap::new());
    for group in groups.into_iter().filter(|_| settings.retention.guard_rows.is_some()) {
        match store.claim_pruning(&group, every).await {
            Ok(is_due) => due.extend(is_due.then_some(group)),
            Err(fault) => _ = failed.insert(group, fault.to_string()),
        }
    }
    let mut pruned = prune(store, source, settings, &settings.retention, &due).await?;
    pruned.failed.append(&mut failed);
    let guard_rows: usize = pruned.groups.values().map(|group| group.guard_rows).sum();
    if guard_rows + pruned.outbox_rows > 0 {
        tracing::info!(guard_rows, outbox_rows = pruned.outbox_rows, "pruned");
    }
    pruned.check()
}

/// A group that fails is noted in the result, and the others go on.
pub async fn prune(
    store: &Store,
    source: &dyn LiveSource,
    settings: &Settings,
    retention: &Retention,
    groups: &[String],
) -> Result<Pruned> {
    let mut pruned = Pruned::default();
    if let Some(age) = retention.guard_rows {
        let mut horizons = BTreeMap::new();
        for group in groups {
            let checkpoints = store.checkpoints(group).await?;
            let stored = StoredGroup::new(group, store, settings);
            let horizon = block_in_place(|| source.horizon(&stored, checkpoints, age));
            match horizon {
                Ok(horizon) => _ = horizons.insert(group.clone(), horizon),
                Err(error) => _ = pruned.failed.insert(group.clone(), format!("{error:#}")),
            }
        }
        prune_guard(store, horizons, &mut pruned).await?;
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
    Pruned { groups, failed, .. }: &mut Pruned,
) -> Result<()> {
    let nothing = |before| PrunedGroup { guard_rows: 0, before, kept: 0 };
    *groups =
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
            rows.retain(|row| {
                row.position.as_ref().is_none_or(|position| horizon.release(position))
            });
            pruned.kept += old - rows.len();
            if rows.is_empty() || failed.contains_key(group) {
                continue;
            }
            match store.prune_guard_rows(group, horizon.before, &rows, &horizon.boundaries).await {
                Ok(Some(deleted)) => pruned.guard_rows += deleted,
                Ok(None) => _ = failed.insert(group.clone(), WENT_BACK.into()),
                Err(fault) => _ = failed.insert(group.clone(), fault.to_string()),
            }
        }
    }
    Ok(())
}
