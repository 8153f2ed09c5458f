//! The database's half of the guard in Redis: one row for each batch that has reserved ids there.
//! `store/redis_guard/` explains the protocol.

use std::{collections::BTreeSet, time::Duration};

use async_trait::async_trait;
use foldhash::HashMap;
use jiff::Timestamp;

use super::DbError;
use crate::{
    model::Micros,
    store::{
        GroupContext, Item,
        sql::{Query, Sql},
    },
};

/// How far hosts' clocks may differ. A row that is not needed at all is dated this far back.
const CLOCK_MARGIN: Duration = Duration::from_mins(5);
/// How long a row is kept after it was needed. No reservation that names it lasts so long.
const KEPT_FOR: Duration = Duration::from_hours(1);
const DELETED_AT_ONCE: usize = 50_000;

/// A batch that is about to reserve ids.
pub struct NewBatch {
    pub token: i64,
    pub began_at: Micros,
    /// When its reservations expire, if they are the only record of its ids.
    pub needed_until: Option<Timestamp>,
}

/// What is kept of a batch that has committed.
#[derive(Clone)]
pub struct CommittedBatch {
    pub began_at: Timestamp,
    pub plugin_version: Option<String>,
}

/// A query that returns a row if Redis may hold ids of the group that the guard's table does not.
pub(super) fn any_needed(group: &str) -> Query<'_> {
    let select = "SELECT outcome FROM semel.batch WHERE consumer_group = $1 AND needed_until > $2
                  ORDER BY needed_until DESC LIMIT 1";
    Query::host(select).bind(group).bind(Timestamp::now())
}

/// The operations on batches.
#[async_trait]
pub trait Batches: Sql {
    /// Whether Redis may hold ids of the group that the guard's table does not.
    async fn has_reservations(&mut self, group: &str) -> Result<bool, DbError> {
        Ok(!self.run(any_needed(group)).await?.is_empty())
    }

    /// Inserts the batch's row, and returns when the group's newest committed batch began, or 0.
    ///
    /// If only Redis is to know the ids, the items' partitions count as pruned up to their
    /// checkpoints. Their records then never apply again, whatever Redis forgets.
    async fn insert_batch(
        &mut self,
        context: &GroupContext<'_>,
        batch: &NewBatch,
        items: &[Item],
    ) -> Result<Micros, DbError> {
        let newest = "SELECT CAST(coalesce(max(began_at), 0) AS text) FROM semel.batch WHERE consumer_group = $1";
        let insert = Query::host(
            "INSERT INTO semel.batch (token, consumer_group, outcome, plugin_version, began_at, needed_until)
             VALUES ($1, $2, 'committed', $3, $4, $5) RETURNING outcome",
        );
        let insert = (insert.bind(batch.token).bind(context.group).bind(context.version))
            .bind(batch.began_at)
            .bind(batch.needed_until.unwrap_or_else(|| Timestamp::now() - CLOCK_MARGIN));
        let unclaimed = items.iter().filter(|_| batch.needed_until.is_some());
        let positions = unclaimed.map(|item| &item.record.position);
        let partitions = BTreeSet::from_iter(positions.map(|it| (it.partition, &*it.topic)));
        let prune = Query::host(
            "UPDATE semel.position AS p SET pruned_to = p.next_offset,
                 pruned_time = CASE WHEN p.newest_time < p.pruned_time THEN p.pruned_time ELSE p.newest_time END,
                 unproven_to = CASE WHEN p.unproven_to > p.next_offset THEN p.unproven_to END
             FROM v WHERE p.consumer_group = $1 AND p.topic = v.name AND p.record_partition = v.part RETURNING topic",
        )
        .bind(context.group)
        .column("name", partitions.iter().map(|(_, topic)| *topic))
        .column("part", partitions.iter().map(|(partition, _)| *partition));
        let queries = vec![Query::host(newest).bind(context.group), insert, prune];
        let answers = self.run_together(queries).await?;
        answers[0][0].get::<&str>(0)?.parse().map_err(|_| DbError::outage("a time is no number"))
    }

    /// Records as aborted each of these batches that has no row. It waits for one that is still open,
    /// so afterwards each has either committed, or never will.
    async fn abort_batches(&mut self, group: &str, tokens: &BTreeSet<i64>) -> Result<(), DbError> {
        let insert = Query::host(
            "INSERT INTO semel.batch (token, consumer_group, outcome, needed_until)
             SELECT id, $1, 'aborted', $2 FROM v WHERE true ON CONFLICT DO NOTHING",
        );
        let insert = insert.bind(group).bind(Timestamp::now() - CLOCK_MARGIN);
        self.run(insert.column("id", tokens.iter().copied())).await.map(drop)
    }

    /// Returns those of these batches that have committed, by token.
    async fn committed_batches(
        &mut self,
        tokens: &BTreeSet<i64>,
    ) -> Result<HashMap<i64, CommittedBatch>, DbError> {
        let select = Query::host(
            "SELECT token, began_at, plugin_version FROM semel.batch
             WHERE token IN (SELECT id FROM v) AND outcome = 'committed'",
        );
        self.run(select.column("id", tokens.iter().copied())).await?.map(|row| {
            let began_at = Timestamp::from_microsecond(row.get(1)?).unwrap_or_default();
            Ok((row.get(0)?, CommittedBatch { began_at, plugin_version: row.get(2)? }))
        })
    }

    /// Deletes some of the group's rows that no reservation names any more, and returns how many.
    async fn delete_old_batches(&mut self, group: &str) -> Result<usize, DbError> {
        let delete = Query::host(format!(
            "DELETE FROM semel.batch WHERE token IN (SELECT token FROM semel.batch
                 WHERE consumer_group = $1 AND needed_until < $2 ORDER BY needed_until LIMIT {DELETED_AT_ONCE})"
        ));
        self.change(delete.bind(group).bind(Timestamp::now() - KEPT_FOR)).await
    }
}
