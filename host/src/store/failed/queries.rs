//! Finding failed events, to run them again or to show them.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    Queue, Stored, delete, lock,
    records::{self, OTHERS},
    wake,
};
use crate::{
    model::Record,
    store::{
        Item, Store, claims,
        db::{DbError, Moment, Query, Row},
    },
};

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
    /// The most ids that SQLite takes in one statement, and so in one page.
    pub const MOST_BY_ID: usize = 1_000;
}

/// Picks failed events. What is None picks all.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub status: Option<&'static str>,
    pub group: Option<String>,
    pub id: Option<i64>,
    pub event_id: Option<String>,
    /// A part of the reason, in any letter case.
    pub reason: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// The highest id.
    pub up_to: Option<i64>,
}

impl Filter {
    /// The parameters are `$1` to `$8`. Leaving unused conditions out lets any plan use an index.
    fn condition(&self) -> String {
        let parts = [
            (self.status.is_some(), "status = $1"),
            (self.group.is_some(), "consumer_group = $2"),
            (self.id.is_some(), "id = $3"),
            (self.event_id.is_some(), "event_id = $4"),
            (self.reason.is_some(), "replace(lower(reason), lower($5), '') <> lower(reason)"),
            (self.since.is_some(), "failed_at >= $6"),
            (self.until.is_some(), "failed_at < $7"),
            (self.up_to.is_some(), "id <= $8"),
        ];
        parts
            .iter()
            .filter(|(used, _)| *used)
            .fold("true".to_owned(), |all, (_, part)| format!("{all} AND {part}"))
    }

    fn query(&self, sql: String) -> Query<'_> {
        Query::host(sql)
            .bind(self.status)
            .bind(self.group.as_deref())
            .bind(self.id)
            .bind(self.event_id.as_deref())
            .bind(self.reason.as_deref())
            .bind(self.since)
            .bind(self.until)
            .bind(self.up_to)
    }
}

impl Store {
    /// One page of the events with these ids that still wait, oldest first. Give at most
    /// [`FailedEvent::MOST_BY_ID`].
    pub async fn waiting_events(&self, ids: &[i64]) -> Result<Vec<FailedEvent>, DbError> {
        let rows = format!("id {} AND status <> 'dead'", self.pool.dialect().among_ids());
        let select = Query::host(page(&rows)).column("id", ids.iter().copied());
        self.read_by_index(select).await?.iter().map(failed_event).collect()
    }

    /// One page of the waiting events that this replay has stored, after the id `after`.
    pub async fn waiting_from_replay(
        &self,
        (group, run_id): (&str, &str),
        after: i64,
        limit: usize,
    ) -> Result<Vec<FailedEvent>, DbError> {
        let rows = format!(
            "consumer_group = $1 AND status = 'waiting' AND id > $3
             AND (SELECT run_id FROM semel.claim c WHERE c.consumer_group = $1 AND c.event_id = claim_id) = $2
             ORDER BY id LIMIT {limit}"
        );
        self.read_events(Query::host(page(&rows)).bind(group).bind(run_id).bind(after)).await
    }

    /// One page of events, oldest first. The next starts after the id of the last.
    pub async fn failed_events(
        &self,
        filter: &Filter,
        after: i64,
        limit: usize,
    ) -> Result<Vec<FailedEvent>, DbError> {
        let sql = page(&format!("{} AND id > $9 ORDER BY id LIMIT {limit}", filter.condition()));
        self.read_events(filter.query(sql).bind(after)).await
    }

    /// How many events there are of each group and status.
    pub async fn count_failed(
        &self,
        filter: &Filter,
    ) -> Result<Vec<(String, String, usize)>, DbError> {
        let sql = format!(
            "SELECT consumer_group, status, count(*) FROM semel.failed_event WHERE {} GROUP BY 1, 2 ORDER BY 1, 2",
            filter.condition()
        );
        let rows = self.run(filter.query(sql)).await?;
        rows.iter().map(|row| Ok((row.get(0)?, row.get(1)?, row.index(2)?))).collect()
    }

    /// The highest id of any failed event.
    pub async fn newest_failed(&self) -> Result<i64, DbError> {
        self.pool
            .session()
            .await?
            .one(Query::host("SELECT coalesce(max(id), 0) FROM semel.failed_event"))
            .await?
            .get(0)
    }

    /// Drops events of one group for good. Their ids stay claimed, so a redelivery is a duplicate.
    pub async fn discard(&self, group: &str, events: &[FailedEvent]) -> Result<usize, DbError> {
        let mut session = self.pool.session().await?;
        session.begin().await?;
        let locked = lock(&mut session, events.iter().map(|event| event.stored)).await?;
        delete(&mut session, locked.keys().copied().collect()).await?;
        let discarded: Vec<_> = locked.values().map(|claim| (&**claim, "discarded")).collect();
        claims::mark(&mut session, group, &discarded).await?;
        let keys = events.iter().filter_map(|event| event.record.key.as_deref());
        wake(&mut session, group, &keys.map(|key| Queue::Key(Item::hash(key))).collect()).await?;
        session.commit().await?;
        Ok(locked.len())
    }

    async fn read_events(&self, query: Query<'_>) -> Result<Vec<FailedEvent>, DbError> {
        self.run(query).await?.iter().map(failed_event).collect()
    }
}

fn page(rows: &str) -> String {
    records::page(
        "id, attempts, failed_at, expires_at, consumer_group, event_id, status, cause, reason, plugin_version, aggregate_id",
        &format!("SELECT * FROM semel.failed_event WHERE {rows}"),
    )
}

fn failed_event(row: &Row) -> Result<FailedEvent, DbError> {
    let stored = Stored {
        id: row.get(OTHERS)?,
        attempts: row.get(OTHERS + 1)?,
        failed_at: row.get::<Moment>(OTHERS + 2)?.0,
        expires_at: row.get::<Option<Moment>>(OTHERS + 3)?.map(|moment| moment.0),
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
