//! Takes, renews and releases the lease, which allows one relay at a time to publish an outbox.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use tokio::time::{sleep, timeout};

use super::RelayStatus;
use crate::{
    backoff::backoff,
    model::message,
    store::{LeaseHolder, Outbox},
};

/// How often a standby asks for the lease, and the longest that its holder goes without renewing.
const TICK: Duration = Duration::from_secs(1);

/// One relay's access to the lease, which is a row in the database that expires unless it is
/// renewed.
pub struct Lease<'a> {
    pub outbox: &'a Outbox,
    pub status: &'a RelayStatus,
    /// How many of the producer's retries the database has counted. Each renewal adds the new ones.
    pub stored_retries: u64,
}

impl Lease<'_> {
    /// Waits until `holder` has the lease.
    pub async fn acquire(&self, holder: &LeaseHolder) {
        let mut delays = backoff();
        loop {
            match self.outbox.acquire_lease(holder).await {
                Ok(true) => return,
                Ok(false) => {
                    self.status.error.clear();
                    sleep(TICK).await;
                }
                Err(error) => {
                    let waiting = message!("waiting for the database: {}", error.message);
                    self.status.error.report_message(waiting);
                    sleep(delays.next().unwrap_or_default()).await;
                }
            }
        }
    }

    /// Keeps renewing a lease of this `length`, and returns when another relay has taken it.
    pub async fn keep(&mut self, holder: &LeaseHolder, length: Duration) {
        loop {
            sleep(TICK.min(length / 4)).await;
            let retries = self.status.retries.load(Relaxed);
            match self.outbox.renew_lease(holder, retries - self.stored_retries).await {
                Ok(true) => self.stored_retries = retries,
                Ok(false) => return,
                // The publishing loop reports an outage.
                Err(_) => {}
            }
        }
    }

    /// Lets a standby take over at once. If this fails, the lease expires by itself.
    pub async fn release(&mut self, holder: &LeaseHolder) {
        let retries = self.status.retries.load(Relaxed);
        let release = self.outbox.release_lease(holder, retries - self.stored_retries);
        if let Ok(Ok(())) = timeout(TICK, release).await {
            self.stored_retries = retries;
        }
    }
}
