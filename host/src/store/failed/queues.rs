//! A **queue** is the waiting events of one record key, or those that wait for one row, oldest
//! first. An event that applies **wakes** the queues of its key and of the rows that it names. That
//! marks only the first event of each, so it costs the same however long they are.

use compact_str::ToCompactString;
use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{
    model::{Cause, Failure, Outcome, Purpose, Value, Write},
    store::{
        Item, Store,
        db::{DbError, Dialect, Query, Session},
    },
};

/// A queue, by the hash of its record key or of its row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Queue {
    Key(i64),
    Row(i64),
}

impl Queue {
    /// The queues that this event wakes if it applies.
    pub fn woken_by(item: &Item) -> impl Iterator<Item = Self> {
        let rows = item.writes.iter().flatten().map(|write| Self::Row(row_hash(write)));
        item.key_hash().map(Self::Key).into_iter().chain(rows)
    }

    /// Adds the columns `is_key` and `hash`.
    fn columns<'a>(query: Query<'a>, queues: impl Iterator<Item = Self> + Clone) -> Query<'a> {
        let is_key = queues.clone().map(|queue| i64::from(matches!(queue, Self::Key(_))));
        let hashes = queues.map(|(Self::Key(hash) | Self::Row(hash))| hash);
        query.column("is_key", is_key).column("hash", hashes)
    }
}

/// The hash of the row whose write made this event wait.
pub fn awaited_row(item: &Item, outcome: &Outcome) -> Option<i64> {
    let &Outcome::Waiting(Failure { cause: Cause::Early { write }, .. }) = outcome else {
        return None;
    };
    item.writes.as_ref().ok()?.get(write).map(row_hash)
}

/// A hash of the table and the key as the handler spells them, with the key's columns in any order.
/// It is stored, so the function can never change. A number and its digits are the same.
fn row_hash(write: &Write) -> i64 {
    let table = xxh3_64(write.form.table.as_bytes());
    let key = write.form.parts.iter().take_while(|part| part.purpose == Purpose::Key);
    let hashes = key.zip(&write.values).map(|(part, value)| {
        let column = xxh3_64_with_seed(part.column.as_bytes(), table);
        let hash = |bytes: &[u8]| xxh3_64_with_seed(bytes, column);
        match value {
            Value::Null => column,
            Value::Boolean(flag) => hash(&[u8::from(*flag)]),
            Value::Integer(number) | Value::Time(number) => {
                hash(number.to_compact_string().as_bytes())
            }
            Value::Float(number) => hash(number.to_compact_string().as_bytes()),
            Value::Text(text) => hash(text.as_bytes()),
            Value::Json(text) => hash(text.as_bytes()),
            Value::Bytes(bytes) => hash(bytes),
        }
    });
    hashes.fold(table, u64::wrapping_add) as i64
}

/// Subqueries for the first ids after `after` of a key's queue and of a row's, in the group `$1`.
///
/// Given `hash = …`, the planner may walk the table by id, and read all of a long queue on its way
/// to a short one. Only the queue's own index gives the order that this asks for.
fn first_ids(after: &str, limit: usize) -> [String; 2] {
    [("key_hash", "AND status = 'waiting'"), ("row_hash", "")].map(|(hash, waits)| {
        format!(
            "SELECT id FROM semel.failed_event WHERE consumer_group = $1 {waits}
             AND {hash} BETWEEN v.hash AND v.hash AND id > {after} ORDER BY {hash}, id LIMIT {limit}"
        )
    })
}

/// Gives a row if there is one. Without the order, the planner may scan other groups' events.
pub fn any_waiting(group: &str) -> Query<'_> {
    Query::host(
        "SELECT status FROM semel.failed_event WHERE consumer_group = $1 AND status >= 'waiting'
         ORDER BY status DESC LIMIT 1",
    )
    .bind(group)
}

/// Says whether any of the queues has an event.
///
/// It locks each first event even if that is marked already. A host that is running the event again
/// therefore either sees this transaction's writes, or finds the mark afterwards.
pub async fn wake(
    session: &mut Session<'_>,
    group: &str,
    queues: &HashSet<Queue>,
) -> Result<bool, DbError> {
    let [of_key, of_row] = first_ids("0", 1);
    let firsts = format!("SELECT CASE is_key WHEN 1 THEN ({of_key}) ELSE ({of_row}) END FROM v");
    let firsts = match session.dialect() {
        Dialect::Postgres => format!("= ANY (ARRAY({firsts}))"),
        Dialect::Sqlite => format!("IN ({firsts})"),
    };
    let update = Query::host(format!(
        "UPDATE semel.failed_event SET woken_at = coalesce(woken_at, $2) WHERE id {firsts} AND status <> 'dead'"
    ));
    let update = Queue::columns(update.bind(group).bind(Timestamp::now()), queues.iter().copied());
    Ok(session.change(update).await? > 0)
}

impl Store {
    /// For each of the queues that has any, the first `limit` ids after `after`, in order.
    pub async fn queued_ids(
        &self,
        group: &str,
        queues: &[Queue],
        after: i64,
        limit: usize,
    ) -> Result<HashMap<Queue, Vec<i64>>, DbError> {
        let [of_key, of_row] = first_ids("$2", limit);
        let select = Query::host(match self.pool.dialect() {
            Dialect::Postgres => format!(
                "SELECT n, unnest(CASE is_key WHEN 1 THEN ARRAY({of_key}) ELSE ARRAY({of_row}) END) FROM v"
            ),
            Dialect::Sqlite => format!(
                "SELECT n, f.id FROM v CROSS JOIN semel.failed_event f WHERE is_key = 1 AND f.id IN ({of_key})
                 UNION ALL
                 SELECT n, f.id FROM v CROSS JOIN semel.failed_event f WHERE is_key = 0 AND f.id IN ({of_row})"
            ),
        });
        let select = Queue::columns(select.bind(group).bind(after), queues.iter().copied());
        let mut found = HashMap::<_, Vec<_>>::default();
        for row in self.read_by_index(select.column("n", 0..queues.len() as i64)).await? {
            found.entry(queues[row.index(0)?]).or_default().push(row.get(1)?);
        }
        found.values_mut().for_each(|ids| ids.sort_unstable());
        Ok(found)
    }
}
