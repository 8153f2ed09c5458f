//! Passes over the whole guard, for `reset`, `retire`, `repair` and `erase`.
//!
//! The guard's only index begins with the event id, and every event would pay for another. A pass
//! therefore takes one [`IdRange`] after another, so that no statement takes long.

use async_trait::async_trait;
use foldhash::HashMap;
use jiff::Timestamp;

use super::{DbError, pruning::is_live};
use crate::{
    model::Position,
    store::{
        GroupContext,
        sql::{Query, Row, Sql},
    },
};

const CLAIMS_IN_RANGE: usize = 20_000;
const IN_RANGE: &str = "event_id > $1 AND event_id <= $2";
const COLUMNS: &str = "event_id, consumer_group, outcome = 'applied', processed_at, payload_hash, \
    aggregate_id, source_position, source_type, plugin_version, erased_key, without_writes IS NOT NULL";

/// Some neighbouring claims, of all groups. The default lies before the first.
#[derive(Clone, Default)]
pub struct IdRange {
    after: String,
    last: String,
    /// About how many claims this range and those before it hold.
    pub claims_so_far: u64,
}

/// A row of the guard.
#[derive(Clone, Debug)]
pub struct StoredClaim {
    pub id: String,
    pub group: String,
    pub is_applied: bool,
    pub processed_at: Timestamp,
    pub payload_hash: Option<i64>,
    pub aggregate_id: Option<String>,
    /// None if the claim was imported.
    pub position: Option<Position>,
    /// Whether the running group read the record, and so applied it in its partition's order.
    pub is_live: bool,
    pub plugin_version: Option<String>,
    /// Set if its key has been erased: a few bits of that key's hash.
    pub erased_key: Option<i64>,
    pub is_without_writes: bool,
}

impl IdRange {
    fn query(&self, sql: String) -> Query<'_> {
        Query::host(sql).bind(&*self.after).bind(&*self.last)
    }
}

fn read(row: &Row) -> Result<StoredClaim, DbError> {
    Ok(StoredClaim {
        id: row.get(0)?,
        group: row.get(1)?,
        is_applied: row.get(2)?,
        processed_at: row.get(3)?,
        payload_hash: row.get(4)?,
        aggregate_id: row.get(5)?,
        position: row.get::<Option<&str>>(6)?.and_then(Position::parse),
        is_live: is_live(row.get(7)?),
        plugin_version: row.get(8)?,
        erased_key: row.get(9)?,
        is_without_writes: row.get(10)?,
    })
}

/// The operations that read and change claims outside a batch.
#[async_trait]
pub trait GuardScans: Sql {
    /// Returns the range that follows this one, or None at the end of the guard.
    async fn next_id_range(&mut self, previous: &IdRange) -> Result<Option<IdRange>, DbError> {
        let select = Query::host(format!(
            "SELECT max(event_id), count(*) FROM (SELECT event_id FROM semel.claim
                 WHERE event_id > $1 ORDER BY event_id LIMIT {CLAIMS_IN_RANGE}) page"
        ));
        let row = self.one(select.bind(&*previous.last)).await?;
        let claims_so_far = previous.claims_so_far + row.index(1)? as u64;
        let last: Option<String> = row.get(0)?;
        Ok(last.map(|last| IdRange { after: previous.last.clone(), last, claims_so_far }))
    }

    /// Returns the group's claims in the range whose events applied.
    async fn applied_claims(
        &mut self,
        group: &str,
        range: &IdRange,
    ) -> Result<Vec<StoredClaim>, DbError> {
        let select = range.query(format!(
            "SELECT {COLUMNS} FROM semel.claim WHERE {IN_RANGE} AND consumer_group = $3 AND outcome = 'applied'"
        ));
        self.run(select.bind(group)).await?.map(read)
    }

    /// Returns the group's claims on these ids, by id.
    async fn stored_claims(
        &mut self,
        group: &str,
        ids: Vec<&str>,
    ) -> Result<HashMap<String, StoredClaim>, DbError> {
        let select = Query::host(format!(
            "SELECT {COLUMNS} FROM semel.claim WHERE consumer_group = $1 AND event_id IN (SELECT id FROM v)"
        ));
        let rows = self.run(select.bind(group).column("id", ids)).await?;
        rows.map(|row| read(row).map(|claim| (claim.id.clone(), claim)))
    }

    /// Returns the claims in the range that have this `aggregate_id`, or whose id holds one of two
    /// texts.
    async fn claims_of_key(
        &mut self,
        range: &IdRange,
        aggregate_id: &str,
        texts: [&str; 2],
    ) -> Result<Vec<StoredClaim>, DbError> {
        let select = range.query(format!(
            "SELECT {COLUMNS} FROM semel.claim WHERE {IN_RANGE}
             AND (aggregate_id = $3 OR replace(event_id, $4, '') <> event_id OR replace(event_id, $5, '') <> event_id)"
        ));
        self.run(select.bind(aggregate_id).bind(texts[0]).bind(texts[1])).await?.map(read)
    }

    /// Counts the group's claims in the range.
    async fn count_claims(&mut self, group: &str, range: &IdRange) -> Result<usize, DbError> {
        let select =
            format!("SELECT count(*) FROM semel.claim WHERE {IN_RANGE} AND consumer_group = $3");
        self.one(range.query(select).bind(group)).await?.index(0)
    }

    /// Deletes the group's claims in the range, and returns how many.
    async fn delete_claims(&mut self, group: &str, range: &IdRange) -> Result<usize, DbError> {
        let delete = format!("DELETE FROM semel.claim WHERE {IN_RANGE} AND consumer_group = $3");
        self.change(range.query(delete).bind(group)).await
    }

    /// Records that a repair has corrected values which these events wrote.
    async fn record_repair(
        &mut self,
        context: &GroupContext<'_>,
        ids: Vec<&str>,
    ) -> Result<(), DbError> {
        let update = Query::host(
            "UPDATE semel.claim SET repaired_at = $2, repair_version = $3
             WHERE consumer_group = $1 AND event_id IN (SELECT id FROM v)",
        );
        let update = update.bind(context.group).bind(Timestamp::now()).bind(context.version);
        self.run(update.column("id", ids)).await.map(drop)
    }
}
