//! Lets a paused group, or a partition that stopped after pruning, go on.

use anyhow::{Result, bail};

use super::{
    actions,
    groups::{require_group, require_listed},
};
use crate::{
    group::StoredGroup,
    model::{Cursor, Partition},
    settings::Settings,
    source::resume_partition,
    store::{OperatorAction, Store},
};

/// The state in which [`group()`] found a group.
pub struct Resumed {
    /// Whether it was paused because its events failed.
    pub had_failed: bool,
    pub was_paused: bool,
    /// The partitions that stay stopped, and why.
    pub stopped: Vec<(Partition, String)>,
}

const COMMAND: &str = "resume";

/// Lifts the group's pauses, on every host.
pub async fn group(store: &Store, group: &str) -> Result<Resumed> {
    if let Some(job) = store.pauses(Some(group)).await?.iter().find(|it| !it.is_plain_pause()) {
        bail!("`{group}` cannot go on: {}", job.describe_pause());
    }
    let had_failed = store.resume(group).await?;
    let was_paused = store.end_pause(group, OperatorAction::PAUSE).await? || had_failed;
    if was_paused {
        let action = actions::begin(store, COMMAND, Some(group), None).await?;
        store.finish_action(&action.id, "the group goes on").await?;
    } else {
        require_listed(store, group).await?;
    }
    let checkpoints = store.checkpoints(group).await?.into_iter();
    let stopped = checkpoints.filter_map(|(partition, it)| Some((partition, it.stop_reason?)));
    Ok(Resumed { had_failed, was_paused, stopped: stopped.collect() })
}

/// Lets a stopped partition go on at `from`. See [`resume_partition`].
pub async fn partition(
    store: &Store,
    settings: &Settings,
    group: &str,
    partition: &Partition,
    from: Cursor,
    force: bool,
) -> Result<()> {
    require_group(store, group).await?;
    resume_partition(&StoredGroup::new(group, store, settings), partition, from, force).await?;
    let flags =
        format!("--partition {partition} --from {from}{}", if force { " --force" } else { "" });
    let action = actions::begin(store, COMMAND, Some(group), Some(&flags)).await?;
    Ok(store.finish_action(&action.id, "the partition goes on").await?)
}
