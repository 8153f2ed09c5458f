use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use indicatif::ProgressBar;

use crate::{
    cli::{
        files::plugins_of,
        output::{progress_bar, say, say_json},
    },
    model::{Outcome, text::one_line},
    pipeline::{Delivery, Pipeline},
    settings::Settings,
    store::{Committed, FailedEvent, Filter, Item, Store},
};

const PAGE: usize = 500;

pub async fn retry(store: &Store, filter: &Filter, settings: &Settings, json: bool) -> Result<()> {
    let mut pages = Pages::new(store, filter).await?;
    let plugins = plugins_of(&pages.groups, settings)?;
    let mut pipeline = Pipeline::new(store.clone(), settings);
    let mut counts = BTreeMap::from(Outcome::NAMES.map(|name| (name, 0)));
    let mut last_reason = None;
    while let Some(page) = pages.next().await? {
        let deliveries: Vec<Delivery> = page.iter().map(Into::into).collect();
        let count = |_: &[Item], settled: Committed| {
            for outcome in settled.outcomes {
                *counts.entry(outcome.name()).or_default() += 1;
                if let Outcome::Dead(failure) = outcome {
                    last_reason = Some(failure.reason);
                }
            }
            Ok(())
        };
        pipeline.run(&plugins[&page[0].group], &deliveries, count).await?;
    }
    if json {
        say_json(&counts)?;
    } else {
        say(format!(
            "Retried: {}.",
            Outcome::NAMES.map(|name| format!("{} {name}", counts[name])).join(", ")
        ))?;
    }
    let reason = last_reason.unwrap_or_default();
    ensure!(
        counts["dead"] == 0,
        "{} failed again, the last with: {}",
        counts["dead"],
        one_line(&reason)
    );
    Ok(())
}

pub async fn discard(store: &Store, filter: &Filter, json: bool) -> Result<()> {
    let (mut pages, mut discarded) = (Pages::new(store, filter).await?, 0);
    while let Some(page) = pages.next().await? {
        discarded += store.discard(&page[0].group, &page).await?;
    }
    if json {
        say_json(&BTreeMap::from([("discarded", discarded)]))
    } else {
        say(format!("Discarded {discarded}."))
    }
}

/// Goes through the events that were there at the start, group by group, with a progress bar.
struct Pages<'a> {
    store: &'a Store,
    filter: Filter,
    groups: Vec<String>,
    /// The last id that was read of the last group.
    after: i64,
    progress: ProgressBar,
}

impl<'a> Pages<'a> {
    async fn new(store: &'a Store, filter: &Filter) -> Result<Self> {
        let filter = Filter { up_to: Some(store.newest_failed().await?), ..filter.clone() };
        let counts = store.count_failed(&filter).await?;
        let progress = progress_bar(counts.iter().map(|(_, _, count)| *count as u64).sum());
        Ok(Self {
            store,
            filter,
            groups: counts.into_iter().map(|(group, ..)| group).collect(),
            after: 0,
            progress,
        })
    }

    /// Events of one group, and at least one.
    async fn next(&mut self) -> Result<Option<Vec<FailedEvent>>> {
        while let Some(group) = self.groups.last() {
            self.filter.group = Some(group.clone());
            let page = self.store.failed_events(&self.filter, self.after, PAGE).await?;
            if let Some(last) = page.last() {
                self.after = last.stored.id;
                self.progress.inc(page.len() as u64);
                return Ok(Some(page));
            }
            self.groups.pop();
            self.after = 0;
        }
        self.progress.finish_and_clear();
        Ok(None)
    }
}
