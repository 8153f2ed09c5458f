//! Reads for `semel status` and the page. None takes longer as the tables grow.

use jiff::Timestamp;
use serde::Serialize;

use super::{
    Store,
    db::{DbError, Dialect, Moment, Query, Row},
};
use crate::model::Message;

/// The events of a group that are stored now.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct FailedNow {
    pub waiting: usize,
    pub dead: usize,
    /// A count has stopped at [`Self::MOST`].
    pub capped: bool,
}

impl FailedNow {
    pub const MOST: usize = 10_000;
}

pub struct DeadLetter {
    /// What `semel dead` calls it.
    pub number: i64,
    pub claim_id: String,
    pub cause: String,
    /// As the page shows it.
    pub reason: String,
    pub failed_at: Timestamp,
}

impl Store {
    /// Runs a query for someone who is looking on. The transaction brings the server's time-outs,
    /// without which a page left open would pile up sessions behind a lock.
    pub(super) async fn look(&self, query: Query<'_>) -> Result<Vec<Row>, DbError> {
        // There a transaction would take the write lock.
        if self.pool.dialect() == Dialect::Sqlite {
            return self.run(query).await;
        }
        let mut session = self.pool.session().await?;
        session.begin().await?;
        let rows = session.run(query).await?;
        session.commit().await?;
        Ok(rows)
    }

    /// With the groups that have a position. It hops from group to group through an index, where
    /// `DISTINCT` would read every row.
    async fn groups_with_failed_events(&self) -> Result<Vec<String>, DbError> {
        let select = Query::host(
            "WITH RECURSIVE hop (name) AS (
                 SELECT (SELECT consumer_group FROM semel.failed_event ORDER BY 1 LIMIT 1)
                 UNION ALL
                 SELECT (SELECT consumer_group FROM semel.failed_event WHERE consumer_group > hop.name ORDER BY 1 LIMIT 1)
                 FROM hop WHERE name IS NOT NULL
             )
             SELECT name FROM hop WHERE name IS NOT NULL
             UNION SELECT consumer_group FROM semel.position ORDER BY 1"
        );
        self.look(select).await?.iter().map(|row| row.get(0)).collect()
    }

    /// For every group that has a position or a failed event.
    pub async fn failed_now(&self) -> Result<Vec<(String, FailedNow)>, DbError> {
        let groups = self.groups_with_failed_events().await?;
        let count = |status| {
            format!(
                "(SELECT count(*) FROM (SELECT 1 FROM semel.failed_event
                  WHERE consumer_group = v.name AND {}) counted)",
                newest(status, FailedNow::MOST + 1)
            )
        };
        let select =
            Query::host(format!("SELECT name, {}, {} FROM v", count("waiting"), count("dead")));
        let read = |row: &Row| {
            let counts = [row.index(1)?, row.index(2)?];
            let [waiting, dead] = counts.map(|count| count.min(FailedNow::MOST));
            Ok((row.get(0)?, FailedNow { waiting, dead, capped: counts != [waiting, dead] }))
        };
        self.look(select.column("name", groups)).await?.iter().map(read).collect()
    }

    /// The newest first.
    pub async fn dead_letters(
        &self,
        group: &str,
        limit: usize,
    ) -> Result<Vec<DeadLetter>, DbError> {
        let select = Query::host(format!(
            "SELECT claim_id, cause, substr(reason, 1, 400), failed_at, id, public_reason FROM semel.failed_event
             WHERE consumer_group = $1 AND {}",
            newest("dead", limit)
        ));
        let read = |row: &Row| {
            Ok(DeadLetter {
                number: row.get(4)?,
                claim_id: row.get(0)?,
                cause: row.get(1)?,
                reason: Message::stored(row.get(2)?, row.get(5)?).public().into(),
                failed_at: row.get::<Moment>(3)?.0,
            })
        };
        self.look(select.bind(group)).await?.iter().map(read).collect()
    }
}

/// Given `status = …`, the planner may walk the table by id in the hope of finding enough such rows,
/// and read all of it for a group that has few. Only the index on the status gives this order.
fn newest(status: &str, limit: usize) -> String {
    format!("status BETWEEN '{status}' AND '{status}' ORDER BY status DESC, id DESC LIMIT {limit}")
}
