//! A batch's way through the table: read, marked `PROCESSING`, then settled.

use jiff::Timestamp;

use super::{Outbox, Term};
use crate::store::{
    db::{Dialect, Fault, Row, Session},
    values::Kind,
};

pub struct OutboxRow {
    pub id: i64,
    pub event_id: Option<String>,
    pub aggregate_type: String,
    pub aggregate_id: Option<String>,
    pub event_type: Option<String>,
    pub created_at: Option<Timestamp>,
    /// None if it is null, or if `size` is over [`Outbox::BATCH_BYTES`].
    pub payload: Option<Vec<u8>>,
    pub size: usize,
    /// It was left `PROCESSING`, so Kafka may have it already.
    pub in_doubt: bool,
}

/// What became of a batch. A row that is not named here stays `PROCESSING`.
#[derive(Default)]
pub struct Settlement {
    pub published: Vec<i64>,
    /// How many of those had been in doubt.
    pub republished: u64,
    /// Rows that never reached the producer.
    pub unsent: Vec<i64>,
    /// Each with its reason.
    pub failed: Vec<(i64, String)>,
}

/// The status as the planner cannot see it. With stale statistics it would otherwise go through
/// the whole backlog for each id.
const IS_OPEN: &str = "CAST(<status> AS text) || '' IN (<pending>, 'PROCESSING')";

impl Outbox {
    /// A batch ends with the row that takes its payloads past this.
    pub const BATCH_BYTES: usize = 16 << 20;

