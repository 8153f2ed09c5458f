//! Finding the waiting events that are due. Each query reads a fixed number of rows through an index.

use jiff::Timestamp;

use super::queues::any_waiting;
use crate::store::{
    Store,
    db::{DbError, Dialect, Query, Row},
};

/// Among how many of the events that came due last the youngest are looked for.
const LATELY_DUE: usize = 1_000;
/// How many record keys one step of the walk looks at.
const KEYS_WALKED: usize = 100;

/// A waiting event that is to be run again, with the hashes of its queues.
#[derive(Clone, Copy, Debug)]
pub struct Due {
    pub id: i64,
    pub key: Option<i64>,
    pub row: Option<i64>,
}

impl Due {
    fn of(row: &Row) -> Result<Self, DbError> {
        Ok(Self { id: row.get(0)?, key: row.get(1)?, row: row.get(2)? })
    }
}

impl Store {
    /// Runs a query whose order an index gives. Until the table is next analysed, the planner takes
    /// a burst of waiting events for a few, and would read and sort them all.
    pub(super) async fn read_by_index(&self, query: Query<'_>) -> Result<Vec<Row>, DbError> {
        if self.pool.dialect() == Dialect::Sqlite {
            return self.run(query).await;
        }
        let mut session = self.pool.session().await?;
        session.begin().await?;
        session.script("SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off").await?;
        let rows = session.run(query).await?;
        session.commit().await?;
        Ok(rows)
    }

    pub async fn has_waiting(&self, group: &str) -> Result<bool, DbError> {
        Ok(!self.run(any_waiting(group)).await?.is_empty())
    }

    /// The events that were woken first.
    pub async fn woken(&self, group: &str, limit: usize) -> Result<Vec<Due>, DbError> {
        let select = Query::host(format!(
            "SELECT id, key_hash, row_hash FROM semel.failed_event
             WHERE consumer_group = $1 AND woken_at IS NOT NULL ORDER BY woken_at LIMIT {limit}"
        ));
        self.read_by_index(select.bind(group)).await?.iter().map(Due::of).collect()
    }

    /// Of the events whose delay has passed, the `limit` that have been due for longest, so that
    /// each has its turn, and the `limit` youngest, which are the likeliest to apply.
    pub async fn overdue(&self, group: &str, limit: usize) -> Result<Vec<Due>, DbError> {
        let due = "SELECT id, key_hash, row_hash FROM semel.failed_event
                   WHERE consumer_group = $1 AND retry_at <= $2 ORDER BY retry_at";
        let select = Query::host(format!(
            "SELECT * FROM ({due} LIMIT {limit}) longest
             UNION SELECT * FROM (SELECT * FROM ({due} DESC LIMIT {LATELY_DUE}) lately ORDER BY id DESC LIMIT {limit}) youngest"
        ));
        self.read_by_index(select.bind(group).bind(Timestamp::now()))
            .await?
            .iter()
            .map(Due::of)
            .collect()
    }

    /// One step of a walk over the record keys that have waiting events, on which a key with many
    /// counts for no more than a key with one. Gives up to `limit` events that are the oldest of
    /// their key and due, and the hash that the next step starts `from`.
    ///
    /// It also finds held events that nothing has woken, as after a dead letter was deleted in SQL.
    pub async fn walk_keys(
        &self,
        group: &str,
        hold_key: bool,
        from: i64,
        limit: usize,
    ) -> Result<(Vec<Due>, i64), DbError> {
        let first = |condition| {
            format!(
                "SELECT id FROM semel.failed_event WHERE consumer_group = $1 AND status = 'waiting'
                 AND key_hash {condition} ORDER BY key_hash, id LIMIT 1"
            )
        };
        let is_released = match hold_key {
            true => format!("f.id = ({})", super::holds::oldest_holding("f.key_hash", "true")),
            false => "true".into(),
        };
        let select = Query::host(format!(
            "WITH RECURSIVE hop (n, id, key_hash, row_hash, is_due) AS (
                 SELECT 1, {columns} FROM semel.failed_event f WHERE f.id = ({})
                 UNION ALL
                 SELECT n + 1, {columns} FROM hop CROSS JOIN semel.failed_event f WHERE f.id = ({}) AND n < {KEYS_WALKED}
             )
             SELECT id, key_hash, row_hash, is_due FROM hop ORDER BY n",
            first(">= $2"),
            first("> hop.key_hash"),
            columns = format_args!(
                "f.id, f.key_hash, f.row_hash,
                 coalesce(CASE f.cause WHEN 'held' THEN {is_released} ELSE f.retry_at <= $3 END, false)"
            ),
        ));
        let rows = self.read_by_index(select.bind(group).bind(from).bind(Timestamp::now())).await?;
        let mut due = Vec::new();
        for (walked, row) in (1..).zip(&rows) {
            if row.get(3)? {
                due.push(Due::of(row)?);
            }
            if due.len() == limit || walked == KEYS_WALKED {
                return Ok((due, row.get::<i64>(1)?.wrapping_add(1)));
            }
        }
        Ok((due, i64::MIN))
    }
}
