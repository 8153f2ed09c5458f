//! Skips a blocked event: the host that is blocked at it makes it a dead letter.

use std::time::Duration;

use anyhow::{Result, bail};
use serde::Serialize;
use tokio::time::{sleep, timeout};

use super::{
    groups::require_group,
    status::{SILENT_AFTER, group_reports},
};
use crate::{
    decode::IdSearch,
    model::text::{one_line, shell_word},
    settings::Settings,
    store::{DbError, Store},
};

const POLL_EVERY: Duration = Duration::from_millis(200);

/// What became of the event. The outcome is `dead`, unless the event got another in the meantime.
#[derive(Serialize)]
pub struct Skipped {
    pub group: String,
    pub event_id: String,
    pub outcome: String,
}

/// Leaves the request in the database, and waits until the event has an outcome.
pub async fn skip(store: &Store, settings: &Settings, group: &str, id: &str) -> Result<Skipped> {
    require_group(store, group).await?;
    let id = blocked_event(store, group, id).await?;
    store.request_skip(group, &id).await?;
    // The host may be in the middle of another try at the event.
    let limit = 2 * settings.database_timeout + SILENT_AFTER;
    let Ok(outcome) = timeout(limit, outcome_of(store, group, &id)).await else {
        bail!(
            "no host has skipped the event within {limit:?}. The request is stored, and a host will \
             carry it out if it is blocked there. `semel status` says what the group waits for"
        );
    };
    let outcome = outcome?;
    store.withdraw_skip(group, &id).await?;
    Ok(Skipped { group: group.into(), event_id: id, outcome })
}

/// Returns the stored form of the typed id. A running host must have reported it as blocked.
async fn blocked_event(store: &Store, group: &str, typed: &str) -> Result<String> {
    let search = IdSearch::new(typed)?;
    let is_meant =
        |id: &String| search.ranges.iter().any(|(first, last)| (first..=last).contains(&id));
    let reports = group_reports(store, group).await?.into_iter();
    let blocked = reports.flat_map(|report| report.blocked).filter_map(|event| event.event_id);
    let mut found: Vec<String> = blocked.filter(is_meant).collect();
    found.sort();
    found.dedup();
    match &found[..] {
        _ if found.iter().any(|id| id == typed) => Ok(typed.into()),
        [id] => Ok(id.clone()),
        [] => bail!(
            "`{group}` is not blocked at the event {}. `semel status` names the events that can be \
             skipped, and `semel trace` says what became of any other",
            one_line(&shell_word(typed))
        ),
        _ => bail!("several blocked events have that id. Give one of {}", found.join(", ")),
    }
}

/// Waits for the outcome that the event has once it is no longer blocked.
async fn outcome_of(store: &Store, group: &str, id: &str) -> Result<String, DbError> {
    loop {
        let is_asked = store.skip_requests(group).await?.iter().any(|asked| asked == id);
        match store.outcomes_of(group, &[id.to_owned()]).await?.pop().flatten() {
            // A stored event is `waiting` while it is blocked, too.
            Some(outcome) if outcome != "waiting" || !is_asked => return Ok(outcome),
            _ => sleep(POLL_EVERY).await,
        }
    }
}
