//! Pauses a group on all hosts.
//!
//! Each batch looks for a pause after it has taken a shared lock on its group. The command stores
//! the pause, and then waits for that lock. No host has to answer, so a frozen one cannot get past.

use anyhow::{Result, bail};

use super::{actions, groups::require_listed, status::running_hosts};
use crate::{
    settings::Settings,
    store::{OperatorAction, Store, database::DbErrorKind},
};

/// Pauses the group, and returns once no host is writing for it. `notify` hears of a long wait.
pub async fn pause(
    store: &Store,
    settings: &Settings,
    group: &str,
    reason: Option<&str>,
    notify: impl Fn(String),
) -> Result<OperatorAction> {
    // A group can be paused ahead of its first deploy.
    if !settings.groups.contains_key(group) {
        require_listed(store, group).await?;
    }
    let action = pause_for(store, OperatorAction::PAUSE, group, reason, notify).await?;
    store.finish_action(&action.id, "no host is writing").await?;
    Ok(action)
}

/// Records that a command begins, pauses the group for it, and waits for the open batches.
pub(super) async fn pause_for(
    store: &Store,
    command: &str,
    group: &str,
    detail: Option<&str>,
    notify: impl Fn(String),
) -> Result<OperatorAction> {
    let hosts = running_hosts(store).await?;
    if let Some(old) = hosts.iter().find(|it| it.runs(group) && it.plugins.is_none()) {
        bail!(
            "{} runs `{group}` with an earlier release of semel, which cannot be paused. Upgrade \
             or stop it first",
            old.describe()
        );
    }
    let action = actions::begin(store, command, Some(group), detail).await?;
    store.hold_pause(&action).await?;
    loop {
        match store.wait_for_batches(group).await {
            Err(error) if error.kind == DbErrorKind::Lock => {
                notify(format!("A transaction of `{group}` is still open. Waiting for it."));
            }
            result => return Ok(result.map(|()| action)?),
        }
    }
}
