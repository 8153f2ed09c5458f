//! Retries or discards all the events that a filter selects.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{PAGE, check_names};
use crate::{
    model::Outcome,
    operate::{Progress, groups::plugins_of},
    pipeline::{Delivery, Pipeline},
    settings::Settings,
    store::{Committed, FailedEvent, Filter, Item, Store},
};

/// What a retry did.
pub struct Retried {
    /// How many events got each outcome.
    pub outcomes: BTreeMap<&'static str, usize>,
    /// Why the last event that is dead again failed.
    pub last_reason: Option<String>,
}

/// Runs the events again, through the plugins that are in the plugins folder.
pub async fn retry(
    store: &Store,
    settings: &Settings,
    filter: &Filter,
    progress: impl Progress,
) -> Result<Retried> {
    let mut pages = Pages::new(store, filter).await?;
    let plugins = plugins_of(&pages.groups, settings)?;
    let mut pipeline = Pipeline::new(store.clone(), settings);
    let (mut outcomes, mut last_reason) = (BTreeMap::from(Outcome::NAMES.map(|it| (it, 0))), None);
    while let Some(page) = pages.next(&progress).await? {
        let deliveries: Vec<Delivery> = page.iter().map(Into::into).collect();
        let count = |_: &[Item], committed: Committed| {
            for outcome in committed.outcomes {
                *outcomes.entry(outcome.name()).or_default() += 1;
                if let Outcome::Dead(failure) = outcome {
                    last_reason = Some(failure.reason);
                }
            }
            Ok(())
        };
        pipeline.run(&plugins[&page[0].group], &deliveries, count).await?;
    }
    Ok(Retried { outcomes, last_reason })
}

/// Drops the events for good, and returns how many there were. Their ids stay claimed.
pub async fn discard(store: &Store, filter: &Filter, progress: impl Progress) -> Result<usize> {
    let (mut pages, mut discarded) = (Pages::new(store, filter).await?, 0);
    while let Some(page) = pages.next(&progress).await? {
        discarded += discard_page(store, &page).await?;
    }
    Ok(discarded)
}

/// Drops these events, which may be of several groups, and returns how many were still stored.
pub async fn discard_page(store: &Store, page: &[FailedEvent]) -> Result<usize> {
    let mut discarded = 0;
    for events in page.chunk_by(|one, other| one.group == other.group) {
        discarded += store.discard(&events[0].group, events).await?;
    }
    Ok(discarded)
}

/// A cursor over the events that matched when it was made, one group after another.
struct Pages<'a> {
    store: &'a Store,
    filter: Filter,
    /// The groups that are left. The last is being read.
    groups: Vec<String>,
    /// The last id that was read of that group.
    after: i64,
    read: u64,
    total: u64,
}

impl<'a> Pages<'a> {
    async fn new(store: &'a Store, filter: &Filter) -> Result<Self> {
        check_names(store, filter).await?;
        let filter = Filter { up_to: Some(store.newest_failed().await?), ..filter.clone() };
        let counts = store.count_failed(&filter).await?;
        let total = counts.iter().map(|(_, _, count)| *count as u64).sum();
        let groups = counts.into_iter().map(|(group, ..)| group).collect();
        Ok(Self { store, filter, groups, after: 0, read: 0, total })
    }

    /// Returns one or more events, all of one group, or None at the end.
    async fn next(&mut self, progress: impl Progress) -> Result<Option<Vec<FailedEvent>>> {
        while let Some(group) = self.groups.last() {
            self.filter.group = Some(group.clone());
            let page = self.store.failed_events(&self.filter, self.after, PAGE).await?;
            if let Some(last) = page.last() {
                self.after = last.stored.id;
                self.read += page.len() as u64;
                progress(self.read, self.total);
                return Ok(Some(page));
            }
            self.groups.pop();
            self.after = 0;
        }
        Ok(None)
    }
}
