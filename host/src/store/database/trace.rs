//! What the guard and the tables beside it hold on one event.

use async_trait::async_trait;
use jiff::Timestamp;
use serde::Serialize;

use super::DbError;
use crate::store::sql::{Query, Row, Sql};

/// How many claims of a range are searched for groups that have no checkpoint.
const CLAIMS_SEARCHED: usize = 1_000;

/// What became of an event in one group.
#[derive(Debug, Serialize)]
pub struct GroupOutcome {
    pub group: String,
    /// The id as the guard stores it.
    pub event_id: String,
    /// `applied`, `skipped`, `waiting`, `dead` or `discarded`, or `processed` if only Redis has it.
    pub outcome: String,
    /// When it applied or was skipped, or else when it last failed.
    pub at: Timestamp,
    /// `kafka`, `redis`, `retry`, `replay`, `file`, or whatever an import wrote.
    pub source: Option<String>,
    /// The position of its record, as it is displayed.
    pub position: Option<String>,
    /// The version that gave it this outcome, or that last wrote for it in a forced replay.
    pub plugin_version: Option<String>,
    /// It is applied, and its handler recorded no write.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub without_writes: bool,
    pub replay: Option<ReplayRun>,
    pub failure: Option<StoredFailure>,
    pub repair: Option<Repair>,
    /// Whether `semel erase` has removed its record's key.
    pub erased: bool,
}

/// The last repair that corrected a value which an event wrote.
#[derive(Debug, Serialize)]
pub struct Repair {
    pub at: Timestamp,
    pub plugin_version: String,
}

/// The replay that gave an event its outcome.
#[derive(Debug, Serialize)]
pub struct ReplayRun {
    pub id: String,
    pub started_at: Option<Timestamp>,
    /// The event had been processed before, and this replay wrote for it again.
    pub forced: bool,
}

/// Why an event is waiting or dead.
#[derive(Debug, Serialize)]
pub struct StoredFailure {
    /// The number by which `semel dead` knows it.
    pub number: i64,
    pub cause: String,
    pub reason: String,
    /// The reason without any value from the record. Earlier releases stored none.
    #[serde(skip)]
    pub public_reason: Option<String>,
    pub attempts: i64,
    pub first_failed_at: Timestamp,
    pub retry_at: Option<Timestamp>,
}

/// The operations that look up single events. A range is a first and a last id, both included.
#[async_trait]
pub trait Traces: Sql {
    /// Returns every group that has a checkpoint, or a claim within these ranges.
    async fn groups_to_trace(
        &mut self,
        ranges: &[(String, String)],
    ) -> Result<Vec<String>, DbError> {
        let select = format!(
            "SELECT consumer_group FROM ({}) c UNION SELECT consumer_group FROM semel.position ORDER BY 1",
            claims_within(ranges, "true", CLAIMS_SEARCHED)
        );
        self.read_report(bind_ranges(select, ranges)).await?.map(|row| row.get(0))
    }

    /// Returns the groups of which some claims have been pruned.
    async fn pruned_groups(&mut self) -> Result<Vec<String>, DbError> {
        let select =
            "SELECT DISTINCT consumer_group FROM semel.position WHERE pruned_to IS NOT NULL";
        self.read_report(Query::host(select)).await?.map(|row| row.get(0))
    }

    /// Returns what became of the group's events within these ranges, at most `limit` from each.
    async fn trace_claims(
        &mut self,
        group: &str,
        ranges: &[(String, String)],
        limit: usize,
    ) -> Result<Vec<GroupOutcome>, DbError> {
        let of_group = format!("consumer_group = ${}", 2 * ranges.len() + 1);
        let select = format!(
            "SELECT {COLUMNS} FROM ({}) c LEFT JOIN semel.replay r ON r.id = c.run_id
             LEFT JOIN semel.failed_event f ON f.{of_group} AND f.claim_id = c.event_id
             ORDER BY c.processed_at, c.event_id",
            claims_within(ranges, &of_group, limit)
        );
        let rows = self.read_report(bind_ranges(select, ranges).bind(group)).await?;
        rows.map(|row| read_outcome(group, row))
    }

