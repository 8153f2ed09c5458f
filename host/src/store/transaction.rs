//! The one transaction that gives a run of items their outcomes: positions, claims, writes and
//! failed events commit together or not at all.

use std::borrow::Cow;

use jiff::Timestamp;

use super::{
    Item, Replay, Target,
    catalogue::Catalogue,
    claims::{self, Claim, Claimant},
    db::{Blame, Fault, Session},
    failed::{self, Failed, Holds},
    opening::Opening,
    recent::Recent,
    writes::{Halt, Order, Plan, RowChange},
};
use crate::{
    decode,
    model::{Cause, Failure, Outcome, Repeat, RepeatCause},
    settings::IdConflict,
};

const CONFLICT: &str =
    "the id was used before, with another payload. Have the producer give each event its own id";

/// Why the transaction must be rolled back.
pub enum Abort {
    /// The database refused one of the events' writes: those of the item at this place, if known.
    Refused(Fault, Option<usize>),
    /// The same, for a cause that is not their data, such as a lock or a missing privilege.
    Blocked(Fault, Option<usize>),
    /// The converted values would take too much memory. Those of the first `fit` items would not.
    TooLarge {
        fit: usize,
    },
    /// The definition of a table is no longer the one in the catalogue.
    TableChanged,
    NeedsSerialOrder,
    /// An id that was taken for new is not. See [`Recent`].
    MissedDuplicate,
    /// A position, or a replay's checkpoint, is not where the items begin.
    Rewound,
    Unavailable(Fault),
}

/// What fails in the host's own tables is never an event's fault.
impl From<Fault> for Abort {
    fn from(fault: Fault) -> Self {
        match fault.blame {
            // It may be on one partition's position, or on one event's claim.
            Blame::Lock => Self::Blocked(fault, None),
            _ => Self::Unavailable(fault),
        }
    }
}

impl Abort {
    pub fn of_write(fault: Fault, place: Option<usize>) -> Self {
        match fault.blame {
            Blame::Data | Blame::DataOrRace => Self::Refused(fault, place),
            Blame::Lock | Blame::Outage => Self::Blocked(fault, place),
            Blame::Deadlock | Blame::Setup => Self::Unavailable(fault),
        }
    }
}

pub struct Transaction<'a> {
    pub target: &'a Target<'a>,
    pub catalogue: &'a Catalogue,
    pub items: &'a [Item],
    pub order: Order,
    pub replay: Option<&'a Replay>,
    /// Why the database refused the writes of the only item, on an earlier attempt.
    pub refusal: Option<&'a Fault>,
    pub recent: Option<&'a Recent>,
    pub opening: &'a Opening,
}

pub struct Settled {
    pub outcomes: Vec<Outcome>,
    /// Some waiting events are now due.
    pub woke: bool,
    /// The places of the items that had been processed before, and that a forced replay ran again.
    pub forced: Vec<usize>,
    /// What the writes did to rows. Only a dry run collects it.
    pub changes: Vec<RowChange>,
}

/// An item that got its claim.
struct Entry<'a> {
    place: usize,
    item: &'a Item,
    claim_id: Cow<'a, str>,
    /// Known before any write is tried.
    failure: Option<Failure>,
    /// The claim is an earlier delivery's, which a forced replay has borrowed.
    forced: bool,
}

impl<'a> Transaction<'a> {
    /// Does all between the opening and the commit.
    pub async fn run(&self, session: &mut Session<'_>) -> Result<Settled, Abort> {
        let group = self.target.group;
        // This stays the outcome of a stored event that another host has taken.
        let taken = Repeat { cause: RepeatCause::Redelivery, conflicts: false };
        let mut outcomes = vec![Outcome::Duplicate(taken); self.items.len()];
        let mut entries = self.claim(session, &mut outcomes).await?;
        let changes = self.write(session, &mut entries, &mut outcomes).await?;

        let (mut marks, mut failed) = (Vec::new(), Vec::new());
        for Entry { place, item, claim_id, forced, .. } in &entries {
            let outcome = &outcomes[*place];
            if *forced {
                // What was processed stays so, whatever comes of running it again.
                marks.extend((*outcome == Outcome::Applied).then_some((&**claim_id, "applied")));
            } else if let Some(failure) = outcome.failure() {
                marks.push((&**claim_id, "failed"));
                failed.push(Failed { item, claim_id, outcome, failure });
            } else if *outcome == Outcome::Skipped {
                marks.push((&**claim_id, "skipped"));
            }
        }
        claims::mark(session, group, &marks).await?;
        failed::insert(session, self.target, &failed).await?;
        let applied =
            self.items.iter().zip(&outcomes).filter(|(_, outcome)| **outcome == Outcome::Applied);
        let applied: Vec<&Item> = applied.map(|(item, _)| item).collect();
        let may_wake =
            self.opening.some_wait || outcomes.iter().any(|it| matches!(it, Outcome::Waiting(_)));
        let woke = may_wake && failed::wake(session, group, &applied).await?;
        let forced = entries.iter().filter(|entry| entry.forced).map(|entry| entry.place).collect();
        let settled = Settled { outcomes, woke, forced, changes };
        match self.replay {
            Some(replay) if !replay.checkpoint(session, self.items, &settled).await? => {
                Err(Abort::Rewound)
            }
            _ => Ok(settled),
        }
    }

