//! The relay. Pending rows of the outbox table come in, and records go out to Kafka or Redis, at
//! least once and in order for each aggregate.
//!
//! One relay at a time holds the lease. That keeps duplicates rare, but order does not depend on
//! it. A relay reads an aggregate's rows from the first that is not published, and Kafka takes
//! them from it without gaps. So even a row that is sent after the lease was lost has every
//! earlier row of its aggregate before it in the topic.
//!
//! Start with [`Relay::run`], which takes the lease (`lease.rs`) and runs the loop in `publish.rs`.

mod batch;
mod deferred;
mod lease;
mod publish;
mod sender;

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{
    logging::OngoingError,
    model::{
        Message,
        report::{OutboxCounts, RelayReport, RelayState},
        text::one_line,
    },
    settings::{OutboxSettings, Settings},
    source::Publisher,
    store::{LeaseHolder, Outbox, Store},
};
use lease::Lease;
use publish::PublishLoop;
use sender::Sender;

/// How long the current batch may delay a stop.
const GRACE: Duration = Duration::from_secs(5);

/// The relay of one outbox table.
pub struct Relay {
    outbox: Outbox,
    settings: OutboxSettings,
    publisher: Publisher,
    status: Arc<RelayStatus>,
}

/// The state and the counts that a running relay shares with the host's report.
#[derive(Default)]
pub struct RelayStatus {
    holds_lease: AtomicBool,
    error: OngoingError,
    counts: Mutex<OutboxCounts>,
    retries: Arc<AtomicU64>,
}

impl Relay {
    /// Checks that the table can be published with these settings.
    pub async fn new(store: &Store, settings: &Settings) -> Result<Self> {
        let status = Arc::<RelayStatus>::default();
        let publisher = Publisher::new(settings, status.retries.clone())?;
        let settings = &settings.outbox;
        let outbox = store.outbox(settings).await?;
        if let Some(statements) = outbox.missing_indexes().await? {
            tracing::warn!(
                "the outbox has no index on its status, so each poll reads all of it. Run: {}",
                one_line(&statements.replace('\n', " "))
            );
        }
        Ok(Self { outbox, settings: settings.clone(), publisher, status })
    }

    pub fn status(&self) -> Arc<RelayStatus> {
        self.status.clone()
    }

    /// Publishes whenever it can get the lease, until `stop`.
    pub async fn run(self, stop: CancellationToken) {
        let Self { outbox, settings, publisher, status } = self;
        let mut lease = Lease { outbox: &outbox, status: &status, stored_retries: 0 };
        let mut publishing = PublishLoop::new(Sender::new(&outbox, &settings, publisher), &status);
        while !stop.is_cancelled() {
            let holder = LeaseHolder::fresh();
            if stop.run_until_cancelled(lease.acquire(&holder)).await.is_some() {
                status.holds_lease.store(true, Relaxed);
                tracing::info!("publishing {}", one_line(&settings.table));
                let overdue = async {
                    stop.cancelled().await;
                    sleep(GRACE).await;
                };
                tokio::select! {
                    () = publishing.run(&holder, &stop) => {}
                    () = lease.keep(&holder, settings.lease) => {}
                    () = overdue => {}
                }
                status.holds_lease.store(false, Relaxed);
            }
            // This drops what the producer still holds. Those rows stay in flight.
            publishing.sender.publisher.reset();
            lease.release(&holder).await;
            if !stop.is_cancelled() {
                tracing::info!("no longer publishing: standing by");
                stop.run_until_cancelled(sleep(publishing.next_delay())).await;
            }
        }
        tracing::info!("stopped: {}", status.report().counts.tally());
    }
}

impl RelayStatus {
    pub fn report(&self) -> RelayReport {
        let reason = self.error.message();
        let state = match (&reason, self.holds_lease.load(Relaxed)) {
            (Some(_), _) => RelayState::Waiting,
            (None, true) => RelayState::Publishing,
            (None, false) => RelayState::Standby,
        };
        let producer_retries = self.retries.load(Relaxed);
        let counts = OutboxCounts { producer_retries, ..*self.counts.lock().unwrap() };
        let (reason, public_reason) = reason.map(Message::into_parts).unzip();
        RelayReport { state, reason, public_reason, counts }
    }
}
