use foldhash::HashMap;

use crate::{
    model::{Cause, Failure, Outcome},
    store::{
        GroupContext, Item,
        db::{DbError, Query, Session},
        entries::{Entry, Grant},
    },
};

/// With `hold_key`: for each key, the place in line of its oldest dead or held event.
pub struct Holds(Option<HashMap<i64, i64>>);

/// A subquery for the id of the oldest dead or held event with this key in the group `$1`. Only the
/// index on such events gives its order, so the planner cannot choose to walk the table by id.
pub(super) fn oldest_holding(hash: &str, condition: &str) -> String {
    format!(
        "SELECT id FROM semel.failed_event WHERE consumer_group = $1 AND (status = 'dead' OR cause = 'held')
         AND key_hash BETWEEN {hash} AND {hash} AND {condition} ORDER BY key_hash, id LIMIT 1"
    )
}

impl Holds {
    /// The place of a record that is not stored yet: behind every one that is.
    const LAST: i64 = i64::MAX;

    pub async fn read(
        session: &mut Session<'_>,
        target: &GroupContext<'_>,
        items: &[Item],
    ) -> Result<Self, DbError> {
        if !target.settings.hold_key {
            return Ok(Self(None));
        }
        // The stored items of this batch hold their keys again only if they fail again.
        let is_other = "id NOT IN (SELECT own FROM v WHERE own IS NOT NULL)";
        let oldest = oldest_holding("keys.hash", is_other);
        let select = Query::host(format!(
            "SELECT hash, ({oldest}) FROM (SELECT DISTINCT hash FROM v WHERE hash IS NOT NULL) keys"
        ))
        .bind(target.group)
        .column("hash", items.iter().map(Item::key_hash))
        .column("own", items.iter().map(|item| item.stored().map(|stored| stored.id)));
        let mut blockers = HashMap::default();
        for row in session.run(select).await? {
            if let Some(id) = row.get(1)? {
                blockers.insert(row.get(0)?, id);
            }
        }
        Ok(Self(Some(blockers)))
    }

    pub fn lane(&self, item: &Item) -> Option<i64> {
        self.0.as_ref().and_then(|_| item.key_hash())
    }

    fn place(item: &Item) -> i64 {
        item.stored().map_or(Self::LAST, |stored| stored.id)
    }

    /// An event that is processed already neither waits for its key nor holds it.
    fn key(entry: &Entry) -> Option<i64> {
        entry.item.key_hash().filter(|_| entry.grant != Grant::Forced)
    }

    pub fn outcome(&self, entry: &Entry) -> Option<Outcome> {
        let (blocker, item) = (*self.0.as_ref()?.get(&Self::key(entry)?)?, entry.item);
        let reason = "an earlier event with its key is dead. Retry or discard that one";
        (blocker <= Self::place(item)).then(|| Outcome::Waiting(Failure::new(Cause::Held, reason)))
    }

    pub fn note(&mut self, entry: &Entry, outcome: &Outcome) {
        if let (Some(blockers), Outcome::Dead(_)) = (&mut self.0, outcome)
            && let Some(key) = Self::key(entry)
        {
            let oldest = blockers.entry(key).or_insert(Self::LAST);
            *oldest = Self::place(entry.item).min(*oldest);
        }
    }
}
