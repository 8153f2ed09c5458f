//! The guard: the table of claimed ids. Every outcome first claims its group and event id, in the
//! transaction that holds its writes.
//!
//! The guard is indexed by the event id itself. An index of hashes would be narrower, but a query by
//! `event_id` could not use it, and a hash rather than the id would decide what is a duplicate.

use std::borrow::Cow;

use async_trait::async_trait;
use foldhash::{HashMap, HashSet};

use super::DbError;
use crate::{
    decode,
    store::{
        GroupContext, Item,
        sql::{Query, ResultSet, Sql},
    },
};

/// The columns that a new claim sets.
pub const COLUMNS: &str = "consumer_group, run_id, plugin_version, event_id, payload_hash, \
    aggregate_id, source_type, source_position, without_writes";

/// The id that the item at `index` in a batch wants to claim.
pub struct Claim<'a> {
    pub index: usize,
    pub id: Cow<'a, str>,
}

impl<'a> Claim<'a> {
    /// The claim on the item's event id, or on its position if it has no id.
    pub fn of(items: &'a [Item], index: usize) -> Self {
        let Item { event_id, record, .. } = &items[index];
        let by_position = || decode::claim_without_id(record).into();
        Self { index, id: event_id.as_deref().map_or_else(by_position, Cow::from) }
    }
}

/// What the guard records of the delivery that holds a claim. An imported claim may lack all of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Holder<'a> {
    pub payload_hash: Option<i64>,
    pub source_type: Option<&'a str>,
    pub position: Option<&'a str>,
}

/// The claims that [`Guard::find_claims`] found. It owns the text that each [`Holder`] borrows.
pub struct FoundClaims(ResultSet);

impl FoundClaims {
    pub fn by_id(&self) -> Result<HashMap<&str, Holder<'_>>, DbError> {
        self.0.map(|row| {
            let (payload_hash, source_type, position) = (row.get(1)?, row.get(2)?, row.get(3)?);
            Ok((row.get(0)?, Holder { payload_hash, source_type, position }))
        })
    }
}

/// The operations on the guard. `run_id` is the id of the replay that claims, if one does.
#[async_trait]
pub trait Guard: Sql {
    /// Claims those of these distinct ids that are free, with the outcome `applied`. Returns for
    /// each claim whether it was granted.
    async fn insert_claims(
        &mut self,
        context: &GroupContext<'_>,
        run_id: Option<&str>,
        items: &[Item],
        claims: &[Claim<'_>],
    ) -> Result<Vec<bool>, DbError> {
        granted(claims, &self.run(insert(context, run_id, items, claims)).await?)
    }

    /// Claims ids that are all expected to be free, which a database may do at a lower cost.
    /// Returns false if one was taken. The transaction must then be rolled back.
    async fn insert_new_claims(
        &mut self,
        context: &GroupContext<'_>,
        run_id: Option<&str>,
        items: &[Item],
        claims: &[Claim<'_>],
    ) -> Result<bool, DbError> {
        Ok(!self.insert_claims(context, run_id, items, claims).await?.contains(&false))
    }

    /// Returns the group's claims on these ids.
    async fn find_claims(&mut self, group: &str, ids: Vec<&str>) -> Result<FoundClaims, DbError> {
        let select = Query::host(
            "SELECT event_id, payload_hash, source_type, source_position FROM semel.claim
             WHERE consumer_group = $1 AND event_id IN (SELECT id FROM v)",
        );
        self.run(select.bind(group).column("id", ids)).await.map(FoundClaims)
    }

    /// Records in the claims of waiting or dead events that they run again. The outcome stays
    /// `failed`. Takes the claims that it renewed out of the list, and returns them.
    async fn renew_claims<'a>(
        &mut self,
        context: &GroupContext<'_>,
        items: &[Item],
        claims: &mut Vec<Claim<'a>>,
    ) -> Result<Vec<Claim<'a>>, DbError> {
        // It is an upsert for the same reason as in `set_outcomes`.
        let upsert = Query::host(
            "INSERT INTO semel.claim AS c (consumer_group, plugin_version, outcome, source_type, event_id, payload_hash, without_writes)
             SELECT $1, $2, 'failed', 'retry', id, hash, blank = 1 FROM v WHERE true
             ON CONFLICT (consumer_group, event_id) DO UPDATE SET processed_at = excluded.processed_at,
                 plugin_version = excluded.plugin_version, source_type = excluded.source_type,
                 payload_hash = excluded.payload_hash, without_writes = excluded.without_writes
             WHERE c.outcome = 'failed' RETURNING event_id",
        );
        let upsert = (upsert.bind(context.group).bind(context.version))
            .column("id", claims.iter().map(|claim| &*claim.id))
            .column("hash", claims.iter().map(|claim| items[claim.index].payload_hash))
            .column("blank", claims.iter().map(|claim| without_writes(&items[claim.index])));
        let rows = self.run(upsert).await?;
        let renewed = ids_in(&rows)?;
        Ok(claims.extract_if(.., |claim| renewed.contains(&*claim.id)).collect())
    }

