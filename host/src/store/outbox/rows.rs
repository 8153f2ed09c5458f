//! What the outbox's operations take and return.

use jiff::Timestamp;
use serde::Serialize;

use super::OutboxTable;
use crate::{
    model::report::OutboxCounts,
    store::{database::DbError, sql::Row},
};

/// The id under which a relay holds the lease. It takes a new one each time it has lost the lease.
pub struct LeaseHolder(pub(super) String);

impl LeaseHolder {
    pub fn fresh() -> Self {
        Self(uuid::Uuid::new_v4().to_string())
    }
}

/// A row that is to be published.
pub struct OutboxRow {
    pub id: i64,
    pub event_id: Option<String>,
    pub aggregate_type: String,
    pub aggregate_id: Option<String>,
    pub event_type: Option<String>,
    pub created_at: Option<Timestamp>,
    /// None if it is null, or if `size` is over [`Outbox::BATCH_BYTES`](super::Outbox::BATCH_BYTES).
    pub payload: Option<Vec<u8>>,
    pub size: usize,
    /// Its status is `PROCESSING`: it was sent before, and Kafka may have it already.
    pub unconfirmed: bool,
}

impl OutboxRow {
    /// Reads a row that has the fields in their order.
    pub(in crate::store) fn of(outbox: &OutboxTable, row: &Row) -> Result<Self, DbError> {
        Ok(Self {
            id: row.get(0)?,
            event_id: row.get(1)?,
            aggregate_type: row.get(2)?,
            aggregate_id: row.get(3)?,
            event_type: row.get(4)?,
            created_at: outbox.parse_time(row.get(5)?),
            payload: row.get(6)?,
            size: row.index(7)?,
            unconfirmed: row.get(8)?,
        })
    }
}

/// What became of a batch of rows. A row that is not named here never reached the producer.
#[derive(Default)]
pub struct SendResults {
    /// The id and the event id of each row that Kafka acknowledged.
    pub published: Vec<(i64, String)>,
    /// How many of those had been sent before without an acknowledgement.
    pub republished: u64,
    /// The rows that were sent and never acknowledged.
    pub unconfirmed: Vec<i64>,
    /// The id of each row that can never be sent as it is, with the reason.
    pub failed: Vec<(i64, String)>,
    /// Not every row was published, so the next batch can be chosen only once this is recorded.
    pub is_partial: bool,
}

/// A row that can never be sent as it is, until an operator retries or discards it.
#[derive(Serialize)]
pub struct FailedRow {
    pub id: i64,
    pub event_id: Option<String>,
    pub aggregate_type: Option<String>,
    pub aggregate_id: Option<String>,
    /// None if something other than semel failed the row.
    pub reason: Option<String>,
    pub failed_at: Option<Timestamp>,
}

/// An event's row in the outbox, without its payload.
#[derive(Debug, Serialize)]
pub struct OutboxEntry {
    pub table: String,
    pub id: i64,
    pub event_id: String,
    pub status: Option<String>,
    pub aggregate_type: Option<String>,
    pub event_type: Option<String>,
    pub created_at: Option<Timestamp>,
    pub published_at: Option<Timestamp>,
    /// Why it is `FAILED`.
    pub reason: Option<String>,
}

/// How an outbox is doing, whether or not a relay runs.
#[derive(Clone, Debug, Serialize)]
pub struct OutboxStatus {
    pub table: String,
    /// Whether a relay holds the lease.
    pub leased: bool,
    /// How many rows are pending or `PROCESSING`, including those behind a failed row.
    pub backlog: u64,
    /// The age of the oldest of them.
    pub backlog_age_seconds: Option<f64>,
    pub failed_now: u64,
    /// The counts of all relays that have ever published it.
    pub counts: OutboxCounts,
}

impl OutboxStatus {
    /// Reads the backlog's size and oldest time, the number of failed rows, the relays' four
    /// counts, and whether the lease is held.
    pub(super) fn of(outbox: &OutboxTable, row: &Row) -> Result<Self, DbError> {
        let count = |column| row.get::<Option<i64>>(column).map(|n| n.unwrap_or(0) as u64);
        let age = |since| Timestamp::now().duration_since(since).as_millis().max(0) as f64 / 1e3;
        Ok(Self {
            table: outbox.settings.table.clone(),
            leased: row.get::<Option<bool>>(7)?.unwrap_or(false),
            backlog: count(0)?,
            backlog_age_seconds: outbox.parse_time(row.get(1)?).map(age),
            failed_now: count(2)?,
            counts: OutboxCounts {
                published: count(3)?,
                republished: count(4)?,
                producer_retries: count(5)?,
                failed: count(6)?,
            },
        })
    }
}
