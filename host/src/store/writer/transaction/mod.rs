//! One batch's transaction: items go in, and their outcomes come out. Checkpoints, claims, writes
//! and failed events commit together or not at all.
//!
//! `opening.rs` is the first round trip, and [`Transaction::run`] lists the steps after it.
//! `entries.rs` and `claims.rs` tell new events from duplicates, and `holds.rs` applies `hold_key`.
//! `truncate.rs` takes the place of the writes for a mirror's truncate.

mod abort;
mod claims;
mod entries;
mod holds;
mod opening;
mod truncate;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

pub use abort::Abort;
pub use opening::Opening;

use crate::{
    model::{Duplicate, DuplicateCause, Failure, FailureCause, Outcome, message},
    store::{
        GroupContext, Item, Origin, Queue, Replay,
        catalogue::Catalogue,
        database::{Claim, DbError, Failed, Session},
        redis_guard::Reservations,
        writer::recent::RecentIds,
        writes::{ApplyError, Order, Plan, RowChange},
    },
};
use entries::{ClaimedEvent, Grant};
use holds::Holds;

/// The most suspects in one transaction. Each takes several round trips.
const MAX_SUSPECTS: usize = 100;

/// The items of an open transaction, and all that decides their outcomes.
pub struct Transaction<'a> {
    pub context: &'a GroupContext<'a>,
    pub catalogue: &'a Catalogue,
    pub items: &'a [Item],
    pub order: Order,
    /// Whether to ask the database which events it is likely to refuse, and write those alone.
    pub finds_suspects: bool,
    pub replay: Option<&'a Replay>,
    /// Whether to collect what the writes do to rows.
    pub previews: bool,
    /// Why the database refused the writes of the only item, on an earlier attempt.
    pub refusal: Option<&'a DbError>,
    /// The ids that the group has lately claimed. None if no id may be guessed to be new.
    pub recent: Option<&'a RecentIds>,
    /// The reservations in Redis. None unless some of the group's ids are there.
    pub reservations: Option<Reservations<'a>>,
    pub opening: &'a Opening,
}

/// What a transaction did.
pub struct Committed {
    /// The outcome of each of the first items that the writer was given.
    pub outcomes: Vec<Outcome>,
    /// Whether it made any waiting event due.
    pub woke: bool,
    /// The indexes of the items that had been processed before, and that a forced replay ran again.
    pub forced: Vec<usize>,
    /// How many of the items a forced replay had postponed.
    pub resumed: usize,
    /// What the writes did to rows. Only a dry run or a test collects it.
    pub changes: Vec<RowChange>,
    /// Whether any event that was likely to be refused has become a dead letter.
    pub refused_suspects: bool,
}

impl Committed {
    /// Whether the item at this index is processed, and came too early when it was run again.
    pub fn is_postponed(&self, index: usize) -> bool {
        matches!(self.outcomes[index], Outcome::Waiting(_))
            && self.forced.binary_search(&index).is_ok()
    }
}

impl<'a> Transaction<'a> {
    /// Does everything between the opening and the commit.
    pub async fn run(&self, session: &mut dyn Session) -> Result<Committed, Abort> {
        // This stays the outcome of a stored event that another host has taken.
        let taken = Duplicate { cause: DuplicateCause::Redelivery, conflicts: false };
        let mut outcomes = vec![Outcome::Duplicate(taken); self.items.len()];
        let stored: Vec<_> = self.items.iter().filter_map(Item::stored).collect();
        let locked = session.lock_failed(&stored).await?;
        let mut entries = self.claim_items(session, &locked, &mut outcomes).await?;
        let (changes, refused_suspects) = self.write(session, &mut entries, &mut outcomes).await?;
        self.store_outcomes(session, &entries, &outcomes, &locked).await?;
        let woke = self.wake(session, &outcomes).await?;

        let forced = entries.iter().filter(|entry| entry.grant.is_forced());
        let forced: Vec<_> = forced.map(|entry| entry.index).collect();
        let was_postponed =
            |index: &&usize| matches!(self.items[**index].origin, Origin::Postponed(_));
        let resumed = forced.iter().filter(was_postponed).count();
        let committed = Committed { outcomes, woke, forced, resumed, changes, refused_suspects };
        let is_guarded = self.replay.is_some_and(|replay| !replay.force);
        if is_guarded && session.is_pruned(self.context.group, self.items).await? {
            return Err(Abort::Unavailable(DbError::outage(
                "guard rows of records that it has still to read were pruned meanwhile",
            )));
        }
        if let Some(replay) = self.replay
            && !session.checkpoint_replay(replay, self.items, &committed).await?
        {
            return Err(Abort::Rewound);
        }
        let dead = committed.outcomes.iter().filter(|it| it.is_plugin_failure()).count();
        // A group pauses only between transactions, so one must not make more dead letters than that
        // takes. A window of 0 never pauses.
        let window = self.context.settings.pause_window;
        if window > 0 && dead > window {
            return Err(Abort::TooManyDead);
        }
        Ok(committed)
    }

