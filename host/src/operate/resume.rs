//! Lets a paused group, or a partition that stopped after pruning, go on.

use anyhow::Result;

use super::groups::require_group;
use crate::{
    group::StoredGroup,
    model::{Cursor, Partition},
    settings::Settings,
    source::resume_partition,
    store::Store,
};

pub struct Resumed {
    pub was_paused: bool,
    /// The partitions that stay stopped, and why.
    pub stopped: Vec<(Partition, String)>,
}

/// Lifts the group's pause, on every host.
pub async fn group(store: &Store, group: &str) -> Result<Resumed> {
    let was_paused = store.resume(group).await?;
    if !was_paused {
        require_group(store, group).await?;
    }
    let checkpoints = store.checkpoints(group).await?.into_iter();
    let stopped = checkpoints.filter_map(|(partition, it)| Some((partition, it.stop_reason?)));
    Ok(Resumed { was_paused, stopped: stopped.collect() })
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
    resume_partition(&StoredGroup::new(group, store, settings), partition, from, force).await
}
