//! The guard. Every outcome first claims (group, event id), in the transaction that holds its writes.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};

use super::{
    GroupContext, Item, Origin,
    db::{CopyData, DbError, DbErrorKind, Query, Row, Session},
    recent::Recent,
    transaction::Abort,
};
use crate::{
    decode,
    model::{Repeat, RepeatCause, text::sort_prefix},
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

const COLUMNS: &str = "consumer_group, run_id, plugin_version, event_id, payload_hash, aggregate_id, source_type, source_position, without_writes";
/// Below this many claims, the round trips of a copy cost more than it saves.
pub const FEWEST_TO_COPY: usize = 100;

/// Who claims.
#[derive(Clone, Copy)]
pub struct Claimant<'a> {
    pub target: &'a GroupContext<'a>,
    pub run_id: Option<&'a str>,
    /// Lets many ids be claimed at half the cost.
    pub recent: Option<&'a Recent>,
    /// What [`insert_unless_taken`] gave, if it has been run for these claims already.
    pub inserted: Option<&'a [Row]>,
}

/// The earliest claim of each id, in the order of the ids, and then the others. Hosts that claim in
/// the same order do not deadlock.
pub fn firsts_and_late<'a>(
    claims: impl IntoIterator<Item = Claim<'a>>,
) -> (Vec<Claim<'a>>, Vec<Claim<'a>>) {
    let prefixed = claims.into_iter().map(|claim| (sort_prefix(&claim.id), claim));
    let mut claims: Vec<_> = prefixed.collect();
    claims.sort_unstable_by(|(a, one), (b, other)| {
        a.cmp(b).then_with(|| (&one.id, one.place).cmp(&(&other.id, other.place)))
    });
    let (mut firsts, mut late) = (Vec::<Claim>::with_capacity(claims.len()), Vec::new());
    for (_, claim) in claims {
        let is_repeat = firsts.last().is_some_and(|first| first.id == claim.id);
        if is_repeat { &mut late } else { &mut firsts }.push(claim);
    }
    (firsts, late)
}

/// Splits claims into those that were granted, and the places of those that came second.
pub async fn claim<'a>(
    session: &mut Session<'_>,
    claimant: Claimant<'_>,
    items: &[Item],
    claims: Vec<Claim<'a>>,
) -> Result<(Vec<Claim<'a>>, Vec<(usize, Repeat)>), Abort> {
    let group = claimant.target.group;
    let (mut firsts, mut late) = firsts_and_late(claims);
    fail::fail_point!("guard_off", |_| Ok((std::mem::take(&mut firsts), Vec::new())));
    let sources = firsts.iter().map(|claim| (&*claim.id, &items[claim.place].record.position));
    let known = claimant.recent.map(|recent| (recent, recent.sift(sources)));
    let rows;
    if let Some((recent, known)) = known
        && firsts.len() >= FEWEST_TO_COPY
        && !recent.missed.is_active()
    {
        rows = find_holders(session, group, known).await?;
        let taken = ids_in(&rows)?;
        late.extend(firsts.extract_if(.., |claim| taken.contains(&*claim.id)));
        match session.copy("claim", COLUMNS, claimant.copy_data(items, &firsts)).await {
            Err(fault) if fault.kind == DbErrorKind::DataOrRace => {
                return Err(Abort::MissedDuplicate);
            }
            result => result?,
        }
    } else {
        let inserted = match claimant.inserted {
            Some(rows) => rows,
            None => {
                let Claimant { target, run_id, .. } = claimant;
                &session.run(insert_unless_taken(target, run_id, items, &firsts)).await?
            }
        };
        let granted = ids_in(inserted)?;
        let lost: Vec<_> = firsts.extract_if(.., |claim| !granted.contains(&*claim.id)).collect();
        rows = find_holders(session, group, lost.iter().map(|claim| &*claim.id).collect()).await?;
        late.extend(lost);
    }

    let holders = rows.iter().map(|row| Ok((row.get::<&str>(0)?, row)));
    let holders = holders.collect::<Result<HashMap<_, _>, DbError>>()?;
    let repeat = |Claim { place, id }: &Claim| {
        let item = &items[*place];
        let holder = match holders.get(&**id) {
            Some(row) => Holder::stored(row, item)?,
            None => match firsts.binary_search_by(|first| first.id.cmp(id)) {
                Ok(first) => Holder::in_batch(&items[firsts[first].place], item),
                // It has been pruned or freed since.
                Err(_) => Holder::default(),
            },
        };
        Ok((*place, holder.repeated_by(item)))
    };
    let repeats = late.iter().map(repeat).collect::<Result<_, DbError>>()?;
    Ok((firsts, repeats))
}

