//! One consumer group's life in this host.
//!
//! Three stages run side by side, with bounded queues between them: a thread polls Kafka, a task
//! runs the handler over the next batch, and a task commits the one before. The partitions are
//! dealt out to lanes, each of which has the last two stages of its own.

mod batch;
mod blocked;
mod committer;
#[path = "../source/kafka/member/background.rs"]
mod errands;
#[path = "shared.rs"]
mod gate;
mod inbox;
#[path = "../source/kafka/member/lag.rs"]
mod lag;
#[path = "../source/assignment.rs"]
mod lease;
#[path = "../source/kafka/member/start_position.rs"]
mod placement;
#[path = "../source/kafka/member/starter.rs"]
mod placer;
#[path = "../source/kafka/member/poller.rs"]
mod poller;
#[path = "../source/kafka/member/fetcher.rs"]
mod reading;
mod retries;
#[path = "../source/kafka/member/fetch_schedule.rs"]
mod rota;
mod status;
#[path = "pending_batch.rs"]
mod tray;

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

pub use status::Status;

use crate::{
    backoff::backoff,
    handler::Plugin,
    pipeline::{HandleStage, Pipeline},
    settings::Settings,
    source::kafka::Cluster,
    store::Store,
};
use batch::Batch;
use blocked::BlockedEvents;
use committer::Committer;
use gate::Gate;
use inbox::{Inbox, PIECE};
use poller::Poller;
use tray::Tray;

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
            group.status.kafka.report(format!("the group starts again: {error:#}"));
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
        let inbox = Arc::new(Inbox::new(&self.plugin().settings));
        let poller = Poller::new(self.clone(), inbox.clone())?;
        let (ended, mut poller_end) = oneshot::channel();
        std::thread::Builder::new().name("poll".into()).spawn({
            let span = span.clone();
            move || ended.send(span.in_scope(|| poller.run()))
        })?;

        let first = Pipeline::new(self.store.clone(), &self.settings);
        let gate = Arc::new(Gate::new(self.clone()));
        let mut stages = JoinSet::new();
        let committer = |lane, pipeline| {
            Committer::new(gate.clone(), pipeline, inbox.clone(), lane, stop.clone())
        };
        // It holds at most one event of each partition, and those of one round of retries.
        let (blocked, arrivals) = mpsc::unbounded_channel();
        let mut pipeline = first.sibling();
        pipeline.writer.waits_briefly = true;
        let blocked_events =
            BlockedEvents::new(self.clone(), committer(inbox.lanes().end, pipeline));
        stages.spawn(blocked_events.run(arrivals).instrument(span.clone()));
        for lane in inbox.lanes() {
            let tray = Arc::new(Tray::default());
            let handling = self.clone().handle_ahead(
                first.handling.clone(),
                inbox.clone(),
                lane,
                tray.clone(),
            );
            let handling = stop.clone().run_until_cancelled_owned(handling).map(drop);
            stages.spawn(handling.instrument(span.clone()));
            let committing = committer(lane, first.sibling()).run(tray, blocked.clone());
            stages.spawn(committing.instrument(span.clone()));
        }
        let overdue = async {
            stop.cancelled().await;
            tokio::time::sleep(STOP_GRACE).await;
        };
        let result = tokio::select! {
            result = all_end(&mut stages) => result,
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

    /// Handles the next batch while the one before commits. A batch is whatever has been handled
    /// by then, so it grows with the load and never waits for a timer.
    async fn handle_ahead(
        self: Arc<Self>,
        handling: HandleStage,
        inbox: Arc<Inbox>,
        lane: usize,
        tray: Arc<Tray>,
    ) {
        let mut rest = Vec::new();
        loop {
            let room = tray.room(self.plugin().settings.batch_size).await;
            if rest.is_empty() {
                rest = inbox.take(lane, room.entries.min(PIECE)).await;
            }
            let mut piece = Batch::new(std::mem::take(&mut rest));
            // On an error the committer handles the piece again, and waits until that works.
            if piece.handle(&handling, self.plugin(), room.bytes).await.is_ok() {
                rest = piece.split_off_unhandled();
            }
            tray.add(piece);
        }
    }
}

/// Returns early if a stage fails.
async fn all_end(stages: &mut JoinSet<()>) -> Result<()> {
    while let Some(result) = stages.join_next().await {
        result?;
    }
    Ok(())
}
