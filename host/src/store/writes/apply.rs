//! Runs events that share no row: looks at the rows, decides each event, then writes what is left.

use std::collections::VecDeque;

use super::{Alike, Change, Order, Plan, Role, RowChange, by_shape, statements::Statements};
use crate::{
    model::{
        Action, Cause, Condition, Failure, Fallback, Message, Outcome, message, text::sort_prefix,
    },
    store::{
        catalogue::Table,
        db::{DbError, Query, Session},
        values::Cell,
    },
};

/// Why a wave could not be applied. The transaction must be rolled back.
pub enum Halt {
    /// An update frees a unique value that another write might take, so order matters.
    NeedsSerialOrder,
    Db(DbError),
}

impl From<DbError> for Halt {
    fn from(fault: DbError) -> Self {
        Self::Db(fault)
    }
}

/// An existing row, as it was before the event.
#[derive(Clone, Copy)]
struct Found {
    failed_condition: Option<usize>,
    frees_unique_value: bool,
}

#[derive(Clone, Copy)]
struct Step<'p> {
    change: &'p Change<'p>,
    inserts: bool,
    frees_unique_value: bool,
}

impl Plan<'_> {
    /// Gives the outcome of each event that wrote nothing. The others are applied.
    pub(super) async fn write_apart<'p>(
        &self,
        session: &mut Session<'_>,
        mut left: Vec<&'p [Change<'p>]>,
        order: Order,
        mut seen: Option<&mut Vec<RowChange>>,
    ) -> Result<Vec<Option<Outcome>>, Halt> {
        if seen.is_none() {
            self.write_unseen(session, &mut left).await?;
        }
        let changes: Vec<&Change> = left.iter().copied().flatten().collect();
        let found = self.probe(session, &changes).await?;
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
            return Err(Halt::NeedsSerialOrder);
        }
        let defers = queues.iter().flatten().any(|step| self.table_of(step.change).defers_checks);
        if defers {
            session.script("SET CONSTRAINTS ALL DEFERRED").await?;
        }
        while let Some((first, changes)) = self.next_set(&mut queues) {
            if let Some(seen) = &mut seen {
                seen.extend(self.preview(session, &changes, first.inserts).await?);
            }
            let statements = self.statements(first.change.shape);
            session
                .run(if first.inserts {
                    statements.insert(&changes)
                } else {
                    statements.update(&changes)
                })
                .await?;
        }
        if defers {
            // Otherwise a later event could mend what this one broke.
            session.script("SET CONSTRAINTS ALL IMMEDIATE").await?;
        }
        Ok(outcomes)
    }

    /// Queries that together read these cells of every row that a change names.
    pub fn selections(&self, cells: impl Fn(&Table) -> String) -> Vec<(&Table, Query<'_>)> {
        let select = |Alike { shape, changes, .. }| {
            let statements = self.statements(shape);
            (statements.table, statements.select(&cells(statements.table), &changes))
        };
        by_shape(self.all_changes()).into_iter().map(select).collect()
    }

    pub(super) fn statements(&self, shape: usize) -> Statements<'_> {
        let shape = &self.shapes[shape];
        Statements {
            dialect: self.catalogue.dialect,
            table: &self.catalogue.tables[shape.table],
            shape,
        }
    }

    /// Most events make one write, to a row that is there and fit for it. One statement tests and
    /// writes those, and leaves them no changes.
    async fn write_unseen(
        &self,
        session: &mut Session<'_>,
        events: &mut [&[Change<'_>]],
    ) -> Result<(), DbError> {
        let lone = events.iter().enumerate().filter(|(_, changes)| changes.len() == 1);
        let mut lone: Vec<_> = lone.map(|(place, changes)| (place, &changes[0])).collect();
        // Neighbours in the key's index then follow each other.
        lone.sort_by_cached_key(|(_, change)| change.cells[0].as_ref().map(rough_place));
        for Alike { shape, places, changes } in by_shape(lone.into_iter()) {
            let statements = self.statements(shape);
            if !statements.can_update_unseen() {
                continue;
            }
            let query = match changes[..] {
                // With no other event in the wave, the order of inserts cannot matter.
                [only]
                    if events.len() == 1
                        && only.form.action == Action::Upsert
                        && !statements.table.generates_key() =>
                {
                    statements.upsert_where_fit(only)
                }
                _ => statements.update_where_fit(&changes),
            };
            for index in session.postgres().indexes(query).await? {
                events[places[index]] = &[];
            }
        }
        Ok(())
    }

    async fn probe(
        &self,
        session: &mut Session<'_>,
        changes: &[&Change<'_>],
    ) -> Result<Vec<Option<Found>>, DbError> {
        let mut found = vec![None; changes.len()];
        for Alike { shape, places, changes } in by_shape(changes.iter().copied().enumerate()) {
            for row in session.run(self.statements(shape).probe(&changes)).await?.iter() {
                found[places[row.index(0)?]] = Some(Found {
                    failed_condition: row.index(1)?.checked_sub(1),
                    frees_unique_value: row.get(2)?,
                });
            }
        }
        Ok(found)
    }

    /// The steps of an event that applies, or the outcome of one that does not.
    fn decide<'p>(
        &self,
        changes: &'p [Change],
        found: &[Option<Found>],
    ) -> Result<VecDeque<Step<'p>>, Outcome> {
        let mut steps = VecDeque::with_capacity(changes.len());
        for (write, (change, found)) in changes.iter().zip(found).enumerate() {
            let table = self.table_of(change);
            let (fallback, miss) = match (change.form.action, *found) {
                (Action::Update { if_absent }, None) => (if_absent, Miss::Absent),
                (_, None) if table.generates_key() => (Fallback::RejectEvent, Miss::GeneratedKey),
                (_, None) => {
                    steps.push_back(Step { change, inserts: true, frees_unique_value: false });
                    continue;
                }
                (Action::Insert { if_exists }, _) => (if_exists, Miss::Present),
                (_, Some(Found { failed_condition: Some(place), .. })) => {
                    let failed = change.form.conditions().nth(place).expect("the probe tested it");
                    (failed.1.otherwise, Miss::Condition(failed))
                }
                (_, Some(Found { frees_unique_value, .. })) => {
                    if self.shapes[change.shape].slots.iter().any(|slot| slot.role == Role::Value) {
                        steps.push_back(Step { change, inserts: false, frees_unique_value });
                    }
                    continue;
                }
            };
            let reason = || {
                let (miss, row) =
                    (miss.describe(change), Message::value(change.describe_row(table)));
                message!("{miss}\n{}", row)
            };
            match fallback {
                Fallback::Ignore => {}
                Fallback::SkipEvent => return Err(Outcome::Skipped),
                Fallback::RetryEvent => {
                    return Err(Outcome::Waiting(Failure::new(Cause::Early { write }, reason())));
                }
                Fallback::RejectEvent => {
                    return Err(Outcome::Dead(Failure::new(Cause::Write, reason())));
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
        let rows_interact = table.runs_code
            || table.references.iter().any(|reference| reference.parent == table.sql);
        let numbering = |step: &Step| self.table_of(step.change).numbering.filter(|_| step.inserts);
        let draws_too = |step: &Step| numbering(step) == table.numbering;
        // One statement visits its rows in any order, and for a freed value the order matters.
        if first.frees_unique_value {
            queues[0].pop_front();
            return Some((first, vec![first.change]));
        }
        let fits = |step: &mut Step| {
            step.change.shape == first.change.shape
                && step.inserts == first.inserts
                && !step.frees_unique_value
        };
        let mut changes = Vec::new();
        for queue in queues {
            while let Some(step) = queue.pop_front_if(fits) {
                changes.push(step.change);
                if rows_interact {
                    break;
                }
            }
            // A later event must not draw its number first.
            if numbering(&first).is_some() && queue.iter().any(draws_too) {
                break;
            }
        }
        Some((first, changes))
    }
}

fn rough_place(key: &Cell) -> u64 {
    match key {
        Cell::Integer(number) | Cell::Instant(number) => *number as u64,
        Cell::Uuid(uuid) => uuid.as_u64_pair().0,
        Cell::Text(text) => sort_prefix(text),
    }
}

#[derive(Clone, Copy)]
enum Miss<'a> {
    Absent,
    Present,
    GeneratedKey,
    Condition((&'a str, Condition)),
}

impl Miss<'_> {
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
