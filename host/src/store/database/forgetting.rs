//! Removing what semel's tables hold of a group, for `reset` and `retire`, or of a record key, for
//! `erase`.

use async_trait::async_trait;

use super::{Actions, DbError};
use crate::store::sql::Query;

const DELETED_AT_ONCE: usize = 5_000;
const OF_REPLAYS: &str = "run_id IN (SELECT id FROM semel.replay WHERE consumer_group = $1)";

/// The operations that forget. Those on a group run after [`Actions::begin_paused`].
#[async_trait]
pub trait Forgetting: Actions {
    /// Deletes some of the group's stored events and batches, and returns how many. Without its
    /// batch, an id in Redis counts for nothing.
    async fn forget_some_events(&mut self, group: &str) -> Result<usize, DbError> {
        let mut deleted = 0;
        for (table, key, condition) in [
            ("failed_event", "id", "consumer_group = $1"),
            ("replay_event", "run_id, id", OF_REPLAYS),
            ("batch", "token", "consumer_group = $1"),
        ] {
            let delete = Query::host(format!(
                "DELETE FROM semel.{table} WHERE ({key}) IN
                     (SELECT {key} FROM semel.{table} WHERE {condition} LIMIT {DELETED_AT_ONCE})"
            ));
            deleted += self.change(delete.bind(group)).await?;
        }
        Ok(deleted)
    }

    /// Has each of the group's partitions read from its start. Interrupted replays are dropped, as
    /// they would go on past records that have no outcome any more.
    async fn finish_reset(&mut self, group: &str) -> Result<(), DbError> {
        let ranges = format!("DELETE FROM semel.replay_range WHERE {OF_REPLAYS}");
        let statements = [
            "UPDATE semel.position SET is_reset = true, next_offset = 0, topic_id = NULL, last_offset = NULL,
                 last_epoch = NULL, last_hash = NULL, newest_time = NULL, pruned_to = NULL, pruned_time = NULL,
                 unproven_to = NULL, stop_reason = NULL, start_time = NULL WHERE consumer_group = $1",
            ranges.as_str(),
            "DELETE FROM semel.replay WHERE consumer_group = $1 AND finished_at IS NULL",
            "DELETE FROM semel.pause WHERE consumer_group = $1",
            "DELETE FROM semel.skip_request WHERE consumer_group = $1",
        ];
        for statement in statements {
            self.run(Query::host(statement).bind(group)).await?;
        }
        Ok(())
    }

    /// Deletes all that is left of the group, except for what operators did to it.
    async fn finish_retirement(&mut self, group: &str) -> Result<(), DbError> {
        let ranges = format!("DELETE FROM semel.replay_range WHERE {OF_REPLAYS}");
        self.run(Query::host(ranges).bind(group)).await?;
        for table in [
            "position",
            "replay",
            "pause",
            "skip_request",
            "incident",
            "group_run",
            "operator_pause",
        ] {
            let delete = format!("DELETE FROM semel.{table} WHERE consumer_group = $1");
            self.run(Query::host(delete).bind(group)).await?;
        }
        Ok(())
    }

    /// Removes the record's key and the payload's hash from these claims of the group.
    async fn erase_claims(
        &mut self,
        group: &str,
        ids: Vec<&str>,
        erased_key: i64,
    ) -> Result<usize, DbError> {
        let update = Query::host(
            "UPDATE semel.claim SET aggregate_id = NULL, payload_hash = NULL, erased_key = $2
             WHERE consumer_group = $1 AND event_id IN (SELECT id FROM v)",
        );
        self.change(update.bind(group).bind(erased_key).column("id", ids)).await
    }

    /// Deletes these claims of the group, unless their events are waiting or dead.
    async fn drop_claims(&mut self, group: &str, ids: Vec<&str>) -> Result<usize, DbError> {
        let delete = Query::host(
            "DELETE FROM semel.claim WHERE consumer_group = $1 AND outcome <> 'failed'
             AND event_id IN (SELECT id FROM v)",
        );
        self.change(delete.bind(group).column("id", ids)).await
    }

    /// Counts the records with this key that forced replays have postponed.
    async fn count_postponed(&mut self, key: &[u8]) -> Result<usize, DbError> {
        let select = Query::host("SELECT count(*) FROM semel.replay_event WHERE record_key = $1");
        self.one(select.bind(key)).await?.index(0)
    }

    /// Counts the marked rows of which a key column has the value that this JSON string holds.
    async fn count_marked_rows(&mut self, json: &str) -> Result<usize, DbError> {
        let select = Query::host(
            "SELECT count(*) FROM semel.marked_row WHERE replace(row_key, ':' || $1, '') <> row_key",
        );
        self.one(select.bind(json)).await?.index(0)
    }

    /// Deletes the postponed records with this key, and takes its text out of the stored reasons
    /// for pauses, failed outbox rows and refused removals.
    async fn erase_elsewhere(&mut self, key: &[u8], text: &str) -> Result<(), DbError> {
        let delete = Query::host("DELETE FROM semel.replay_event WHERE record_key = $1");
        self.run(delete.bind(key)).await?;
        for table in ["pause", "outbox_failure", "marked_row"] {
            let update = Query::host(format!(
                "UPDATE semel.{table} SET reason = replace(reason, $1, '…') WHERE replace(reason, $1, '') <> reason"
            ));
            self.run(update.bind(text)).await?;
        }
        Ok(())
    }
}
