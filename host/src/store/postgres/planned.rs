//! Operations whose standard SQL PostgreSQL may plan as a scan of all of a group's failed events.
//! An array or a lateral subquery leaves it no choice but the index.

use async_trait::async_trait;
use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::PgSession;
use crate::store::{
    database::{DbError, GroupOutcome, Queue, Retries, Traces, retries, trace},
    sql::{Query, Sql},
};

#[async_trait]
impl Retries for PgSession {
    async fn wake(&mut self, group: &str, queues: &HashSet<Queue>) -> Result<bool, DbError> {
        let [of_key, of_row] = retries::first_ids("0", 1);
        let update = Query::host(format!(
            "UPDATE semel.failed_event SET woken_at = coalesce(woken_at, $2)
             WHERE id = ANY (ARRAY(SELECT CASE is_key WHEN 1 THEN ({of_key}) ELSE ({of_row}) END FROM v)) AND status <> 'dead'"
        ));
        let update = update.bind(group).bind(Timestamp::now());
        Ok(self.change(retries::with_queues(update, queues.iter().copied())).await? > 0)
    }

    async fn queued_ids(
        &mut self,
        group: &str,
        queues: &[Queue],
        after: i64,
        limit: usize,
    ) -> Result<HashMap<Queue, Vec<i64>>, DbError> {
        let [of_key, of_row] = retries::first_ids("$2", limit);
        let select = Query::host(format!(
            "SELECT n, unnest(CASE is_key WHEN 1 THEN ARRAY({of_key}) ELSE ARRAY({of_row}) END) FROM v"
        ));
        retries::read_queues(self, select.bind(group).bind(after), queues).await
    }
}

#[async_trait]
impl Traces for PgSession {
    async fn trace_claims(
        &mut self,
        group: &str,
        ranges: &[(String, String)],
        limit: usize,
    ) -> Result<Vec<GroupOutcome>, DbError> {
        let of_group = format!("consumer_group = ${}", 2 * ranges.len() + 1);
        let select = format!(
            "SELECT {} FROM ({}) c LEFT JOIN semel.replay r ON r.id = c.run_id
             LEFT JOIN LATERAL (SELECT * FROM semel.failed_event f WHERE f.{of_group} AND f.claim_id = c.event_id OFFSET 0) f ON true
             ORDER BY c.processed_at, c.event_id",
            trace::COLUMNS,
            trace::claims_within(ranges, &of_group, limit)
        );
        let rows = self.read_report(trace::bind_ranges(select, ranges).bind(group)).await?;
        rows.map(|row| trace::read_outcome(group, row))
    }
}