    /// Grants a forced replay the claims of events that are already processed, but each only once
    /// in a run. Returns those that it granted.
    async fn claim_again<'a>(
        &mut self,
        group: &str,
        run_id: &str,
        mut claims: Vec<Claim<'a>>,
    ) -> Result<Vec<Claim<'a>>, DbError> {
        let update = Query::host(
            "UPDATE semel.claim SET rerun_id = $2 WHERE consumer_group = $1 AND event_id IN (SELECT id FROM v)
             AND outcome IN ('applied', 'skipped') AND run_id IS DISTINCT FROM $2 AND rerun_id IS DISTINCT FROM $2
             RETURNING event_id",
        );
        let update = update.bind(group).bind(run_id);
        let rows = self.run(update.column("id", claims.iter().map(|claim| &*claim.id))).await?;
        let mut free = ids_in(&rows)?;
        claims.retain(|claim| free.remove(&*claim.id));
        Ok(claims)
    }

    /// Records in the claims of these processed events that a forced replay has written for them.
    async fn record_rerun(
        &mut self,
        context: &GroupContext<'_>,
        run_id: &str,
        ids: Vec<&str>,
    ) -> Result<(), DbError> {
        let update = Query::host(
            "UPDATE semel.claim SET run_id = $2, plugin_version = $3, outcome = 'applied', without_writes = NULL
             WHERE consumer_group = $1 AND event_id IN (SELECT id FROM v)",
        );
        let update = update.bind(context.group).bind(run_id).bind(context.version);
        self.run(update.column("id", ids)).await.map(drop)
    }

    /// Sets the outcome of claims. Each pair is an id and its outcome.
    async fn set_outcomes(&mut self, group: &str, claims: &[(&str, &str)]) -> Result<(), DbError> {
        // An upsert always finds its row by the index. For a join, the planner would go by the
        // statistics of a young group, and scan all its claims.
        let upsert = Query::host(
            "INSERT INTO semel.claim AS c (consumer_group, event_id, outcome) SELECT $1, id, outcome FROM v WHERE true
             ON CONFLICT (consumer_group, event_id) DO UPDATE SET outcome = excluded.outcome WHERE c.outcome <> excluded.outcome",
        )
        .bind(group)
        .column("id", claims.iter().map(|(id, _)| *id))
        .column("outcome", claims.iter().map(|(_, outcome)| *outcome));
        self.run(upsert).await.map(drop)
    }

    /// Frees the ids of waiting or dead events that this transaction is about to claim anew.
    async fn release_claims(&mut self, group: &str, ids: &[&str]) -> Result<(), DbError> {
        let delete = Query::host(
            "DELETE FROM semel.claim WHERE consumer_group = $1 AND outcome = 'failed' AND event_id IN (SELECT id FROM v)",
        );
        self.run(delete.bind(group).column("id", ids.iter().copied())).await.map(drop)
    }
}

/// The statement of [`Guard::insert_claims`]. It returns the ids that were free.
pub(super) fn insert<'a>(
    context: &GroupContext<'a>,
    run_id: Option<&'a str>,
    items: &'a [Item],
    claims: &'a [Claim],
) -> Query<'a> {
    let items = || claims.iter().map(|claim| &items[claim.index]);
    Query::host(format!(
        "INSERT INTO semel.claim ({COLUMNS}) SELECT $1, $2, $3, id, hash, aggregate, source, place, blank = 1 FROM v WHERE true
         ON CONFLICT DO NOTHING RETURNING event_id"
    ))
    .bind(context.group)
    .bind(run_id)
    .bind(context.version)
    .column("id", claims.iter().map(|claim| &*claim.id))
    .column("hash", items().map(|item| item.payload_hash))
    .column("aggregate", items().map(|item| context.guarded_key(item)))
    .column("source", items().map(Item::source_type))
    .column("place", items().map(|item| item.record.position.to_string()))
    .column("blank", items().map(without_writes))
}

/// For each claim, whether [`insert`] returned its id.
pub(super) fn granted(claims: &[Claim], inserted: &ResultSet) -> Result<Vec<bool>, DbError> {
    let inserted = ids_in(inserted)?;
    Ok(claims.iter().map(|claim| inserted.contains(&*claim.id)).collect())
}

fn ids_in(rows: &ResultSet) -> Result<HashSet<&str>, DbError> {
    rows.map(|row| row.get(0))
}

/// Returns 1 for an event without writes, and otherwise null, which takes no room in the claim.
fn without_writes(item: &Item) -> Option<i64> {
    item.is_without_writes().then_some(1)
}
