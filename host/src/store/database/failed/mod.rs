//! Waiting events and dead letters, which are kept with their raw records. A batch stores them as
//! [`Failed`], and they come back as [`FailedEvent`]. Start with the trait [`FailedEvents`].

mod filter;
mod new;

use std::sync::Arc;

use async_trait::async_trait;
use foldhash::HashMap;
use jiff::Timestamp;

pub use filter::Filter;
pub use new::Failed;

use super::{
    DbError, Guard, Queue, Retries, Transactions,
    records::{self, OTHERS},
};
use crate::{
    model::{Position, Record},
    store::{
        GroupContext, Item,
        sql::{Query, Row, Sql},
    },
};

/// A waiting event or a dead letter, as it is stored.
#[derive(Clone, Debug)]
pub struct FailedEvent {
    pub stored: Stored,
    pub group: String,
    pub event_id: Option<String>,
    pub status: String,
    pub cause: String,
    pub reason: String,
    pub plugin_version: String,
    pub aggregate_id: Option<String>,
    pub record: Arc<Record>,
}

impl FailedEvent {
    /// The most ids that every database takes in one statement, and so in one page.
    pub const MOST_BY_ID: usize = 1_000;
}

/// Which row an event was read from, and what that row says of its earlier runs.
#[derive(Clone, Copy, Debug)]
pub struct Stored {
    pub id: i64,
    pub attempts: i64,
    pub failed_at: Timestamp,
    pub expires_at: Option<Timestamp>,
}

impl Stored {
    /// Whether the event is dead or held. With `hold_key`, later events of its key wait behind it.
    pub fn holds_key(&self) -> bool {
        self.expires_at.is_none()
    }
}

