//! What the guard and the tables beside it hold on one event.

use jiff::Timestamp;
use serde::Serialize;

use super::{
    Store,
    db::{DbError, Dialect, Moment, Query, Row},
};

/// How many claims of a range are searched for groups that have no position.
const CLAIMS_SEARCHED: usize = 1_000;

/// What became of an event in one group.
#[derive(Debug, Serialize)]
pub struct GroupOutcome {
    pub group: String,
    /// As it is stored.
    pub event_id: String,
    /// `applied`, `skipped`, `waiting`, `dead` or `discarded`.
    pub outcome: String,
    /// When it applied or was skipped, or else when it last failed.
    pub at: Timestamp,
    /// `kafka`, `retry`, `replay`, `file`, or whatever an import wrote.
    pub source: Option<String>,
    /// `topic/partition/offset`
    pub position: Option<String>,
    /// Of the plugin that gave it this outcome, or that last wrote for it in a forced replay.
    pub plugin_version: Option<String>,
    /// It is applied, and its handler recorded no write.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub without_writes: bool,
    pub replay: Option<ReplayRun>,
    pub failure: Option<StoredFailure>,
}

#[derive(Debug, Serialize)]
pub struct ReplayRun {
    pub id: String,
    pub started_at: Option<Timestamp>,
    /// The event had been processed before, and this replay wrote for it again.
    pub forced: bool,
}

#[derive(Debug, Serialize)]
pub struct StoredFailure {
    /// What `semel dead` calls it.
    pub number: i64,
    pub cause: String,
    pub reason: String,
    /// As the page shows it. Earlier releases stored none.
    #[serde(skip)]
    pub public_reason: Option<String>,
    pub attempts: i64,
    pub first_failed_at: Timestamp,
    pub retry_at: Option<Timestamp>,
}

impl Store {
    /// Every group that has a position, or a claim within these ranges.
    pub async fn groups_to_trace(
        &self,
        ranges: &[(String, String)],
    ) -> Result<Vec<String>, DbError> {
        let select = format!(
            "SELECT consumer_group FROM ({}) c UNION SELECT consumer_group FROM semel.position ORDER BY 1",
            claims_within(ranges, "true", CLAIMS_SEARCHED)
        );
        let select = bind_all(Query::host(select), ranges);
        self.look(select).await?.iter().map(|row| row.get(0)).collect()
    }

    /// The groups of which some guard rows have been pruned.
    pub async fn pruned_groups(&self) -> Result<Vec<String>, DbError> {
        let select = Query::host(
            "SELECT DISTINCT consumer_group FROM semel.position WHERE pruned_to IS NOT NULL",
        );
        self.look(select).await?.iter().map(|row| row.get(0)).collect()
    }

    /// The group's claims within these ranges, and at most `limit` from each.
    pub async fn fates(
        &self,
        group: &str,
        ranges: &[(String, String)],
        limit: usize,
    ) -> Result<Vec<GroupOutcome>, DbError> {
        let of_group = format!("consumer_group = ${}", 2 * ranges.len() + 1);
        let is_its = format!("f.{of_group} AND f.claim_id = c.event_id");
        let failed = match self.pool.dialect() {
            // For a plain join, the planner may read all of the group's failed events.
            Dialect::Postgres => {
                format!(
                    "LATERAL (SELECT * FROM semel.failed_event f WHERE {is_its} OFFSET 0) f ON true"
                )
            }
            Dialect::Sqlite => format!("semel.failed_event f ON {is_its}"),
        };
        let select = Query::host(format!(
            "SELECT c.event_id, coalesce(f.status, c.outcome), c.processed_at, c.source_type, c.source_position,
                    c.plugin_version, c.run_id, r.started_at, f.id, f.cause, f.reason, f.attempts, f.failed_at, f.retry_at,
                    c.outcome = 'applied' AND c.without_writes IS NOT NULL, f.public_reason
             FROM ({}) c LEFT JOIN semel.replay r ON r.id = c.run_id
             LEFT JOIN {failed}
             ORDER BY c.processed_at, c.event_id",
            claims_within(ranges, &of_group, limit)
        ));
        let select = bind_all(select, ranges).bind(group);
        self.look(select).await?.iter().map(|row| fate(group, row)).collect()
    }
}

/// The ends of the ranges are the first parameters.
fn claims_within(ranges: &[(String, String)], condition: &str, limit: usize) -> String {
    let range = |place: usize| {
        format!(
            "SELECT * FROM (SELECT * FROM semel.claim WHERE {condition}
             AND event_id BETWEEN ${} AND ${} ORDER BY event_id LIMIT {limit}) found",
            2 * place + 1,
            2 * place + 2
        )
    };
    (0..ranges.len()).map(range).collect::<Vec<_>>().join(" UNION ")
}

fn bind_all<'a>(query: Query<'a>, ranges: &'a [(String, String)]) -> Query<'a> {
    ranges.iter().fold(query, |query, (first, last)| query.bind(&**first).bind(&**last))
}

fn fate(group: &str, row: &Row) -> Result<GroupOutcome, DbError> {
    let time = |column| Ok::<_, DbError>(row.get::<Option<Moment>>(column)?.map(|moment| moment.0));
    let (at, started_at) = (row.get::<Moment>(2)?.0, time(7)?);
    let forced = started_at.is_some_and(|started_at| at < started_at);
    let failure = |number| {
        Ok::<_, DbError>(StoredFailure {
            number,
            cause: row.get(9)?,
            reason: row.get(10)?,
            public_reason: row.get(15)?,
            attempts: row.get(11)?,
            first_failed_at: row.get::<Moment>(12)?.0,
            retry_at: time(13)?,
        })
    };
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
    })
}
