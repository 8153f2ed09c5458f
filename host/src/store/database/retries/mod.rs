//! Which waiting events to run again. Batches wake their queues, and a group's retry loop gets the
//! ids of those that are due. Each query reads a bounded number of rows through an index. Read
//! `queues.rs` first.

mod queues;

use async_trait::async_trait;
use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

pub use queues::{Queue, awaited_row, first_ids, with_queues};

use super::DbError;
use crate::store::{
    Item,
    sql::{Query, Row, Sql},
};

/// How many of the events that came due last are searched for the youngest.
const LATELY_DUE: usize = 1_000;
/// How many record keys one call of [`Retries::walk_keys`] visits.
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

/// The operations that schedule waiting events.
#[async_trait]
pub trait Retries: Sql {
    /// Wakes the first event of each queue, and returns whether there was any.
    ///
    /// It locks that event even if it is woken already. A host that is running the event again
    /// therefore either sees this transaction's writes, or finds the event woken afterwards.
    async fn wake(&mut self, group: &str, queues: &HashSet<Queue>) -> Result<bool, DbError> {
        let [of_key, of_row] = first_ids("0", 1);
        let update = Query::host(format!(
            "UPDATE semel.failed_event SET woken_at = coalesce(woken_at, $2)
             WHERE id IN (SELECT CASE is_key WHEN 1 THEN ({of_key}) ELSE ({of_row}) END FROM v) AND status <> 'dead'"
        ));
        let update = update.bind(group).bind(Timestamp::now());
        Ok(self.change(with_queues(update, queues.iter().copied())).await? > 0)
    }

    /// Returns the id of the oldest dead or held event of each of the items' keys, by the key's
    /// hash. The items themselves do not count, as they hold their keys only if they fail again.
    async fn key_holders(
        &mut self,
        group: &str,
        items: &[Item],
    ) -> Result<HashMap<i64, i64>, DbError> {
        let is_other = "id NOT IN (SELECT own FROM v WHERE own IS NOT NULL)";
        let oldest = oldest_holding("keys.hash", is_other);
        // The last condition is tested once, and spares a group without failed events every lookup.
        let select = Query::host(format!(
            "SELECT hash, ({oldest}) FROM (SELECT DISTINCT hash FROM v WHERE hash IS NOT NULL) keys
             WHERE (SELECT true FROM semel.failed_event WHERE consumer_group = $1 ORDER BY status LIMIT 1)"
        ))
        .bind(group)
        .column("hash", items.iter().map(Item::key_hash))
        .column("own", items.iter().map(|item| item.stored().map(|stored| stored.id)));
        let mut holders = HashMap::default();
        for row in self.run(select).await?.iter() {
            if let Some(id) = row.get(1)? {
                holders.insert(row.get(0)?, id);
            }
        }
        Ok(holders)
    }

    /// Whether the group has a waiting event.
    async fn has_waiting(&mut self, group: &str) -> Result<bool, DbError> {
        Ok(!self.run(any_waiting(group)).await?.is_empty())
    }

    /// Returns the events that were woken first.
    async fn woken(&mut self, group: &str, limit: usize) -> Result<Vec<Due>, DbError> {
        let select = Query::host(format!(
            "SELECT id, key_hash, row_hash FROM semel.failed_event
             WHERE consumer_group = $1 AND woken_at IS NOT NULL ORDER BY woken_at LIMIT {limit}"
        ));
        self.read_by_index(select.bind(group)).await?.map(Due::of)
    }

    /// Returns events whose delay has passed: the `limit` that have been due for longest, so that
    /// none starves, and the `limit` youngest, which are the likeliest to apply.
    async fn overdue(&mut self, group: &str, limit: usize) -> Result<Vec<Due>, DbError> {
        let due = "SELECT id, key_hash, row_hash FROM semel.failed_event
                   WHERE consumer_group = $1 AND retry_at <= $2 ORDER BY retry_at";
        let select = Query::host(format!(
            "SELECT * FROM ({due} LIMIT {limit}) longest
             UNION SELECT * FROM (SELECT * FROM ({due} DESC LIMIT {LATELY_DUE}) lately ORDER BY id DESC LIMIT {limit}) youngest"
        ));
        self.read_by_index(select.bind(group).bind(Timestamp::now())).await?.map(Due::of)
    }

