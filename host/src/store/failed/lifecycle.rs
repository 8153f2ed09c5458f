//! What a batch's transaction does to failed events.

use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;

use super::{Stored, awaited_row, records};
use crate::{
    model::{Cause, Failure, Outcome},
    store::{
        GroupContext, Item,
        db::{DbError, Dialect, Moment, Query, Session},
    },
};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_mins(5);
const REASON_BYTES: usize = 8 << 10;

pub struct Failed<'a> {
    pub item: &'a Item,
    pub claim_id: &'a str,
    pub outcome: &'a Outcome,
    pub failure: &'a Failure,
}

/// Locks the rows that are still as they were read, and gives the claim of each by its id. Another
/// host has dealt with the rest.
///
/// A restored database gives its ids out again, so a row is also known by when it first failed.
pub async fn lock(
    session: &mut Session<'_>,
    stored: impl Iterator<Item = Stored>,
) -> Result<HashMap<i64, String>, DbError> {
    let read: HashMap<_, _> = stored.map(|it| (it.id, (it.attempts, it.failed_at))).collect();
    let mut claims = HashMap::default();
    if read.is_empty() {
        return Ok(claims);
    }
    let select = Query::host(format!(
        "SELECT id, attempts, claim_id, failed_at FROM semel.failed_event WHERE id {} ORDER BY id {}",
        session.dialect().among_ids(),
        if session.dialect() == Dialect::Postgres { "FOR UPDATE" } else { "" }
    ));
    for row in session.run(select.column("id", read.keys().copied())).await? {
        let id = row.get(0)?;
        if read[&id] == (row.get::<i64>(1)?, row.get::<Moment>(3)?.0) {
            claims.insert(id, row.get(2)?);
        }
    }
    Ok(claims)
}

/// Deletes rows that [`lock`] has given.
pub async fn delete(session: &mut Session<'_>, ids: Vec<i64>) -> Result<(), DbError> {
    let listed = session.dialect().among_ids();
    let delete = Query::host(format!("DELETE FROM semel.failed_event WHERE id {listed}"));
    session.run(delete.column("id", ids)).await.map(drop)
}

/// The columns that each run of an event sets anew.
const OF_A_RUN: [&str; 9] = [
    "claim_id",
    "event_id",
    "status",
    "cause",
    "reason",
    "public_reason",
    "retry_at",
    "expires_at",
    "row_hash",
];

/// Stores the events. One that fails again keeps its row, and with it its place in its queues.
pub async fn store(
    session: &mut Session<'_>,
    target: &GroupContext<'_>,
    failed: &[Failed<'_>],
) -> Result<(), DbError> {
    let (again, new): (Vec<_>, Vec<_>) =
        failed.iter().partition(|failed| failed.item.stored().is_some());
    let now = Timestamp::now();
    if !again.is_empty() {
        let update = Query::host(format!(
            "UPDATE semel.failed_event AS f SET plugin_version = $1, attempts = attempts + 1, woken_at = NULL, {}
             FROM v WHERE f.id = v.id AND f.id {}",
            OF_A_RUN.map(|column| format!("{column} = v.{column}")).join(", "),
            session.dialect().among_ids()
        ));
        let ids = again.iter().map(|failed| failed.item.stored().map(|stored| stored.id));
        let update = update.bind(target.version).column("id", ids);
        session.run(with_run(update, &again, now, target.settings.wait_limit)).await?;
    }
    if !new.is_empty() {
        let columns =
            format!("{}, aggregate_id, key_hash, {}", OF_A_RUN.join(", "), records::COLUMNS);
        let items = || new.iter().map(|failed| failed.item);
        let insert = Query::host(format!(
            "INSERT INTO semel.failed_event (consumer_group, plugin_version, failed_at, attempts, {columns})
             SELECT $1, $2, $3, 1, {columns} FROM v"
        ))
        .bind(target.group)
        .bind(target.version)
        .bind(now)
        .column("aggregate_id", items().map(Item::aggregate_id))
        .column("key_hash", items().map(Item::key_hash));
        let insert = records::with_columns(insert, items().map(|item| &*item.record));
        session.run(with_run(insert, &new, now, target.settings.wait_limit)).await?;
    }
    Ok(())
}

/// Adds the columns [`OF_A_RUN`].
fn with_run<'a>(
    query: Query<'a>,
    failed: &[&Failed<'a>],
    now: Timestamp,
    wait_limit: Duration,
) -> Query<'a> {
    let times = || failed.iter().map(|failed| failed.schedule(now, wait_limit));
    query
        .column("claim_id", failed.iter().map(|failed| failed.claim_id))
        .column("event_id", failed.iter().map(|failed| failed.item.event_id.as_deref()))
        .column("status", failed.iter().map(|failed| failed.outcome.name()))
        .column("cause", failed.iter().map(|failed| failed.failure.cause.name()))
        .column("reason", failed.iter().map(|failed| storable(&failed.failure.reason)))
        .column("public_reason", failed.iter().map(|it| storable(&it.failure.public_reason)))
        .column("retry_at", times().map(|times| times.map(|(retry, _)| retry)))
        .column("expires_at", times().map(|times| times.map(|(_, expiry)| expiry)))
        .column("row_hash", failed.iter().map(|failed| awaited_row(failed.item, failed.outcome)))
}

impl Failed<'_> {
    /// When to try an early event again, and when to give up on it.
    fn schedule(&self, now: Timestamp, wait_limit: Duration) -> Option<(Timestamp, Timestamp)> {
        matches!(self.outcome, Outcome::Waiting(Failure { cause: Cause::Early { .. }, .. })).then(
            || {
                let stored = self.item.stored();
                let expiry =
                    stored.and_then(|stored| stored.expires_at).unwrap_or(now + wait_limit);
                let doublings = stored.map_or(0, |stored| stored.attempts.clamp(0, 16));
                (expiry.min(now + SLOWEST_RETRY.min(FIRST_RETRY * (1 << doublings))), expiry)
            },
        )
    }
}

/// Storing a dead letter must not fail, and PostgreSQL's text holds no NUL.
fn storable(reason: &str) -> String {
    reason[..reason.floor_char_boundary(REASON_BYTES)].replace('\0', "\\0")
}
