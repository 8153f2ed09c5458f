//! Finding and deleting old guard rows. They have no index on their age, which every event would
//! pay for, so a pass walks the primary key a page at a time.

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;

use super::{DbError, Transactions};
use crate::{
    model::{GuardRow, Partition, Position, PruneBoundary},
    store::{
        Item, Origin,
        sql::{Query, Row},
    },
};

/// How many claims one page has.
const PAGE: usize = 5_000;

const COLUMNS: &str = "event_id, consumer_group, processed_at, source_position, source_type";

/// Reads a row that begins with [`COLUMNS`].
fn read(row: &Row) -> Result<GuardRow, DbError> {
    let position = row.get::<Option<&str>>(3)?.and_then(Position::parse);
    Ok(GuardRow {
        id: row.get(0)?,
        group: row.get(1)?,
        processed_at: row.get(2)?,
        position: position.filter(Position::has_partition),
        is_live: is_live(row.get(4)?),
    })
}

/// Whether a claim with this `source_type` was made by a running group.
pub(super) fn is_live(source_type: Option<&str>) -> bool {
    matches!(source_type, Some("kafka" | "redis"))
}

/// The operations that prune the guard.
#[async_trait]
pub trait Pruning: Transactions {
    /// Whether the guard row of a replayed item may have been pruned. Call it after claiming the items'
    /// ids, so that it sees any pruning that has freed one of them.
    async fn is_pruned(&mut self, group: &str, items: &[Item]) -> Result<bool, DbError> {
        let replayed = items.iter().rev().filter(|item| matches!(item.origin, Origin::Replay));
        let mut firsts = BTreeMap::new();
        for position in replayed.map(|item| &item.record.position) {
            firsts.insert((&*position.topic, position.partition), position.cursor.to_raw());
        }
        let query = Query::host(
            "SELECT 1 FROM semel.position AS p, v WHERE p.consumer_group = $1 AND p.topic = v.name
             AND p.record_partition = v.part AND p.pruned_to > v.head",
        )
        .bind(group)
        .column("name", firsts.keys().map(|(topic, _)| *topic))
        .column("part", firsts.keys().map(|(_, partition)| *partition))
        .column("head", firsts.values().copied());
        Ok(!self.run(query).await?.is_empty())
    }

    /// Notes that this host begins to prune the group. Returns false, and notes nothing, if any host
    /// began less than `every` ago.
    async fn try_start_pruning(&mut self, group: &str, every: Duration) -> Result<bool, DbError> {
        let update = Query::host(
            "UPDATE semel.position SET pruned_at = $2 WHERE consumer_group = $1 AND (topic, record_partition) =
                 (SELECT topic, record_partition FROM semel.position WHERE consumer_group = $1 ORDER BY 1, 2 LIMIT 1)
             AND (pruned_at IS NULL OR pruned_at <= $3) RETURNING 1",
        );
        let now = Timestamp::now();
        Ok(!self.run(update.bind(group).bind(now).bind(now - every)).await?.is_empty())
    }

    /// The guard rows that these ids have, by id.
    async fn guard_rows(
        &mut self,
        group: &str,
        ids: &[String],
    ) -> Result<BTreeMap<String, GuardRow>, DbError> {
        let lookup = Query::host(format!(
            "SELECT {COLUMNS} FROM semel.claim WHERE consumer_group = $1 AND event_id IN (SELECT id FROM v)"
        ));
        let rows =
            self.run(lookup.bind(group).column("id", ids.iter().map(String::as_str))).await?;
        rows.map(|row| read(row).map(|row| (row.id.clone(), row)))
    }

    /// Reads the page of the guard that follows this id and group. Returns its rows that are older
    /// than `before`, and its last id and group if another page may follow. The claims of waiting
    /// and dead events never count as old.
    async fn old_guard_rows(
        &mut self,
        before: Timestamp,
        (id, group): &(String, String),
    ) -> Result<(Vec<GuardRow>, Option<(String, String)>), DbError> {
        let page = Query::host(format!(
            "SELECT {COLUMNS}, processed_at < $3 AND outcome <> 'failed'
             FROM semel.claim WHERE (event_id, consumer_group) > ($1, $2) ORDER BY 1, 2 LIMIT {PAGE}"
        ));
        let rows = self.run(page.bind(&**id).bind(&**group).bind(before)).await?;
        let mut old = Vec::new();
        for row in rows.iter() {
            if row.get(5)? {
                old.push(read(row)?);
            }
        }
        let Some(last) = rows.iter().nth(PAGE - 1) else { return Ok((old, None)) };
        Ok((old, Some((last.get(0)?, last.get(1)?))))
    }

    /// Deletes the rows and, in the same transaction, records how far each partition is pruned.
    /// Returns how many it deleted. Returns None, and deletes nothing, if a checkpoint has gone back
    /// behind its boundary since that was worked out.
    async fn prune_guard_rows(
        &mut self,
        group: &str,
        before: Timestamp,
        rows: &[&GuardRow],
        boundaries: &BTreeMap<Partition, PruneBoundary>,
    ) -> Result<Option<usize>, DbError> {
        // It locks checkpoints before claims, and in the order in which a batch does, to avoid deadlocks.
        let mut boundaries = Vec::from_iter(boundaries);
        boundaries.sort_by_key(|&(partition, _)| (partition.number, &partition.topic));
        self.begin().await?;
        let raise = Query::host(
            "UPDATE semel.position AS p SET
                 pruned_to = CASE WHEN v.upto < p.pruned_to THEN p.pruned_to ELSE v.upto END,
                 pruned_time = CASE WHEN coalesce(p.newest_time, $2) < p.pruned_time THEN p.pruned_time
                     ELSE coalesce(p.newest_time, $2) END,
                 unproven_to = CASE WHEN p.unproven_to > p.next_offset THEN p.unproven_to END
             FROM v WHERE p.consumer_group = $1 AND p.topic = v.name AND p.record_partition = v.part
             AND p.next_offset >= v.upto AND coalesce(p.topic_id = v.id, true) RETURNING 1",
        )
        .bind(group)
        .bind(Timestamp::now().as_microsecond())
        .column("name", boundaries.iter().map(|(partition, _)| &*partition.topic))
        .column("part", boundaries.iter().map(|(partition, _)| partition.number))
        .column("upto", boundaries.iter().map(|(_, boundary)| boundary.cursor.to_raw()))
        .column("id", boundaries.iter().map(|(_, boundary)| boundary.log_id.as_deref()));
        if self.run(raise).await?.len() < boundaries.len() {
            self.rollback().await;
            return Ok(None);
        }
        let delete = Query::host(
            "DELETE FROM semel.claim WHERE consumer_group = $1 AND event_id IN (SELECT id FROM v)
             AND processed_at < $2 AND outcome <> 'failed' RETURNING 1",
        );
        let deleted = self
            .run(delete.bind(group).bind(before).column("id", rows.iter().map(|row| &*row.id)))
            .await?;
        self.commit().await?;
        Ok(Some(deleted.len()))
    }
}
