//! Decides which claim each item needs: a new one, the one that it kept while it was waiting or
//! dead, or that of a processed event which a forced replay runs again.

use std::borrow::Cow;

use foldhash::HashMap;

use super::{
    Abort, Transaction,
    claims::{self, Claimant},
};
use crate::{
    decode,
    model::{DuplicateCause, Failure, FailureCause, Outcome},
    settings::IdConflict,
    store::{
        Item, Origin,
        database::{Claim, Session},
    },
};

const CONFLICT: &str = "the id was used before, with another payload. Have the producer give each \
    event its own id, or name a place that tells them apart with the topic's `id` setting";

/// An item that got its claim.
pub struct ClaimedEvent<'a> {
    pub index: usize,
    pub item: &'a Item,
    pub claim_id: Cow<'a, str>,
    pub grant: Grant,
    /// Why the event fails, if that is known before any write is tried.
    pub failure: Option<Failure>,
    /// Whether a row of the user's tables was inserted or updated for it.
    pub has_written: bool,
}

/// How an item got its claim.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grant {
    /// The claim is new, and says `applied`.
    New,
    /// The id is reserved in Redis, and has no claim in the database.
    Reserved,
    /// A waiting or dead event has kept its claim, which says `failed`.
    Renewed,
    /// A forced replay has borrowed the claim of an event that is processed.
    Forced,
    /// A mirror's replay has claimed a record that the group has passed without an outcome. Newer
    /// ones may have applied, so it runs as a processed event does.
    Overtaken,
}

impl Grant {
    /// Whether the event is neither held nor stored, whatever becomes of it.
    pub fn is_forced(self) -> bool {
        matches!(self, Self::Forced | Self::Overtaken)
    }
}

impl<'a> Transaction<'a> {
    /// Claims the items' ids, and returns in order those that are no duplicates. `locked` has the
    /// claim of each stored event that this transaction has locked, by the event's row id.
    pub(super) async fn claim_items(
        &self,
        session: &mut dyn Session,
        locked: &HashMap<i64, String>,
        outcomes: &mut [Outcome],
    ) -> Result<Vec<ClaimedEvent<'a>>, Abort> {
        let (group, items) = (self.context.group, self.items);
        let run_id = self.replay.map(|replay| &*replay.id);
        let (mut wanted, mut kept) = (Vec::with_capacity(items.len()), Vec::new());
        let (mut again, mut freed) = (Vec::new(), Vec::new());
        for (index, item) in items.iter().enumerate() {
            let claim = Claim::of(items, index);
            match item.origin {
                Origin::Postponed(_) => again.push(claim),
                Origin::Stored(stored) => match locked.get(&stored.id) {
                    Some(held) if *held == claim.id => kept.push(claim),
                    // Other settings give it another id, or it is a conflict.
                    Some(held) => {
                        freed.push(&**held);
                        wanted.push(claim);
                    }
                    None => {}
                },
                Origin::Live { .. } | Origin::Replay | Origin::File => wanted.push(claim),
            }
        }
        if let Some(run_id) = run_id
            && !session.take_postponed(run_id, items).await?
        {
            return Err(Abort::Rewound);
        }
        session.release_claims(group, &freed).await?;
        if let Some(reservations) = self.reservations {
            reservations.release(session, group, &freed).await?;
        }
        let renewed = session.renew_claims(self.context, items, &mut kept).await?;
        wanted.append(&mut kept);