    /// Brings the claims and the failed events in line with the outcomes.
    async fn store_outcomes(
        &self,
        session: &mut dyn Session,
        entries: &[ClaimedEvent<'a>],
        outcomes: &[Outcome],
        locked: &HashMap<i64, String>,
    ) -> Result<(), DbError> {
        let (mut changed, mut rewritten, mut failed) = (Vec::new(), Vec::new(), Vec::new());
        let (mut released, mut unclaimed) = (Vec::new(), Vec::new());
        for ClaimedEvent { index, item, claim_id, grant, has_written, .. } in entries {
            let (outcome, claim_id) = (&outcomes[*index], &**claim_id);
            match (grant, outcome.failure()) {
                // A processed event stays processed. Its claim names this replay only if it wrote,
                // so that the claim tells which version made the rows what they are.
                (Grant::Forced, _) => rewritten.extend(has_written.then_some(claim_id)),
                // It stays without an outcome, so that `semel verify` still lists it.
                (Grant::Overtaken, Some(_)) => {
                    changed.push((claim_id, "failed"));
                    released.push(claim_id);
                }
                (_, Some(failure)) => {
                    if *grant == Grant::Reserved {
                        unclaimed.push(Claim { index: *index, id: claim_id.into() });
                    }
                    changed.extend((*grant != Grant::Renewed).then_some((claim_id, "failed")));
                    failed.push(Failed { item, claim_id, outcome, failure });
                }
                (Grant::Reserved, None) => {}
                (Grant::New | Grant::Overtaken, None) if *outcome == Outcome::Applied => {}
                (_, None) => changed.push((claim_id, outcome.name())),
            }
        }
        // A waiting or dead event must keep its id for longer than Redis would.
        if !unclaimed.is_empty()
            && session
                .insert_claims(self.context, None, self.items, &unclaimed)
                .await?
                .contains(&false)
        {
            return Err(DbError::outage("another host has just claimed an id of this batch"));
        }
        session.set_outcomes(self.context.group, &changed).await?;
        session.release_claims(self.context.group, &released).await?;
        if let Some(replay) = self.replay {
            session.record_rerun(self.context, &replay.id, rewritten).await?;
        }
        if !locked.is_empty() {
            let stay: HashSet<_> =
                failed.iter().filter_map(|it| Some(it.item.stored()?.id)).collect();
            session
                .delete_failed(locked.keys().copied().filter(|id| !stay.contains(id)).collect())
                .await?;
        }
        session.store_failed(self.context, &failed).await
    }

    /// Makes due the waiting events that these outcomes may unblock. Returns whether there was any.
    async fn wake(&self, session: &mut dyn Session, outcomes: &[Outcome]) -> Result<bool, DbError> {
        if !self.opening.has_waiting_events
            && !outcomes.iter().any(|it| matches!(it, Outcome::Waiting(_)))
        {
            return Ok(false);
        }
        let mut queues = HashSet::default();
        for (item, outcome) in self.items.iter().zip(outcomes) {
            match outcome {
                Outcome::Applied => queues.extend(Queue::woken_by(item)),
                Outcome::Dead(_) | Outcome::Waiting(Failure { cause: FailureCause::Held, .. }) => {}
                // A dead or held event has gone through, which frees the events behind it.
                _ if item.stored().is_some_and(|stored| stored.holds_key()) => {
                    queues.extend(item.key_hash().map(Queue::Key));
                }
                _ => {}
            }
        }
        session.wake(self.context.group, &queues).await
    }

    /// Applies the writes of the entries, wave by wave, and fills in their outcomes. Returns what
    /// happened to the rows in a dry run, and whether a suspect was refused.
    async fn write(
        &self,
        session: &mut dyn Session,
        entries: &mut [ClaimedEvent<'a>],
        outcomes: &mut [Outcome],
    ) -> Result<(Vec<RowChange>, bool), Abort> {
        if let [entry @ ClaimedEvent { failure: None, .. }] = entries
            && let Some(form) = entry.item.truncation()
        {
            let (outcome, changes) = self.truncate(session, entry.item, form).await?;
            entry.has_written = outcome == Outcome::Applied;
            outcomes[entry.index] = outcome;
            return Ok((changes, false));
        }
        let writes = entries.iter().map(|entry| match (&entry.failure, &entry.item.writes) {
            (None, Ok(writes)) => writes.as_slice(),
            _ => &[],
        });
        let writes: Vec<_> = writes.collect();
        let resolved = Plan::resolve(session, self.catalogue, &writes).await;
        let (plan, broken) = resolved.map_err(|error| Abort::of_write(error, None))?;
        if let Some(left_out) = entries.get(broken.len()) {
            return Err(Abort::TooLarge { fit: left_out.index });
        }
        for (entry, rule) in entries.iter_mut().zip(broken) {
            let rule = rule.map(|rule| rule.followed_by(entry.item.advice));
            entry.failure =
                entry.failure.take().or(rule.map(|rule| Failure::new(FailureCause::Write, rule)));
        }

        let suspects = self.suspects(session, &plan, entries).await?;
        let mut changes = self.previews.then(Vec::new);
        let may_fail = || {
            let is_failed_or_retried =
                |it: &ClaimedEvent| it.failure.is_some() || it.item.stored().is_some();
            !suspects.is_empty() || entries.iter().any(is_failed_or_retried) || plan.may_reject()
        };
        let mut holds = Holds::read(session, self.context, self.items, may_fail).await?;
        // A dry run and a held key need each event's own write, so they get no chains.
        let chains = changes.is_none() && !holds.are_possible();
        let record_key = |event: usize| holds.ordered_key(entries[event].item);
        for mut wave in plan.waves(self.order, chains, &suspects, record_key) {
            wave.retain(|&event| {
                let entry = &mut entries[event];
                let failure = entry.failure.take().map(Outcome::Dead);
                let Some(outcome) = holds.outcome(entry).or(failure) else { return true };
                holds.note(entry, &outcome);
                outcomes[entry.index] = outcome;
                false
            });
            let alone = (wave.len() == 1).then(|| entries[wave[0]].index);
            let decided = match wave[..] {
                [event] if suspects.contains(&event) => {
                    plan.apply_suspect(session, event, self.order, changes.as_mut()).await
                }
                _ => plan.apply(session, &wave, self.order, changes.as_mut()).await,
            };
            let decided = decided.map_err(|error| match error {
                ApplyError::NeedsSerialOrder => Abort::NeedsSerialOrder,
                ApplyError::Db(error) => Abort::of_write(error, alone),
            })?;
            for (event, outcome) in wave.into_iter().zip(decided) {
                let entry = &mut entries[event];
                entry.has_written = outcome.is_none() && !entry.item.is_without_writes();
                let outcome = self.unless_expired(entry.item, outcome.unwrap_or(Outcome::Applied));
                holds.note(entry, &outcome);
                outcomes[entry.index] = outcome;
            }
        }
        let is_dead = |&event: &usize| matches!(outcomes[entries[event].index], Outcome::Dead(_));
        Ok((changes.unwrap_or_default(), suspects.iter().any(is_dead)))
    }

    /// Returns the entries that the database is likely to refuse, if it is to be asked.
    async fn suspects(
        &self,
        session: &mut dyn Session,
        plan: &Plan<'_>,
        entries: &[ClaimedEvent<'a>],
    ) -> Result<Vec<usize>, Abort> {
        if !self.finds_suspects {
            return Ok(Vec::new());
        }
        // The question may fail where the writes would not, as for a parent that the user may not
        // read. The events are then halved, which also meets any real outage.
        let refused = |error| Abort::Refused { error, likely: Vec::new() };
        let suspects = plan.suspects(session).await.map_err(refused)?;
        let may_pause = last_before_pause(&suspects, self.context.settings.pause_window);
        if let Some(last) = may_pause.filter(|last| last + 1 < entries.len()) {
            return Err(Abort::MayPause { last: entries[last].index });
        }
        match suspects.get(MAX_SUSPECTS) {
            Some(&left_out) => Err(Abort::TooLarge { fit: entries[left_out].index }),
            None => Ok(suspects),
        }
    }

    /// Turns `waiting` into `dead` for an event that has waited for longer than `wait_limit`.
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

/// The suspect after which the group may have to pause, as good events behind it would hide that.
/// It fills over half of a window, or ends a run that may continue one in the last transaction.
fn last_before_pause(suspects: &[usize], window: usize) -> Option<usize> {
    let mut stretches = suspects.windows(window / 2 + 1);
    let fills_half =
        stretches.find(|it| it[it.len() - 1] - it[0] < window).map(|it| it[it.len() - 1]);
    let leading = suspects.iter().zip(0..).take_while(|(suspect, place)| *suspect == place).count();
    fills_half.into_iter().chain(leading.checked_sub(1)).min().filter(|_| window > 0)
}
