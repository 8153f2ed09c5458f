//! The outbox's operations that need PostgreSQL's clock, types or planner settings.

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use uuid::Uuid;

use super::{PgSession, tables::quoted_name};
use crate::{
    settings::OutboxSettings,
    store::{
        database::{DbError, Transactions},
        outbox::{
            OutboxEntry, OutboxRow, OutboxStorage, OutboxTable, PendingFilter, schema, statements,
            table::IDENTITY,
        },
        sql::{Query, Sql},
        values::Kind,
    },
};

/// Picks the rows of `v` that are not published or failed. The cast hides the status from the
/// planner, which with stale statistics would go through the whole backlog for each id.
const OPEN_ROWS: &str = "<id> = ANY (ARRAY(SELECT id FROM v))
    AND CAST(<status> AS text) || '' IN (<pending>, 'PROCESSING')";

/// Returns the statements that create an outbox table and its indexes.
pub fn schema(settings: &OutboxSettings) -> String {
    let zone = match settings.zone().iana_name() {
        Some(name) => format!("'{name}'"),
        None => {
            format!("interval '{} seconds'", settings.zone().to_offset(Timestamp::now()).seconds())
        }
    };
    let now = format!("now() AT TIME ZONE {zone}");
    schema::create_table(&quoted_name(&settings.table), "bigserial PRIMARY KEY", &now, settings)
}

#[async_trait]
impl OutboxStorage for PgSession {
    fn clock(&self, ahead: Duration) -> String {
        format!("clock_timestamp() + interval '{} seconds'", ahead.as_secs_f64())
    }

    fn open_rows(&self) -> &'static str {
        OPEN_ROWS
    }

    async fn pending_rows(
        &mut self,
        outbox: &OutboxTable,
        filter: &PendingFilter<'_>,
    ) -> Result<Vec<OutboxRow>, DbError> {
        let payload = match outbox.kind(&outbox.settings.columns.payload) {
            Kind::Bytes => "t.<payload>",
            _ => "convert_to(t.<payload>::text, 'UTF8')",
        };
        let lists = ["json_array_elements_text($2::json)", "json_array_elements_text($3::json)"];
        let select = statements::select_pending(outbox, filter, payload, lists);
        // With a plan or statistics from before a backlog, all of it would be sorted for each
        // batch, or scanned for each row.
        let by_index = "SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL enable_sort = off; \
                        SET LOCAL enable_seqscan = off";
        self.read_with(by_index, select).await?.map(|row| OutboxRow::of(outbox, row))
    }

    async fn begin_recording(&mut self, outbox: &OutboxTable) -> Result<(), DbError> {
        // A relay that freezes in the transaction must lose its locks along with its lease. And a
        // plan that was made while the table was empty must still find rows by their ids.
        let settings = format!(
            "SET LOCAL idle_in_transaction_session_timeout = {}; SET LOCAL enable_seqscan = off",
            outbox.settings.lease.as_millis()
        );
        self.begin().await?;
        self.script(&settings).await
    }

    async fn set_published(
        &mut self,
        outbox: &OutboxTable,
        rows: &[(i64, String)],
    ) -> Result<usize, DbError> {
        let time = time_type(outbox, &outbox.settings.columns.published_at);
        // `IS TRUE` keeps the planner from making a join of the list, so it builds a hash table.
        let is_sent = format!("{OPEN_ROWS} AND ({IDENTITY} IN (SELECT sent FROM v)) IS TRUE");
        let time = format!("(SELECT $1::{time})");
        statements::set_published(self, outbox, rows, &is_sent, &time).await
    }

    async fn delete_published(
        &mut self,
        outbox: &OutboxTable,
        before: Timestamp,
        limit: usize,
    ) -> Result<usize, DbError> {
        let columns = [&outbox.settings.columns.published_at, &outbox.settings.columns.created_at];
        let [published, created] = columns.map(|column| time_type(outbox, column));
        let is_old =
            format!("coalesce(<published_at> < $1::{published}, <created_at> < $2::{created})");
        self.change(statements::delete_published(outbox, &is_old, before, limit)).await
    }

    async fn outbox_entries(
        &mut self,
        outbox: &OutboxTable,
        ids: &[String],
    ) -> Result<Vec<OutboxEntry>, DbError> {
        // The ids take the column's type, so that its index applies.
        type Convert = fn(&String) -> Option<String>;
        let (column, sql_type, convert): (_, _, Convert) = match outbox
            .kind(&outbox.settings.columns.event_id)
        {
            Kind::Uuid => ("t.<event_id>", "uuid", |id| id.parse::<Uuid>().ok().map(String::from)),
            Kind::Integer { .. } => {
                ("t.<event_id>", "bigint", |id| Some(id.parse::<i64>().ok()?.to_string()))
            }
            Kind::Text { padded: true, .. } => ("t.<event_id>", "bpchar", |id| Some(id.clone())),
            _ => ("CAST(t.<event_id> AS text)", "text", |id| Some(id.clone())),
        };
        let ids: Vec<String> = ids.iter().filter_map(convert).collect();
        statements::read_entries(self, outbox, column, sql_type, ids).await
    }

    async fn missing_indexes(&mut self, outbox: &OutboxTable) -> Result<Option<String>, DbError> {
        let (table, settings) = (outbox.name(), &outbox.settings);
        let find = Query::new(
            "SELECT FROM pg_index WHERE indrelid = to_regclass($1) AND indisvalid
             AND strpos(split_part(pg_get_indexdef(indexrelid), ' USING ', 2), $2) > 0",
        );
        let is_missing =
            self.run(find.bind(table).bind(&*settings.columns.status)).await?.is_empty();
        Ok(is_missing.then(|| schema::create_indexes("CREATE INDEX CONCURRENTLY", table, settings)))
    }
}

fn time_type(outbox: &OutboxTable, column: &str) -> &'static str {
    if outbox.is_zoned(column) { "timestamptz" } else { "timestamp" }
}
