//! The outbox's operations that need SQLite's clock, JSON or date functions.

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;

use super::SqliteSession;
use crate::{
    settings::OutboxSettings,
    store::{
        database::DbError,
        outbox::{
            Outbox, OutboxEntry, OutboxRow, OutboxStorage, OutboxTable, PendingFilter, publish,
            schema, table::IDENTITY,
        },
        sql::{Query, Sql, quote},
    },
};

/// Picks the rows of `v` that are not published or failed. The `||` keeps the planner from going
/// through the whole backlog by the index on the status.
const OPEN_ROWS: &str =
    "<id> IN (SELECT id FROM v) AND <status> || '' IN (<pending>, 'PROCESSING')";

pub fn schema(settings: &OutboxSettings) -> String {
    let (id, now) = ("integer PRIMARY KEY AUTOINCREMENT", "strftime('%Y-%m-%dT%H:%M:%fZ')");
    schema::create_table(&quote(&settings.table), id, now, settings)
}

#[async_trait]
impl OutboxStorage for SqliteSession {
    fn clock(&self, ahead: Duration) -> String {
        format!("strftime('%Y-%m-%dT%H:%M:%f000Z', 'now', '+{} seconds')", ahead.as_secs_f64())
    }

    fn open_rows(&self) -> &'static str {
        OPEN_ROWS
    }

    async fn pending_rows(
        &mut self,
        outbox: &OutboxTable,
        filter: &PendingFilter<'_>,
    ) -> Result<Vec<OutboxRow>, DbError> {
        let select = outbox.query(&format!(
            "WITH head (id, event_id, aggregate_type, aggregate_id, event_type, created_at, payload, unconfirmed) AS (
                 SELECT t.<id>, CAST(t.<event_id> AS text), coalesce(CAST(t.<aggregate_type> AS text), ''),
                        CAST(t.<aggregate_id> AS text), CAST(t.<event_type> AS text), CAST(t.<created_at> AS text),
                        CAST(t.<payload> AS blob), t.<status> = 'PROCESSING'
                 FROM <table> t WHERE t.<status> IN (<pending>, 'PROCESSING')
                 AND {IDENTITY} NOT IN (SELECT value FROM json_each($3))
                 AND coalesce(CAST(t.<aggregate_type> AS text), '') NOT IN (SELECT value FROM json_each($2))
                 AND NOT EXISTS (
                     SELECT 1 FROM <table> f WHERE f.<status> = 'FAILED' AND f.<aggregate_id> = t.<aggregate_id> AND f.<id> < t.<id>
                     AND coalesce(CAST(f.<aggregate_type> AS text), '') = coalesce(CAST(t.<aggregate_type> AS text), '')
                 )
                 ORDER BY t.<id> LIMIT $1
             )
             SELECT CAST(id AS bigint), event_id, aggregate_type, aggregate_id, event_type, created_at,
                    iif(size <= {bytes}, payload, NULL), size, unconfirmed
             FROM (SELECT *, coalesce(length(payload), 0) AS size,
                          sum(length(payload)) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) AS total FROM head)
             WHERE coalesce(total, 0) - size < {bytes} ORDER BY id",
            bytes = Outbox::BATCH_BYTES
        ));
        self.run(filter.bind(select)).await?.map(|row| OutboxRow::of(outbox, row))
    }

    async fn set_published(
        &mut self,
        outbox: &OutboxTable,
        rows: &[(i64, String)],
    ) -> Result<usize, DbError> {
        let sent = format!("{OPEN_ROWS} AND {IDENTITY} IN (SELECT sent FROM v)");
        let update = format!(
            "UPDATE <table> AS t SET <status> = 'PUBLISHED', <published_at> = $1 WHERE {sent}"
        );
        let left = format!("SELECT 1 FROM <table> t WHERE {sent} LIMIT 1");
        publish(self, outbox, [update, left], rows).await
    }

    async fn delete_published(
        &mut self,
        outbox: &OutboxTable,
        before: Timestamp,
        limit: usize,
    ) -> Result<usize, DbError> {
        let delete = outbox.query(
            "DELETE FROM <table> WHERE <id> IN (
                 SELECT <id> FROM <table> WHERE <status> = 'PUBLISHED'
                 AND coalesce(julianday(<published_at>) < julianday($1), julianday(<created_at>) < julianday($2))
                 ORDER BY <id> LIMIT $3
             ) AND <status> = 'PUBLISHED' RETURNING 1",
        );
        let columns = [&outbox.settings.columns.published_at, &outbox.settings.columns.created_at];
        let [published, created] = columns.map(|column| outbox.format_time(column, before));
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        Ok(self.run(delete.bind(published).bind(created).bind(limit)).await?.len())
    }

    async fn outbox_entries(
        &mut self,
        outbox: &OutboxTable,
        ids: &[String],
    ) -> Result<Vec<OutboxEntry>, DbError> {
        let wanted: Vec<_> = (2..ids.len() + 2).map(|n| format!("CAST(${n} AS text)")).collect();
        let (columns, wanted, most) = (OutboxEntry::COLUMNS, wanted.join(", "), OutboxEntry::MOST);
        let select = format!(
            "SELECT {columns} FROM <table> t WHERE t.<event_id> IN ({wanted}) LIMIT {most}"
        );
        let select =
            ids.iter().cloned().fold(outbox.query(&select).bind(outbox.name()), Query::bind);
        self.run(select).await?.map(|row| OutboxEntry::of(outbox, row))
    }

    async fn missing_indexes(&mut self, outbox: &OutboxTable) -> Result<Option<String>, DbError> {
        let settings = &outbox.settings;
        let find =
            "SELECT 1 FROM sqlite_schema WHERE type = 'index' AND tbl_name = $1 AND instr(sql, $2)";
        let find = Query::new(find).bind(&*settings.table).bind(&*settings.columns.status);
        let create = || schema::create_indexes("CREATE INDEX", &quote(&settings.table), settings);
        Ok(self.run(find).await?.is_empty().then(create))
    }
}
