//! Deletes old guard rows and published outbox rows, in transactions too short to stall a group.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::Serialize;
use tokio::{sync::watch, task::block_in_place};

use super::{
    dead,
    groups::{broker_of, require_group},
};
use crate::{
    group::StoredGroup,
    handler::Deployment,
    logging::OngoingError,
    model::GuardRow,
    settings::{Retention, Settings},
    source::{Horizon, Sources},
    store::Store,
};

const OUTBOX_ROWS_AT_ONCE: usize = 5_000;
const WENT_BACK: &str = "it went back to an earlier offset meanwhile. Prune again";

/// What was deleted.
#[derive(Default, Serialize)]
pub struct Pruned {
    pub groups: BTreeMap<String, PrunedGroup>,
    pub outbox_rows: usize,
    pub dead_letters: usize,
    /// Why a group was not pruned, or not to the end, by group.
    pub failed: BTreeMap<String, String>,
}

/// What became of one group's old guard rows.
#[derive(Serialize)]
pub struct PrunedGroup {
    pub guard_rows: usize,
    /// Rows that were processed before this time were old enough.
    pub before: Timestamp,
    /// Old rows that stay, as their records may be delivered again.
    pub kept: usize,
}

impl Pruned {
    /// Fails with an error that names each group that failed, if any did.
    pub fn check(&self) -> Result<()> {
        let each = self.failed.iter().map(|(group, why)| format!("cannot prune `{group}`: {why}"));
        ensure!(self.failed.is_empty(), each.collect::<Vec<_>>().join("; "));
        Ok(())
    }
}

/// Prunes the outbox, and the guard rows and dead letters of every group or of `only` one.
pub async fn prune(
    settings: &Settings,
    retention: &Retention,
    only: Option<&str>,
) -> Result<Pruned> {
    let (sources, store) = (Sources::new(settings)?, Store::open_used(settings).await?);
    if let Some(group) = only {
        require_group(&store, group).await?;
    }
    // A group that has never run has no checkpoint, and keeps the rows that were imported for it.
    let mut groups = store.known_groups().await?;
    groups.retain(|known| only.is_none_or(|only| only == known));
    if retention.guard_rows.is_some() {
        let mut used = Vec::new();
        for group in &groups {
            used.push(broker_of(settings, group, &store.checkpoints(group).await?));
        }
        block_in_place(|| sources.connect(used))?;
    }
    let dead_letters = match retention.dead_letters {
        Some(age) => dead::expire(&store, only, age).await?,
        None => 0,
    };
    let pruner = Pruner { store, sources, settings: Arc::new(settings.clone()) };
    Ok(Pruned { dead_letters, ..pruner.run(retention, &groups).await? })
}

/// What pruning works with. The source says which records may still be delivered.
pub struct Pruner {
    pub store: Store,
    pub sources: Sources,
    pub settings: Arc<Settings>,
}

impl Pruner {
    /// Prunes a host's own groups every `retention.every`, if that is set, until it is cancelled.
    pub async fn schedule(self, deployment: watch::Receiver<Deployment>) {
        let Some(every) = self.settings.retention.every else { return };
        let failure = OngoingError::default();
        loop {
            // Another group may read another cluster, or be kept for longer by the hosts that run it.
            let own: Vec<String> = deployment.borrow().plugins.keys().cloned().collect();
            match self.run_due(own, every).await {
                Ok(()) => _ = failure.clear(),
                Err(why) => {
                    failure.report(format!("pruning failed, and will be tried again: {why:#}"))
                }
            }
            tokio::time::sleep(every).await;
        }
    }

    /// Prunes those of the groups that no host has pruned within `every`, and the outbox.
    async fn run_due(&self, groups: Vec<String>, every: Duration) -> Result<()> {
        let retention = &self.settings.retention;
        let (mut due, mut failed) = (Vec::new(), BTreeMap::new());
        for group in groups.into_iter().filter(|_| retention.guard_rows.is_some()) {
            match self.store.try_start_pruning(&group, every).await {
                Ok(is_due) => due.extend(is_due.then_some(group)),
                Err(error) => _ = failed.insert(group, error.to_string()),
            }
        }
        let mut pruned = self.run(retention, &due).await?;
        pruned.failed.append(&mut failed);
        let guard_rows: usize = pruned.groups.values().map(|group| group.guard_rows).sum();
        if guard_rows + pruned.outbox_rows > 0 {
            tracing::info!(guard_rows, outbox_rows = pruned.outbox_rows, "pruned");
        }
        pruned.check()
    }

    /// Prunes these groups and the outbox. A group that fails is noted, and the others go on.
    async fn run(&self, retention: &Retention, groups: &[String]) -> Result<Pruned> {
        let Self { store, sources, settings } = self;
        let mut pruned = Pruned::default();
        if let Some(age) = retention.guard_rows {
            let mut horizons = BTreeMap::new();
            for group in groups {
                let checkpoints = store.checkpoints(group).await?;
                let stored = StoredGroup::new(group, store, settings);
                let source = sources.get(broker_of(settings, group, &checkpoints));
                match block_in_place(|| source.horizon(&stored, checkpoints, age)) {
                    Ok(horizon) => _ = horizons.insert(group.clone(), horizon),
                    Err(error) => _ = pruned.failed.insert(group.clone(), format!("{error:#}")),
                }
            }
            prune_guard(store, horizons, &mut pruned).await?;
            // A group that has left the guard in Redis no longer deletes these rows itself.
            for group in groups {
                while store.delete_old_batches(group).await? > 0 {}
            }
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
}

/// Deletes the guard rows that each group's horizon allows, in one pass over the guard.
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
            rows.retain(|row| row.position.as_ref().is_none_or(|at| horizon.release(at)));
            pruned.kept += old - rows.len();
            if rows.is_empty() || failed.contains_key(group) {
                continue;
            }
            match store.prune_guard_rows(group, horizon.before, &rows, &horizon.boundaries).await {
                Ok(Some(deleted)) => pruned.guard_rows += deleted,
                Ok(None) => _ = failed.insert(group.clone(), WENT_BACK.into()),
                Err(error) => _ = failed.insert(group.clone(), error.to_string()),
            }
        }
    }
    Ok(())
}
