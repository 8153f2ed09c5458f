//! The lease holder's work: it reads and sends a batch while the one before is marked.

mod deferred;

use std::{collections::BTreeMap, mem, time::Duration};

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{
    RelayStatus,
    batch::{self, Aggregate},
};
use crate::{
    backoff::backoff,
    model::{message, text::one_line},
    settings::OutboxSettings,
    source::kafka::{Obstacle, Publisher},
    store::{Outbox, Settlement, Term, explain},
};
use deferred::Deferred;

/// How long rows are left alone after their topic was found missing.
const RECHECK_TOPICS: Duration = Duration::from_secs(2);
/// The database prepares every row that is asked for, also those past the batch's bytes. So each
/// read asks for a multiple of what the last one gave, and for a fraction after one that failed,
/// as large rows may have made it too slow.
const LEAST_ROWS: usize = 64;
const GROWTH: usize = 4;
const SHRINKAGE: usize = 16;

const DATABASE: &str = "waiting for the database";

pub struct Rounds<'a> {
    outbox: &'a Outbox,
    settings: &'a OutboxSettings,
    publisher: Publisher,
    status: &'a RelayStatus,
    /// How many rows the next read asks for.
    limit: usize,
    /// The aggregate types whose topics take no records, and why.
    held: BTreeMap<String, String>,
    held_at: Instant,
    deferred: Deferred,
    delays: Box<dyn Iterator<Item = Duration> + Send>,
}

enum Round {
    /// Kafka has these rows, and they are yet to be marked.
    Sent(Settlement),
    /// This is to be marked before anything more is read. The text is the cause of an outage.
    CutShort(Settlement, Option<String>),
    Idle,
    Deposed,
}

impl<'a> Rounds<'a> {
    pub fn new(
        outbox: &'a Outbox,
        settings: &'a OutboxSettings,
        publisher: Publisher,
        status: &'a RelayStatus,
    ) -> Self {
        let (held, held_at, delays) = (BTreeMap::new(), Instant::now(), Box::new(backoff()));
        Self {
            outbox,
            settings,
            publisher,
            status,
            limit: LEAST_ROWS,
            held,
            held_at,
            deferred: Deferred::new(),
            delays,
        }
    }

    /// Returns on `stop`, and when the lease is lost or should be given up.
    pub async fn run(&mut self, term: &Term, stop: &CancellationToken) {
        let (outbox, status) = (self.outbox, self.status);
        // Until what a relay left in flight is marked, nothing may take its place.
        let (mut sent, mut is_tidy) = (Settlement::default(), false);
        while !stop.is_cancelled() {
            let (started, marking) = (Instant::now(), mem::take(&mut sent));
            let next = async {
                if is_tidy {
                    return self.round(term, &marking.published).await;
                }
                Ok(Round::CutShort(outbox.stranded().await.context(DATABASE)?, None))
            };
            let (true, round) = tokio::join!(settle(outbox, status, term, &marking), next) else {
                return;
            };
            is_tidy = round.is_ok();
            let pause = match round {
                Ok(Round::Deposed) => return,
                Ok(Round::Sent(rows)) => {
                    self.note_success();
                    sent = rows;
                    continue;
                }
                Ok(Round::CutShort(rows, outage)) => {
                    match (settle(outbox, status, term, &rows).await, outage) {
                        (true, None) => continue,
                        // Another relay may have better luck.
                        (true, Some(cause)) => return status.complaint.report(cause),
                        (false, _) => return,
                    }
                }
                Ok(Round::Idle) => {
                    self.note_success();
                    // Without an index a poll is slow, and must not keep the database busy.
                    let effort = if marking.published.is_empty() {
                        started.elapsed()
                    } else {
                        Duration::ZERO
                    };
                    self.settings.poll_interval.max(effort.min(RECHECK_TOPICS))
                }
                Err(error) => {
                    status.complaint.report_message(explain(&error));
                    self.next_delay()
                }
            };
            stop.run_until_cancelled(sleep(pause)).await;
        }
        settle(outbox, status, term, &sent).await;
    }

    /// Drops what the producer still holds. Those rows stay in flight.
    pub fn abandon(&mut self) {
        self.publisher.reset();
    }

    /// Doubles with each call, until a round works.
    pub fn next_delay(&mut self) -> Duration {
        self.delays.next().unwrap_or_default()
    }

    fn note_success(&mut self) {
        self.delays = Box::new(backoff());
        if let Some(reason) = self.held.values().next().cloned().or_else(|| self.deferred.reason())
        {
            self.status.complaint.report(reason);
        } else if self.status.complaint.clear() {
            tracing::info!("publishing again");
        }
    }

