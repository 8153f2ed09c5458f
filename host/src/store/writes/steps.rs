//! Decides each event from its existing rows, and groups the inserts and updates of the events
//! that apply into statements. It does not call the database.

use std::{borrow::Cow, collections::VecDeque};

use foldhash::{HashMap, HashSet};

use super::{Change, ExistingRow, Plan, Role, Shape};
use crate::model::{Action, Condition, Failure, FailureCause, Fallback, Message, Outcome, message};

/// An insert, an update or a delete that has been decided on. It owns what it has joined of
/// several changes.
pub struct Step<'p> {
    pub shape: Cow<'p, Shape>,
    pub change: Cow<'p, Change<'p>>,
    pub inserts: bool,
    pub frees_unique_value: bool,
    /// Whether the row was marked as deleted before the event.
    pub was_marked: bool,
}

impl Step<'_> {
    /// Whether it deletes its row, and does not only mark it.
    pub fn deletes(&self) -> bool {
        self.change.form.action == Action::Delete && !self.shape.has_values()
    }
}

impl Plan<'_> {
    /// Returns the steps of an event that applies, or the outcome of one that does not.
    pub(super) fn decide<'p>(
        &'p self,
        changes: &'p [Change<'p>],
        found: &[Option<ExistingRow>],
    ) -> Result<VecDeque<Step<'p>>, Outcome> {
        let mut steps = VecDeque::with_capacity(changes.len());
        let removing =
            changes.iter().filter(|it| it.form.action.may_insert() && self.may_remove(it));
        let removed: HashSet<_> = removing.map(|change| change.row).collect();
        // Each shape has its own lookup, so only some may find a row that another transaction inserts.
        let not_found =
            changes.iter().zip(found).filter(|(it, row)| it.shares_row && row.is_none());
        let absent: HashSet<_> = not_found.map(|(change, _)| change.row).collect();
        for (write, (change, found)) in changes.iter().zip(found).enumerate() {
            let (table, found) =
                (self.table_of(change), found.filter(|_| !absent.contains(&change.row)));
            let (fallback, obstacle) = match (change.form.action, found) {
                (Action::Update { if_absent }, None) => (if_absent, Obstacle::Absent),
                (Action::Delete, None) => continue,
                (_, None) if removed.contains(&change.row) => continue,
                (_, None) if table.generates_key() => {
                    (Fallback::RejectEvent, Obstacle::GeneratedKey)
                }
                (_, None) => {
                    steps.push_back(self.step(change, None));
                    continue;
                }
                (Action::Insert { if_exists }, _) => (if_exists, Obstacle::Present),
                (_, Some(ExistingRow { failed_condition: Some(index), .. })) => {
                    let failed = change.form.conditions().nth(index).expect("it was tested");
                    (failed.1.otherwise, Obstacle::Condition(failed))
                }
                (_, Some(row)) => {
                    if self.shape_of(change).has_values() || change.form.action == Action::Delete {
                        steps.push_back(self.step(change, Some(row)));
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
        Ok(if changes.iter().any(|it| it.shares_row) { self.join_steps(steps) } else { steps })
    }

    fn step<'p>(&'p self, change: &'p Change<'p>, row: Option<ExistingRow>) -> Step<'p> {
        Step {
            shape: Cow::Borrowed(self.shape_of(change)),
            change: Cow::Borrowed(change),
            inserts: row.is_none(),
            frees_unique_value: row.is_some_and(|row| row.frees_unique_value),
            was_marked: row.is_some_and(|row| row.is_marked),
        }
    }

    /// Makes one step of those that write the same row, in the place of the first.
    fn join_steps<'p>(&self, steps: VecDeque<Step<'p>>) -> VecDeque<Step<'p>> {
        let (mut rows, mut places) = (Vec::<Vec<Step>>::new(), HashMap::default());
        for step in steps {
            let place = *places.entry(step.change.row).or_insert(rows.len());
            rows.resize_with(rows.len().max(place + 1), Vec::new);
            rows[place].push(step);
        }
        let join = |mut steps: Vec<Step<'p>>| {
            if steps.len() == 1 {
                return steps.remove(0);
            }
            let changes: Vec<_> = steps.iter().map(|step| &*step.change).collect();
            let (shape, change) = self.join(&changes, Role::is_stored);
            let frees_unique_value = steps.iter().any(|step| step.frees_unique_value);
            let (shape, change) = (Cow::Owned(shape), Cow::Owned(change));
            Step { shape, change, frees_unique_value, ..steps[0] }
        };
        rows.into_iter().map(join).collect()
    }

    /// Takes the steps for one statement from the front of each event's queue, so that every
    /// event keeps the order of its own writes.
    pub(super) fn next_statement<'p>(
        &self,
        queues: &mut Vec<VecDeque<Step<'p>>>,
    ) -> Option<Vec<Step<'p>>> {
        queues.retain(|queue| !queue.is_empty());
        let first = queues.first()?.front()?;
        // One statement visits its rows in any order, and for a freed value the order matters.
        if first.frees_unique_value {
            return Some(Vec::from_iter(queues[0].pop_front()));
        }
        let (shape, inserts, table) =
            (first.shape.clone(), first.inserts, self.table_of(&first.change));
        let rows_interact =
            table.runs_code || table.foreign_keys.iter().any(|key| key.parent == table.sql);
        let counter = |step: &Step| self.table_of(&step.change).counter_id.filter(|_| step.inserts);
        let draws_number = counter(first).is_some();
        let fits = |step: &mut Step| {
            (std::ptr::eq(&*step.shape, &*shape) || *step.shape == *shape)
                && step.inserts == inserts
                && !step.frees_unique_value
        };
        let mut steps = Vec::new();
        for queue in queues {
            while let Some(step) = queue.pop_front_if(fits) {
                steps.push(step);
                if rows_interact {
                    break;
                }
            }
            // A later event must not take its number from the counter first.
            if draws_number && queue.iter().any(|step| counter(step) == table.counter_id) {
                break;
            }
        }
        Some(steps)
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
        let is_mirrored = change.form.mirrored.is_some();
        match self {
            Self::Absent if is_mirrored => format!(
                "the update lacks a large value, and `{table}` has no row to keep it from. Run `ALTER \
                 TABLE … REPLICA IDENTITY FULL` in the source database. Then update the row there, \
                 and discard this event"
            ),
            Self::Present if is_mirrored => format!(
                "later records were not held behind this one, so the row of `{table}` may be newer. \
                 Name a `version` for the group and retry this event, or discard it"
            ),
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
