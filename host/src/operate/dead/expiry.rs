//! Discards the dead letters that are older than `retention.dead_letters`.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tokio::sync::watch;

use super::{PAGE, discard_page};
use crate::{
    handler::Deployment,
    logging::OngoingError,
    store::{Filter, Store},
};

/// The longest time between two looks for old dead letters.
const EVERY: Duration = Duration::from_mins(1);

/// Discards the old dead letters of a group, or of all groups. Returns how many there were.
pub async fn expire(store: &Store, group: Option<&str>, age: Duration) -> Result<usize> {
    let (group, until) = (group.map(Into::into), Some(Timestamp::now().checked_sub(age)?));
    let filter = Filter { status: Some("dead"), group, until, ..Filter::default() };
    let (mut discarded, mut after) = (0, 0);
    while let page @ [.., last] = &store.failed_events(&filter, after, PAGE).await?[..] {
        after = last.stored.id;
        discarded += discard_page(store, page).await?;
    }
    Ok(discarded)
}

/// Discards the old dead letters of a host's own groups, until it is aborted.
pub async fn expire_on_schedule(
    store: Store,
    age: Duration,
    deployment: watch::Receiver<Deployment>,
) {
    let failure = OngoingError::default();
    loop {
        let own = Vec::from_iter(deployment.borrow().plugins.keys().cloned());
        for group in own {
            match expire(&store, Some(&group), age).await {
                Ok(0) => {}
                Ok(count) => tracing::warn!(group, count, "discarded old dead letters"),
                Err(why) => {
                    failure.report(format!("cannot discard old dead letters for now: {why:#}"))
                }
            }
        }
        tokio::time::sleep(EVERY.min(age / 2)).await;
    }
}
