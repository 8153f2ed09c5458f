//! Reads one batch of pending rows and sends it to Kafka, leaving out the rows that cannot go yet.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use tokio::time::Instant;

use super::{
    batch::{self, Aggregate},
    deferred::Deferred,
};
use crate::{
    settings::OutboxSettings,
    source::{Publisher, SendError},
    store::{LeaseHolder, Outbox, SendResults},
};

/// How long rows are left alone after their topic was found missing.
const RECHECK_TOPICS: Duration = Duration::from_secs(2);
/// The number of rows that the first read asks for. The database prepares every row that is asked
/// for, even past the batch's limit in bytes. So a read asks for a multiple of what the last one
/// gave, and for a fraction after one that failed, as large rows may have made that too slow.
const LEAST_ROWS: usize = 64;
const GROWTH: usize = 4;
const SHRINKAGE: usize = 16;

pub const DATABASE_OUTAGE: &str = "waiting for the database";

/// The producer, and what it has learnt about the size of reads and about topics that take no
/// records.
pub struct Sender<'a> {
    pub outbox: &'a Outbox,
    pub settings: &'a OutboxSettings,
    pub publisher: Publisher,
    /// How many rows the next read asks for.
    limit: usize,
    /// The aggregate types whose topics take no records, and why.
    held: BTreeMap<String, String>,
    held_at: Instant,
    deferred: Deferred,
}

/// The result of [`Sender::send_next`].
pub enum Step {
    /// Kafka has the whole batch, which can be recorded while the next is read.
    Sent(SendResults),
    /// Kafka lacks some rows, so the batch must be recorded before the next is read. The text is
    /// the cause of an outage, if there was one.
    Partial(SendResults, Option<String>),
    Idle,
    LeaseLost,
}

impl<'a> Sender<'a> {
    pub fn new(outbox: &'a Outbox, settings: &'a OutboxSettings, publisher: Publisher) -> Self {
        let (held, held_at, deferred) = (BTreeMap::new(), Instant::now(), Deferred::new());
        Self { outbox, settings, publisher, limit: LEAST_ROWS, held, held_at, deferred }
    }

    /// Returns why some rows are being left out, if any are.
    pub fn why_rows_wait(&self) -> Option<String> {
        self.held.values().next().cloned().or_else(|| self.deferred.reason())
    }

    /// Sends the next batch. `sent` are the rows of the last, which may not be recorded yet.
    pub async fn send_next(
        &mut self,
        holder: &LeaseHolder,
        sent: &[(i64, String)],
    ) -> Result<Step> {
        if self.held_at.elapsed() > RECHECK_TOPICS {
            self.held.clear();
        }
        self.deferred.recheck(&mut self.publisher).await?;
        let limit = self.limit.min(self.settings.batch_size);
        self.limit = limit.div_ceil(SHRINKAGE);
        let held: Vec<&str> = self.held.keys().map(String::as_str).collect();
        let left_out = [sent, &self.deferred.rows];
        let rows =
            self.outbox.pending_rows(limit, &held, &left_out).await.context(DATABASE_OUTAGE)?;
        self.limit = (GROWTH * rows.len()).max(LEAST_ROWS).min(GROWTH * limit);
        if rows.is_empty() {
            return Ok(Step::Idle);
        }
        let mut aggregates = Vec::new();
        for aggregate in batch::by_aggregate(rows, self.settings) {
            if !aggregate.run.records.is_empty() && !self.held.contains_key(&aggregate.kind) {
                let error = self.publisher.check_topic(&aggregate.run.topic).await?;
                if let Some(cause) = self.note_error(&aggregate, error.as_ref()) {
                    return Ok(Step::Partial(SendResults::default(), Some(cause)));
                }
                if self.deferred.defer(&aggregate, &self.publisher) {
                    let overflow = self.deferred.reason().filter(|_| self.deferred.is_full());
                    self.note_error(&aggregate, overflow.map(SendError::Topic).as_ref());
                    continue;
                }
            }
            if !self.held.contains_key(&aggregate.kind) {
                aggregates.push(aggregate);
            }
        }
        if aggregates.is_empty() {
            return Ok(Step::Sent(SendResults::default()));
        }
        self.send(holder, sent, aggregates).await
    }

    async fn send(
        &mut self,
        holder: &LeaseHolder,
        sent: &[(i64, String)],
        mut aggregates: Vec<Aggregate>,
    ) -> Result<Step> {
        let mut ids: Vec<i64> = sent.iter().map(|(id, _)| *id).collect();
        ids.extend(aggregates.iter().flat_map(Aggregate::ids));
        if !self.outbox.set_in_flight(holder, &ids).await.context(DATABASE_OUTAGE)? {
            return Ok(Step::LeaseLost);
        }
        fail::fail_point!("relay_before_send");
        let mut runs: Vec<_> = aggregates.iter_mut().map(|aggregate| &mut aggregate.run).collect();
        self.publisher.send(&mut runs).await?;

        let (mut results, mut outage) = (SendResults::default(), None);
        for aggregate in aggregates {
            outage = self.note_error(&aggregate, aggregate.run.error.as_ref()).or(outage);
            aggregate.add_results(&mut results);
        }
        Ok(if results.is_partial { Step::Partial(results, outage) } else { Step::Sent(results) })
    }

    /// Holds back the aggregate's type if the error is its topic's. Returns the cause of an outage.
    fn note_error(&mut self, aggregate: &Aggregate, error: Option<&SendError>) -> Option<String> {
        match error? {
            SendError::Outage(cause) => return Some(cause.clone()),
            SendError::Topic(reason) => {
                self.held.insert(aggregate.kind.clone(), reason.clone());
                self.held_at = Instant::now();
            }
            SendError::Record(_) => {}
        }
        None
    }
}
