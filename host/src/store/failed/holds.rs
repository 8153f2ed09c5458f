use foldhash::HashMap;

use super::lifecycle::blockers;
use crate::{
    model::{Cause, Failure, Outcome},
    store::{
        Item, Target,
        db::{Fault, Session},
    },
};

/// With `hold_key`: for each key, the place in line of its oldest dead or held event.
pub struct Holds(Option<HashMap<i64, i64>>);

impl Holds {
    /// The place of a record that is not stored yet: behind every one that is.
    const LAST: i64 = i64::MAX;

    pub async fn read(
        session: &mut Session<'_>,
        target: &Target<'_>,
        items: &[Item],
    ) -> Result<Self, Fault> {
        if !target.settings.hold_key {
            return Ok(Self(None));
        }
        Ok(Self(Some(blockers(session, target.group, items).await?)))
    }

    pub fn lane(&self, item: &Item) -> Option<i64> {
        self.0.as_ref().and_then(|_| item.key_hash())
    }

    fn place(item: &Item) -> i64 {
        item.stored().map_or(Self::LAST, |stored| stored.id)
    }

    pub fn outcome(&self, item: &Item) -> Option<Outcome> {
        let blocker = *self.0.as_ref()?.get(&item.key_hash()?)?;
        let reason = "an earlier event with its key is dead. Retry or discard that one";
        (blocker <= Self::place(item)).then(|| Outcome::Waiting(Failure::new(Cause::Held, reason)))
    }

    pub fn note(&mut self, item: &Item, outcome: &Outcome) {
        if let (Some(blockers), Outcome::Dead(_)) = (&mut self.0, outcome)
            && let Some(key) = item.key_hash()
        {
            let oldest = blockers.entry(key).or_insert(Self::LAST);
            *oldest = Self::place(item).min(*oldest);
        }
    }
}
