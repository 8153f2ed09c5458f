//! The setting `hold_key`: an event waits behind an earlier dead letter that has its record key.

use foldhash::HashMap;

use super::entries::ClaimedEvent;
use crate::{
    model::{Failure, FailureCause, Outcome},
    store::{
        GroupContext, Item,
        database::{DbError, Session},
    },
};

/// For each key's hash, the id of its oldest dead or held event. None if no key can be held.
pub struct Holds(Option<HashMap<i64, i64>>);

impl Holds {
    /// Stands for the id of an event that is not stored yet, and so is behind every one that is.
    const LAST: i64 = i64::MAX;

    /// Reads which of the items' keys are held. `may_fail` says whether one of the items can become
    /// a dead letter in this transaction.
    pub async fn read(
        session: &mut dyn Session,
        context: &GroupContext<'_>,
        items: &[Item],
        may_fail: impl FnOnce() -> bool,
    ) -> Result<Self, DbError> {
        if !context.settings.hold_key {
            return Ok(Self(None));
        }
        let holders = session.key_holders(context.group, items).await?;
        Ok(Self(Some(holders).filter(|holders| !holders.is_empty() || may_fail())))
    }

    pub fn are_possible(&self) -> bool {
        self.0.is_some()
    }

    /// The hash of the key whose events must be decided in order, if there is one.
    pub fn ordered_key(&self, item: &Item) -> Option<i64> {
        self.0.as_ref().and_then(|_| item.key_hash())
    }

    /// Returns the outcome `waiting` if an earlier event holds the entry's key.
    pub fn outcome(&self, entry: &ClaimedEvent) -> Option<Outcome> {
        let holder = *self.0.as_ref()?.get(&Self::key(entry)?)?;
        let reason = "an earlier event with its key is dead. Retry or discard that one";
        let held = || Outcome::Waiting(Failure::new(FailureCause::Held, reason));
        (holder <= Self::id(entry.item)).then(held)
    }

    /// Records an outcome, so that a dead letter holds its key for the rest of the batch.
    pub fn note(&mut self, entry: &ClaimedEvent, outcome: &Outcome) {
        if let (Some(holders), Outcome::Dead(_)) = (&mut self.0, outcome)
            && let Some(key) = Self::key(entry)
        {
            let oldest = holders.entry(key).or_insert(Self::LAST);
            *oldest = Self::id(entry.item).min(*oldest);
        }
    }

    fn id(item: &Item) -> i64 {
        item.stored().map_or(Self::LAST, |stored| stored.id)
    }

    /// The hash of the entry's key. None for an event that is processed already, which neither
    /// waits for its key nor holds it.
    fn key(entry: &ClaimedEvent) -> Option<i64> {
        entry.item.key_hash().filter(|_| !entry.grant.is_forced())
    }
}
