//! Dead letters and waiting events. A [`Filter`] comes in, and the events or their counts go out.
//!
//! Start here for finding them. `bulk.rs` retries or discards them, `expiry.rs` discards old ones,
//! `reasons.rs` groups them, and `decoded.rs` makes their records readable.

mod bulk;
mod decoded;
mod expiry;
mod reasons;

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Result, ensure};

pub use bulk::{discard, discard_page, retry};
pub use decoded::{Decoded, decoded};
pub use expiry::{expire, expire_on_schedule};
pub use reasons::{Reason, by_reason};

use super::{groups::require_group, status::group_reports};
use crate::{
    model::Record,
    store::{FailedEvent, Filter, Store},
};

/// How many events are retried or discarded at a time.
const PAGE: usize = 500;
const LIST_PAGE: usize = 1_000;
/// The most events that [`show`] returns. One id can be dead in several groups.
const MOST_SHOWN: usize = 100;

/// Returns up to `limit` matching events, oldest first. Of each record it keeps only the position,
/// so that a long list needs little memory.
pub async fn list(store: &Store, filter: &Filter, limit: usize) -> Result<Vec<FailedEvent>> {
    check_names(store, filter).await?;
    let (mut events, mut after) = (Vec::new(), 0);
    while events.len() < limit {
        let page = store.failed_events(filter, after, LIST_PAGE.min(limit - events.len())).await?;
        let Some(last) = page.last() else { break };
        after = last.stored.id;
        events.extend(page.into_iter().map(|event| {
            let record = Record { position: event.record.position.clone(), ..Record::default() };
            FailedEvent { record: Arc::new(record), ..event }
        }));
    }
    Ok(events)
}

/// Returns the matching events with their raw records.
pub async fn show(store: &Store, filter: &Filter) -> Result<Vec<FailedEvent>> {
    check_names(store, filter).await?;
    Ok(store.failed_events(filter, 0, MOST_SHOWN).await?)
}

/// Counts the matching events, as (group, status, count).
pub async fn count(store: &Store, filter: &Filter) -> Result<Vec<(String, String, usize)>> {
    Ok(store.count_failed(filter).await?)
}

/// Returns the groups that are paused at a plugin version under which one of these events failed.
/// A group whose hosts have all moved on to another version is left out.
pub async fn paused_groups<'a>(store: &Store, events: &'a [FailedEvent]) -> Result<Vec<&'a str>> {
    let mut paused = Vec::new();
    let plugins = events.iter().map(|event| (&*event.group, &*event.plugin_version));
    for (group, version) in BTreeSet::from_iter(plugins) {
        if store.pause_reason(group, version).await?.is_none() {
            continue;
        }
        let running = group_reports(store, group).await?;
        if running.is_empty() || running.iter().any(|it| it.version == version) {
            paused.push(group);
        }
    }
    Ok(paused)
}

/// Fails if the filter matches nothing because it names an unknown group or id, as after a typo.
async fn check_names(store: &Store, filter: &Filter) -> Result<()> {
    if store.failed_events(filter, 0, 1).await?.is_empty() {
        if let Some(group) = &filter.group {
            require_group(store, group).await?;
        }
        ensure!(
            filter.id.is_none() && filter.event_id.is_none(),
            "no {} event matches that id. `semel dead list` shows those that there are",
            filter.status.unwrap_or_default()
        );
    }
    Ok(())
}
