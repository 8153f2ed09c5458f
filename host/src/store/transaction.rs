//! The one transaction that gives a run of items their outcomes: positions, claims, writes and
//! failed events commit together or not at all.

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::{
    GroupContext, Item, Origin, Queue, Replay,
    catalogue::Catalogue,
    checkpoints,
    database::{DbError, DbErrorKind, Failed, Session},
    entries::{Entry, Grant},
    holds::Holds,
    opening::Opening,
    recent::Recent,
    writes::{Halt, Order, Plan, RowChange},
};
use crate::model::{Cause, Failure, Outcome, Repeat, RepeatCause, message};

/// Why the transaction must be rolled back.
pub enum Abort {
    /// The database refused one of the events' writes: those of the item at this place, if known.
    Refused(DbError, Option<usize>),
    /// The same, for a cause that is not their data, such as a lock or a missing privilege.
    Blocked(DbError, Option<usize>),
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
    Unavailable(DbError),
}

/// What fails in the host's own tables is never an event's fault.
impl From<DbError> for Abort {
    fn from(fault: DbError) -> Self {
        match fault.kind {
            // It may be on one partition's position, or on one event's claim.
            DbErrorKind::Lock => Self::Blocked(fault, None),
            _ => Self::Unavailable(fault),
        }
    }
}

impl Abort {
    pub fn of_write(fault: DbError, place: Option<usize>) -> Self {
        match fault.kind {
            DbErrorKind::Data | DbErrorKind::DataOrRace => Self::Refused(fault, place),
            DbErrorKind::Lock | DbErrorKind::Setup | DbErrorKind::Outage => {
                Self::Blocked(fault, place)
            }
            DbErrorKind::Deadlock => Self::Unavailable(fault),
        }
    }
}

pub struct Transaction<'a> {
    pub target: &'a GroupContext<'a>,
    pub catalogue: &'a Catalogue,
    pub items: &'a [Item],
    pub order: Order,
    pub replay: Option<&'a Replay>,
    /// Why the database refused the writes of the only item, on an earlier attempt.
    pub refusal: Option<&'a DbError>,
    pub recent: Option<&'a Recent>,
    pub opening: &'a Opening,
}

pub struct Committed {
    pub outcomes: Vec<Outcome>,
    /// Some waiting events are now due.
    pub woke: bool,
    /// The places of the items that had been processed before, and that a forced replay ran again.
    pub forced: Vec<usize>,
    /// How many of the items a forced replay had postponed.
    pub resumed: usize,
    /// What the writes did to rows. Only a dry run collects it.
    pub changes: Vec<RowChange>,
}

impl Committed {
    /// Whether the item at this place is processed, and came too early when it was run again.
    pub fn is_postponed(&self, place: usize) -> bool {
        matches!(self.outcomes[place], Outcome::Waiting(_))
            && self.forced.binary_search(&place).is_ok()
    }
}

impl<'a> Transaction<'a> {
    /// Does all between the opening and the commit.
    pub async fn run(&self, session: &mut dyn Session) -> Result<Committed, Abort> {
        // This stays the outcome of a stored event that another host has taken.
        let taken = Repeat { cause: RepeatCause::Redelivery, conflicts: false };
        let mut outcomes = vec![Outcome::Duplicate(taken); self.items.len()];
        let stored: Vec<_> = self.items.iter().filter_map(Item::stored).collect();
        let locked = session.lock_failed(&stored).await?;
        let mut entries = self.claim(session, &locked, &mut outcomes).await?;
        let changes = self.write(session, &mut entries, &mut outcomes).await?;
        self.record(session, &entries, &outcomes, &locked).await?;
        let woke = self.wake(session, &outcomes).await?;

        let forced = entries.iter().filter(|entry| entry.grant == Grant::Forced);
        let forced: Vec<_> = forced.map(|entry| entry.place).collect();
        let was_postponed =
            |place: &&usize| matches!(self.items[**place].origin, Origin::Postponed(_));
        let resumed = forced.iter().filter(was_postponed).count();
        let settled = Committed { outcomes, woke, forced, resumed, changes };
        let is_guarded = self.replay.is_some_and(|replay| !replay.force);
        if is_guarded && checkpoints::is_pruned(session, self.target.group, self.items).await? {
            return Err(Abort::Unavailable(DbError::outage(
                "guard rows of records that it has still to read were pruned meanwhile",
            )));
        }
        match self.replay {
            Some(replay) if !session.checkpoint_replay(replay, self.items, &settled).await? => {
                Err(Abort::Rewound)
            }
            _ => Ok(settled),
        }
    }

