//! The loop that the lease's holder runs. It sends each batch while it records the one before.

use std::{mem, time::Duration};

use anyhow::Context;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{
    RelayStatus,
    sender::{DATABASE_OUTAGE, Sender, Step},
};
use crate::{
    backoff::backoff,
    model::{message, text::one_line},
    store::{LeaseHolder, Outbox, SendResults, explain},
};

/// The longest that a slow poll delays the next.
const LONGEST_POLL_DELAY: Duration = Duration::from_secs(2);

pub struct PublishLoop<'a> {
    pub sender: Sender<'a>,
    status: &'a RelayStatus,
    delays: Box<dyn Iterator<Item = Duration> + Send>,
}

impl<'a> PublishLoop<'a> {
    pub fn new(sender: Sender<'a>, status: &'a RelayStatus) -> Self {
        Self { sender, status, delays: Box::new(backoff()) }
    }

    /// Publishes until `stop`, or until the lease is lost or should be given up.
    pub async fn run(&mut self, holder: &LeaseHolder, stop: &CancellationToken) {
        let (outbox, status) = (self.sender.outbox, self.status);
        // At the start and after an error, rows may have been left in flight. Those are recorded
        // first, since the next batch overwrites the list of them.
        let (mut sent, mut has_recovered) = (SendResults::default(), false);
        while !stop.is_cancelled() {
            let (started, last) = (Instant::now(), mem::take(&mut sent));
            let next = async {
                if has_recovered {
                    return self.sender.send_next(holder, &last.published).await;
                }
                Ok(Step::Partial(outbox.left_in_flight().await.context(DATABASE_OUTAGE)?, None))
            };
            let (true, step) = tokio::join!(record_results(outbox, status, holder, &last), next)
            else {
                return;
            };
            has_recovered = step.is_ok();
            let pause = match step {
                Ok(Step::LeaseLost) => return,
                Ok(Step::Sent(results)) => {
                    self.note_success();
                    sent = results;
                    continue;
                }
                Ok(Step::Partial(results, outage)) => {
                    match (record_results(outbox, status, holder, &results).await, outage) {
                        (true, None) => continue,
                        // The lease is given up, as another relay may be able to reach Kafka.
                        (true, Some(cause)) => return status.error.report(cause),
                        (false, _) => return,
                    }
                }
                Ok(Step::Idle) => {
                    self.note_success();
                    // Without an index a poll is slow, and must not keep the database busy.
                    let only_polled = last.published.is_empty();
                    let poll_time = if only_polled { started.elapsed() } else { Duration::ZERO };
                    self.sender.settings.poll_interval.max(poll_time.min(LONGEST_POLL_DELAY))
                }
                Err(error) => {
                    status.error.report_message(explain(&error));
                    self.next_delay()
                }
            };
            stop.run_until_cancelled(sleep(pause)).await;
        }
        record_results(outbox, status, holder, &sent).await;
    }

    /// Returns the backoff after a failure. It doubles with each call, until a step succeeds.
    pub fn next_delay(&mut self) -> Duration {
        self.delays.next().unwrap_or_default()
    }

    fn note_success(&mut self) {
        self.delays = Box::new(backoff());
        if let Some(reason) = self.sender.why_rows_wait() {
            self.status.error.report(reason);
        } else if self.status.error.clear() {
            tracing::info!("publishing again");
        }
    }
}

/// Writes a batch's results to the outbox, and returns whether `holder` still has the lease. It
/// retries for as long as it takes, since starting over would send the batch again each time.
async fn record_results(
    outbox: &Outbox,
    status: &RelayStatus,
    holder: &LeaseHolder,
    sent: &SendResults,
) -> bool {
    if sent.published.is_empty() && !sent.is_partial {
        return true;
    }
    let mut delays = backoff();
    loop {
        match outbox.record_results(holder, sent).await {
            Ok(true) => break,
            Ok(false) => return false,
            Err(error) => {
                let message = message!("cannot mark rows that were sent: {}", error.message);
                status.error.report_message(message);
                sleep(delays.next().unwrap_or_default()).await;
            }
        }
    }
    for (id, reason) in &sent.failed {
        tracing::error!(
            "outbox row {id} is FAILED, and holds back its aggregate: {}. Then run \
             `semel outbox retry {id}`",
            one_line(reason)
        );
    }
    let mut counts = status.counts.lock().unwrap();
    counts.published += sent.published.len() as u64;
    counts.republished += sent.republished;
    counts.failed += sent.failed.len() as u64;
    true
}