        let granted = self.opening.granted.as_deref();
        let claimant = Claimant {
            context: self.context,
            run_id,
            recent: self.recent,
            granted,
            reservations: self.reservations,
        };
        let (granted, mut late) = claims::claim(session, claimant, items, wanted).await?;
        late.sort_unstable_by_key(|(index, _)| *index);
        let (mut duplicates, mut conflicts) = (Vec::new(), Vec::new());
        for (index, duplicate) in late {
            outcomes[index] = Outcome::Duplicate(duplicate);
            if duplicate.conflicts { &mut conflicts } else { &mut duplicates }.push(index);
        }
        let claimant = Claimant { granted: None, reservations: None, ..claimant };
        let conflicts = self.claim_conflicts(session, claimant, conflicts).await?;
        if let Some(replay) = self.replay.filter(|replay| replay.force) {
            // A producer's copy of an old state may lie behind a newer one.
            let is_resent = |index: usize| match outcomes[index] {
                Outcome::Duplicate(duplicate) => duplicate.cause == DuplicateCause::Resend,
                _ => false,
            };
            duplicates.retain(|&index| !replay.is_of_mirror() || !is_resent(index));
            let duplicates = || duplicates.iter().map(|index| Claim::of(items, *index));
            if self.reservations.is_some() {
                // An id that only Redis knows needs a claim, to record that this run has had it.
                let (distinct, _) = claims::split_off_repeats(duplicates());
                session.insert_claims(self.context, None, items, &distinct).await?;
            }
            again.extend(session.claim_again(group, &replay.id, duplicates().collect()).await?);
        }

        let entry = |Claim { index, id }, grant| {
            let item: &Item = &items[index];
            let refused = || {
                self.refusal.map(|error| Failure::new(FailureCause::Write, error.message.clone()))
            };
            let failure = item.writes.as_ref().err().cloned().or_else(refused);
            ClaimedEvent { index, item, claim_id: id, grant, failure, has_written: false }
        };
        let conflict = |claim| ClaimedEvent {
            failure: Some(Failure::new(FailureCause::Conflict, CONFLICT)),
            ..entry(claim, Grant::New)
        };
        let is_reserved = self.reservations.is_some_and(|it| it.replace_claims);
        let grant = if is_reserved { Grant::Reserved } else { Grant::New };
        let new = |claim: Claim<'a>| {
            let is_behind =
                self.replay.is_some_and(|it| it.is_behind_mirror(&items[claim.index].record));
            entry(claim, if is_behind { Grant::Overtaken } else { grant })
        };
        let mut entries: Vec<_> = granted.into_iter().map(new).collect();
        entries.extend(conflicts.into_iter().map(conflict));
        entries.extend(renewed.into_iter().map(|it| entry(it, Grant::Renewed)));
        entries.extend(again.into_iter().map(|it| entry(it, Grant::Forced)));
        entries.sort_unstable_by_key(|entry| entry.index);
        Ok(entries)
    }

    /// Returns claims for the conflicts that become dead letters. A conflict reuses an id with another
    /// payload. One that is stored already always stays, as its row may be its only copy.
    async fn claim_conflicts(
        &self,
        session: &mut dyn Session,
        claimant: Claimant<'_>,
        indexes: Vec<usize>,
    ) -> Result<Vec<Claim<'a>>, Abort> {
        let items = self.items;
        let keeps_all = self.context.settings.id_conflict == IdConflict::Dead;
        let is_stored = |index: &usize| items[*index].stored().is_some();
        let by_payload = |index: usize| {
            let Item { event_id, payload_hash, .. } = &items[index];
            let id = decode::claim_for_conflict(event_id.as_ref()?, *payload_hash);
            Some(Claim { index, id: id.into() })
        };
        let indexes = indexes.into_iter().filter(|index| keeps_all || is_stored(index));
        let wanted = indexes.filter_map(by_payload).collect();
        let (mut granted, late) = claims::claim(session, claimant, items, wanted).await?;

        // With the wrong id, two records that have one payload can still be two events.
        let by_position = |index: usize| Claim {
            index,
            id: decode::claim_without_id(&items[index].record).into(),
        };
        let late = late.into_iter().map(|(index, _)| index).filter(is_stored);
        let wanted = late.map(by_position).collect();
        granted.extend(claims::claim(session, claimant, items, wanted).await?.0);
        Ok(granted)
    }
}
