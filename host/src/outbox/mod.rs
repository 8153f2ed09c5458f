//! The relay: it publishes the outbox table to Kafka, at least once and in order per aggregate.
//!
//! One relay at a time holds the lease. That keeps duplicates rare, but order does not depend on
//! it. A relay reads an aggregate's rows from the first that is not published, and Kafka takes
//! them from it without gaps. So whatever a relay still sends after losing the lease, each row
//! that it sends has every earlier one before it in the topic.

mod batch;
mod round;

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    backoff::backoff,
    logging::OngoingError,
    model::{
        Message, message,
        report::{OutboxCounts, RelayReport, RelayState},
        text::one_line,
    },
    settings::OutboxSettings,
    source::kafka::{Cluster, Publisher},
    store::{Outbox, Store, Term},
};
use round::Rounds;

/// How often a standby asks for the lease, and the longest that its holder goes without renewing.
const LEASE_TICK: Duration = Duration::from_secs(1);
/// How long the batch in hand may delay a stop.
const GRACE: Duration = Duration::from_secs(5);

pub struct Relay {
    outbox: Outbox,
    settings: OutboxSettings,
    publisher: Publisher,
    status: Arc<RelayStatus>,
}

#[derive(Default)]
pub struct RelayStatus {
    holds_lease: AtomicBool,
    complaint: OngoingError,
    counts: Mutex<OutboxCounts>,
    retries: Arc<AtomicU64>,
}

impl Relay {
    /// Says why the table or the settings will not do, if so.
    pub async fn new(store: &Store, cluster: &Cluster, settings: &OutboxSettings) -> Result<Self> {
        let status = Arc::<RelayStatus>::default();
        let publisher = Publisher::new(cluster, settings.send_timeout, status.retries.clone())?;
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
        let mut rounds = Rounds::new(&outbox, &settings, publisher, &status);
        while !stop.is_cancelled() {
            let term = Term::fresh();
            if stop.run_until_cancelled(lease.acquire(&term)).await.is_some() {
                status.holds_lease.store(true, Relaxed);
                tracing::info!("publishing {}", one_line(&settings.table));
                let overdue = async {
                    stop.cancelled().await;
                    sleep(GRACE).await;
                };
                tokio::select! {
                    () = rounds.run(&term, &stop) => {}
                    () = lease.keep(&term, LEASE_TICK.min(settings.lease / 4)) => {}
                    () = overdue => {}
                }
                status.holds_lease.store(false, Relaxed);
            }
            rounds.abandon();
            timeout(LEASE_TICK, lease.resign(&term)).await.ok();
            if !stop.is_cancelled() {
                tracing::info!("no longer publishing: standing by");
                stop.run_until_cancelled(sleep(rounds.next_delay())).await;
            }
        }
        tracing::info!("stopped: {}", status.report().counts.tally());
    }
}

struct Lease<'a> {
    outbox: &'a Outbox,
    status: &'a RelayStatus,
    /// The producer's retries reach the database with the renewals.
    stored_retries: u64,
}

impl Lease<'_> {
    async fn acquire(&self, term: &Term) {
        let mut delays = backoff();
        loop {
            match self.outbox.acquire(term).await {
                Ok(true) => return,
                Ok(false) => {
                    self.status.complaint.clear();
                    sleep(LEASE_TICK).await;
                }
                Err(fault) => {
                    self.status
                        .complaint
                        .report_message(message!("waiting for the database: {}", fault.message));
                    sleep(delays.next().unwrap_or_default()).await;
                }
            }
        }
    }

    /// Returns when another relay has the lease.
    async fn keep(&mut self, term: &Term, every: Duration) {
        loop {
            sleep(every).await;
            let retries = self.status.retries.load(Relaxed);
            match self.outbox.renew(term, retries - self.stored_retries).await {
                Ok(true) => self.stored_retries = retries,
                Ok(false) => return,
                // The rounds report an outage.
                Err(_) => {}
            }
        }
    }

    async fn resign(&mut self, term: &Term) {
        let retries = self.status.retries.load(Relaxed);
        if self.outbox.resign(term, retries - self.stored_retries).await.is_ok() {
            self.stored_retries = retries;
        }
    }
}

impl RelayStatus {
    pub fn report(&self) -> RelayReport {
        let reason = self.complaint.message();
        let state = match (&reason, self.holds_lease.load(Relaxed)) {
            (Some(_), _) => RelayState::Waiting,
            (None, true) => RelayState::Publishing,
            (None, false) => RelayState::Standby,
        };
        let producer_retries = self.retries.load(Relaxed);
        let counts = OutboxCounts { producer_retries, ..*self.counts.lock().unwrap() };
        let (reason, public_reason) = reason.map(Message::into_forms).unzip();
        RelayReport { state, reason, public_reason, counts }
    }
}
