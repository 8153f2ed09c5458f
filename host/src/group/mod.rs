//! One consumer group's life in this host.
//!
//! Three stages run side by side, with bounded queues between them: a thread polls Kafka, a task
//! runs the handler over the next batch, and a task commits the one before.

mod batch;
mod committer;
mod inbox;
mod lag;
mod lease;
mod placement;
mod placer;
mod poller;
mod reading;
mod status;

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

pub use status::Status;

use crate::{
    kafka::Cluster,
    patience::backoff,
    pipeline::{Handling, Pipeline},
    plugin::Plugin,
    settings::Settings,
    store::Store,
};
use batch::Batch;
use committer::Committer;
use inbox::Inbox;
use poller::Poller;

/// How long a stopping group waits for its transaction, and then for Kafka to take its offsets.
const STOP_GRACE: Duration = Duration::from_secs(10);

pub struct Group {
    pub name: String,
    /// The version to run from the next batch on.
    pub plugin: watch::Receiver<Arc<Plugin>>,
    pub settings: Arc<Settings>,
    pub store: Store,
    pub cluster: Cluster,
    pub status: Arc<Status>,
}

impl Group {
    /// Runs until `stop`. If a stage fails, all start again from the committed offsets.
    pub async fn run(self, stop: CancellationToken) {
        let group = Arc::new(self);
        let mut delays = backoff();
        while let Err(error) = group.clone().run_stages(&stop).await {
            group.status.kafka.raise(format!("the group starts again: {error:#}"));
            if stop
                .run_until_cancelled(tokio::time::sleep(delays.next().unwrap_or_default()))
                .await
                .is_none()
            {
                return;
            }
        }
    }

    fn plugin(&self) -> Arc<Plugin> {
        self.plugin.borrow().clone()
    }

    async fn run_stages(self: Arc<Self>, stop: &CancellationToken) -> Result<()> {
        let span = tracing::Span::current();
        let inbox = Arc::new(Inbox::default());
        let poller = Poller::new(self.clone(), inbox.clone())?;
        let (ended, mut poller_end) = oneshot::channel();
        std::thread::Builder::new().name("poll".into()).spawn({
            let span = span.clone();
            move || ended.send(span.in_scope(|| poller.run()))
        })?;

        let pipeline = Pipeline::new(self.store.clone(), &self.settings);
        let (batches, handled) = mpsc::channel(1);
        let handling = self.clone().handle_ahead(pipeline.handling.clone(), inbox.clone(), batches);
        let committing =
            Committer::new(self.clone(), pipeline, inbox.clone(), stop.clone()).run(handled);
        let mut stages = tokio::task::JoinSet::new();
        stages.spawn(tracing::Instrument::instrument(handling, span.clone()));
        stages.spawn(tracing::Instrument::instrument(committing, span));
        let overdue = async {
            stop.cancelled().await;
            tokio::time::sleep(STOP_GRACE).await;
        };
        let result = tokio::select! {
            Some(result) = stages.join_next() => result.map_err(Into::into),
            () = overdue => Ok(()),
            result = &mut poller_end => return result.unwrap_or_else(|_| Err(anyhow!("the polling thread failed"))),
        };
        stages.shutdown().await;
        inbox.close();
        if tokio::time::timeout(STOP_GRACE, poller_end).await.is_err() {
            tracing::warn!(
                "Kafka did not take the last offsets, so some events will come again as duplicates"
            );
        }
        result
    }

    /// Handles the next batch while the one before commits. A batch is whatever has arrived by
    /// then, so it grows with the load and never waits for a timer.
    async fn handle_ahead(
        self: Arc<Self>,
        handling: Handling,
        inbox: Arc<Inbox>,
        batches: mpsc::Sender<Batch>,
    ) {
        let mut rest = Vec::new();
        while let Ok(slot) = batches.reserve().await {
            if rest.is_empty() {
                rest = inbox.take(self.plugin().settings.batch_size).await;
            }
            let mut batch = Batch::new(std::mem::take(&mut rest));
            // On an error the committer handles the batch again, and waits until that works.
            if batch.handle(&handling, self.plugin()).await.is_ok() {
                rest = batch.split_off_unhandled();
            }
            slot.send(batch);
        }
    }
}