    /// Gives the items that are no duplicates, in their order.
    async fn claim(
        &self,
        session: &mut Session<'_>,
        outcomes: &mut [Outcome],
    ) -> Result<Vec<Entry<'a>>, Abort> {
        let (group, items) = (self.target.group, self.items);
        let run_id = self.replay.map(|replay| &*replay.id);
        let inserted = self.opening.inserted.as_deref();
        let claimant = Claimant { target: self.target, run_id, recent: self.recent, inserted };
        let taken = failed::take(session, group, items).await?;
        let is_ours =
            |place: &usize| items[*place].stored().is_none_or(|row| taken.contains(&row.id));
        let wanted = (0..items.len()).filter(is_ours).map(|place| Claim::of(items, place));
        let (granted, mut late) = claims::claim(session, claimant, items, wanted.collect()).await?;

        let (mut repeats, mut conflicts) = (Vec::new(), Vec::new());
        late.sort_unstable_by_key(|(place, _)| *place);
        for (place, repeat) in late {
            outcomes[place] = Outcome::Duplicate(repeat);
            match (repeat.conflicts, &items[place].event_id) {
                (false, _) => repeats.push(place),
                (_, Some(id)) if self.target.settings.id_conflict == IdConflict::Dead => {
                    let id = decode::claim_for_conflict(id, items[place].payload_hash).into();
                    conflicts.push(Claim { place, id });
                }
                _ => {}
            }
        }
        let claimant = Claimant { inserted: None, ..claimant };
        let (conflicts, _) = claims::claim(session, claimant, items, conflicts).await?;
        let mut again = Vec::new();
        if let Some(replay) = self.replay.filter(|replay| replay.force) {
            let repeats = repeats.into_iter().map(|place| Claim::of(items, place));
            again =
                claims::claim_again(session, self.target, &replay.id, repeats.collect()).await?;
        }

        let entry = |Claim { place, id }| {
            let refused =
                || self.refusal.map(|fault| Failure::new(Cause::Write, fault.to_string()));
            let failure = items[place].writes.as_ref().err().cloned().or_else(refused);
            Entry { place, item: &items[place], claim_id: id, failure, forced: false }
        };
        let conflict = |claim| Entry {
            failure: Some(Failure::new(Cause::Conflict, CONFLICT)),
            ..entry(claim)
        };
        let mut entries: Vec<_> = granted.into_iter().map(entry).collect();
        entries.extend(conflicts.into_iter().map(conflict));
        entries.extend(again.into_iter().map(|claim| Entry { forced: true, ..entry(claim) }));
        entries.sort_unstable_by_key(|entry| entry.place);
        Ok(entries)
    }

    async fn write(
        &self,
        session: &mut Session<'_>,
        entries: &mut [Entry<'a>],
        outcomes: &mut [Outcome],
    ) -> Result<Vec<RowChange>, Abort> {
        let writes = entries.iter().map(|entry| match (&entry.failure, &entry.item.writes) {
            (None, Ok(writes)) => writes.as_slice(),
            _ => &[],
        });
        let writes: Vec<_> = writes.collect();
        let resolved = Plan::resolve(session, self.catalogue, &writes).await;
        let (plan, broken) = resolved.map_err(|fault| Abort::of_write(fault, None))?;
        if let Some(left_out) = entries.get(broken.len()) {
            return Err(Abort::TooLarge { fit: left_out.place });
        }
        for (entry, rule) in entries.iter_mut().zip(broken) {
            entry.failure =
                entry.failure.take().or(rule.map(|rule| Failure::new(Cause::Write, rule)));
        }

        let mut changes = self.replay.is_some_and(|replay| replay.dry).then(Vec::new);
        let mut holds = Holds::read(session, self.target, self.items).await?;
        // A preview, and a key's line, need each event's own write.
        let chains = changes.is_none() && !self.target.settings.hold_key;
        for mut wave in plan.waves(self.order, chains, |event| holds.lane(entries[event].item)) {
            wave.retain(|&event| {
                let Entry { place, item, failure, .. } = &mut entries[event];
                let Some(outcome) = holds.outcome(item).or(failure.take().map(Outcome::Dead))
                else {
                    return true;
                };
                holds.note(item, &outcome);
                outcomes[*place] = outcome;
                false
            });
            let alone = (wave.len() == 1).then(|| entries[wave[0]].place);
            let decided =
                plan.apply(session, &wave, self.order, changes.as_mut()).await.map_err(|halt| {
                    match halt {
                        Halt::NeedsSerialOrder => Abort::NeedsSerialOrder,
                        Halt::Fault(fault) => Abort::of_write(fault, alone),
                    }
                })?;
            for (event, outcome) in wave.into_iter().zip(decided) {
                let Entry { place, item, .. } = entries[event];
                outcomes[place] = self.unless_expired(item, outcome);
                holds.note(item, &outcomes[place]);
            }
        }
        Ok(changes.unwrap_or_default())
    }

    fn unless_expired(&self, item: &Item, outcome: Outcome) -> Outcome {
        match (outcome, item.stored().and_then(|stored| stored.expires_at)) {
            (Outcome::Waiting(Failure { cause, reason }), Some(expiry))
                if expiry <= Timestamp::now() =>
            {
                Outcome::Dead(Failure::new(
                    cause,
                    format!("after waiting for `wait_limit`, {reason}"),
                ))
            }
            (outcome, _) => outcome,
        }
    }
}
