//! The task that commits a lane's batches and acknowledges them. It waits out outages and pauses, hands over the
//! events that are blocked, and runs waiting events again between batches.

use std::sync::Arc;

use anyhow::Result;
use tokio::{sync::mpsc::UnboundedSender, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    batch::Batch,
    blocked::Blocked,
    inbox::Inbox,
    pending_batch::PendingBatch,
    retries::Retries,
    shared::{LOOK_EVERY, Shared},
};
use crate::{
    backoff::backoff,
    handler::Plugin,
    model::{Failure, Message},
    pipeline::{BATCH_BYTES, Pipeline},
    source::Assignment,
    store::{CommitError, DbError, explain},
};

/// How one transaction ended. An outage is an error instead.
pub enum Step {
    /// It committed, or there was nothing to commit.
    Done,
    Paused,
    /// One of the next `among` events cannot be written for now.
    Blocked {
        error: DbError,
        among: usize,
    },
}

/// One lane's way to the database.
pub struct Committer {
    shared: Arc<Shared>,
    pipeline: Pipeline,
    inbox: Arc<Inbox>,
    lane: usize,
    pub stop: CancellationToken,
    retries: Retries,
}

impl Committer {
    pub fn new(
        shared: Arc<Shared>,
        pipeline: Pipeline,
        inbox: Arc<Inbox>,
        lane: usize,
        stop: CancellationToken,
    ) -> Self {
        Self { retries: Retries::new(shared.clone(), lane), shared, pipeline, inbox, lane, stop }
    }

    /// Commits batches, and waiting events that are due, until the group stops.
    pub async fn run(mut self, pending: Arc<PendingBatch>, blocked: UnboundedSender<Blocked>) {
        loop {
            tokio::select! {
                biased;
                () = self.stop.cancelled() => return,
                batch = pending.take() => self.commit_all(batch, &blocked).await,
                () = self.retries.wait() => {}
            }
            match self.retries.take_due().await {
                Ok(batch) if batch.is_done() => {}
                Ok(mut batch) => {
                    // Blocked events are tried again by their own task, and would block this lane too.
                    let events = self.shared.group.status.blocked.lock().unwrap().clone();
                    batch.drop_at(&Vec::from_iter(events.iter().map(|it| &*it.position)));
                    self.commit_all(batch, &blocked).await;
                    self.retries.end_page();
                }
                Err(error) => self.report_error(&explain(&error)),
            }
        }
    }

    pub fn report_error(&self, cause: &Message) {
        self.shared.report_error(self.lane, cause);
    }

    pub fn note_recovery(&self) {
        self.shared.note_recovery(self.lane);
    }

    /// Commits until every delivery has an outcome, is blocked or has been dropped, or the group stops.
    async fn commit_all(&mut self, mut batch: Batch, blocked: &UnboundedSender<Blocked>) {
        let mut delays = backoff();
        while !batch.is_done() && !self.stop.is_cancelled() {
            let delay = match self.step(&mut batch, None).await {
                Ok(Step::Done) => {
                    delays = backoff();
                    continue;
                }
                Ok(Step::Blocked { error, among: 1 }) => {
                    // Sending fails only if the group is stopping.
                    blocked.send(Blocked::take_from(&mut batch, &error)).ok();
                    continue;
                }
                Ok(Step::Blocked { error, .. }) => {
                    self.report_error(&error.message);
                    continue;
                }
                Ok(Step::Paused) => LOOK_EVERY,
                Err(error) => {
                    self.report_error(&explain(&error));
                    delays.next().unwrap_or_default()
                }
            };
            self.stop.run_until_cancelled(tokio::time::sleep(delay)).await;
        }
    }

    /// Commits one transaction. With a `failure`, the batch's next event becomes a dead letter.
    pub async fn step(&mut self, batch: &mut Batch, failure: Option<Failure>) -> Result<Step> {
        let Some(plugin) = self.shared.runnable_plugin().await? else { return Ok(Step::Paused) };
        batch.handle(&self.pipeline.handling, plugin.clone(), BATCH_BYTES).await?;
        if let Some(failure) = failure {
            batch.fail_next(failure);
        }
        // A source that is giving up a partition waits for this, to pass on its acknowledgements.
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
            Ok(committed) => {
                fail::fail_point!("after_commit_before_offset", |_| std::process::abort());
                self.note_recovery();
                self.shared.group.status.record(
                    batch.items(),
                    &committed.outcomes,
                    started.elapsed(),
                );
                self.retries.observe(plugin, batch.items(), &committed).await;
                batch.acknowledge(committed.outcomes.len());
            }
            // The database was restored. The source starts the partitions again at their checkpoints.
            Err(CommitError::Rewound) => batch.assignments().for_each(Assignment::end),
            Err(CommitError::Blocked { error, among }) => {
                return Ok(Step::Blocked { error, among });
            }
            Err(CommitError::Unavailable(error)) => return Err(error.into()),
        }
        Ok(Step::Done)
    }
}
