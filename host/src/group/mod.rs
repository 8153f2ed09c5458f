//! One group's life in this host, whatever its source.
//!
//! Records come in from the source's polling thread, and committed outcomes and acknowledgements go
//! out. The partitions are spread over lanes, and in each lane two tasks run side by side:
//!
//! ```text
//! source ─▶ Inbox ─▶ handle_ahead ─▶ PendingBatch ─▶ Committer ─▶ Assignment::acknowledge
//! ```
//!
//! Read `Group::run_stages` first, and then `committer.rs`. Between batches a committer runs waiting
//! events again (`retries/`). A blocked event, such as one whose row is locked, leaves its lane for
//! `blocked.rs`. `shared.rs` pauses the group when too many events fail.

mod batch;
mod blocked;
mod committer;
mod inbox;
mod pending_batch;
mod retries;
mod shared;
mod status;
mod stored;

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
pub use stored::StoredGroup;

use crate::{
    backoff::backoff,
    handler::Plugin,
    pipeline::{HandleStage, Pipeline},
    settings::Settings,
    source::{LiveSource, Subscriber},
    store::Store,
};
use batch::Batch;
use blocked::BlockedEvents;
use committer::Committer;
use inbox::PIECE;
use pending_batch::PendingBatch;
use shared::SharedState;

/// How long a stopping group waits for its transaction, and then for the source to take its
/// last acknowledgements.
const STOP_GRACE: Duration = Duration::from_secs(10);

/// A group, and all that it needs to run.
pub struct Group {
    pub name: String,
    /// The version to run from the next batch on.
    pub plugin: watch::Receiver<Arc<Plugin>>,
    pub settings: Arc<Settings>,
    pub store: Store,
    pub source: Arc<dyn LiveSource>,
    pub status: Arc<Status>,
}

impl Group {
    /// Runs until `stop`. If a stage fails, all start again from what has been committed.
    pub async fn run(self, stop: CancellationToken) {
        let group = Arc::new(self);
        let mut delays = backoff();
        while let Err(error) = group.clone().run_stages(&stop).await {
            group.status.source.error.report(format!("the group starts again: {error:#}"));
            let delay = tokio::time::sleep(delays.next().unwrap_or_default());
            if stop.run_until_cancelled(delay).await.is_none() {
                return;
            }
        }
    }

    fn plugin(&self) -> Arc<Plugin> {
        self.plugin.borrow().clone()
    }

    /// Starts the polling thread and the tasks of each lane, and returns when they stop or one fails.
    async fn run_stages(self: Arc<Self>, stop: &CancellationToken) -> Result<()> {
        let span = tracing::Span::current();
        let shared = Arc::new(SharedState::new(self.clone(), stop.clone()));
        let inbox = &shared.inbox;
        let stored = Arc::new(StoredGroup::new(&self.name, &self.store, &self.settings));
        let poll = self.source.subscribe(stored, inbox.clone())?;
        let (ended, mut poller_end) = oneshot::channel();
        std::thread::Builder::new().name("poll".into()).spawn({
            let span = span.clone();
            move || ended.send(span.in_scope(poll))
        })?;

        let mut template = Pipeline::new(self.store.clone(), &self.settings);
        template.writer.obeys_pause = true;
        let mut stages = JoinSet::new();
        // The channel never holds more than one event of each partition, and one round of retries.
        let (blocked, arrivals) = mpsc::unbounded_channel();
        let mut pipeline = template.sibling();
        pipeline.writer.wait_briefly();
        let committer = Committer::new(shared.clone(), pipeline, inbox.lanes().end);
        stages.spawn(BlockedEvents::new(committer).run(arrivals).instrument(span.clone()));
        for lane in inbox.lanes() {
            let pending = Arc::new(PendingBatch::default());
            let handling =
                handle_ahead(shared.clone(), template.handling.clone(), lane, pending.clone());
            let handling = stop.clone().run_until_cancelled_owned(handling).map(drop);
            stages.spawn(handling.instrument(span.clone()));
            let committer = Committer::new(shared.clone(), template.sibling(), lane);
            stages.spawn(committer.run(pending, blocked.clone()).instrument(span.clone()));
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
                "the source did not take the last acknowledgements, so some events may come again as duplicates"
            );
        }
        result
    }
}

/// Handles a lane's next batch while the one before commits. A batch is whatever has been handled by
/// then, so it grows with the load and never waits for a timer.
async fn handle_ahead(
    shared: Arc<SharedState>,
    stage: HandleStage,
    lane: usize,
    pending: Arc<PendingBatch>,
) {
    let SharedState { group, inbox, .. } = &*shared;
    let mut rest = Vec::new();
    loop {
        let room = pending.room(group.plugin().settings.batch_size).await;
        if rest.is_empty() {
            rest = inbox.take(lane, room.entries.min(PIECE)).await;
        }
        let mut piece = Batch::new(std::mem::take(&mut rest));
        // On an error the committer handles the piece again, and waits until that works.
        if piece.handle(&stage, group.plugin(), room.bytes).await.is_ok() {
            rest = piece.split_off_unhandled();
        }
        pending.add(piece);
    }
}

/// Waits for all stages to end, or for one to panic.
async fn all_end(stages: &mut JoinSet<()>) -> Result<()> {
    while let Some(result) = stages.join_next().await {
        result?;
    }
    Ok(())
}