    /// Takes one step of a walk over the record keys that have waiting events, in which a key with
    /// many counts for no more than a key with one. Returns up to `limit` events that are the
    /// oldest of their key and due, and the hash that the next step starts `from`.
    ///
    /// It also finds held events that nothing has woken, as after a dead letter was deleted in SQL.
    async fn walk_keys(
        &mut self,
        group: &str,
        hold_key: bool,
        from: i64,
        limit: usize,
    ) -> Result<(Vec<Due>, i64), DbError> {
        let [first, next] = [">= $2", "> hop.key_hash"].map(|condition| {
            format!(
                "SELECT id FROM semel.failed_event WHERE consumer_group = $1 AND status = 'waiting'
                 AND key_hash {condition} ORDER BY key_hash, id LIMIT 1"
            )
        });
        let is_released = match hold_key {
            true => format!("f.id = ({})", oldest_holding("f.key_hash", "true")),
            false => "true".into(),
        };
        let columns = format!(
            "f.id, f.key_hash, f.row_hash,
             coalesce(CASE f.cause WHEN 'held' THEN {is_released} ELSE f.retry_at <= $3 END, false)"
        );
        let select = Query::host(format!(
            "WITH RECURSIVE hop (n, id, key_hash, row_hash, is_due) AS (
                 SELECT 1, {columns} FROM semel.failed_event f WHERE f.id = ({first})
                 UNION ALL
                 SELECT n + 1, {columns} FROM hop CROSS JOIN semel.failed_event f WHERE f.id = ({next}) AND n < {KEYS_WALKED}
             )
             SELECT id, key_hash, row_hash, is_due FROM hop ORDER BY n"
        ));
        let rows = self.read_by_index(select.bind(group).bind(from).bind(Timestamp::now())).await?;
        let mut due = Vec::new();
        for (walked, row) in (1..).zip(rows.iter()) {
            if row.get(3)? {
                due.push(Due::of(row)?);
            }
            if due.len() == limit || walked == KEYS_WALKED {
                return Ok((due, row.get::<i64>(1)?.wrapping_add(1)));
            }
        }
        Ok((due, i64::MIN))
    }

    /// Returns the first `limit` ids after `after`, in order, for each of the queues that has any.
    async fn queued_ids(
        &mut self,
        group: &str,
        queues: &[Queue],
        after: i64,
        limit: usize,
    ) -> Result<HashMap<Queue, Vec<i64>>, DbError> {
        let [of_key, of_row] = first_ids("$2", limit);
        let select = Query::host(format!(
            "SELECT n, f.id FROM v CROSS JOIN semel.failed_event f WHERE is_key = 1 AND f.id IN ({of_key})
             UNION ALL
             SELECT n, f.id FROM v CROSS JOIN semel.failed_event f WHERE is_key = 0 AND f.id IN ({of_row})"
        ));
        read_queues(self, select.bind(group).bind(after), queues).await
    }
}

/// Runs the `select` of [`Retries::queued_ids`], whose rows are a queue's index `n` and an id.
pub async fn read_queues(
    session: &mut (impl Sql + ?Sized),
    select: Query<'_>,
    queues: &[Queue],
) -> Result<HashMap<Queue, Vec<i64>>, DbError> {
    let select = with_queues(select, queues.iter().copied()).column("n", 0..queues.len() as i64);
    let mut found = HashMap::<_, Vec<_>>::default();
    for row in session.read_by_index(select).await?.iter() {
        found.entry(queues[row.index(0)?]).or_default().push(row.get(1)?);
    }
    found.values_mut().for_each(|ids| ids.sort_unstable());
    Ok(found)
}

/// A query that returns a row if the group has a waiting event. Without the order, the planner may
/// scan the events of other groups.
pub(super) fn any_waiting(group: &str) -> Query<'_> {
    let select =
        "SELECT status FROM semel.failed_event WHERE consumer_group = $1 AND status >= 'waiting'
                  ORDER BY status DESC LIMIT 1";
    Query::host(select).bind(group)
}

/// A subquery for the id of the oldest dead or held event with this key in the group `$1`. Only the
/// index on such events provides its order, so the planner cannot choose to walk the table by id.
fn oldest_holding(hash: &str, condition: &str) -> String {
    format!(
        "SELECT id FROM semel.failed_event WHERE consumer_group = $1 AND (status = 'dead' OR cause = 'held')
         AND key_hash BETWEEN {hash} AND {hash} AND {condition} ORDER BY key_hash, id LIMIT 1"
    )
}
