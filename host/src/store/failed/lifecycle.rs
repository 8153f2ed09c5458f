//! What a batch's transaction does to failed events.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::{Stored, headers_to_json};
use crate::{
    model::{Cause, Failure, Outcome},
    store::{
        Item, Target, claims,
        db::{Fault, Query, Row, Session},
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

/// Removes the rows and claims of stored items, so that these go the way of any other. Gives the
/// ids of the rows that it got; another host has dealt with the rest since they were read.
pub async fn take(
    session: &mut Session<'_>,
    group: &str,
    items: &[Item],
) -> Result<HashSet<i64>, Fault> {
    let rows = remove(session, items.iter().filter_map(Item::stored)).await?;
    claims::release(
        session,
        group,
        &rows.iter().map(|row| row.get(1)).collect::<Result<Vec<_>, _>>()?,
    )
    .await?;
    rows.iter().map(|row| row.get(0)).collect()
}

/// Deletes the rows that are still as they were read, and gives the id and the claim of each.
pub(super) async fn remove(
    session: &mut Session<'_>,
    stored: impl Iterator<Item = Stored>,
) -> Result<Vec<Row>, Fault> {
    let (ids, attempts): (Vec<_>, Vec<_>) =
        stored.map(|stored| (stored.id, stored.attempts)).unzip();
    let delete = Query::host(
        "DELETE FROM semel.failed_event WHERE (id, attempts) IN (SELECT id, attempts FROM v) RETURNING id, claim_id",
    );
    session.run(delete.column("id", ids).column("attempts", attempts)).await
}

/// For each key of the batch that has a dead or held event, the id of the oldest.
pub async fn blockers(
    session: &mut Session<'_>,
    group: &str,
    items: &[Item],
) -> Result<HashMap<i64, i64>, Fault> {
    let oldest = Query::host(
        "SELECT v.hash, (SELECT min(id) FROM semel.failed_event
             WHERE consumer_group = $1 AND key_hash = v.hash AND (status = 'dead' OR cause = 'held')) FROM v",
    );
    let keys: HashSet<i64> = items.iter().filter_map(Item::key_hash).collect();
    let mut blockers = HashMap::default();
    for row in session.run(oldest.bind(group).column("hash", keys)).await? {
        if let Some(id) = row.get(1)? {
            blockers.insert(row.get(0)?, id);
        }
    }
    Ok(blockers)
}

pub async fn insert(
    session: &mut Session<'_>,
    target: &Target<'_>,
    failed: &[Failed<'_>],
) -> Result<(), Fault> {
    // A row that fails again keeps its id, and with it its place among the events of its key.
    let (again, new): (Vec<_>, Vec<_>) =
        failed.iter().partition(|failed| failed.item.stored().is_some());
    for (id, failed) in [("id, ", again), ("", new)] {
        let columns = format!(
            "{id}claim_id, event_id, status, cause, reason, attempts, failed_at, retry_at, expires_at, aggregate_id, \
             key_hash, topic, record_partition, record_offset, record_time, record_size, record_key, record_value, \
             record_headers"
        );
        let sql = format!(
            "INSERT INTO semel.failed_event (consumer_group, plugin_version, {columns}) SELECT $1, $2, {columns} FROM v"
        );
        let now = Timestamp::now();
        let items = || failed.iter().map(|failed| failed.item);
        let records = || items().map(|item| &item.record);
        let times: Vec<_> =
            failed.iter().map(|failed| failed.schedule(now, target.settings.wait_limit)).collect();
        let query = Query::host(sql)
            .bind(target.group)
            .bind(target.version)
            .column("id", items().map(|item| item.stored().map(|stored| stored.id)))
            .column("claim_id", failed.iter().map(|failed| failed.claim_id))
            .column("event_id", items().map(|item| item.event_id.as_deref()))
            .column("status", failed.iter().map(|failed| failed.outcome.name()))
            .column("cause", failed.iter().map(|failed| failed.failure.cause.name()))
            .column("reason", failed.iter().map(|failed| storable(&failed.failure.reason)))
            .column(
                "attempts",
                items().map(|item| item.stored().map_or(1, |stored| stored.attempts + 1)),
            )
            .column(
                "failed_at",
                items().map(|item| item.stored().map_or(now, |stored| stored.failed_at)),
            )
            .column("retry_at", times.iter().map(|times| times.map(|(retry, _)| retry)))
            .column("expires_at", times.iter().map(|times| times.map(|(_, expiry)| expiry)))
            .column("aggregate_id", items().map(Item::aggregate_id))
            .column("key_hash", items().map(Item::key_hash))
            .column("topic", records().map(|record| &*record.position.topic))
            .column("record_partition", records().map(|record| record.position.partition))
            .column("record_offset", records().map(|record| record.position.offset))
            .column("record_time", records().map(|record| record.timestamp))
            .column("record_size", records().map(|record| record.size() as i64))
            .column("record_key", records().map(|record| record.key.as_deref()))
            .column("record_value", records().map(|record| record.value.as_deref()))
            .column("record_headers", records().map(|record| headers_to_json(&record.headers)));
        session.run(query).await?;
    }
    Ok(())
}

/// Gives a row if there is one.
pub fn any_waiting(group: &str) -> Query<'_> {
    Query::host(
        "SELECT status FROM semel.failed_event WHERE consumer_group = $1 AND status = 'waiting' LIMIT 1",
    )
    .bind(group)
}

/// Makes the events that came too early due now, where another event with their key has applied.
/// Says whether there were any.
pub async fn wake(
    session: &mut Session<'_>,
    group: &str,
    applied: &[&Item],
) -> Result<bool, Fault> {
    let update = Query::host(
        "UPDATE semel.failed_event SET retry_at = failed_at
         WHERE consumer_group = $1 AND status = 'waiting' AND cause = 'early' AND key_hash IN (SELECT hash FROM v)
         RETURNING id",
    );
    let keys: HashSet<i64> = applied.iter().filter_map(|item| item.key_hash()).collect();
    Ok(!session.run(update.bind(group).column("hash", keys)).await?.is_empty())
}

impl Failed<'_> {
    /// When to try an early event again, and when to give up on it.
    fn schedule(&self, now: Timestamp, wait_limit: Duration) -> Option<(Timestamp, Timestamp)> {
        matches!(self.outcome, Outcome::Waiting(Failure { cause: Cause::Early, .. })).then(|| {
            let stored = self.item.stored();
            let expiry = stored.and_then(|stored| stored.expires_at).unwrap_or(now + wait_limit);
            let doublings = stored.map_or(0, |stored| stored.attempts.clamp(0, 16));
            (expiry.min(now + SLOWEST_RETRY.min(FIRST_RETRY * (1 << doublings))), expiry)
        })
    }
}

/// Storing a dead letter must not fail, and PostgreSQL's text holds no NUL.
fn storable(reason: &str) -> String {
    reason[..reason.floor_char_boundary(REASON_BYTES)].replace('\0', "\\0")
}
