//! Processed events that came too early when a forced replay ran them again.
//!
//! They are no waiting events, as their guard rows stay processed and no host may run them. The
//! replay keeps them with its checkpoint and runs them itself.

use std::{collections::BTreeSet, sync::Arc};

use foldhash::HashSet;

use super::{
    Item, Origin, Queue, Store,
    db::{DbError, Query, Row, Session},
    failed::{awaited_row, records},
};
use crate::model::{Outcome, Record};

/// Removes the postponed events among the items. False if another process has run one of them.
pub async fn take(
    session: &mut Session<'_>,
    run_id: &str,
    items: &[Item],
) -> Result<bool, DbError> {
    let ids = items.iter().filter_map(|item| match item.origin {
        Origin::Postponed(id) => Some(id),
        _ => None,
    });
    let listed = session.dialect().among_ids();
    let delete =
        Query::host(format!("DELETE FROM semel.replay_event WHERE run_id = $1 AND id {listed}"));
    Ok(session.change(delete.bind(run_id).column("id", ids.clone())).await? == ids.count())
}

/// Stores each event under its number in the run.
pub async fn insert(
    session: &mut Session<'_>,
    run_id: &str,
    events: &[(i64, &Item, &Outcome)],
) -> Result<(), DbError> {
    let columns = format!("id, key_hash, row_hash, {}", records::COLUMNS);
    let insert = Query::host(format!(
        "INSERT INTO semel.replay_event (run_id, {columns}) SELECT $1, {columns} FROM v"
    ))
    .bind(run_id)
    .column("id", events.iter().map(|(id, ..)| *id))
    .column("key_hash", events.iter().map(|(_, item, _)| item.key_hash()))
    .column("row_hash", events.iter().map(|(_, item, outcome)| awaited_row(item, outcome)));
    let insert = records::with_columns(insert, events.iter().map(|(_, item, _)| &*item.record));
    session.run(insert).await.map(drop)
}

impl Store {
    /// The first `limit` ids of the run's postponed events that come after `after`.
    pub async fn postponed_ids(
        &self,
        run_id: &str,
        after: i64,
        limit: usize,
    ) -> Result<Vec<i64>, DbError> {
        let select = Query::host(format!(
            "SELECT id FROM semel.replay_event WHERE run_id = $1 AND id > $2 ORDER BY id LIMIT {limit}"
        ));
        self.run(select.bind(run_id).bind(after)).await?.iter().map(|row| row.get(0)).collect()
    }

    /// The first `limit` ids of the run's postponed events that belong to one of these queues.
    pub async fn postponed_in(
        &self,
        run_id: &str,
        queues: &HashSet<Queue>,
        limit: usize,
    ) -> Result<Vec<i64>, DbError> {
        let listed = self.pool.dialect().among_ids();
        let select = Query::host(format!(
            "SELECT id FROM semel.replay_event WHERE run_id = $1 AND key_hash {listed}
             UNION SELECT id FROM semel.replay_event WHERE run_id = $1 AND row_hash {listed} ORDER BY 1 LIMIT {limit}"
        ));
        let hashes = queues.iter().map(|(Queue::Key(hash) | Queue::Row(hash))| *hash);
        let rows = self.run(select.bind(run_id).column("id", hashes)).await?;
        // SQLite answers for each slice of the hashes.
        let ids = rows.iter().map(|row| row.get(0)).collect::<Result<BTreeSet<i64>, _>>()?;
        Ok(ids.into_iter().take(limit).collect())
    }

    /// One page of the records of these postponed events, each with its id. Give at most
    /// [`FailedEvent::MOST_BY_ID`](super::FailedEvent::MOST_BY_ID).
    pub async fn postponed_records(
        &self,
        run_id: &str,
        ids: &[i64],
    ) -> Result<Vec<(i64, Arc<Record>)>, DbError> {
        let listed = self.pool.dialect().among_ids();
        let rows = format!("SELECT * FROM semel.replay_event WHERE run_id = $1 AND id {listed}");
        let select = Query::host(records::page("id", &rows)).bind(run_id);
        let read = |row: &Row| Ok((row.get(records::OTHERS)?, Arc::new(records::read(row)?)));
        self.run(select.column("id", ids.iter().copied())).await?.iter().map(read).collect()
    }
}
