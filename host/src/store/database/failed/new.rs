//! An event that has just failed, and the statements that store it.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    model::{Failure, FailureCause, Outcome},
    store::{
        GroupContext, Item,
        database::{records, retries::awaited_row},
        sql::Query,
    },
};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_mins(5);
const REASON_BYTES: usize = 8 << 10;

/// An item whose outcome is waiting or dead.
pub struct Failed<'a> {
    pub item: &'a Item,
    pub claim_id: &'a str,
    pub outcome: &'a Outcome,
    pub failure: &'a Failure,
}

/// The columns that each run of an event sets anew.
const RUN_COLUMNS: [&str; 9] = [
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

/// Updates the rows of stored events that have failed again.
pub(super) fn update<'a>(
    context: &GroupContext<'a>,
    failed: &[&Failed<'a>],
    now: Timestamp,
) -> Query<'a> {
    let update = Query::host(format!(
        "UPDATE semel.failed_event AS f SET plugin_version = $1, attempts = attempts + 1, woken_at = NULL, {}
         FROM v WHERE f.id = v.id AND f.id IN (SELECT id FROM v)",
        RUN_COLUMNS.map(|column| format!("{column} = v.{column}")).join(", "),
    ));
    let ids = failed.iter().map(|failed| failed.item.stored().map(|stored| stored.id));
    let update = update.bind(context.version).column("id", ids);
    with_run(update, failed, now, context.settings.wait_limit)
}

/// Inserts events that have failed for the first time.
pub(super) fn insert<'a>(
    context: &GroupContext<'a>,
    failed: &[&Failed<'a>],
    now: Timestamp,
) -> Query<'a> {
    let columns =
        format!("{}, aggregate_id, key_hash, {}", RUN_COLUMNS.join(", "), records::COLUMNS);
    let items = || failed.iter().map(|failed| failed.item);
    let insert = Query::host(format!(
        "INSERT INTO semel.failed_event (consumer_group, plugin_version, failed_at, attempts, {columns})
         SELECT $1, $2, $3, 1, {columns} FROM v"
    ));
    let insert = (insert.bind(context.group).bind(context.version).bind(now))
        .column("aggregate_id", items().map(Item::aggregate_id))
        .column("key_hash", items().map(Item::key_hash));
    let insert = records::with_columns(insert, items().map(|item| &*item.record));
    with_run(insert, failed, now, context.settings.wait_limit)
}

/// Adds the columns [`RUN_COLUMNS`].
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
    /// Returns when to try an early event again, and when to give up on it. None for any other.
    fn schedule(&self, now: Timestamp, wait_limit: Duration) -> Option<(Timestamp, Timestamp)> {
        let Outcome::Waiting(Failure { cause: FailureCause::Early { .. }, .. }) = self.outcome
        else {
            return None;
        };
        let stored = self.item.stored();
        let expiry = stored.and_then(|stored| stored.expires_at).unwrap_or(now + wait_limit);
        let doublings = stored.map_or(0, |stored| stored.attempts.clamp(0, 16));
        Some((expiry.min(now + SLOWEST_RETRY.min(FIRST_RETRY * (1 << doublings))), expiry))
    }
}

/// Shortens a reason and escapes any NUL, which PostgreSQL's text cannot hold. Storing a dead
/// letter must not fail.
fn storable(reason: &str) -> String {
    reason[..reason.floor_char_boundary(REASON_BYTES)].replace('\0', "\\0")
}