    /// Brings the claims and the failed events in line with the outcomes.
    async fn record(
        &self,
        session: &mut dyn Session,
        entries: &[Entry<'a>],
        outcomes: &[Outcome],
        locked: &HashMap<i64, String>,
    ) -> Result<(), DbError> {
        let (mut marks, mut stamps, mut failed) = (Vec::new(), Vec::new(), Vec::new());
        for Entry { place, item, claim_id, grant, has_written, .. } in entries {
            let (outcome, claim_id) = (&outcomes[*place], &**claim_id);
            match (grant, outcome.failure()) {
                // What was processed stays so. Unless it wrote, its guard row still tells which
                // version made the tables what they are.
                (Grant::Forced, _) => stamps.extend(has_written.then_some(claim_id)),
                (_, Some(failure)) => {
                    marks.extend((*grant == Grant::New).then_some((claim_id, "failed")));
                    failed.push(Failed { item, claim_id, outcome, failure });
                }
                (Grant::New, None) if *outcome == Outcome::Applied => {}
                (_, None) => marks.push((claim_id, outcome.name())),
            }
        }
        session.set_outcomes(self.target.group, &marks).await?;
        if let Some(replay) = self.replay {
            session.record_rerun(self.target, &replay.id, stamps).await?;
        }
        if !locked.is_empty() {
            let stay: HashSet<_> =
                failed.iter().filter_map(|it| Some(it.item.stored()?.id)).collect();
            session
                .delete_failed(locked.keys().copied().filter(|id| !stay.contains(id)).collect())
                .await?;
        }
        session.store_failed(self.target, &failed).await
    }

    /// Says whether any waiting event was woken.
    async fn wake(&self, session: &mut dyn Session, outcomes: &[Outcome]) -> Result<bool, DbError> {
        if !self.opening.some_wait && !outcomes.iter().any(|it| matches!(it, Outcome::Waiting(_))) {
            return Ok(false);
        }
        let mut queues = HashSet::default();
        for (item, outcome) in self.items.iter().zip(outcomes) {
            match outcome {
                Outcome::Applied => queues.extend(Queue::woken_by(item)),
                Outcome::Dead(_) | Outcome::Waiting(Failure { cause: Cause::Held, .. }) => {}
                // It has let go of its key.
                _ if item.stored().is_some_and(|stored| stored.holds_key()) => {
                    queues.extend(item.key_hash().map(Queue::Key));
                }
                _ => {}
            }
        }
        session.wake(self.target.group, &queues).await
    }

    async fn write(
        &self,
        session: &mut dyn Session,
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
        for mut wave in
            plan.waves(self.order, chains, |event| holds.ordered_key(entries[event].item))
        {
            wave.retain(|&event| {
                let entry = &mut entries[event];
                let failure = entry.failure.take().map(Outcome::Dead);
                let Some(outcome) = holds.outcome(entry).or(failure) else { return true };
                holds.note(entry, &outcome);
                outcomes[entry.place] = outcome;
                false
            });
            let alone = (wave.len() == 1).then(|| entries[wave[0]].place);
            let decided =
                plan.apply(session, &wave, self.order, changes.as_mut()).await.map_err(|halt| {
                    match halt {
                        Halt::NeedsSerialOrder => Abort::NeedsSerialOrder,
                        Halt::Db(fault) => Abort::of_write(fault, alone),
                    }
                })?;
            for (event, outcome) in wave.into_iter().zip(decided) {
                let entry = &mut entries[event];
                entry.has_written = outcome.is_none() && !entry.item.is_without_writes();
                let outcome = self.unless_expired(entry.item, outcome.unwrap_or(Outcome::Applied));
                holds.note(entry, &outcome);
                outcomes[entry.place] = outcome;
            }
        }
        Ok(changes.unwrap_or_default())
    }

    fn unless_expired(&self, item: &Item, outcome: Outcome) -> Outcome {
        match (outcome, item.stored().and_then(|stored| stored.expires_at)) {
            (Outcome::Waiting(failure), Some(expiry)) if expiry <= Timestamp::now() => {
                Outcome::Dead(Failure::new(
                    failure.cause,
                    message!("after waiting for `wait_limit`, {}", failure.message()),
                ))
            }
            (outcome, _) => outcome,
        }
    }
}