    /// Returns for each id its outcome: applied, skipped, waiting, dead, discarded, or None.
    async fn outcomes_of(
        &mut self,
        group: &str,
        ids: &[String],
    ) -> Result<Vec<Option<String>>, DbError> {
        let select = Query::host(
            "SELECT v.n, (SELECT CASE outcome WHEN 'failed' THEN coalesce(
                     (SELECT min(status) FROM semel.failed_event WHERE consumer_group = $1 AND claim_id = v.id),
                     'discarded') ELSE outcome END
                 FROM semel.claim WHERE consumer_group = $1 AND event_id = v.id) FROM v ORDER BY v.n",
        );
        let select = select.bind(group).column("id", ids.iter().map(String::as_str));
        self.run(select.column("n", 0..ids.len() as i64)).await?.map(|row| row.get(1))
    }
}

/// A subquery for the claims within the ranges, whose ends are the first parameters.
pub fn claims_within(ranges: &[(String, String)], condition: &str, limit: usize) -> String {
    let range = |index: usize| {
        format!(
            "SELECT * FROM (SELECT * FROM semel.claim WHERE {condition}
             AND event_id BETWEEN ${} AND ${} ORDER BY event_id LIMIT {limit}) found",
            2 * index + 1,
            2 * index + 2
        )
    };
    (0..ranges.len()).map(range).collect::<Vec<_>>().join(" UNION ")
}

/// Makes a query of SQL that has [`claims_within`] in it.
pub fn bind_ranges(sql: String, ranges: &[(String, String)]) -> Query<'_> {
    ranges.iter().fold(Query::host(sql), |query, (first, last)| query.bind(&**first).bind(&**last))
}

/// What [`read_outcome`] reads, of the claim `c`, its replay `r` and its failed event `f`.
pub const COLUMNS: &str = "c.event_id, coalesce(f.status, c.outcome), c.processed_at, c.source_type, c.source_position,
    c.plugin_version, c.run_id, r.started_at, f.id, f.cause, f.reason, f.attempts, f.failed_at, f.retry_at,
    c.outcome = 'applied' AND c.without_writes IS NOT NULL, f.public_reason, c.repaired_at, c.repair_version,
    c.erased_key IS NOT NULL";

pub fn read_outcome(group: &str, row: &Row) -> Result<GroupOutcome, DbError> {
    let (at, started_at): (Timestamp, Option<Timestamp>) = (row.get(2)?, row.get(7)?);
    let forced = started_at.is_some_and(|started_at| at < started_at);
    let failure = |number| {
        Ok::<_, DbError>(StoredFailure {
            number,
            cause: row.get(9)?,
            reason: row.get(10)?,
            public_reason: row.get(15)?,
            attempts: row.get(11)?,
            first_failed_at: row.get(12)?,
            retry_at: row.get(13)?,
        })
    };
    let repair = row.get::<Option<Timestamp>>(16)?.zip(row.get(17)?);
    Ok(GroupOutcome {
        group: group.to_owned(),
        event_id: row.get(0)?,
        // A claim is `failed` without a failed event only if someone has deleted that by hand.
        outcome: row.get::<&str>(1)?.replace("failed", "discarded"),
        at,
        source: row.get(3)?,
        position: row.get(4)?,
        plugin_version: row.get(5)?,
        without_writes: row.get(14)?,
        replay: row.get::<Option<String>>(6)?.map(|id| ReplayRun { id, started_at, forced }),
        failure: row.get::<Option<i64>>(8)?.map(failure).transpose()?,
        repair: repair.map(|(at, plugin_version)| Repair { at, plugin_version }),
        erased: row.get(18)?,
    })
}
