//! Decides what a writer tries after a rollback. It only keeps state, and never calls the database.

use super::{CommitError, bisection::Bisection, transaction::Abort};
use crate::store::{
    database::{DbError, DbErrorKind},
    writes::Order,
};

/// The most times that one event is tried again after it has violated a unique key.
const MAX_RACES: usize = 20;

/// What the rollbacks so far have shown about the next events.
#[derive(Default)]
pub struct Recovery {
    /// The search for a failing event. It lasts from one commit to the next.
    bisection: Bisection,
    /// Whether the tables allow a search for suspects.
    pub can_find_suspects: bool,
    /// Whether to ask the database for suspects. This lasts too, for as long as some are refused.
    expects_refusals: bool,
    needs_serial_order: bool,
    /// Why the database refused the next event when it was alone.
    refusal: Option<DbError>,
    /// How often the next event has violated a unique key when it was alone.
    races: usize,
}

impl Recovery {
    /// Forgets what concerns the next event, since the caller may come with other events.
    pub fn start_over(&mut self) {
        (self.needs_serial_order, self.refusal, self.races) = (false, None, 0);
    }

    /// The most events to put into the next transaction.
    pub fn max_events(&self) -> usize {
        self.bisection.max_events()
    }

    /// How the writes of `count` events are to be applied.
    pub fn order(&self, count: usize) -> Order {
        if count == 1 || self.needs_serial_order { Order::Serial } else { Order::Waves }
    }

    /// Why the database refused the next event, if it did. That event then becomes a dead letter,
    /// and its writes are not tried again.
    pub fn refusal(&self) -> Option<&DbError> {
        self.refusal.as_ref()
    }

    /// Whether to ask the database which of `count` events it is likely to refuse.
    pub fn finds_suspects(&self, count: usize) -> bool {
        count > 1 && self.expects_refusals && self.can_find_suspects
    }

    pub fn after_commit(&mut self, count: usize, refused_suspects: bool) {
        self.expects_refusals &= refused_suspects || count == 1;
        self.bisection.note_commit(count, self.refusal.is_some());
    }

    /// Takes note that `count` events were rolled back. `Ok` means that the writer tries again at
    /// once. `possible_races` is how many races for a row the first event can lose.
    pub fn after_abort(
        &mut self,
        abort: Abort,
        count: usize,
        possible_races: usize,
    ) -> Result<(), CommitError> {
        match abort {
            Abort::TooManyDead => self.bisection.restart(count / 2),
            Abort::MayPause { last } => self.bisection.note_failure(count, vec![last]),
            Abort::TooLarge { fit } => self.bisection.restart(fit),
            // What the old definition refused, the new one may accept.
            Abort::TableChanged => self.refusal = None,
            Abort::NeedsSerialOrder => self.needs_serial_order = true,
            Abort::MissedDuplicate | Abort::NeedsRedis | Abort::RedisLostIds { .. } => {}
            Abort::Refused { error, .. }
                if count > 1
                    && error.kind == DbErrorKind::Data
                    && self.can_find_suspects
                    && !self.expects_refusals
                    && !self.bisection.has_begun() =>
            {
                self.expects_refusals = true;
            }
            Abort::Refused { likely, .. } if count > 1 => {
                self.expects_refusals = false;
                self.bisection.note_failure(count, likely);
            }
            Abort::Refused { error, .. }
                if error.kind == DbErrorKind::DataOrRace
                    && self.races < possible_races.min(MAX_RACES) =>
            {
                self.races += 1;
            }
            Abort::Refused { error, .. } if self.refusal.is_none() => self.refusal = Some(error),
            Abort::Blocked { error, likely } => {
                match count {
                    1 => self.bisection.restart(1),
                    _ => self.bisection.note_failure(count, likely),
                }
                return Err(CommitError::Blocked { error, among: count });
            }
            // A refusal gets here only if the event's dead letter could not be stored either.
            Abort::Refused { error, .. } | Abort::Unavailable(error) => {
                // The batch may have been too much for the time allowed.
                self.bisection.restart(count.div_ceil(2));
                return Err(CommitError::Unavailable(error));
            }
            Abort::Rewound => return Err(CommitError::Rewound),
            Abort::Paused => return Err(CommitError::Paused),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Message;

    fn failure(kind: DbErrorKind) -> Abort {
        Abort::of_write(DbError::new(kind, Message::own("always the same words")), None)
    }

    /// How often a lone event that always violates a unique key is tried before it is dead.
    fn tries_until_dead(possible_races: usize) -> usize {
        let mut recovery = Recovery::default();
        let is_dead = |_: &usize| {
            recovery.after_abort(failure(DbErrorKind::DataOrRace), 1, possible_races).unwrap();
            recovery.refusal().is_some()
        };
        (1..100).find(is_dead).unwrap()
    }

    #[test]
    fn unique_violation_is_retried_once_for_each_race_that_it_could_be() {
        assert_eq!([1, 3, usize::MAX].map(tries_until_dead), [2, 4, MAX_RACES + 1]);
    }

    #[test]
    fn refusal_holds_only_for_a_lone_event_and_its_table_definition() {
        let mut recovery = Recovery { can_find_suspects: true, ..Recovery::default() };
        recovery.after_abort(failure(DbErrorKind::Data), 2, 1).unwrap();
        assert_eq!((recovery.max_events(), recovery.finds_suspects(2)), (usize::MAX, true));
        recovery.after_abort(failure(DbErrorKind::Data), 2, 1).unwrap();
        assert_eq!((recovery.max_events(), recovery.refusal().is_some()), (1, false));
        for forget in [Recovery::start_over, |it: &mut Recovery| {
            it.after_abort(Abort::TableChanged, 1, 1).unwrap()
        }] {
            recovery.after_abort(failure(DbErrorKind::Data), 1, 1).unwrap();
            assert!(recovery.refusal().is_some());
            forget(&mut recovery);
            assert!(recovery.refusal().is_none());
        }
    }

    #[test]
    fn refused_batch_is_halved_at_once_where_no_suspects_can_be_found() {
        let mut recovery = Recovery::default();
        recovery.after_abort(failure(DbErrorKind::Data), 8, 1).unwrap();
        assert_eq!((recovery.max_events(), recovery.finds_suspects(4)), (4, false));
    }

    #[test]
    fn lock_or_outage_makes_no_dead_letter_and_halves_the_next_try() {
        for kind in [DbErrorKind::Lock, DbErrorKind::Outage, DbErrorKind::Deadlock] {
            let mut recovery = Recovery::default();
            for (count, next) in [(8, 4), (1, 1)] {
                let error = recovery.after_abort(failure(kind), count, 1).unwrap_err();
                assert_eq!(error.is_deadlock(), kind == DbErrorKind::Deadlock);
                assert_eq!((recovery.max_events(), recovery.refusal().is_some()), (next, false));
            }
        }
    }
}