/// The operations on failed events. A page holds about 8 MiB of records at most, oldest first.
#[async_trait]
pub trait FailedEvents: Transactions + Guard + Retries {
    /// Stores the events. One that fails again keeps its row, and so its order in its queues.
    async fn store_failed(
        &mut self,
        context: &GroupContext<'_>,
        failed: &[Failed<'_>],
    ) -> Result<(), DbError> {
        let (again, first): (Vec<_>, Vec<_>) =
            failed.iter().partition(|failed| failed.item.stored().is_some());
        let now = Timestamp::now();
        if !again.is_empty() {
            self.run(new::update(context, &again, now)).await?;
        }
        if !first.is_empty() {
            self.run(new::insert(context, &first, now)).await?;
        }
        Ok(())
    }

    /// Locks the rows that are still as they were read, and returns the claimed id of each by the
    /// row's id. Another host has dealt with the rest.
    async fn lock_failed(&mut self, stored: &[Stored]) -> Result<HashMap<i64, String>, DbError> {
        let select = "SELECT id, attempts, claim_id, failed_at FROM semel.failed_event
                      WHERE id IN (SELECT id FROM v) ORDER BY id FOR UPDATE";
        unchanged_rows(self, select, stored).await
    }

    /// Deletes rows that [`Self::lock_failed`] has returned.
    async fn delete_failed(&mut self, ids: Vec<i64>) -> Result<(), DbError> {
        let delete = Query::host("DELETE FROM semel.failed_event WHERE id IN (SELECT id FROM v)");
        self.run(delete.column("id", ids)).await.map(drop)
    }

    /// Drops events of one group for good, in one transaction, and returns how many. Their ids stay
    /// claimed, so a redelivery is a duplicate.
    async fn discard(&mut self, group: &str, events: &[FailedEvent]) -> Result<usize, DbError> {
        let stored: Vec<_> = events.iter().map(|event| event.stored).collect();
        let keys = events.iter().filter_map(|event| event.record.key.as_deref());
        let queues = keys.map(|key| Queue::Key(Item::hash(key))).collect();
        self.begin().await?;
        let locked = self.lock_failed(&stored).await?;
        self.delete_failed(locked.keys().copied().collect()).await?;
        let discarded: Vec<_> = locked.values().map(|claim| (&**claim, "discarded")).collect();
        self.set_outcomes(group, &discarded).await?;
        self.wake(group, &queues).await?;
        self.commit().await?;
        Ok(locked.len())
    }

    /// Returns one page of the events that the filter picks, after the id `after`.
    async fn failed_events(
        &mut self,
        filter: &Filter,
        after: i64,
        limit: usize,
    ) -> Result<Vec<FailedEvent>, DbError> {
        let sql = page(&format!("{} AND id > $11 ORDER BY id LIMIT {limit}", filter.condition()));
        self.run(filter.query(sql).bind(after)).await?.map(read_event)
    }

    /// Returns one page of the events with these ids that still wait. Give at most
    /// [`FailedEvent::MOST_BY_ID`].
    async fn waiting_events(&mut self, ids: &[i64]) -> Result<Vec<FailedEvent>, DbError> {
        let select = Query::host(page("id IN (SELECT id FROM v) AND status <> 'dead'"));
        self.read_by_index(select.column("id", ids.iter().copied())).await?.map(read_event)
    }

    /// Returns one page of the waiting events that a replay has stored, after the id `after`. `run`
    /// is the replay's group and id.
    async fn waiting_from_replay(
        &mut self,
        run: (&str, &str),
        after: i64,
        limit: usize,
    ) -> Result<Vec<FailedEvent>, DbError> {
        let select = Query::host(page(&format!(
            "consumer_group = $1 AND status = 'waiting' AND id > $3
             AND (SELECT run_id FROM semel.claim c WHERE c.consumer_group = $1 AND c.event_id = claim_id) = $2
             ORDER BY id LIMIT {limit}"
        )));
        self.run(select.bind(run.0).bind(run.1).bind(after)).await?.map(read_event)
    }

    /// Counts the events that the filter picks, by group and status.
    async fn count_failed(
        &mut self,
        filter: &Filter,
    ) -> Result<Vec<(String, String, usize)>, DbError> {
        let sql = format!(
            "SELECT consumer_group, status, count(*) FROM semel.failed_event WHERE {} GROUP BY 1, 2 ORDER BY 1, 2",
            filter.condition()
        );
        self.run(filter.query(sql)).await?.map(|row| Ok((row.get(0)?, row.get(1)?, row.index(2)?)))
    }

    /// Whether the group has a failed event that comes before this position in its topic.
    async fn has_failed_before(
        &mut self,
        group: &str,
        position: &Position,
    ) -> Result<bool, DbError> {
        let select = Query::host(
            "SELECT 1 FROM semel.failed_event
             WHERE consumer_group = $1 AND topic = $2 AND record_offset < $3 LIMIT 1",
        );
        let select = select.bind(group).bind(&*position.topic).bind(position.cursor.to_raw());
        Ok(!self.run(select).await?.is_empty())
    }

    /// Returns the highest id of any failed event, or 0.
    async fn newest_failed(&mut self) -> Result<i64, DbError> {
        self.one(Query::host("SELECT coalesce(max(id), 0) FROM semel.failed_event")).await?.get(0)
    }
}

/// Runs the `select` of [`FailedEvents::lock_failed`], and keeps the rows that have not changed. A
/// restored database gives its ids out again, so a row is also known by when it first failed.
pub async fn unchanged_rows(
    session: &mut (impl Sql + ?Sized),
    select: &str,
    stored: &[Stored],
) -> Result<HashMap<i64, String>, DbError> {
    let read: HashMap<_, _> =
        stored.iter().map(|it| (it.id, (it.attempts, it.failed_at))).collect();
    let mut claims = HashMap::default();
    for row in session.run(Query::host(select).column("id", read.keys().copied())).await?.iter() {
        let id = row.get(0)?;
        if read[&id] == (row.get(1)?, row.get(3)?) {
            claims.insert(id, row.get(2)?);
        }
    }
    Ok(claims)
}

/// A query for one page of the events that meet the condition, for [`read_event`].
fn page(condition: &str) -> String {
    records::page(
        "id, attempts, failed_at, expires_at, consumer_group, event_id, status, cause, reason, plugin_version, aggregate_id",
        &format!("SELECT * FROM semel.failed_event WHERE {condition}"),
    )
}

fn read_event(row: &Row) -> Result<FailedEvent, DbError> {
    let stored = Stored {
        id: row.get(OTHERS)?,
        attempts: row.get(OTHERS + 1)?,
        failed_at: row.get(OTHERS + 2)?,
        expires_at: row.get(OTHERS + 3)?,
    };
    Ok(FailedEvent {
        stored,
        group: row.get(OTHERS + 4)?,
        event_id: row.get(OTHERS + 5)?,
        status: row.get(OTHERS + 6)?,
        cause: row.get(OTHERS + 7)?,
        reason: row.get(OTHERS + 8)?,
        plugin_version: row.get(OTHERS + 9)?,
        aggregate_id: row.get(OTHERS + 10)?,
        record: Arc::new(records::read(row)?),
    })
}
