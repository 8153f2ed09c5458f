//! A commit whose acknowledgement is lost may have gone through. Its events then look like
//! redeliveries when they are tried again, although Kafka delivered them once.

use foldhash::HashMap;

use super::{Item, Origin};
use crate::model::{Cause, Failure, Outcome, Position, Repeat, RepeatCause};

/// The outcomes that live records had in such commits.
#[derive(Default)]
pub struct UnconfirmedCommits(HashMap<Position, Outcome>);

impl UnconfirmedCommits {
    pub fn raise(&mut self, items: &[Item], outcomes: Vec<Outcome>) {
        let live = items.iter().zip(outcomes).filter(|(item, _)| is_live(item));
        self.0.extend(live.map(|(item, outcome)| (item.record.position.clone(), outcome)));
    }

    /// Gives each item that has met its own claim the outcome with which that was made.
    pub fn correct(&self, items: &[Item], outcomes: &mut [Outcome]) {
        if self.0.is_empty() {
            return;
        }
        for (item, outcome) in items.iter().zip(outcomes).filter(|(item, _)| is_live(item)) {
            match (&*outcome, self.0.get(&item.record.position)) {
                (
                    Outcome::Duplicate(Repeat { cause: RepeatCause::Redelivery, .. }),
                    Some(first),
                )
                | (
                    Outcome::Duplicate(Repeat { conflicts: true, .. }),
                    Some(first @ Outcome::Dead(Failure { cause: Cause::Conflict, .. })),
                ) => *outcome = first.clone(),
                _ => {}
            }
        }
    }

    /// These items are committed. If none was in doubt, the rest went with their lease.
    pub fn settle(&mut self, items: &[Item]) {
        let before = self.0.len();
        if before > 0 {
            items.iter().for_each(|item| drop(self.0.remove(&item.record.position)));
            if self.0.len() == before {
                self.0 = HashMap::default();
            }
        }
    }
}

fn is_live(item: &Item) -> bool {
    matches!(item.origin, Origin::Live { .. })
}
