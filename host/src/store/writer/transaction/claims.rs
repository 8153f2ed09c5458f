//! Claims the ids of a batch, and says of each item that came second why it is a duplicate.

use super::Abort;
use crate::{
    model::{Duplicate, DuplicateCause, text::sort_prefix},
    store::{
        GroupContext, Item, Origin,
        database::{Claim, Holder, Session},
        redis_guard::Reservations,
        writer::recent::RecentIds,
    },
};

/// The fewest claims for which ids are looked up first. With fewer, the round trips cost more than
/// they save.
pub const MIN_CLAIMS_TO_GUESS: usize = 100;

/// Who claims, and what is known beforehand.
#[derive(Clone, Copy)]
pub struct Claimant<'a> {
    pub context: &'a GroupContext<'a>,
    pub run_id: Option<&'a str>,
    /// Tells which ids are likely to be new, so that many can be claimed at half the cost.
    pub recent: Option<&'a RecentIds>,
    /// Whether each id's first claim was granted, if the batch's opening has tried these claims.
    pub granted: Option<&'a [bool]>,
    /// The reservations in Redis, if it must be asked about the ids that have no claim.
    pub reservations: Option<Reservations<'a>>,
}

/// Returns the earliest claim of each id, in the order of the ids, and then the others. Hosts that
/// claim in the same order do not deadlock.
pub fn split_off_repeats<'a>(
    claims: impl IntoIterator<Item = Claim<'a>>,
) -> (Vec<Claim<'a>>, Vec<Claim<'a>>) {
    let prefixed = claims.into_iter().map(|claim| (sort_prefix(&claim.id), claim));
    let mut claims: Vec<_> = prefixed.collect();
    claims.sort_unstable_by(|(a, one), (b, other)| {
        a.cmp(b).then_with(|| (&one.id, one.index).cmp(&(&other.id, other.index)))
    });
    let (mut firsts, mut late) = (Vec::<Claim>::with_capacity(claims.len()), Vec::new());
    for (_, claim) in claims {
        let is_duplicate = firsts.last().is_some_and(|first| first.id == claim.id);
        if is_duplicate { &mut late } else { &mut firsts }.push(claim);
    }
    (firsts, late)
}

