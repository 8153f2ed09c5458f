//! Writes a host's report to the database, for `semel status` and other hosts' pages.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::time::{Instant, sleep};

use crate::{
    http::HostState,
    model::report::{HostReport, REPORT_EVERY},
    operate::status::{DOWN_FOR, reports},
    store::Store,
};

/// The least time between two reports.
const MIN_INTERVAL: Duration = Duration::from_millis(500);

/// The plugin file of each group, by the group's name.
type Files = BTreeMap<String, String>;

/// Writes the report whenever it changes, and as a heartbeat, until it is aborted.
pub async fn publish(host: Arc<HostState>) {
    let (mut changes, mut published, mut noted) = (host.report.clone(), None, None);
    while changes.changed().await.is_ok() {
        let report = changes.borrow().clone();
        let text = serde_json::json!(report).to_string();
        let is_due = |(last, at): &(String, Instant)| *last != text || at.elapsed() >= REPORT_EVERY;
        if published.as_ref().is_none_or(is_due) {
            // The groups log an outage themselves.
            let result = write(&host.store, report, &mut noted).await;
            published = result.is_ok().then(|| (text, Instant::now()));
            host.readiness.note_report(result.map_err(|error| error.to_string()));
        }
        sleep(MIN_INTERVAL).await;
    }
}

/// Removes the report of a host that has stopped its groups.
pub async fn withdraw(store: &Store, report: &HostReport) -> Result<()> {
    note_runs(store, &files_of(report), true).await?;
    Ok(store.withdraw_report(&report.id).await?)
}

/// Writes the report, and notes the groups that have started or stopped since those in `noted`.
async fn write(store: &Store, mut report: HostReport, noted: &mut Option<Files>) -> Result<()> {
    let files = files_of(&report);
    if noted.as_ref() != Some(&files) {
        let mut stopped = match noted {
            Some(noted) => noted.clone(),
            None => files_of_predecessors(store, &report).await?,
        };
        stopped.retain(|group, _| !files.contains_key(group));
        note_runs(store, &stopped, true).await?;
        note_runs(store, &files, false).await?;
        *noted = Some(files);
    }
    if report.groups.iter().any(|group| group.last_error.is_some())
        && let Some(erased_at) = store.last_erasure(None).await?
    {
        report.hide_errors_until(erased_at);
    }
    Ok(store.publish_report(&report.id, &serde_json::json!(report).to_string()).await?)
}

/// Returns the groups of the hosts that this one may replace: those with the same plugins folder,
/// on this machine or with a group in common. One that is in fact alive reports again.
async fn files_of_predecessors(store: &Store, own: &HostReport) -> Result<Files> {
    let is_replaced = |other: &HostReport| {
        own.plugins.is_some()
            && other.plugins == own.plugins
            && (other.host == own.host || own.groups.iter().any(|it| other.runs(&it.group)))
    };
    let others = reports(store, DOWN_FOR).await?.into_iter().map(|(report, _)| report);
    Ok(others.filter(is_replaced).flat_map(|report| files_of(&report)).collect())
}

fn files_of(report: &HostReport) -> Files {
    report.groups.iter().map(|it| (it.group.clone(), it.plugin.clone())).collect()
}

/// Stores that these groups run, or that they have `stopped`.
async fn note_runs(store: &Store, files: &Files, stopped: bool) -> Result<()> {
    let groups = Vec::from_iter(files.iter().map(|(group, file)| (&**group, &**file)));
    Ok(store.note_runs(&groups, stopped).await?)
}
