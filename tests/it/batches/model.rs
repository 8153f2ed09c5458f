//! A model of the contract that applies writes to plain maps. It shares no logic with the stores.

use std::collections::{BTreeMap, BTreeSet};

use semel::settings::{GroupSettings, IdConflict};

use crate::support::writes::{
    Action, Comparison, Condition, Fallback, Field, OnConflict, Value, Write,
};

use super::{generate::Event, rig::Run};

/// `id`, then `code` or `parent`, then `v`.
type Row = [Option<i64>; 3];

#[derive(Clone, Default)]
pub struct Model([BTreeMap<i64, Row>; 2]);

impl Model {
    pub fn run(events: &[Event]) -> Run {
        Self::run_with(events, &GroupSettings::default())
    }

    pub fn run_with(events: &[Event], settings: &GroupSettings) -> Run {
        let mut model = Self::default();
        let (mut ids, mut payloads, mut held) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        let outcomes = events.iter().map(|event| {
            let is_new = ids.insert(event.id);
            let conflicts = payloads.insert((event.id, event.payload())) && !is_new;
            let outcome = match is_new {
                false if !conflicts || settings.id_conflict == IdConflict::Duplicate => "duplicate",
                _ if held.contains(&event.key()) => "waiting",
                false => "dead",
                true => model.apply(event),
            };
            held.extend((settings.hold_key && outcome == "dead").then(|| event.key()));
            outcome
        });
        Run {
            outcomes: outcomes.collect(),
            tables: model
                .0
                .iter()
                .map(|table| table.values().map(|row| row.to_vec()).collect())
                .collect(),
        }
    }

    fn apply(&mut self, event: &Event) -> &'static str {
        let mut rows = Vec::new();
        for write in &event.writes {
            let table = usize::from(write.table == "child");
            match self.new_row(table, write) {
                Ok(row) => rows.push((table, row)),
                Err(Fallback::Ignore) => {}
                Err(Fallback::SkipEvent) => return "skipped",
                Err(Fallback::RetryEvent) => return "waiting",
                Err(Fallback::RejectEvent) => return "dead",
            }
        }
        let mut next = self.clone();
        for (table, row) in rows {
            next.0[table].insert(row[0].unwrap(), row);
            if !next.keeps_constraints() {
                return "dead";
            }
        }
        *self = next;
        "applied"
    }

    fn new_row(&self, table: usize, write: &Write) -> Result<Row, Fallback> {
        let existing = self.0[table].get(&number(&write.key[0].value).unwrap());
        let (row, conditions): (&Row, &[Condition]) = match (&write.action, existing) {
            (Action::Upsert { initial, .. }, None) => {
                return Ok(set([None; 3], write.key.iter().chain(&write.values).chain(initial)));
            }
            (Action::UpdateIf { on_absent, .. }, None) => return Err(*on_absent),
            (Action::Upsert { on_conflict: OnConflict::Keep(fallback), .. }, _) => {
                return Err(*fallback);
            }
            (Action::Upsert { on_conflict: OnConflict::Overwrite, .. }, Some(row)) => (row, &[]),
            (
                Action::Upsert { on_conflict: OnConflict::OverwriteIf(conditions), .. },
                Some(row),
            )
            | (Action::UpdateIf { conditions, .. }, Some(row)) => (row, conditions),
        };
        match conditions
            .iter()
            .find(|condition| !holds(row[column_index(&condition.column)], &condition.comparison))
        {
            Some(failed) => Err(failed.otherwise),
            None => Ok(set(*row, &write.values)),
        }
    }

    fn keeps_constraints(&self) -> bool {
        let [parents, children] = &self.0;
        let mut codes = BTreeSet::new();
        parents.values().filter_map(|row| row[1]).all(|code| codes.insert(code))
            && children
                .values()
                .filter_map(|row| row[1])
                .all(|parent| parents.contains_key(&parent))
            && parents.values().chain(children.values()).all(|row| row[2] != Some(13))
    }
}

/// `Option` orders as the contract does: null equals null, and sorts first.
fn holds(stored: Option<i64>, comparison: &Comparison) -> bool {
    match comparison {
        Comparison::Equals(value) => stored == number(value),
        Comparison::NotEquals(value) => stored != number(value),
        Comparison::LessThan(value) => stored < number(value),
        Comparison::AtMost(value) => stored <= number(value),
        Comparison::GreaterThan(value) => stored > number(value),
        Comparison::AtLeast(value) => stored >= number(value),
        Comparison::OneOf(values) => values.iter().any(|value| stored == number(value)),
        Comparison::NoneOf(values) => values.iter().all(|value| stored != number(value)),
    }
}

fn set<'a>(mut row: Row, fields: impl IntoIterator<Item = &'a Field>) -> Row {
    fields.into_iter().for_each(|field| row[column_index(&field.column)] = number(&field.value));
    row
}

fn column_index(column: &str) -> usize {
    match column {
        "id" => 0,
        "v" => 2,
        _ => 1,
    }
}

fn number(value: &Value) -> Option<i64> {
    if let Value::Integer(number) = value { Some(*number) } else { None }
}
