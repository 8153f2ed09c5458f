//! Reading the rows that are to be published.

use jiff::Timestamp;

use super::{
    Outbox, json_list,
    marks::{IDENTITY, identity},
};
use crate::store::{
    db::{DbError, Dialect, Row},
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
    /// It is `PROCESSING`, so Kafka may have it already.
    pub in_doubt: bool,
}

impl Outbox {
    /// A batch ends with the row that takes its payloads past this.
    pub const BATCH_BYTES: usize = 16 << 20;

    /// The first rows that are not published or `left_out`, not of these types, and not behind a failed
    /// row. There is no cursor: a row that commits late is among the first the next time.
    pub async fn pending(
        &self,
        limit: usize,
        except: &[&str],
        left_out: &[&[(i64, String)]],
    ) -> Result<Vec<OutboxRow>, DbError> {
        let payload = match (self.dialect(), self.kind(&self.settings.columns.payload)) {
            (Dialect::Sqlite, _) => "CAST(t.<payload> AS blob)",
            (_, Kind::Bytes) => "t.<payload>",
            _ => "convert_to(t.<payload>::text, 'UTF8')",
        };
        let [types, identities] = ["$2", "$3"].map(|list| match self.dialect() {
            Dialect::Postgres => format!("json_array_elements_text({list}::json)"),
            Dialect::Sqlite => format!("json_each({list})"),
        });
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
                     AND {IDENTITY} NOT IN (SELECT value FROM {identities})
                     AND coalesce(CAST(t.<aggregate_type> AS text), '') NOT IN (SELECT value FROM {types})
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
        let left_out: Vec<String> = left_out.iter().copied().flatten().map(identity).collect();
        let select = select.bind(limit as i64).bind(json_list(except)).bind(json_list(&left_out));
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

    fn row(&self, row: &Row) -> Result<OutboxRow, DbError> {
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
}