    /// `sent` are the rows that are being marked.
    async fn round(&mut self, term: &Term, sent: &[(i64, String)]) -> Result<Round> {
        if self.held_at.elapsed() > RECHECK_TOPICS {
            self.held.clear();
        }
        self.deferred.recheck(&mut self.publisher).await?;
        let limit = self.limit.min(self.settings.batch_size);
        self.limit = limit.div_ceil(SHRINKAGE);
        let held: Vec<&str> = self.held.keys().map(String::as_str).collect();
        let left_out = [sent, &self.deferred.rows];
        let rows = self.outbox.pending(limit, &held, &left_out).await.context(DATABASE)?;
        self.limit = (GROWTH * rows.len()).max(LEAST_ROWS).min(GROWTH * limit);
        if rows.is_empty() {
            return Ok(Round::Idle);
        }
        let mut aggregates = Vec::new();
        for aggregate in batch::sort(rows, self.settings) {
            if !aggregate.run.records.is_empty() && !self.held.contains_key(&aggregate.kind) {
                let obstacle = self.publisher.check_topic(&aggregate.run.topic).await?;
                if let Some(cause) = self.note(&aggregate, obstacle.as_ref()) {
                    return Ok(Round::CutShort(Settlement::default(), Some(cause)));
                }
                if self.deferred.defer(&aggregate, &self.publisher) {
                    let overflow = self.deferred.reason().filter(|_| self.deferred.is_full());
                    self.note(&aggregate, overflow.map(Obstacle::Topic).as_ref());
                    continue;
                }
            }
            if !self.held.contains_key(&aggregate.kind) {
                aggregates.push(aggregate);
            }
        }
        if aggregates.is_empty() {
            return Ok(Round::Sent(Settlement::default()));
        }
        self.publish(term, sent, aggregates).await
    }

    async fn publish(
        &mut self,
        term: &Term,
        sent: &[(i64, String)],
        mut aggregates: Vec<Aggregate>,
    ) -> Result<Round> {
        let mut ids: Vec<i64> = sent.iter().map(|(id, _)| *id).collect();
        ids.extend(aggregates.iter().flat_map(Aggregate::ids));
        if !self.outbox.take_off(term, &ids).await.context(DATABASE)? {
            return Ok(Round::Deposed);
        }
        fail::fail_point!("relay_before_send");
        let mut runs: Vec<_> = aggregates.iter_mut().map(|aggregate| &mut aggregate.run).collect();
        self.publisher.send(&mut runs).await?;

        let (mut settlement, mut outage) = (Settlement::default(), None);
        for aggregate in aggregates {
            outage = self.note(&aggregate, aggregate.run.obstacle.as_ref()).or(outage);
            aggregate.settle(&mut settlement);
        }
        Ok(if settlement.is_partial {
            Round::CutShort(settlement, outage)
        } else {
            Round::Sent(settlement)
        })
    }

    /// Holds back the aggregate's type if its topic is in the way. Gives the cause of an outage.
    fn note(&mut self, aggregate: &Aggregate, obstacle: Option<&Obstacle>) -> Option<String> {
        match obstacle? {
            Obstacle::Outage(cause) => return Some(cause.clone()),
            Obstacle::Topic(reason) => {
                self.held.insert(aggregate.kind.clone(), reason.clone());
                self.held_at = Instant::now();
            }
            Obstacle::Record(_) => {}
        }
        None
    }
}

/// Says whether the lease is still this term's. It tries for as long as it takes, as starting over
/// would send the batch again each time.
async fn settle(
    outbox: &Outbox,
    status: &RelayStatus,
    term: &Term,
    settlement: &Settlement,
) -> bool {
    if settlement.published.is_empty() && !settlement.is_partial {
        return true;
    }
    let mut delays = backoff();
    loop {
        match outbox.settle(term, settlement).await {
            Ok(true) => break,
            Ok(false) => return false,
            Err(fault) => {
                status
                    .complaint
                    .report_message(message!("cannot mark rows that were sent: {}", fault.message));
                sleep(delays.next().unwrap_or_default()).await;
            }
        }
    }
    for (id, reason) in &settlement.failed {
        tracing::error!(
            "outbox row {id} is FAILED, and holds back its aggregate: {}. Then run \
             `semel outbox retry {id}`",
            one_line(reason)
        );
    }
    let mut counts = status.counts.lock().unwrap();
    counts.published += settlement.published.len() as u64;
    counts.republished += settlement.republished;
    counts.failed += settlement.failed.len() as u64;
    true
}