/// Returns the claims that were granted, and the index of each item that is a duplicate.
pub async fn claim<'a>(
    session: &mut dyn Session,
    Claimant { context, run_id, recent, granted, reservations }: Claimant<'_>,
    items: &[Item],
    claims: Vec<Claim<'a>>,
) -> Result<(Vec<Claim<'a>>, Vec<(usize, Duplicate)>), Abort> {
    let (mut firsts, mut late) = split_off_repeats(claims);
    fail::fail_point!("guard_off", |_| Ok((std::mem::take(&mut firsts), Vec::new())));
    let sources = firsts.iter().map(|claim| (&*claim.id, &items[claim.index].record.position));
    let recent =
        recent.filter(|_| reservations.is_none()).map(|recent| (recent, recent.remember(sources)));
    let (found, holders);
    // The hash of the first payload of each id that only Redis knows.
    let mut in_redis = foldhash::HashMap::default();
    if let Some(reservations) = reservations {
        found = session.find_claims(context.group, ids_of(&firsts)).await?;
        holders = found.by_id()?;
        late.extend(firsts.extract_if(.., |claim| holders.contains_key(&*claim.id)));
        let hashes = reservations.reserve(session, context, items, &firsts).await?;
        for claim in firsts.extract_if(.., |claim| hashes.contains_key(&claim.index)) {
            in_redis.insert(claim.id.clone(), hashes[&claim.index]);
            late.push(claim);
        }
        if !reservations.replace_claims
            && !session.insert_new_claims(context, run_id, items, &firsts).await?
        {
            return Err(Abort::MissedDuplicate);
        }
    } else if let Some((recent, maybe_seen)) = recent
        && firsts.len() >= MIN_CLAIMS_TO_GUESS
        && !recent.raced.is_active()
    {
        // The fast way: look the ids up, and then insert the free ones without a further test.
        let guesses = !recent.missed.is_active();
        let to_look_up = if guesses { maybe_seen.clone() } else { ids_of(&firsts) };
        found = session.find_claims(context.group, to_look_up).await?;
        holders = found.by_id()?;
        // If the guard holds an id that would have been guessed to be new, keep looking all up.
        if maybe_seen.iter().filter(|id| holders.contains_key(*id)).count() < holders.len() {
            recent.missed.start();
        }
        late.extend(firsts.extract_if(.., |claim| holders.contains_key(&*claim.id)));
        if !session.insert_new_claims(context, run_id, items, &firsts).await? {
            if guesses { &recent.missed } else { &recent.raced }.start();
            return Err(Abort::MissedDuplicate);
        }
    } else {
        let granted = match granted {
            Some(granted) => granted,
            None => &session.insert_claims(context, run_id, items, &firsts).await?,
        };
        assert_eq!(granted.len(), firsts.len(), "the opening tried other claims");
        let mut granted = granted.iter();
        let lost: Vec<_> = firsts.extract_if(.., |_| granted.next() != Some(&true)).collect();
        found = session.find_claims(context.group, ids_of(&lost)).await?;
        holders = found.by_id()?;
        late.extend(lost);
    }

    let duplicate = |Claim { index, id }: &Claim| {
        let item = &items[*index];
        let first = match holders.get(&**id) {
            Some(holder) => FirstDelivery::stored(holder, item),
            // Redis keeps no position, but only a replay brings a record from behind its checkpoint.
            None if let Some(&hash) = in_redis.get(id) => {
                let is_same = (!matches!(item.origin, Origin::Replay)).then_some(false);
                FirstDelivery { hash: Some(hash), source: None, is_same }
            }
            None => match firsts.binary_search_by(|first| first.id.cmp(id)) {
                Ok(first) => FirstDelivery::in_batch(&items[firsts[first].index], item),
                // The claim has been pruned or freed since.
                Err(_) => FirstDelivery::default(),
            },
        };
        (*index, first.repeated_by(item))
    };
    let duplicates = late.iter().map(duplicate).collect();
    Ok((firsts, duplicates))
}

fn ids_of<'c>(claims: &'c [Claim<'_>]) -> Vec<&'c str> {
    claims.iter().map(|claim| &*claim.id).collect()
}

/// The delivery that holds a claim, which may be an earlier one of the same batch.
#[derive(Clone, Copy, Default)]
struct FirstDelivery<'a> {
    hash: Option<i64>,
    source: Option<&'a str>,
    /// Whether it has the position of the delivery that repeats it. None if it names no position.
    is_same: Option<bool>,
}

impl<'a> FirstDelivery<'a> {
    fn stored(holder: &Holder<'a>, duplicate: &Item) -> Self {
        let is_same = holder.position.map(|text| duplicate.record.position.is(text));
        Self { hash: holder.payload_hash, source: holder.source_type, is_same }
    }

    fn in_batch(first: &'a Item, duplicate: &Item) -> Self {
        let is_same = Some(first.record.position == duplicate.record.position);
        Self { hash: Some(first.payload_hash), source: Some(first.source_type()), is_same }
    }

    fn repeated_by(self, item: &Item) -> Duplicate {
        let cause = match (item.origin, self.source, self.is_same) {
            (Origin::Replay, source, Some(false)) if source != Some("file") => {
                DuplicateCause::Resend
            }
            (Origin::Replay | Origin::File, _, _)
            | (_, Some("file"), _)
            | (_, Some("replay"), Some(true)) => DuplicateCause::Replay,
            (_, Some("import"), _) | (_, _, None) => DuplicateCause::Import,
            // A retry keeps the position of its record.
            (_, _, Some(true)) => DuplicateCause::Redelivery,
            (_, _, Some(false)) => DuplicateCause::Resend,
        };
        Duplicate { cause, conflicts: self.hash.is_some_and(|hash| hash != item.payload_hash) }
    }
}
