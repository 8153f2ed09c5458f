//! A **queue** is the waiting events of one record key, or those that wait for one row, oldest
//! first. An event that applies **wakes** the queues of its key and of the rows that it names. That
//! updates only the first event of each, so it costs the same however long they are.

use compact_str::ToCompactString;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{
    model::{Failure, FailureCause, Outcome, Purpose, Value, Write},
    store::{Item, sql::Query},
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
}

/// Adds the queues to a query's table `v`, as the columns `is_key` and `hash`.
pub fn with_queues<'a>(query: Query<'a>, queues: impl Iterator<Item = Queue> + Clone) -> Query<'a> {
    let is_key = queues.clone().map(|queue| i64::from(matches!(queue, Queue::Key(_))));
    let hashes = queues.map(|(Queue::Key(hash) | Queue::Row(hash))| hash);
    query.column("is_key", is_key).column("hash", hashes)
}

/// The hash of the row whose write made this event wait.
pub fn awaited_row(item: &Item, outcome: &Outcome) -> Option<i64> {
    let &Outcome::Waiting(Failure { cause: FailureCause::Early { write }, .. }) = outcome else {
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
pub fn first_ids(after: &str, limit: usize) -> [String; 2] {
    [("key_hash", "AND status = 'waiting'"), ("row_hash", "")].map(|(hash, waits)| {
        format!(
            "SELECT id FROM semel.failed_event WHERE consumer_group = $1 {waits}
             AND {hash} BETWEEN v.hash AND v.hash AND id > {after} ORDER BY {hash}, id LIMIT {limit}"
        )
    })
}
