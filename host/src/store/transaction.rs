//! The one transaction that gives a run of items their outcomes: positions, claims, writes and
//! failed events commit together or not at all.

use std::borrow::Cow;

use foldhash::HashMap;
use jiff::Timestamp;

use super::{
    Item, Target,
    catalogue::Catalogue,
    claims::{self, Claim},
    db::{Blame, Fault, Session},
    failed::{self, Failed},
    positions,
    writes::{Halt, Order, Plan},
};
use crate::{
    decode,
    model::{Cause, Failure, Outcome, Repeat},
    settings::IdConflict,
};

/// Why the transaction must be rolled back.
pub enum Abort {
    /// The database refused one of the events' writes.
    Refused(Fault),
    NeedsSerialOrder,
    /// A position lies before its items.
    Rewound,
    Unavailable(Fault),
}

/// What fails in the host's own tables is never an event's fault.
impl From<Fault> for Abort {
    fn from(fault: Fault) -> Self {
        Self::Unavailable(fault)
    }
}

impl Abort {
    pub fn of_write(fault: Fault) -> Self {
        match fault.blame {
            Blame::Data | Blame::DataOrRace => Self::Refused(fault),
            Blame::Deadlock | Blame::Setup | Blame::Outage => Self::Unavailable(fault),
        }
    }
}

pub struct Transaction<'a> {
    pub target: &'a Target<'a>,
    pub catalogue: &'a Catalogue,
    pub items: &'a [Item],
    pub order: Order,
    /// Why the database refused the writes of the only item, on an earlier attempt.
    pub refusal: Option<&'a Fault>,
}

pub struct Settled {
    pub outcomes: Vec<Outcome>,
    /// Some waiting events are now due.
    pub woke: bool,
}

/// An item that got its claim.
struct Entry<'a> {
    place: usize,
    item: &'a Item,
    claim_id: Cow<'a, str>,
    /// Known before any write is tried.
    failure: Option<Failure>,
}

