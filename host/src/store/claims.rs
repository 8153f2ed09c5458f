//! The guard. Every outcome first claims (group, event id), in the transaction that holds its writes.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};

use super::{
    Item, Origin, Target,
    db::{Fault, Query, Session},
};
use crate::{
    decode,
    model::{Repeat, RepeatCause},
};

/// An id that the item at `place` in the batch wants.
pub struct Claim<'a> {
    pub place: usize,
    pub id: Cow<'a, str>,
}

impl<'a> Claim<'a> {
    pub fn of(items: &'a [Item], place: usize) -> Self {
        let Item { event_id, record, .. } = &items[place];
        Self {
            place,
            id: event_id
                .as_deref()
                .map_or_else(|| decode::claim_without_id(record).into(), Cow::from),
        }
    }
}

/// Splits claims into those that were granted, and the places of those that came second.
pub async fn claim<'a>(
    session: &mut Session<'_>,
    &Target { group, version, .. }: &Target<'_>,
    run_id: Option<&str>,
    items: &[Item],
    mut claims: Vec<Claim<'a>>,
) -> Result<(Vec<Claim<'a>>, Vec<(usize, Repeat)>), Fault> {
    fail::fail_point!("guard_off", |_| Ok((std::mem::take(&mut claims), Vec::new())));
    // Hosts that claim in the same order do not deadlock. Of equal ids the earliest stays first.
    claims.sort_by(|one, other| one.id.cmp(&other.id));
    let firsts: Vec<&Claim> =
        claims.chunk_by(|one, other| one.id == other.id).map(|equal| &equal[0]).collect();
    let of_firsts = || firsts.iter().map(|claim| &items[claim.place]);
    let insert = Query::host(
        "INSERT INTO semel.claim (consumer_group, run_id, plugin_version, event_id, payload_hash, aggregate_id, source_type, source_position)
         SELECT $1, $2, $3, id, hash, aggregate, source, place FROM v WHERE true
         ON CONFLICT DO NOTHING RETURNING event_id",
    )
    .bind(group)
    .bind(run_id)
    .bind(version)
    .column("id", firsts.iter().map(|claim| &*claim.id))
    .column("hash", of_firsts().map(|item| item.payload_hash))
    .column("aggregate", of_firsts().map(Item::aggregate_id))
    .column("source", of_firsts().map(Item::source_type))
    .column("place", of_firsts().map(|item| item.record.position.to_string()));
    let rows = session.run(insert).await?;
    let mut free = rows.iter().map(|row| row.get::<&str>(0)).collect::<Result<HashSet<_>, _>>()?;
    let (granted, late): (Vec<_>, Vec<_>) =
        claims.into_iter().partition(|claim| free.remove(&*claim.id));

    let lookup = Query::host(format!(
        "SELECT event_id, payload_hash, source_type, source_position FROM semel.claim
         WHERE consumer_group = $1 AND event_id {}",
        session.dialect().among_ids()
    ));
    let rows =
        session.run(lookup.bind(group).column("id", late.iter().map(|claim| &*claim.id))).await?;
    let holders = rows.iter().map(|row| {
        let holder = Holder { hash: row.get(1)?, source: row.get(2)?, position: row.get(3)? };
        Ok((row.get::<&str>(0)?, holder))
    });
    let holders = holders.collect::<Result<HashMap<_, _>, Fault>>()?;
    let repeat = |claim: &Claim| {
        let holder = holders.get(&*claim.id).copied().unwrap_or_default();
        (claim.place, holder.repeated_by(&items[claim.place]))
    };
    Ok((granted, late.iter().map(repeat).collect()))
}

/// The delivery that has the claim, which may be an earlier one of the same batch.
#[derive(Clone, Copy, Default)]
struct Holder<'a> {
    hash: Option<i64>,
    source: Option<&'a str>,
    position: Option<&'a str>,
}

impl Holder<'_> {
    fn repeated_by(self, item: &Item) -> Repeat {
        let is_same = self.position.map(|position| item.record.position.is(position));
        let cause = match (item.origin, self.source, is_same) {
            (Origin::Replay | Origin::File, _, _)
            | (_, Some("file"), _)
            | (_, Some("replay"), Some(true)) => RepeatCause::Replay,
            (_, Some("import"), _) | (_, _, None) => RepeatCause::Import,
            // A retry keeps the position of its record.
            (_, _, Some(true)) => RepeatCause::Redelivery,
            (_, _, Some(false)) => RepeatCause::Resend,
        };
        Repeat { cause, conflicts: self.hash.is_some_and(|hash| hash != item.payload_hash) }
    }
}

/// For a forced replay: grants the claims of processed events once more, but only once in a run.
pub async fn claim_again<'a>(
    session: &mut Session<'_>,
    &Target { group, version, .. }: &Target<'_>,
    run_id: &str,
    mut claims: Vec<Claim<'a>>,
) -> Result<Vec<Claim<'a>>, Fault> {
    let update = Query::host(format!(
        "UPDATE semel.claim SET run_id = $2, plugin_version = $3 WHERE consumer_group = $1 AND event_id {}
         AND outcome IN ('applied', 'skipped') AND run_id IS DISTINCT FROM $2 RETURNING event_id",
        session.dialect().among_ids()
    ));
    let update = update.bind(group).bind(run_id).bind(version);
    let rows = session.run(update.column("id", claims.iter().map(|claim| &*claim.id))).await?;
    let mut free = rows.iter().map(|row| row.get::<&str>(0)).collect::<Result<HashSet<_>, _>>()?;
    claims.retain(|claim| free.remove(&*claim.id));
    Ok(claims)
}

/// Corrects the outcome of claims that were made as if their events would apply.
pub async fn mark(
    session: &mut Session<'_>,
    group: &str,
    outcomes: &[(&str, &'static str)],
) -> Result<(), Fault> {
    // Not a join: with the statistics of a young group, the planner would scan all its claims.
    let update = Query::host(
        "INSERT INTO semel.claim AS c (consumer_group, event_id, outcome) SELECT $1, id, outcome FROM v WHERE true
         ON CONFLICT (consumer_group, event_id) DO UPDATE SET outcome = excluded.outcome WHERE c.outcome <> excluded.outcome",
    )
    .bind(group)
    .column("id", outcomes.iter().map(|(id, _)| *id))
    .column("outcome", outcomes.iter().map(|(_, outcome)| *outcome));
    session.run(update).await.map(drop)
}

/// Frees the ids of waiting or dead events, which this transaction is about to claim again.
pub async fn release(session: &mut Session<'_>, group: &str, ids: &[&str]) -> Result<(), Fault> {
    let listed = session.dialect().among_ids();
    let delete = Query::host(format!(
        "DELETE FROM semel.claim WHERE consumer_group = $1 AND outcome = 'failed' AND event_id {listed}"
    ));
    session.run(delete.bind(group).column("id", ids.iter().copied())).await.map(drop)
}
