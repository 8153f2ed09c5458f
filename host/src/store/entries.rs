//! The first step of a transaction: which items get a claim, and which are duplicates.

use std::borrow::Cow;

use foldhash::HashMap;

use super::{
    Item, Origin,
    claims::{self, Claimant},
    database::{Claim, Session},
    transaction::{Abort, Transaction},
};
use crate::{
    decode,
    model::{Cause, Failure, Outcome},
    settings::IdConflict,
};

const CONFLICT: &str = "the id was used before, with another payload. Have the producer give each \
    event its own id, or name a place that tells them apart with the topic's `id` setting";

/// An item that got its claim.
pub struct Entry<'a> {
    pub place: usize,
    pub item: &'a Item,
    pub claim_id: Cow<'a, str>,
    pub grant: Grant,
    /// Known before any write is tried.
    pub failure: Option<Failure>,
    /// A row of the user's tables was inserted or updated for it.
    pub has_written: bool,
}

/// How an item got its claim.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grant {
    /// The claim is new, and says `applied`.
    New,
    /// A waiting or dead event has kept its claim, which says `failed`.
    Renewed,
    /// A forced replay has borrowed the claim of an event that is processed.
    Forced,
}

impl<'a> Transaction<'a> {
    /// Gives the items that are no duplicates, in their order. `locked` is what
    /// `failed::lock` gave.
    pub(super) async fn claim(
        &self,
        session: &mut dyn Session,
        locked: &HashMap<i64, String>,
        outcomes: &mut [Outcome],
    ) -> Result<Vec<Entry<'a>>, Abort> {
        let (group, items) = (self.target.group, self.items);
        let run_id = self.replay.map(|replay| &*replay.id);
        let (mut wanted, mut kept) = (Vec::with_capacity(items.len()), Vec::new());
        let (mut again, mut freed) = (Vec::new(), Vec::new());
        for (place, item) in items.iter().enumerate() {
            let claim = Claim::of(items, place);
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
        let renewed = session.renew_claims(self.target, items, &mut kept).await?;
        wanted.append(&mut kept);

        let granted = self.opening.granted.as_deref();
        let claimant = Claimant { context: self.target, run_id, recent: self.recent, granted };
        let (granted, mut late) = claims::claim(session, claimant, items, wanted).await?;
        late.sort_unstable_by_key(|(place, _)| *place);
        let (mut repeats, mut conflicts) = (Vec::new(), Vec::new());
        for (place, repeat) in late {
            outcomes[place] = Outcome::Duplicate(repeat);
            if repeat.conflicts { &mut conflicts } else { &mut repeats }.push(place);
        }
        let claimant = Claimant { granted: None, ..claimant };
        let conflicts = self.claim_conflicts(session, claimant, conflicts).await?;
        if let Some(replay) = self.replay.filter(|replay| replay.force) {
            let repeats = repeats.into_iter().map(|place| Claim::of(items, place));
            again.extend(session.claim_again(group, &replay.id, repeats.collect()).await?);
        }

        let entry = |Claim { index: place, id }, grant| {
            let item: &Item = &items[place];
            let refused =
                || self.refusal.map(|fault| Failure::new(Cause::Write, fault.message.clone()));
            let failure = item.writes.as_ref().err().cloned().or_else(refused);
            Entry { place, item, claim_id: id, grant, failure, has_written: false }
        };
        let conflict = |claim| Entry {
            failure: Some(Failure::new(Cause::Conflict, CONFLICT)),
            ..entry(claim, Grant::New)
        };
        let mut entries: Vec<_> = granted.into_iter().map(|it| entry(it, Grant::New)).collect();
        entries.extend(conflicts.into_iter().map(conflict));
        entries.extend(renewed.into_iter().map(|it| entry(it, Grant::Renewed)));
        entries.extend(again.into_iter().map(|it| entry(it, Grant::Forced)));
        entries.sort_unstable_by_key(|entry| entry.place);
        Ok(entries)
    }

    /// Of the items at these places, which reuse an id with another payload, gives the claims of
    /// those that become dead letters. A stored item always does, as its row may be its only copy.
    async fn claim_conflicts(
        &self,
        session: &mut dyn Session,
        claimant: Claimant<'_>,
        places: Vec<usize>,
    ) -> Result<Vec<Claim<'a>>, Abort> {
        let items = self.items;
        let keeps_all = self.target.settings.id_conflict == IdConflict::Dead;
        let is_stored = |place: &usize| items[*place].stored().is_some();
        let by_payload = |place: usize| {
            let Item { event_id, payload_hash, .. } = &items[place];
            let id = decode::claim_for_conflict(event_id.as_ref()?, *payload_hash);
            Some(Claim { index: place, id: id.into() })
        };
        let places = places.into_iter().filter(|place| keeps_all || is_stored(place));
        let wanted = places.filter_map(by_payload).collect();
        let (mut granted, late) = claims::claim(session, claimant, items, wanted).await?;

        // With the wrong id, two records that have one payload can still be two events.
        let by_position = |place: usize| Claim {
            index: place,
            id: decode::claim_without_id(&items[place].record).into(),
        };
        let late = late.into_iter().map(|(place, _)| place).filter(is_stored);
        let wanted = late.map(by_position).collect();
        granted.extend(claims::claim(session, claimant, items, wanted).await?.0);
        Ok(granted)
    }
}
