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
            OutboxEntry, OutboxRow, OutboxStorage, OutboxTable, PendingFilter, schema, statements,
            table::IDENTITY,
        },
        sql::{Query, Sql, quote},
    },
};

/// Picks the rows of `v` that are not published or failed. The `||` keeps the planner from going
/// through the whole backlog by the index on the status.
const OPEN_ROWS: &str =
    "<id> IN (SELECT id FROM v) AND <status> || '' IN (<pending>, 'PROCESSING')";

/// Returns the statements that create an outbox table and its indexes.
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
        let (payload, lists) = ("CAST(t.<payload> AS blob)", ["json_each($2)", "json_each($3)"]);
        let select = statements::select_pending(outbox, filter, payload, lists);
        self.run(select).await?.map(|row| OutboxRow::of(outbox, row))
    }

    async fn set_published(
        &mut self,
        outbox: &OutboxTable,
        rows: &[(i64, String)],
    ) -> Result<usize, DbError> {
        let is_sent = format!("{OPEN_ROWS} AND {IDENTITY} IN (SELECT sent FROM v)");
        statements::set_published(self, outbox, rows, &is_sent, "$1").await
    }

    async fn delete_published(
        &mut self,
        outbox: &OutboxTable,
        before: Timestamp,
        limit: usize,
    ) -> Result<usize, DbError> {
        let is_old = "coalesce(julianday(<published_at>) < julianday($1), julianday(<created_at>) < julianday($2))";
        Ok(self.run(statements::delete_published(outbox, is_old, before, limit)).await?.len())
    }

    async fn outbox_entries(
        &mut self,
        outbox: &OutboxTable,
        ids: &[String],
    ) -> Result<Vec<OutboxEntry>, DbError> {
        statements::read_entries(self, outbox, "t.<event_id>", "text", ids.to_vec()).await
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
