//! The shortcut for events that the database is likely to refuse. A **suspect** gives a value that
//! violates a `CHECK`, or names a parent row that does not exist. It is written alone within a
//! savepoint, so that its refusal costs the other events nothing.
//!
//! A suspect need not fail, and another event may: neither changes any outcome.

use foldhash::HashMap;

use super::{ApplyError, Change, ChangeSet, Order, Plan, RowChange, waves::Resource};
use crate::{
    model::{Failure, FailureCause, Outcome},
    store::database::{DbError, Session},
};

impl Plan<'_> {
    /// Returns the suspects, in order.
    pub async fn suspects(&self, session: &mut dyn Session) -> Result<Vec<usize>, DbError> {
        let mut first_inserts = HashMap::default();
        for event in 0..self.events.len() {
            for change in self.changes_of(event).iter().filter(|it| it.form.action.may_insert()) {
                first_inserts.entry(change.row).or_insert(event);
            }
        }
        let mut suspects = Vec::new();
        for (set, events) in self.all_sets() {
            let violating = session.violating_changes(&set).await?;
            suspects.extend(violating.into_iter().map(|index| events[index]));
            for key in &set.table.foreign_keys {
                // The database cannot tell of a parent that this batch may insert in time.
                let may_lack_parent = |&(change, event): &(&Change, usize)| {
                    self.parent_row(change, key).is_none_or(|parent| match parent {
                        Resource::Row(row) => first_inserts.get(&row).is_none_or(|it| *it > event),
                        _ => false,
                    })
                };
                let numbered = set.changes.iter().copied().zip(events.iter().copied());
                let (changes, events): (_, Vec<_>) = numbered.filter(may_lack_parent).unzip();
                let orphans = session.orphaned_changes(&ChangeSet { changes, ..set }, key).await?;
                suspects.extend(orphans.into_iter().map(|index| events[index]));
            }
        }
        suspects.sort_unstable();
        suspects.dedup();
        Ok(suspects)
    }

    /// Writes one suspect, as [`Plan::apply`] does. It is dead if its own values are refused.
    pub async fn apply_suspect(
        &self,
        session: &mut dyn Session,
        event: usize,
        order: Order,
        preview: Option<&mut Vec<RowChange>>,
    ) -> Result<Vec<Option<Outcome>>, ApplyError> {
        session.begin_savepoint().await?;
        let mut changes = preview.is_some().then(Vec::new);
        match self.apply(session, &[event], order, changes.as_mut()).await {
            Ok(outcomes) => {
                session.end_savepoint(true).await?;
                preview.zip(changes).into_iter().for_each(|(all, own)| all.extend(own));
                Ok(outcomes)
            }
            // A later event that ran ahead of the suspect cannot be the cause of these, as it could
            // be of a conflict between two rows.
            Err(ApplyError::Db(error)) if session.is_check_or_foreign_key(&error) => {
                session.end_savepoint(false).await?;
                Ok(vec![Some(Outcome::Dead(Failure::new(FailureCause::Write, error.message)))])
            }
            Err(error) => Err(error),
        }
    }
}
