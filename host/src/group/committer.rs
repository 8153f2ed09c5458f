//! The stage that gives batches their outcomes. It waits out outages and pauses, and runs waiting
//! events again between batches.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{
    Group,
    batch::{Batch, Entry},
    inbox::Inbox,
    lease::Lease,
};
use crate::{
    patience::backoff,
    pipeline::{Breaker, Pipeline},
    plugin::Plugin,
    store::CommitError,
    text::one_line,
};

/// How often to look for what other hosts and commands have changed: a pause, events that are due.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub struct Committer {
    group: Arc<Group>,
    pipeline: Pipeline,
    inbox: Arc<Inbox>,
    stop: CancellationToken,
    breaker: Breaker,
    /// The version that the breaker watches, and until when it is known not to be paused.
    cleared: Option<(String, Instant)>,
    next_retries: Instant,
}

impl Committer {
    pub fn new(
        group: Arc<Group>,
        pipeline: Pipeline,
        inbox: Arc<Inbox>,
        stop: CancellationToken,
    ) -> Self {
        Self {
            group,
            pipeline,
            inbox,
            stop,
            breaker: Breaker::default(),
            cleared: None,
            next_retries: Instant::now(),
        }
    }

    pub async fn run(mut self, mut batches: mpsc::Receiver<Batch>) {
        loop {
            tokio::select! {
                biased;
                () = self.stop.cancelled() => return,
                Some(batch) = batches.recv() => self.settle(batch).await,
                () = sleep_until(self.next_retries) => {}
            }
            if self.next_retries <= Instant::now() {
                self.next_retries = Instant::now() + LOOK_EVERY;
                match self.due_events().await {
                    Ok(batch) => self.settle(batch).await,
                    Err(error) => self.complain(&error),
                }
            }
        }
    }

    async fn due_events(&mut self) -> Result<Batch> {
        let plugin = self.group.plugin();
        let mut due = Vec::new();
        if self.may_run(&plugin).await? {
            let settings = &plugin.settings;
            due = self
                .group
                .store
                .due_events(&self.group.name, settings.hold_key, settings.batch_size)
                .await?;
        }
        if due.is_empty() {
            self.recovered();
        } else {
            // There may be more than one page.
            self.next_retries = Instant::now();
        }
        Ok(Batch::new(
            due.iter().map(|event| Entry { delivery: event.into(), lease: None }).collect(),
        ))
    }

    /// Returns when every delivery has an outcome or has lost its lease, or the group stops.
    async fn settle(&mut self, mut batch: Batch) {
        let mut delays = backoff();
        while !batch.is_done() && !self.stop.is_cancelled() {
            let delay = match self.step(&mut batch).await {
                Ok(true) => {
                    delays = backoff();
                    continue;
                }
                Ok(false) => LOOK_EVERY,
                Err(error) => {
                    self.complain(&error);
                    delays.next().unwrap_or_default()
                }
            };
            self.stop.run_until_cancelled(tokio::time::sleep(delay)).await;
        }
    }

    /// Commits one transaction. False if the group is paused.
    async fn step(&mut self, batch: &mut Batch) -> Result<bool> {
        let plugin = self.group.plugin();
        if !self.may_run(&plugin).await? {
            return Ok(false);
        }
        batch.handle(&self.pipeline.handling, plugin.clone()).await?;
        // A revoke waits for this flag, so that it can hand on the offsets of this transaction.
        self.inbox.set_committing(true);
        let result = if batch.is_done() || batch.has_ended_lease() {
            Ok(())
        } else {
            self.commit(batch, &plugin).await
        };
        self.inbox.set_committing(false);
        result.map(|()| true)
    }

    async fn commit(&mut self, batch: &mut Batch, plugin: &Plugin) -> Result<()> {
        let started = Instant::now();
        match self.pipeline.commit(plugin, batch.items()).await {
            Ok(settled) => {
                fail::fail_point!("after_commit_before_offset", |_| std::process::abort());
                self.recovered();
                self.group.status.record(batch.items(), &settled.outcomes, started.elapsed());
                self.breaker.observe(&settled.outcomes, plugin.settings.pause_window);
                batch.settle(settled.outcomes.len());
                if settled.woke || self.breaker.verdict(plugin.settings.pause_window).is_some() {
                    self.next_retries = Instant::now();
                }
            }
            // The partitions are then taken up again where the database says.
            Err(CommitError::Rewound) => batch.leases().for_each(Lease::end),
            Err(CommitError::Unavailable(fault)) => return Err(fault.into()),
        }
        Ok(())
    }

    /// Pauses the plugin if the breaker says so, and says whether it is free to run.
    async fn may_run(&mut self, plugin: &Plugin) -> Result<bool> {
        let Group { name, store, status, .. } = &*self.group;
        let verdict = self.breaker.verdict(plugin.settings.pause_window);
        match (&self.cleared, verdict) {
            (Some((version, _)), Some(reason)) => store.pause(name, version, &reason).await?,
            (Some((version, until)), None)
                if *version == plugin.version && Instant::now() < *until =>
            {
                return Ok(true);
            }
            _ => {}
        }
        let paused = store.pause_reason(name, &plugin.version).await?;
        if paused.is_some()
            || self.cleared.as_ref().is_none_or(|(version, _)| *version != plugin.version)
        {
            self.breaker = Breaker::default();
        }
        self.cleared =
            paused.is_none().then(|| (plugin.version.clone(), Instant::now() + LOOK_EVERY));
        match (std::mem::replace(&mut *status.paused.lock().unwrap(), paused.clone()), &paused) {
            (None, Some(reason)) => tracing::error!(
                "the group is paused: {}. See `semel dead list`, then deploy a fixed plugin or run `semel resume {name}`",
                one_line(reason)
            ),
            (Some(_), None) => tracing::info!("the group is resumed"),
            _ => {}
        }
        Ok(paused.is_none())
    }

    fn complain(&self, error: &anyhow::Error) {
        self.group
            .status
            .database
            .raise(format!("the group waits, and will go on by itself: {error:#}"));
    }

    fn recovered(&self) {
        if self.group.status.database.withdraw() {
            tracing::info!("the group goes on");
        }
    }
}
