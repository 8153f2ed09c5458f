//! Finding failed events, to run them again or to show them.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Stored, headers_from_json};
use crate::{
    model::{Position, Record},
    store::{
        Store, claims,
        db::{Fault, Moment, Query, Row},
    },
};

/// The most that one page of events holds, besides its first record.
const PAGE_BYTES: i64 = 8 << 20;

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
    /// The oldest waiting events whose time has come.
    pub async fn due_events(
        &self,
        group: &str,
        hold_key: bool,
        limit: usize,
    ) -> Result<Vec<FailedEvent>, Fault> {
        let released = if hold_key {
            "NOT EXISTS (SELECT 1 FROM semel.failed_event d
                WHERE d.consumer_group = $1 AND d.key_hash = f.key_hash AND d.status = 'dead' AND d.id < f.id)"
        } else {
            "true"
        };
        let due = format!(
            "consumer_group = $1 AND status = 'waiting' AND (retry_at <= $2 OR cause = 'held' AND {released})"
        );
        self.read_events(Query::host(page(&due, limit)).bind(group).bind(Timestamp::now())).await
    }

    /// One page of events, oldest first. The next starts after the id of the last.
    pub async fn failed_events(
        &self,
        filter: &Filter,
        after: i64,
        limit: usize,
    ) -> Result<Vec<FailedEvent>, Fault> {
        let sql = page(&format!("{} AND id > $9", filter.condition()), limit);
        self.read_events(filter.query(sql).bind(after)).await
    }

    /// How many events there are of each group and status.
    pub async fn count_failed(
        &self,
        filter: &Filter,
    ) -> Result<Vec<(String, String, usize)>, Fault> {
        let sql = format!(
            "SELECT consumer_group, status, count(*) FROM semel.failed_event WHERE {} GROUP BY 1, 2 ORDER BY 1, 2",
            filter.condition()
        );
        let rows = self.run(filter.query(sql)).await?;
        rows.iter().map(|row| Ok((row.get(0)?, row.get(1)?, row.index(2)?))).collect()
    }

    /// The highest id of any failed event.
    pub async fn newest_failed(&self) -> Result<i64, Fault> {
        self.pool
            .session()
            .await?
            .one(Query::host("SELECT coalesce(max(id), 0) FROM semel.failed_event"))
            .await?
            .get(0)
    }

    /// Drops events of one group for good. Their ids stay claimed, so a redelivery is a duplicate.
    pub async fn discard(&self, group: &str, events: &[FailedEvent]) -> Result<usize, Fault> {
        let mut session = self.pool.session().await?;
        session.begin().await?;
        let rows =
            super::lifecycle::remove(&mut session, events.iter().map(|event| event.stored)).await?;
        let discarded = rows
            .iter()
            .map(|row| Ok((row.get(1)?, "discarded")))
            .collect::<Result<Vec<_>, Fault>>()?;
        claims::mark(&mut session, group, &discarded).await?;
        session.commit().await?;
        Ok(rows.len())
    }

    async fn read_events(&self, query: Query<'_>) -> Result<Vec<FailedEvent>, Fault> {
        self.run(query).await?.iter().map(failed_event).collect()
    }
}

fn page(condition: &str, limit: usize) -> String {
    format!(
        "SELECT id, attempts, failed_at, expires_at, consumer_group, event_id, status, cause, reason, plugin_version,
                aggregate_id, topic, record_partition, record_offset, record_time, record_key, record_value, record_headers
         FROM (SELECT *, sum(record_size) OVER (ORDER BY id) - record_size AS bytes_before
               FROM (SELECT * FROM semel.failed_event f WHERE {condition} ORDER BY id LIMIT {limit}) oldest) sized
         WHERE bytes_before < {PAGE_BYTES} ORDER BY id"
    )
}

fn failed_event(row: &Row) -> Result<FailedEvent, Fault> {
    let stored = Stored {
        id: row.get(0)?,
        attempts: row.get(1)?,
        failed_at: row.get::<Moment>(2)?.0,
        expires_at: row.get::<Option<Moment>>(3)?.map(|moment| moment.0),
    };
    let position = Position {
        topic: row.get::<&str>(11)?.into(),
        partition: row.get::<i64>(12)? as i32,
        offset: row.get(13)?,
    };
    let headers = headers_from_json(row.get(17)?).map_err(|error| {
        Fault::outage(format!("`record_headers` of failed event {} is damaged: {error}", stored.id))
    })?;
    Ok(FailedEvent {
        stored,
        group: row.get(4)?,
        event_id: row.get(5)?,
        status: row.get(6)?,
        cause: row.get(7)?,
        reason: row.get(8)?,
        plugin_version: row.get(9)?,
        aggregate_id: row.get(10)?,
        record: Arc::new(Record {
            position,
            timestamp: row.get(14)?,
            key: row.get(15)?,
            value: row.get(16)?,
            headers,
        }),
    })
}
