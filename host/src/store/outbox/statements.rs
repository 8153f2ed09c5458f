//! The statements on an outbox that each database completes with a few expressions of its own. They
//! are templates, which `table.rs` explains, and `t` is the outbox's row.

use jiff::Timestamp;

use super::{
    Outbox, OutboxEntry, OutboxTable, PendingFilter,
    table::{IDENTITY, identity},
};
use crate::store::{
    database::DbError,
    sql::{Query, Sql},
};

/// The most entries in one answer. Event ids should be unique, but the table is the user's.
const MOST_ENTRIES: usize = 20;

/// Returns the query for the pending rows, with the columns of an [`OutboxRow`](super::OutboxRow).
/// `payload` gives the payload's bytes. `types` and `left_out` are tables whose column `value` has
/// the elements of the JSON lists `$2` and `$3`.
pub fn select_pending<'q>(
    outbox: &OutboxTable,
    filter: &PendingFilter<'_>,
    payload: &str,
    [types, left_out]: [&str; 2],
) -> Query<'q> {
    let select = outbox.query(&format!(
        "SELECT CAST(id AS bigint), event_id, aggregate_type, aggregate_id, event_type, created_at,
                CASE WHEN size <= {bytes} THEN payload END, size, unconfirmed
         FROM (
             SELECT *, CAST(coalesce(length(payload), 0) AS bigint) AS size, sum(length(payload))
                    OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) AS total
             FROM (
                 SELECT t.<id> AS id, CAST(t.<event_id> AS text) AS event_id,
                        coalesce(CAST(t.<aggregate_type> AS text), '') AS aggregate_type,
                        CAST(t.<aggregate_id> AS text) AS aggregate_id, CAST(t.<event_type> AS text) AS event_type,
                        CAST(t.<created_at> AS text) AS created_at,
                        {payload} AS payload, t.<status> = 'PROCESSING' AS unconfirmed
                 FROM <table> t WHERE t.<status> IN (<pending>, 'PROCESSING')
                 AND {IDENTITY} NOT IN (SELECT value FROM {left_out})
                 AND coalesce(CAST(t.<aggregate_type> AS text), '') NOT IN (SELECT value FROM {types})
                 AND NOT EXISTS (
                     SELECT 1 FROM <table> f WHERE f.<status> = 'FAILED' AND f.<aggregate_id> = t.<aggregate_id> AND f.<id> < t.<id>
                     AND coalesce(CAST(f.<aggregate_type> AS text), '') = coalesce(CAST(t.<aggregate_type> AS text), '')
                 )
                 ORDER BY t.<id> LIMIT $1
             ) head
         ) sized WHERE coalesce(total, 0) - size < {bytes} ORDER BY sized.id",
        bytes = Outbox::BATCH_BYTES
    ));
    let identities: Vec<_> = filter.left_out.iter().copied().flatten().map(identity).collect();
    select.bind(filter.limit as i64).bind(json_list(filter.except)).bind(json_list(&identities))
}

/// Sets the rows that `is_sent` picks to `PUBLISHED`, and returns how many. `v` has each row's `id`
/// and its identity, `sent`. `time` turns the text `$1` into a value for `published_at`.
///
/// It fails if the update leaves one of those rows, as that would be sent again without end.
pub async fn set_published(
    session: &mut impl Sql,
    outbox: &OutboxTable,
    rows: &[(i64, String)],
    is_sent: &str,
    time: &str,
) -> Result<usize, DbError> {
    let update = format!(
        "UPDATE <table> AS t SET <status> = 'PUBLISHED', <published_at> = {time} WHERE {is_sent}"
    );
    let left = format!("SELECT 1 FROM <table> t WHERE {is_sent} LIMIT 1");
    let over_rows = |template: &str| {
        let query = outbox.query(template).column("id", rows.iter().map(|(id, _)| *id));
        query.column("sent", rows.iter().map(identity))
    };
    let now = outbox.format_time(&outbox.settings.columns.published_at, Timestamp::now());
    let published = session.change(over_rows(&update).bind(now)).await?;
    if published < rows.len() && !session.run(over_rows(&left)).await?.is_empty() {
        return Err(DbError::outage(
            "the update leaves them as they are. Look for a trigger or a policy on the outbox",
        ));
    }
    Ok(published)
}

/// Returns the statement that deletes up to `limit` published rows of which `is_old` holds. That
/// condition has `before` as the text `$1` for `published_at`, and as `$2` for `created_at`.
pub fn delete_published<'q>(
    outbox: &OutboxTable,
    is_old: &str,
    before: Timestamp,
    limit: usize,
) -> Query<'q> {
    let delete = outbox.query(&format!(
        "DELETE FROM <table> WHERE <status> = 'PUBLISHED' AND <id> IN (
             SELECT <id> FROM <table> WHERE <status> = 'PUBLISHED' AND {is_old} ORDER BY <id> LIMIT $3
         ) RETURNING 1"
    ));
    let columns = [&outbox.settings.columns.published_at, &outbox.settings.columns.created_at];
    let [published, created] = columns.map(|column| outbox.format_time(column, before));
    delete.bind(published).bind(created).bind(i64::try_from(limit).unwrap_or(i64::MAX))
}

/// Returns the rows in which `column` equals one of the ids, each of which is cast to `sql_type`.
pub async fn read_entries(
    session: &mut impl Sql,
    outbox: &OutboxTable,
    column: &str,
    sql_type: &str,
    ids: Vec<String>,
) -> Result<Vec<OutboxEntry>, DbError> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let wanted: Vec<_> = (2..ids.len() + 2).map(|n| format!("CAST(${n} AS {sql_type})")).collect();
    let select = outbox.query(&format!(
        "SELECT CAST(t.<id> AS bigint), CAST(t.<event_id> AS text), CAST(t.<status> AS text),
                CAST(t.<aggregate_type> AS text), CAST(t.<event_type> AS text),
                CAST(t.<created_at> AS text), CAST(t.<published_at> AS text),
                (SELECT f.reason FROM <host>outbox_failure f WHERE f.outbox = $1 AND f.row_id = t.<id> AND t.<status> = 'FAILED')
         FROM <table> t WHERE {column} IN ({}) LIMIT {MOST_ENTRIES}",
        wanted.join(", ")
    ));
    let select = ids.into_iter().fold(select.bind(outbox.name()), Query::bind);
    session.read_report(select).await?.map(|row| {
        Ok(OutboxEntry {
            table: outbox.settings.table.clone(),
            id: row.get(0)?,
            event_id: row.get(1)?,
            status: row.get(2)?,
            aggregate_type: row.get(3)?,
            event_type: row.get(4)?,
            created_at: outbox.parse_time(row.get(5)?),
            published_at: outbox.parse_time(row.get(6)?),
            reason: row.get(7)?,
        })
    })
}

pub(super) fn json_list(items: &[impl serde::Serialize]) -> String {
    serde_json::to_string(items).expect("numbers and text always serialise")
}