    /// The first rows that are not published, not of these types, and not behind a failed row.
    /// There is no cursor: a row that commits late is among the first the next time.
    pub async fn pending(&self, limit: usize, except: &[&str]) -> Result<Vec<OutboxRow>, Fault> {
        let (payload, types) = match (self.dialect(), self.kind(&self.settings.columns.payload)) {
            (Dialect::Sqlite, _) => ("CAST(t.<payload> AS blob)", "value FROM json_each($2)"),
            (_, Kind::Bytes) => ("t.<payload>", "json_array_elements_text($2::json)"),
            _ => ("convert_to(t.<payload>::text, 'UTF8')", "json_array_elements_text($2::json)"),
        };
        let select = self.sql(&format!(
            "SELECT CAST(id AS bigint), event_id, aggregate_type, aggregate_id, event_type, created_at,
                    CASE WHEN size <= {bytes} THEN payload END, size, in_doubt
             FROM (
                 SELECT *, CAST(coalesce(length(payload), 0) AS bigint) AS size, sum(length(payload))
                        OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) AS total
                 FROM (
                     SELECT t.<id> AS id, CAST(t.<event_id> AS text) AS event_id,
                            coalesce(CAST(t.<aggregate_type> AS text), '') AS aggregate_type,
                            CAST(t.<aggregate_id> AS text) AS aggregate_id,
                            CAST(t.<event_type> AS text) AS event_type,
                            CAST(t.<created_at> AS text) AS created_at,
                            {payload} AS payload, t.<status> = 'PROCESSING' AS in_doubt
                     FROM <table> t WHERE t.<status> IN (<pending>, 'PROCESSING')
                     AND coalesce(CAST(t.<aggregate_type> AS text), '') NOT IN (SELECT {types})
                     AND NOT EXISTS (
                         SELECT 1 FROM <table> f WHERE f.<status> = 'FAILED'
                         AND f.<aggregate_id> = t.<aggregate_id> AND f.<id> < t.<id>
                         AND coalesce(CAST(f.<aggregate_type> AS text), '')
                           = coalesce(CAST(t.<aggregate_type> AS text), '')
                     )
                     ORDER BY t.<id> LIMIT $1
                 ) head
             ) sized WHERE coalesce(total, 0) - size < {bytes} ORDER BY sized.id",
            bytes = Self::BATCH_BYTES
        ));
        let select = select.bind(limit as i64).bind(serde_json::json!(except).to_string());
        let mut session = self.session().await?;
        if self.dialect() == Dialect::Sqlite {
            return session.run(select).await?.iter().map(|row| self.row(row)).collect();
        }
        session.begin().await?;
        // A plan or statistics from before a backlog would have all of it sorted for each batch,
        // or scanned for each row.
        let by_index = "SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL enable_sort = off; \
                        SET LOCAL enable_seqscan = off";
        session.script(by_index).await?;
        let rows = session.run(select).await?;
        session.commit().await?;
        rows.into_iter().map(|row| self.row(&row)).collect()
    }

    fn row(&self, row: &Row) -> Result<OutboxRow, Fault> {
        Ok(OutboxRow {
            id: row.get(0)?,
            event_id: row.get(1)?,
            aggregate_type: row.get(2)?,
            aggregate_id: row.get(3)?,
            event_type: row.get(4)?,
            created_at: row.get::<Option<&str>>(5)?.and_then(|text| self.read_time(text)),
            payload: row.get(6)?,
            size: row.index(7)?,
            in_doubt: row.get(8)?,
        })
    }

    /// Marks rows that are about to be sent. Says whether the lease is still this term's.
    pub async fn claim(&self, term: &Term, ids: &[i64]) -> Result<bool, Fault> {
        let Some(mut session) = self.fenced(term).await? else { return Ok(false) };
        if self.mark(&mut session, "'PROCESSING'", ids).await? != ids.len() {
            session.rollback().await;
            return Err(Fault::outage(
                "rows of the outbox changed while the relay read them, or cannot be updated. Stop \
                 any other publisher of this table",
            ));
        }
        session.commit().await?;
        Ok(true)
    }

    /// Says whether the lease is still this term's. If not, nothing has changed.
    pub async fn settle(&self, term: &Term, settlement: &Settlement) -> Result<bool, Fault> {
        let Settlement { published, republished, unsent, failed } = settlement;
        let Some(mut session) = self.fenced(term).await? else { return Ok(false) };
        let column = &self.settings.columns.published_at;
        let publish = self.sql(&format!(
            "UPDATE <table> SET <status> = 'PUBLISHED', <published_at> = {}
             WHERE <id> IN (SELECT id FROM v) AND {IS_OPEN} RETURNING 1",
            self.cast(column, "$1")
        ));
        let publish = publish.bind(self.spell_time(column, Timestamp::now()));
        let published = session.run(publish.column("id", published.iter().copied())).await?.len();
        self.mark(&mut session, "<pending>", unsent).await?;

        let ids: Vec<i64> = failed.iter().map(|(id, _)| *id).collect();
        let newly_failed = self.mark(&mut session, "'FAILED'", &ids).await?;
        let explain = self.sql(
            "INSERT INTO <host>outbox_failure (outbox, row_id, reason, failed_at)
             SELECT $1, id, reason, $2 FROM v WHERE true ON CONFLICT (outbox, row_id)
             DO UPDATE SET reason = excluded.reason, failed_at = excluded.failed_at",
        );
        let explain = explain.bind(self.key()).bind(Timestamp::now()).column("id", ids);
        session.run(explain.column("reason", failed.iter().map(|(_, why)| &**why))).await?;

        // By the rows that changed, as this may be a second try after a commit that got no answer.
        let count = self.sql(
            "UPDATE <host>outbox_relay SET published = published + $2, republished = republished + $3,
             failed = failed + $4 WHERE outbox = $1",
        );
        let count = count.bind(self.key()).bind(published as i64);
        let count = count.bind((*republished as i64).min(published as i64));
        session.run(count.bind(newly_failed as i64)).await?;
        session.commit().await?;
        Ok(true)
    }

    async fn mark(
        &self,
        session: &mut Session<'_>,
        status: &str,
        ids: &[i64],
    ) -> Result<usize, Fault> {
        let update = self.sql(&format!(
            "UPDATE <table> SET <status> = {status}
             WHERE <id> IN (SELECT id FROM v) AND {IS_OPEN} RETURNING 1"
        ));
        Ok(session.run(update.column("id", ids.iter().copied())).await?.len())
    }
}