async fn find_holders(
    session: &mut Session<'_>,
    group: &str,
    ids: Vec<&str>,
) -> Result<Vec<Row>, DbError> {
    let lookup = Query::host(format!(
        "SELECT event_id, payload_hash, source_type, source_position FROM semel.claim
         WHERE consumer_group = $1 AND event_id {}",
        session.dialect().among_ids()
    ));
    session.run(lookup.bind(group).column("id", ids)).await
}

fn ids_in(rows: &[Row]) -> Result<HashSet<&str>, DbError> {
    rows.iter().map(|row| row.get(0)).collect()
}

/// Gives the ids that were free.
pub fn insert_unless_taken<'a>(
    target: &GroupContext<'a>,
    run_id: Option<&'a str>,
    items: &'a [Item],
    claims: &'a [Claim],
) -> Query<'a> {
    let items = || claims.iter().map(|claim| &items[claim.place]);
    Query::host(format!(
        "INSERT INTO semel.claim ({COLUMNS}) SELECT $1, $2, $3, id, hash, aggregate, source, place, blank = 1 FROM v WHERE true
         ON CONFLICT DO NOTHING RETURNING event_id"
    ))
    .bind(target.group)
    .bind(run_id)
    .bind(target.version)
    .column("id", claims.iter().map(|claim| &*claim.id))
    .column("hash", items().map(|item| item.payload_hash))
    .column("aggregate", items().map(Item::aggregate_id))
    .column("source", items().map(Item::source_type))
    .column("place", items().map(|item| item.record.position.to_string()))
    .column("blank", items().map(blank))
}

/// One for an event without writes. Otherwise null, which takes no room in the guard row.
fn blank(item: &Item) -> Option<i64> {
    item.is_without_writes().then_some(1)
}

impl Claimant<'_> {
    fn copy_data(self, items: &[Item], claims: &[Claim]) -> CopyData {
        let (mut data, mut position) = (CopyData::new(), String::new());
        for Claim { place, id } in claims {
            let item = &items[*place];
            position.clear();
            item.record.position.write_to(&mut position).expect("a string takes any text");
            data.push(&[
                Some(self.target.group.as_bytes()),
                self.run_id.map(str::as_bytes),
                Some(self.target.version.as_bytes()),
                Some(id.as_bytes()),
                Some(&item.payload_hash.to_be_bytes()),
                item.aggregate_id().as_deref().map(str::as_bytes),
                Some(item.source_type().as_bytes()),
                Some(position.as_bytes()),
                item.is_without_writes().then_some(&[1][..]),
            ]);
        }
        data
    }
}

/// The delivery that has the claim, which may be an earlier one of the same batch.
#[derive(Clone, Copy, Default)]
struct Holder<'a> {
    hash: Option<i64>,
    source: Option<&'a str>,
    /// Whether it has the position of the delivery that repeats it. None if it names none.
    is_same: Option<bool>,
}

impl<'a> Holder<'a> {
    fn stored(row: &'a Row, repeat: &Item) -> Result<Self, DbError> {
        let is_same = row.get::<Option<&str>>(3)?.map(|text| repeat.record.position.is(text));
        Ok(Self { hash: row.get(1)?, source: row.get(2)?, is_same })
    }

    fn in_batch(first: &'a Item, repeat: &Item) -> Self {
        let is_same = Some(first.record.position == repeat.record.position);
        Self { hash: Some(first.payload_hash), source: Some(first.source_type()), is_same }
    }

