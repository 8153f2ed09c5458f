//! Writes events that share no row. The plain path locks and tests the existing rows, decides each
//! event, and then inserts and updates. A shortcut does all that in one statement where it can.

use std::collections::VecDeque;

use super::{Change, Order, Plan, Role, RowChange, Shape, preview};
use crate::{
    model::{
        Action, Condition, Failure, FailureCause, Fallback, Message, Outcome, message,
        text::sort_prefix,
    },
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
    /// Whether the update would change a column that is `exclusive`.
    pub frees_unique_value: bool,
}

/// An insert or an update that has been decided on.
#[derive(Clone, Copy)]
struct Step<'p> {
    change: &'p Change<'p>,
    inserts: bool,
    frees_unique_value: bool,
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
                Role::Value => !column.exclusive,
                // Reading the operand can fail, and might be tried for a row that does not exist.
                Role::Condition(_) => *column.scalar_kind() != Kind::Label,
                Role::Key | Role::Initial => true,
            })
    }

    fn has_values(&self) -> bool {
        self.slots.iter().any(|slot| slot.role == Role::Value)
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
        let defers = queues.iter().flatten().any(|step| self.table_of(step.change).defers_checks);
        if defers {
            session.defer_checks(true).await?;
        }
        while let Some((first, changes)) = self.next_set(&mut queues) {
            let set = self.set_of(&self.shapes[first.change.shape], changes);
            if let Some(rows) = &mut preview {
                rows.extend(preview::of(session, &set, first.inserts).await?);
            }
            match first.inserts {
                true => session.insert_rows(&set).await?,
                false => session.update_rows(&set).await?,
            }
        }
        if defers {
            // The checks run here, as otherwise a later event could repair what this one broke.
            session.defer_checks(false).await?;
        }
        Ok(outcomes)
    }

    /// The shortcut for most events, which make one write to an existing row that meets their
    /// conditions. It empties the changes of the events that it wrote, and leaves the others.
    async fn update_directly(
        &self,
        session: &mut dyn Session,
        events: &mut [&[Change<'_>]],
    ) -> Result<(), DbError> {
        let single = events.iter().enumerate().filter(|(_, changes)| changes.len() == 1);
        let mut single: Vec<_> = single.map(|(event, changes)| (event, &changes[0])).collect();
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

    /// Returns the steps of an event that applies, or the outcome of one that does not.
    fn decide<'p>(
        &self,
        changes: &'p [Change],
        found: &[Option<ExistingRow>],
    ) -> Result<VecDeque<Step<'p>>, Outcome> {
        let mut steps = VecDeque::with_capacity(changes.len());
        for (write, (change, found)) in changes.iter().zip(found).enumerate() {
            let table = self.table_of(change);
            let (fallback, obstacle) = match (change.form.action, *found) {
                (Action::Update { if_absent }, None) => (if_absent, Obstacle::Absent),
                (_, None) if table.generates_key() => {
                    (Fallback::RejectEvent, Obstacle::GeneratedKey)
                }
                (_, None) => {
                    steps.push_back(Step { change, inserts: true, frees_unique_value: false });
                    continue;
                }
                (Action::Insert { if_exists }, _) => (if_exists, Obstacle::Present),
                (_, Some(ExistingRow { failed_condition: Some(index), .. })) => {
                    let failed = change.form.conditions().nth(index).expect("it was tested");
                    (failed.1.otherwise, Obstacle::Condition(failed))
                }
                (_, Some(ExistingRow { frees_unique_value, .. })) => {
                    if self.shapes[change.shape].has_values() {
                        steps.push_back(Step { change, inserts: false, frees_unique_value });
                    }
                    continue;
                }
            };
            let reason = || {
                let row = Message::value(change.describe_row(table));
                let obstacle = obstacle.describe(change);
                message!("{obstacle}\n{}", row)
            };
            match fallback {
                Fallback::Ignore => {}
                Fallback::SkipEvent => return Err(Outcome::Skipped),
                Fallback::RetryEvent => {
                    return Err(Outcome::Waiting(Failure::new(
                        FailureCause::Early { write },
                        reason(),
                    )));
                }
                Fallback::RejectEvent => {
                    return Err(Outcome::Dead(Failure::new(FailureCause::Write, reason())));
                }
            }
        }
        Ok(steps)
    }

    /// Takes the steps for one statement from the front of each event's queue, so that every
    /// event keeps the order of its own writes.
    fn next_set<'p>(
        &self,
        queues: &mut Vec<VecDeque<Step<'p>>>,
    ) -> Option<(Step<'p>, Vec<&'p Change<'p>>)> {
        queues.retain(|queue| !queue.is_empty());
        let first = *queues.first()?.front()?;
        let table = self.table_of(first.change);
        let rows_interact =
            table.runs_code || table.foreign_keys.iter().any(|key| key.parent == table.sql);
        let counter = |step: &Step| self.table_of(step.change).counter_id.filter(|_| step.inserts);
        let shares_counter = |step: &Step| counter(step) == table.counter_id;
        // One statement visits its rows in any order, and for a freed value the order matters.
        if first.frees_unique_value {
            queues[0].pop_front();
            return Some((first, vec![first.change]));
        }
        let joins_set = |step: &mut Step| {
            step.change.shape == first.change.shape
                && step.inserts == first.inserts
                && !step.frees_unique_value
        };
        let mut changes = Vec::new();
        for queue in queues {
            while let Some(step) = queue.pop_front_if(joins_set) {
                changes.push(step.change);
                if rows_interact {
                    break;
                }
            }
            // A later event must not take its number from the counter first.
            if counter(&first).is_some() && queue.iter().any(shares_counter) {
                break;
            }
        }
        Some((first, changes))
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

/// Why a write cannot be made, so that its fallback applies.
#[derive(Clone, Copy)]
enum Obstacle<'a> {
    Absent,
    Present,
    GeneratedKey,
    Condition((&'a str, Condition)),
}

impl Obstacle<'_> {
    fn describe(self, change: &Change) -> String {
        let table = &change.form.table;
        match self {
            Self::Absent => format!("the row of `{table}` does not exist"),
            Self::Present => format!("the row of `{table}` exists already"),
            Self::GeneratedKey => format!(
                "the row of `{table}` does not exist, and the database generates its key. \
                 Name another unique key with `key = [...]` in [tables.\"{table}\"]"
            ),
            Self::Condition((column, Condition { test, .. })) => {
                format!("the condition `{}` on {table}.{column} does not hold", test.name())
            }
        }
    }
}
