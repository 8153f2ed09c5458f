//! `semel skip`: has the host that is blocked at an event make it a dead letter.

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{
    groups::require_group,
    output::{say, say_json},
};
use crate::{
    decode::IdSearch,
    model::text::{one_line, shell_word},
    operate::status::{SILENT_AFTER, reports},
    settings::Settings,
    store::{DbError, Store},
};

const LOOK_EVERY: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// The event that `semel status` names as blocked
    #[arg(value_name = "EVENT_ID")]
    id: String,
    #[arg(long)]
    group: String,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { id, group, json }: Args, settings: &Settings) -> Result<()> {
    let store = &Store::open_used(settings).await?;
    require_group(store, &group).await?;
    let id = blocked_event(store, &group, &id).await?;
    store.request_skip(&group, &id).await?;
    // The host may be in the middle of another try at the event.
    let limit = 2 * settings.database_timeout + SILENT_AFTER;
    let Ok(outcome) = timeout(limit, outcome_of(store, &group, &id)).await else {
        bail!(
            "no host has skipped the event within {limit:?}. The request is stored, and a host will \
             carry it out if it is blocked there. `semel status` says what the group waits for"
        );
    };
    let outcome = outcome?;
    store.withdraw_skip(&group, &id).await?;
    if json {
        say_json(&json!({ "group": group, "event_id": id, "outcome": outcome }))?;
    }
    match &*outcome {
        "dead" if json => Ok(()),
        "dead" => say(one_line(&format!(
            "The event is a dead letter, and its partition goes on. Once the cause is mended, run \
             `semel dead retry --group {} {}`.",
            shell_word(&group),
            shell_word(&id)
        ))),
        _ => bail!("the event was not skipped, as it was {outcome} in the meantime"),
    }
}

/// The stored form of the id, which a running host must have reported as blocked.
async fn blocked_event(store: &Store, group: &str, typed: &str) -> Result<String> {
    let search = IdSearch::new(typed)?;
    let is_meant =
        |id: &String| search.ranges.iter().any(|(first, last)| (first..=last).contains(&id));
    let reports = reports(store, SILENT_AFTER).await?.into_iter();
    let groups = reports.flat_map(|(host, _)| host.groups).filter(|it| it.group == group);
    let blocked = groups.flat_map(|report| report.blocked).filter_map(|event| event.event_id);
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

/// Waits until the event has an outcome that lasts.
async fn outcome_of(store: &Store, group: &str, id: &str) -> Result<String, DbError> {
    loop {
        let is_asked = store.skip_requests(group).await?.iter().any(|asked| asked == id);
        match store.outcomes_of(group, &[id.to_owned()]).await?.pop().flatten() {
            // A stored event is `waiting` while it is blocked, too.
            Some(outcome) if outcome != "waiting" || !is_asked => return Ok(outcome),
            _ => sleep(LOOK_EVERY).await,
        }
    }
}