    fn repeated_by(self, item: &Item) -> Repeat {
        let cause = match (item.origin, self.source, self.is_same) {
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

/// For waiting or dead events that run again under the id they have: records this run in their
/// claims, which still say `failed`. Takes those claims out of the list and gives them.
pub async fn renew<'a>(
    session: &mut Session<'_>,
    target: &GroupContext<'_>,
    items: &[Item],
    claims: &mut Vec<Claim<'a>>,
) -> Result<Vec<Claim<'a>>, DbError> {
    if claims.is_empty() {
        return Ok(Vec::new());
    }
    let items = || claims.iter().map(|claim| &items[claim.place]);
    // An upsert, for the same reason as in `mark`.
    let upsert = Query::host(
        "INSERT INTO semel.claim AS c (consumer_group, plugin_version, outcome, source_type, event_id, payload_hash, without_writes)
         SELECT $1, $2, 'failed', 'retry', id, hash, blank = 1 FROM v WHERE true
         ON CONFLICT (consumer_group, event_id) DO UPDATE SET processed_at = excluded.processed_at,
             plugin_version = excluded.plugin_version, source_type = excluded.source_type,
             payload_hash = excluded.payload_hash, without_writes = excluded.without_writes
         WHERE c.outcome = 'failed' RETURNING event_id",
    )
    .bind(target.group)
    .bind(target.version)
    .column("id", claims.iter().map(|claim| &*claim.id))
    .column("hash", items().map(|item| item.payload_hash))
    .column("blank", items().map(blank));
    let rows = session.run(upsert).await?;
    let renewed = ids_in(&rows)?;
    Ok(claims.extract_if(.., |claim| renewed.contains(&*claim.id)).collect())
}

/// For a forced replay: grants the claims of processed events once more, but only once in a run.
pub async fn claim_again<'a>(
    session: &mut Session<'_>,
    group: &str,
    run_id: &str,
    mut claims: Vec<Claim<'a>>,
) -> Result<Vec<Claim<'a>>, DbError> {
    let update = Query::host(format!(
        "UPDATE semel.claim SET rerun_id = $2 WHERE consumer_group = $1 AND event_id {}
         AND outcome IN ('applied', 'skipped') AND run_id IS DISTINCT FROM $2 AND rerun_id IS DISTINCT FROM $2
         RETURNING event_id",
        session.dialect().among_ids()
    ));
    let update = update.bind(group).bind(run_id);
    let rows = session.run(update.column("id", claims.iter().map(|claim| &*claim.id))).await?;
    let mut free = ids_in(&rows)?;
    claims.retain(|claim| free.remove(&*claim.id));
    Ok(claims)
}

/// Records in the guard rows of these processed events that a forced replay has written for them.
pub async fn stamp(
    session: &mut Session<'_>,
    &GroupContext { group, version, .. }: &GroupContext<'_>,
    run_id: &str,
    ids: Vec<&str>,
) -> Result<(), DbError> {
    let update = Query::host(format!(
        "UPDATE semel.claim SET run_id = $2, plugin_version = $3, outcome = 'applied', without_writes = NULL
         WHERE consumer_group = $1 AND event_id {}",
        session.dialect().among_ids()
    ));
    session.run(update.bind(group).bind(run_id).bind(version).column("id", ids)).await.map(drop)
}

/// Corrects the outcome of claims that were made as if their events would apply.
pub async fn mark(
    session: &mut Session<'_>,
    group: &str,
    outcomes: &[(&str, &'static str)],
) -> Result<(), DbError> {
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

/// Frees the ids of waiting or dead events, which this transaction is about to claim anew.
pub async fn release(session: &mut Session<'_>, group: &str, ids: &[&str]) -> Result<(), DbError> {
    let listed = session.dialect().among_ids();
    let delete = Query::host(format!(
        "DELETE FROM semel.claim WHERE consumer_group = $1 AND outcome = 'failed' AND event_id {listed}"
    ));
    session.run(delete.bind(group).column("id", ids.iter().copied())).await.map(drop)
}
