//! Remembers commits whose acknowledgement was lost. Such a commit may have gone through, and its
//! events would then be counted as duplicates on the next try, although each was delivered once.

use foldhash::HashMap;

use crate::{
    model::{Duplicate, DuplicateCause, Failure, FailureCause, Outcome, Position},
    store::Item,
};

/// The outcomes that live records had in unconfirmed commits.
#[derive(Default)]
pub struct UnconfirmedCommits(HashMap<Position, Outcome>);

impl UnconfirmedCommits {
    pub fn add(&mut self, items: &[Item], outcomes: Vec<Outcome>) {
        let live = items.iter().zip(outcomes).filter(|(item, _)| item.is_live());
        self.0.extend(live.map(|(item, outcome)| (item.record.position.clone(), outcome)));
    }

    /// Gives each item that has met its own claim the outcome with which that claim was made.
    pub fn restore_outcomes(&self, items: &[Item], outcomes: &mut [Outcome]) {
        if self.0.is_empty() {
            return;
        }
        for (item, outcome) in items.iter().zip(outcomes).filter(|(item, _)| item.is_live()) {
            match (&*outcome, self.0.get(&item.record.position)) {
                (
                    Outcome::Duplicate(Duplicate { cause: DuplicateCause::Redelivery, .. }),
                    Some(first),
                )
                | (
                    Outcome::Duplicate(Duplicate { conflicts: true, .. }),
                    Some(first @ Outcome::Dead(Failure { cause: FailureCause::Conflict, .. })),
                ) => *outcome = first.clone(),
                _ => {}
            }
        }
    }

    /// Forgets these items, which are committed. If none of them was known, it forgets all: the
    /// known ones were then dropped when their assignment ended.
    pub fn confirm(&mut self, items: &[Item]) {
        let before = self.0.len();
        if before > 0 {
            items.iter().for_each(|item| drop(self.0.remove(&item.record.position)));
            if self.0.len() == before {
                self.0 = HashMap::default();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Origin;

    #[test]
    fn redelivery_after_a_lost_acknowledgement_gets_its_first_outcome_once() {
        let items = [Item {
            record: Default::default(),
            origin: Origin::Live { follows: Default::default() },
            event_id: None,
            payload_hash: 0,
            writes: Ok(Default::default()),
            handler_time: Default::default(),
            has_kind: false,
            advice: None,
        }];
        let again =
            Outcome::Duplicate(Duplicate { cause: DuplicateCause::Redelivery, conflicts: false });
        let mut unconfirmed = UnconfirmedCommits::default();
        unconfirmed.add(&items, vec![Outcome::Skipped]);
        for expected in [Outcome::Skipped, again.clone()] {
            let mut outcomes = [again.clone()];
            unconfirmed.restore_outcomes(&items, &mut outcomes);
            assert_eq!(outcomes, [expected]);
            unconfirmed.confirm(&items);
        }
    }
}
