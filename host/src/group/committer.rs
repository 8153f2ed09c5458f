//! The stage that gives batches their outcomes. It waits out outages and pauses, hands over the
//! events that are blocked, and runs waiting events again between batches.

use std::sync::Arc;

use anyhow::Result;
use tokio::{sync::mpsc::UnboundedSender, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    batch::Batch,
    blocked::Blocked,
    gate::{Gate, LOOK_EVERY},
    inbox::Inbox,
    lease::Lease,
    retries::Retries,
    tray::Tray,
};
use crate::{
    backoff::backoff,
    handler::Plugin,
    model::{Failure, Message},
    pipeline::{BATCH_BYTES, Pipeline},
    store::{CommitError, DbError, explain},
};

/// How one transaction ended, unless in an outage.
pub enum Step {
    /// It committed, or there was nothing to commit.
    Done,
    Paused,
    /// The next `among` events could not be written.
    Blocked {
        fault: DbError,
        among: usize,
    },
}

pub struct Committer {
    gate: Arc<Gate>,
    pipeline: Pipeline,
    inbox: Arc<Inbox>,
    lane: usize,
    pub stop: CancellationToken,
    retries: Retries,
}

impl Committer {
    pub fn new(
        gate: Arc<Gate>,
        pipeline: Pipeline,
        inbox: Arc<Inbox>,
        lane: usize,
        stop: CancellationToken,
    ) -> Self {
        Self { retries: Retries::new(gate.clone(), lane), gate, pipeline, inbox, lane, stop }
    }

    pub async fn run(mut self, tray: Arc<Tray>, blocked: UnboundedSender<Blocked>) {
        loop {
            tokio::select! {
                biased;
                () = self.stop.cancelled() => return,
                batch = tray.take() => self.settle(batch, &blocked).await,
                () = self.retries.wait() => {}
            }
            match self.retries.take_due().await {
                Ok(batch) if batch.is_done() => {}
                Ok(mut batch) => {
                    // Those are tried again where they are, and would only block this lane too.
                    let events = self.gate.group.status.blocked.lock().unwrap().clone();
                    batch.drop_stored(&Vec::from_iter(events.iter().map(|it| &*it.position)));
                    self.settle(batch, &blocked).await;
                    self.retries.end_page();
                }
                Err(error) => self.complain(&explain(&error)),
            }
        }
    }

    pub fn complain(&self, cause: &Message) {
        self.gate.complain(self.lane, cause);
    }

    pub fn note_recovery(&self) {
        self.gate.recovered(self.lane);
    }

    /// Returns when every delivery has an outcome, is blocked or has been dropped, or the group stops.
    async fn settle(&mut self, mut batch: Batch, blocked: &UnboundedSender<Blocked>) {
        let mut delays = backoff();
        while !batch.is_done() && !self.stop.is_cancelled() {
            let delay = match self.step(&mut batch, None).await {
                Ok(Step::Done) => {
                    delays = backoff();
                    continue;
                }
                Ok(Step::Blocked { fault, among: 1 }) => {
                    // It fails only if the group is stopping.
                    blocked.send(Blocked::take_from(&mut batch, &fault)).ok();
                    continue;
                }
                Ok(Step::Blocked { fault, .. }) => {
                    self.complain(&fault.message);
                    continue;
                }
                Ok(Step::Paused) => LOOK_EVERY,
                Err(error) => {
                    self.complain(&explain(&error));
                    delays.next().unwrap_or_default()
                }
            };
            self.stop.run_until_cancelled(tokio::time::sleep(delay)).await;
        }
    }

    /// Commits one transaction. With a `failure`, the batch's next event becomes a dead letter.
    pub async fn step(&mut self, batch: &mut Batch, failure: Option<Failure>) -> Result<Step> {
        let Some(plugin) = self.gate.pass().await? else { return Ok(Step::Paused) };
        batch.handle(&self.pipeline.handling, plugin.clone(), BATCH_BYTES).await?;
        if let Some(failure) = failure {
            batch.fail_next(failure);
        }
        // A revoke waits for this, so that it can hand on the offsets of this transaction.
        self.inbox.begin_commit();
        let result = if batch.is_done() || batch.has_dropped_records() {
            Ok(Step::Done)
        } else {
            self.commit(batch, &plugin).await
        };
        self.inbox.end_commit();
        result
    }

    async fn commit(&mut self, batch: &mut Batch, plugin: &Plugin) -> Result<Step> {
        let started = Instant::now();
        match self.pipeline.commit(plugin, batch.items()).await {
            Ok(settled) => {
                fail::fail_point!("after_commit_before_offset", |_| std::process::abort());
                self.note_recovery();
                self.gate.group.status.record(batch.items(), &settled.outcomes, started.elapsed());
                self.retries.observe(plugin, batch.items(), &settled).await;
                batch.settle(settled.outcomes.len());
            }
            // The partitions are then taken up again where the database says.
            Err(CommitError::Rewound) => batch.leases().for_each(Lease::end),
            Err(CommitError::Blocked { fault, among }) => {
                return Ok(Step::Blocked { fault, among });
            }
            Err(CommitError::Unavailable(fault)) => return Err(fault.into()),
        }
        Ok(Step::Done)
    }
}
