//! Writes events that share no row. The plain path locks and tests the existing rows, has
//! `steps.rs` decide each event, and then inserts and updates. A shortcut does all that in one
//! statement where it can.

use super::{Change, Order, Plan, Role, RowChange, Shape, preview, steps::Step};
use crate::{
    model::{Action, Outcome, text::sort_prefix},
    store::{
        catalogue::Table,
        database::{DbError, Session},
        values::{Cell, Kind},
    },
};

/// Why a wave could not be applied. The transaction must be rolled back.
#[derive(Debug, thiserror::Error)]
pub enum ApplyError {
    #[error("an update frees a unique value that another write might take, so order matters")]
    NeedsSerialOrder,
    #[error(transparent)]
    Db(#[from] DbError),
}

/// What the database found in the row that a change names, before the event.
#[derive(Clone, Copy)]
pub struct ExistingRow {
    /// The index of the first of the change's conditions that does not hold.
    pub failed_condition: Option<usize>,
    /// Whether the update may change a column that is `exclusive`.
    pub frees_unique_value: bool,
    pub is_marked: bool,
}

impl Shape {
    /// Whether one conditional update does to a row exactly what the plain path would. That needs a
    /// table that runs no code and defers no check, and an update that frees no unique value.
    pub(super) fn can_update_directly(&self, table: &Table) -> bool {
        self.locks
            && !table.runs_code
            && !table.defers_checks
            && self.has_values()
            && self.columns(table).all(|(column, role)| match role {
                Role::Value(_) => !column.exclusive,
                // Reading the operand can fail, and might be tried for a row that does not exist.
                Role::Condition(_) => *column.scalar_kind() != Kind::Label,
                Role::Key | Role::Initial => true,
            })
    }

    pub(super) fn has_values(&self) -> bool {
        self.slots.iter().any(|slot| slot.role.is_value())
    }
}

impl Plan<'_> {
    /// Writes events that share no row, each given as its changes. Returns the outcome of each
    /// event that wrote nothing, and `None` for the others, which are applied.
    pub(super) async fn write_independent<'p>(
        &self,
        session: &mut dyn Session,
        mut left: Vec<&'p [Change<'p>]>,
        order: Order,
        mut preview: Option<&mut Vec<RowChange>>,
    ) -> Result<Vec<Option<Outcome>>, ApplyError> {
        if preview.is_none() {
            self.update_directly(session, &mut left).await?;
        }
        let found = self.lock_and_test(session, &left).await?;
        let mut found = found.as_slice();
        let (mut outcomes, mut queues) = (Vec::new(), Vec::new());
        for changes in left {
            let own;
            (own, found) = found.split_at(changes.len());
            match self.decide(changes, own) {
                Ok(steps) if steps.is_empty() => {
                    outcomes.push((!changes.is_empty()).then_some(Outcome::Applied));
                }
                Ok(steps) => {
                    outcomes.push(None);
                    queues.push(steps);
                }
                Err(cancelled) => outcomes.push(Some(cancelled)),
            }
        }
        if order == Order::Waves && queues.iter().flatten().any(|step| step.frees_unique_value) {
            return Err(ApplyError::NeedsSerialOrder);
        }
        // A delete may cascade to a table that defers its checks.
        let defers = queues.iter().flatten().any(|Step { change, .. }| {
            self.table_of(change).defers_checks || self.may_delete_other_rows(change)
        });
        if defers {
            session.defer_checks(true).await?;
        }
        let mut with_marks = Vec::new();
        while let Some(steps) = self.next_statement(&mut queues) {
            let first = &steps[0];
            let set = self.set_of(&first.shape, steps.iter().map(|step| &*step.change).collect());
            if first.deletes() {
                preview.iter_mut().for_each(|rows| rows.extend(preview::of_removals(&set)));
                set.delete(session).await?;
                continue;
            }
            if let Some(rows) = &mut preview {
                rows.extend(preview::of(session, &set, first.inserts).await?);
            }
            match first.inserts {
                true => session.insert_rows(&set).await?,
                false => session.update_rows(&set).await?,
            }
            if set.table.deletion.is_some() {
                with_marks.push(steps);
            }
        }
        for steps in with_marks {
            self.follow_marks(session, steps, preview.as_deref_mut()).await?;
        }
        if defers {
            // The checks run here, as otherwise a later event could repair what this one broke.
            session.defer_checks(false).await?;
        }
        Ok(outcomes)
    }

    /// The shortcut for most events, which write one existing row that meets all their
    /// conditions. It empties the changes of the events that it wrote, and leaves the others.
    async fn update_directly(
        &self,
        session: &mut dyn Session,
        events: &mut [&[Change<'_>]],
    ) -> Result<(), DbError> {
        let single = events.iter().enumerate().filter_map(|(event, changes)| match changes {
            [only] => Some((event, only)),
            _ => Some((event, changes.first()?.joined.as_deref()?)),
        });
        let mut single: Vec<_> = single.filter(|(_, change)| !self.may_mark(change)).collect();
        // Rows that are neighbours in the key's index are then visited one after the other.
        single.sort_by_cached_key(|(_, change)| change.cells[0].as_ref().map(sort_key));
        for (set, numbers) in self.by_shape(single.into_iter()) {
            if set.shape.can_update_directly(set.table) {
                // With no other event in the wave, the order of inserts cannot matter.
                let or_insert = events.len() == 1
                    && set.changes[0].form.action == Action::Upsert
                    && !set.table.generates_key();
                for index in session.update_where_conditions_hold(&set, or_insert).await? {
                    events[numbers[index]] = &[];
                }
            }
        }
        Ok(())
    }

    /// Returns the existing row, if there is one, for each change of these events.
    async fn lock_and_test(
        &self,
        session: &mut dyn Session,
        events: &[&[Change<'_>]],
    ) -> Result<Vec<Option<ExistingRow>>, DbError> {
        let mut found = vec![None; events.iter().map(|changes| changes.len()).sum()];
        for (set, numbers) in self.by_shape(events.iter().copied().flatten().enumerate()) {
            for (index, row) in session.lock_and_test_rows(&set).await? {
                found[numbers[index]] = Some(row);
            }
        }
        Ok(found)
    }
}

/// Returns a number that sorts roughly as the key does in an index.
fn sort_key(key: &Cell) -> u64 {
    match key {
        Cell::Integer(number) | Cell::Instant(number) => *number as u64,
        Cell::Uuid(uuid) => uuid.as_u64_pair().0,
        Cell::Text(text) => sort_prefix(text),
    }
}
