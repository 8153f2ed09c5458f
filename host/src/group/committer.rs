//! The task that commits a lane's batches and acknowledges them. It waits out outages and pauses,
//! hands over the events that are blocked, and runs waiting events again between batches.

use std::sync::Arc;

use anyhow::Result;
use tokio::{sync::mpsc::UnboundedSender, time::Instant};

use super::{
    batch::Batch,
    blocked::Blocked,
    pending_batch::PendingBatch,
    retries::LaneRetries,
    shared::{CHECK_INTERVAL, SharedState},
};
use crate::{
    backoff::backoff,
    handler::Plugin,
    model::Failure,
    pipeline::{BATCH_BYTES, Pipeline},
    source::Assignment,
    store::{CommitError, DbError, explain},
};

/// How one transaction ended. An outage is an error instead.
pub enum CommitStep {
    /// It committed, or there was nothing to commit.
    Done,
    Paused,
    /// One of the next `among` events cannot be written for now.
    Blocked {
        error: DbError,
        among: usize,
    },
}

/// Commits the batches of one lane, or a group's blocked events.
pub struct Committer {
    pub shared: Arc<SharedState>,
    pipeline: Pipeline,
    /// The lane's number. The committer of blocked events has the one after the last lane's.
    pub lane: usize,
    retries: LaneRetries,
}

impl Committer {
    pub fn new(shared: Arc<SharedState>, pipeline: Pipeline, lane: usize) -> Self {
        Self { retries: LaneRetries::new(shared.clone(), lane), shared, pipeline, lane }
    }

    /// Commits batches, and waiting events that are due, until the group stops.
    pub async fn run(mut self, pending: Arc<PendingBatch>, blocked: UnboundedSender<Blocked>) {
        loop {
            tokio::select! {
                biased;
                () = self.shared.stop.cancelled() => return,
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
                Err(error) => self.shared.report_error(self.lane, &explain(&error)),
            }
        }
    }

    /// Commits until every delivery has an outcome, is blocked or has been dropped, or the group stops.
    async fn commit_all(&mut self, mut batch: Batch, blocked: &UnboundedSender<Blocked>) {
        let mut delays = backoff();
        while !batch.is_done() && !self.shared.stop.is_cancelled() {
            let delay = match self.handle_and_commit(&mut batch, None).await {
                Ok(CommitStep::Done) => {
                    delays = backoff();
                    continue;
                }
                Ok(CommitStep::Blocked { error, among: 1 }) => {
                    // Sending fails only if the group is stopping.
                    blocked.send(Blocked::take_from(&mut batch, &error)).ok();
                    continue;
                }
                Ok(CommitStep::Blocked { error, .. }) => {
                    self.shared.report_error(self.lane, &error.message);
                    continue;
                }
                Ok(CommitStep::Paused) => CHECK_INTERVAL,
                Err(error) => {
                    self.shared.report_outage(self.lane, &error);
                    delays.next().unwrap_or_default()
                }
            };
            self.shared.stop.run_until_cancelled(tokio::time::sleep(delay)).await;
        }
    }

    /// Commits one transaction, after running the handler again if the batch's writes are out of
    /// date. With a `failure`, the batch's next event becomes a dead letter.
    pub async fn handle_and_commit(
        &mut self,
        batch: &mut Batch,
        failure: Option<Failure>,
    ) -> Result<CommitStep> {
        let Some(plugin) = self.shared.runnable_plugin().await? else {
            return Ok(CommitStep::Paused);
        };
        batch.handle(&self.pipeline.handling, plugin.clone(), BATCH_BYTES).await?;
        if let Some(failure) = failure {
            batch.fail_next(failure);
        }
        // A source that is giving up a partition waits for this, to pass on its acknowledgements.
        self.shared.inbox.begin_commit();
        let result = if batch.is_done() || batch.has_dropped_records() {
            Ok(CommitStep::Done)
        } else {
            self.commit_and_acknowledge(batch, &plugin).await
        };
        self.shared.inbox.end_commit();
        result
    }

    async fn commit_and_acknowledge(
        &mut self,
        batch: &mut Batch,
        plugin: &Plugin,
    ) -> Result<CommitStep> {
        let started = Instant::now();
        match self.pipeline.commit(plugin, batch.items()).await {
            Ok(committed) => {
                fail::fail_point!("after_commit_before_offset", |_| std::process::abort());
                self.shared.note_recovery(self.lane);
                let status = &self.shared.group.status;
                status.record(batch.items(), &committed.outcomes, started.elapsed());
                self.retries.observe(plugin, batch.items(), &committed).await;
                batch.acknowledge(committed.outcomes.len());
            }
            // The database was restored. The source starts the partitions again at their checkpoints.
            Err(CommitError::Rewound) => batch.assignments().for_each(Assignment::end),
            Err(CommitError::Blocked { error, among }) => {
                return Ok(CommitStep::Blocked { error, among });
            }
            Err(CommitError::Paused) => {
                self.shared.note_pause().await;
                return Ok(CommitStep::Paused);
            }
            Err(CommitError::Unavailable(error)) => return Err(error.into()),
        }
        Ok(CommitStep::Done)
    }
}