impl<'a> Transaction<'a> {
    /// Does all but begin and commit.
    pub async fn run(&self, session: &mut Session<'_>) -> Result<Settled, Abort> {
        let group = self.target.group;
        if !positions::advance(session, group, self.items).await? {
            return Err(Abort::Rewound);
        }
        let mut outcomes = vec![Outcome::Duplicate(Repeat::Identical); self.items.len()];
        let mut entries = self.claim(session, &mut outcomes).await?;
        self.write(session, &mut entries, &mut outcomes).await?;

        let (mut marks, mut failed) = (Vec::new(), Vec::new());
        for Entry { place, item, claim_id, .. } in &entries {
            let outcome = &outcomes[*place];
            if let Some(failure) = outcome.failure() {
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
        let woke = failed::wake(session, group, &applied).await?;
        Ok(Settled { outcomes, woke })
    }

    /// Gives the items that are no duplicates, in their order.
    async fn claim(
        &self,
        session: &mut Session<'_>,
        outcomes: &mut [Outcome],
    ) -> Result<Vec<Entry<'a>>, Fault> {
        let (group, items) = (self.target.group, self.items);
        let taken = failed::take(session, group, items).await?;
        let ours = items
            .iter()
            .enumerate()
            .filter(|(_, item)| item.stored().is_none_or(|row| taken.contains(&row.id)));
        let wanted = ours.map(|(place, item)| Claim {
            place,
            id: item
                .event_id
                .as_deref()
                .map_or_else(|| decode::claim_without_id(&item.record).into(), Cow::from),
        });
        let (granted, late) = claims::claim(session, group, items, wanted.collect()).await?;
        let entry = |Claim { place, id }, failure| Entry {
            place,
            item: &items[place],
            claim_id: id,
            failure,
        };
        let refused = || self.refusal.map(|fault| Failure::new(Cause::Write, fault.to_string()));
        let failure = |place: usize| items[place].writes.as_ref().err().cloned().or_else(refused);
        let mut entries: Vec<_> = granted
            .into_iter()
            .map(|claim| (failure(claim.place), claim))
            .map(|(failure, claim)| entry(claim, failure))
            .collect();

        let mut conflicts = Vec::new();
        for (place, repeat) in late {
            outcomes[place] = Outcome::Duplicate(repeat);
            if let (Repeat::Conflicting, IdConflict::Dead, Some(id)) =
                (repeat, self.target.settings.id_conflict, &items[place].event_id)
            {
                conflicts.push(Claim {
                    place,
                    id: decode::claim_for_conflict(id, items[place].payload_hash).into(),
                });
            }
        }
        let reason = "the id was used before, with another payload. Have the producer give each event its own id";
        let (conflicts, _) = claims::claim(session, group, items, conflicts).await?;
        entries.extend(
            conflicts
                .into_iter()
                .map(|claim| entry(claim, Some(Failure::new(Cause::Conflict, reason)))),
        );
        entries.sort_unstable_by_key(|entry| entry.place);
        Ok(entries)
    }

    async fn write(
        &self,
        session: &mut Session<'_>,
        entries: &mut [Entry<'a>],
        outcomes: &mut [Outcome],
    ) -> Result<(), Abort> {
        let writes = entries.iter().map(|entry| match (&entry.failure, &entry.item.writes) {
            (None, Ok(writes)) => writes.as_slice(),
            _ => &[],
        });
        let writes: Vec<_> = writes.collect();
        let (plan, broken) =
            Plan::resolve(session, self.catalogue, &writes).await.map_err(Abort::of_write)?;
        for (entry, rule) in entries.iter_mut().zip(broken) {
            entry.failure =
                entry.failure.take().or(rule.map(|rule| Failure::new(Cause::Write, rule)));
        }

        let mut holds = Holds::read(session, self.target, self.items).await?;
        for mut wave in plan.waves(self.order, |event| holds.lane(entries[event].item)) {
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
            let decided =
                plan.apply(session, &wave, self.order).await.map_err(|halt| match halt {
                    Halt::NeedsSerialOrder => Abort::NeedsSerialOrder,
                    Halt::Fault(fault) => Abort::of_write(fault),
                })?;
            for (event, outcome) in wave.into_iter().zip(decided) {
                let Entry { place, item, .. } = entries[event];
                outcomes[place] = self.unless_expired(item, outcome);
                holds.note(item, &outcomes[place]);
            }
        }
        Ok(())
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

/// With `hold_key`: for each key, the place in line of its oldest dead or held event.
struct Holds(Option<HashMap<i64, i64>>);

impl Holds {
    /// The place of a record that is not stored yet: behind every one that is.
    const LAST: i64 = i64::MAX;

    async fn read(
        session: &mut Session<'_>,
        target: &Target<'_>,
        items: &[Item],
    ) -> Result<Self, Fault> {
        if !target.settings.hold_key {
            return Ok(Self(None));
        }
        Ok(Self(Some(failed::blockers(session, target.group, items).await?)))
    }

    fn lane(&self, item: &Item) -> Option<i64> {
        self.0.as_ref().and_then(|_| item.key_hash())
    }

    fn place(item: &Item) -> i64 {
        item.stored().map_or(Self::LAST, |stored| stored.id)
    }

    fn outcome(&self, item: &Item) -> Option<Outcome> {
        let blocker = *self.0.as_ref()?.get(&item.key_hash()?)?;
        let reason = "an earlier event with its key is dead. Retry or discard that one";
        (blocker <= Self::place(item)).then(|| Outcome::Waiting(Failure::new(Cause::Held, reason)))
    }

    fn note(&mut self, item: &Item, outcome: &Outcome) {
        if let (Some(blockers), Outcome::Dead(_)) = (&mut self.0, outcome)
            && let Some(key) = item.key_hash()
        {
            let oldest = blockers.entry(key).or_insert(Self::LAST);
            *oldest = Self::place(item).min(*oldest);
        }
    }
}
