//! Rows that can never be sent as they are, and what an operator does with them.

use jiff::Timestamp;
use serde::Serialize;

use super::Outbox;
use crate::store::db::{DbError, Moment, Row};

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

impl Outbox {
    /// The oldest first.
    pub async fn failed(&self, limit: usize) -> Result<Vec<FailedRow>, DbError> {
        let select = self.sql(
            "SELECT CAST(t.<id> AS bigint), CAST(t.<event_id> AS text), CAST(t.<aggregate_type> AS text),
                    CAST(t.<aggregate_id> AS text), f.reason, f.failed_at
             FROM <table> t LEFT JOIN <host>outbox_failure f ON f.outbox = $1 AND f.row_id = t.<id>
             WHERE t.<status> = 'FAILED' ORDER BY t.<id> LIMIT $2",
        );
        let read = |row: &Row| {
            Ok(FailedRow {
                id: row.get(0)?,
                event_id: row.get(1)?,
                aggregate_type: row.get(2)?,
                aggregate_id: row.get(3)?,
                reason: row.get(4)?,
                failed_at: row.get::<Option<Moment>>(5)?.map(|moment| moment.0),
            })
        };
        self.store.run(select.bind(self.key()).bind(limit as i64)).await?.iter().map(read).collect()
    }

    /// Makes these failed rows pending again, or all if `ids` is None. Gives the ids that it found.
    pub async fn retry(&self, ids: Option<&[i64]>) -> Result<Vec<i64>, DbError> {
        self.resolve("UPDATE <table> SET <status> = <pending>", ids).await
    }

    /// Like [`Self::retry`], but deletes them.
    pub async fn discard(&self, ids: Option<&[i64]>) -> Result<Vec<i64>, DbError> {
        self.resolve("DELETE FROM <table>", ids).await
    }

    async fn resolve(&self, action: &str, ids: Option<&[i64]>) -> Result<Vec<i64>, DbError> {
        let chosen = if ids.is_some() { "AND <id> IN (SELECT id FROM v)" } else { "" };
        let mut change = self.sql(&format!(
            "{action} WHERE <status> = 'FAILED' {chosen} RETURNING CAST(<id> AS bigint)"
        ));
        if let Some(ids) = ids {
            change = change.column("id", ids.iter().copied());
        }
        let mut session = self.session().await?;
        session.begin().await?;
        let found = session.run(change).await?;
        let found = found.iter().map(|row| row.get(0)).collect::<Result<Vec<i64>, _>>()?;
        let forget = self.sql(
            "DELETE FROM <host>outbox_failure WHERE outbox = $1 AND row_id IN (SELECT id FROM v)",
        );
        session.run(forget.bind(self.key()).column("id", found.iter().copied())).await?;
        session.commit().await?;
        Ok(found)
    }
}
