//! The stage that gives batches their outcomes. It waits out outages and pauses, and runs waiting
//! events again between batches.

use std::sync::Arc;

use anyhow::Result;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    batch::Batch,
    gate::{Gate, LOOK_EVERY},
    inbox::Inbox,
    lease::Lease,
    retries::Retries,
    tray::Tray,
};
use crate::{
    patience::backoff,
    pipeline::{BATCH_BYTES, Pipeline},
    plugin::Plugin,
    store::CommitError,
};

pub struct Committer {
    gate: Arc<Gate>,
    pipeline: Pipeline,
    inbox: Arc<Inbox>,
    lane: usize,
    stop: CancellationToken,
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

    pub async fn run(mut self, tray: Arc<Tray>) {
        loop {
            tokio::select! {
                biased;
                () = self.stop.cancelled() => return,
                batch = tray.take() => self.settle(batch).await,
                () = self.retries.wait() => {}
            }
            match self.retries.take_due().await {
                Ok(batch) => self.settle(batch).await,
                Err(error) => self.gate.complain(self.lane, &error),
            }
        }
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
                    self.gate.complain(self.lane, &error);
                    delays.next().unwrap_or_default()
                }
            };
            self.stop.run_until_cancelled(tokio::time::sleep(delay)).await;
        }
    }

    /// Commits one transaction. False if the group is paused.
    async fn step(&mut self, batch: &mut Batch) -> Result<bool> {
        let Some(plugin) = self.gate.pass().await? else { return Ok(false) };
        batch.handle(&self.pipeline.handling, plugin.clone(), BATCH_BYTES).await?;
        // A revoke waits for this, so that it can hand on the offsets of this transaction.
        self.inbox.begin_commit();
        let result = if batch.is_done() || batch.has_ended_lease() {
            Ok(())
        } else {
            self.commit(batch, &plugin).await
        };
        self.inbox.end_commit();
        result.map(|()| true)
    }

    async fn commit(&mut self, batch: &mut Batch, plugin: &Plugin) -> Result<()> {
        let started = Instant::now();
        match self.pipeline.commit(plugin, batch.items()).await {
            Ok(settled) => {
                fail::fail_point!("after_commit_before_offset", |_| std::process::abort());
                self.gate.recovered(self.lane);
                self.gate.group.status.record(batch.items(), &settled.outcomes, started.elapsed());
                self.retries.observe(plugin, batch.items(), &settled).await;
                batch.settle(settled.outcomes.len());
            }
            // The partitions are then taken up again where the database says.
            Err(CommitError::Rewound) => batch.leases().for_each(Lease::end),
            Err(CommitError::Unavailable(fault) | CommitError::Blocked { fault, .. }) => {
                return Err(fault.into());
            }
        }
        Ok(())
    }
}
