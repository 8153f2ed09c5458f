//! A model of the contract that applies writes to plain maps. It shares no logic with the stores.

use std::collections::{BTreeMap, BTreeSet};

use semel::settings::{GroupSettings, IdConflict};
use serde_json::{Value as Json, json};

use super::{generate::Event, rig::Run};
use crate::support::writes::{
    Action, Comparison, Condition, Fallback, Field, OnConflict, Rule, Value, Write,
};

/// A JSON object, in which a missing column is null.
type Row = Json;

/// What the foreign key does to a child when its parent is removed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnDelete {
    Cascade,
    SetNull,
    NoAction,
}

#[derive(Clone, Default)]
pub struct Model {
    tables: [BTreeMap<i64, Row>; 2],
    /// The columns after `v`.
    more_columns: &'static [&'static str],
    /// Set if a write that makes `gone` true removes its row at once.
    removes: Option<OnDelete>,
}

/// A row that an event is to insert or update.
struct NewRow {
    table: usize,
    id: i64,
    row: Row,
    is_given_mark: bool,
}

impl Model {
    pub fn new(more_columns: &'static [&'static str], removes: Option<OnDelete>) -> Self {
        Self { more_columns, removes, ..Self::default() }
    }

    pub fn run(events: &[Event]) -> Run {
        Self::default().run_with(events, &GroupSettings::default())
    }

    pub fn run_with(mut self, events: &[Event], settings: &GroupSettings) -> Run {
        let (mut ids, mut payloads, mut held) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        let outcomes = events.iter().map(|event| {
            let is_new = ids.insert(event.id);
            let conflicts = payloads.insert((event.id, event.payload())) && !is_new;
            let outcome = match is_new {
                false if !conflicts || settings.id_conflict == IdConflict::Duplicate => "duplicate",
                _ if held.contains(&event.key()) => "waiting",
                false => "dead",
                true => self.apply(&event.writes).err().unwrap_or("applied"),
            };
            held.extend((settings.hold_key && outcome == "dead").then(|| event.key()));
            outcome
        });
        let outcomes = outcomes.collect();
        let rows = |(table, link): (&BTreeMap<i64, Row>, &str)| {
            let columns = [&["id", link, "v"], self.more_columns].concat();
            table.values().map(|row| columns.iter().map(|it| row[it].clone()).collect()).collect()
        };
        Run { outcomes, tables: self.tables.iter().zip(["code", "parent"]).map(rows).collect() }
    }

    /// The error is the outcome of an event that does not apply.
    fn apply(&mut self, writes: &[Write]) -> Result<(), &'static str> {
        if (0..writes.len()).any(|at| writes[..at].iter().any(|it| clash(it, &writes[at]))) {
            return Err("dead");
        }
        let (rows, mut next) = (self.new_rows(writes)?, self.clone());
        for NewRow { table, id, row, .. } in &rows {
            next.tables[*table].insert(*id, row.clone());
            next.check_constraints()?;
        }
        let marked = rows.iter().filter(|it| it.is_given_mark && it.row["gone"] == true);
        for (&NewRow { table, id, .. }, on_delete) in
            marked.flat_map(|it| Some((it, self.removes?)))
        {
            next.tables[table].remove(&id);
            let is_orphan = |child: &Row| table == 0 && child["parent"] == id;
            let children = &mut next.tables[1];
            match on_delete {
                OnDelete::Cascade => children.retain(|_, child| !is_orphan(child)),
                OnDelete::SetNull => {
                    let orphans = children.values_mut().filter(|child| is_orphan(child));
                    orphans.for_each(|child| child["parent"] = Json::Null);
                }
                OnDelete::NoAction => {}
            }
            next.check_constraints()?;
        }
        *self = next;
        Ok(())
    }

    fn new_rows(&self, writes: &[Write]) -> Result<Vec<NewRow>, &'static str> {
        let mut rows = Vec::<NewRow>::new();
        for write in writes {
            let (table, id) =
                (usize::from(write.table == "child"), number(&write.key[0].value).unwrap());
            let before = self.tables[table].get(&id);
            match fallback(write, before) {
                None => {}
                Some(Fallback::Ignore) => continue,
                Some(Fallback::SkipEvent) => return Err("skipped"),
                Some(Fallback::RetryEvent) => return Err("waiting"),
                Some(Fallback::RejectEvent) => return Err("dead"),
            }
            let marks_row = |other: &Write| share_row(write, other) && set_by(other).any(is_mark);
            let is_void = match before {
                Some(_) => write.values.is_empty(),
                None => self.removes.is_some() && writes.iter().any(marks_row),
            };
            if is_void {
                continue;
            }
            let place = rows.iter().position(|it| (it.table, it.id) == (table, id));
            let place = place.unwrap_or_else(|| {
                let row = before.cloned().unwrap_or(json!({ "id": id }));
                rows.push(NewRow { table, id, row, is_given_mark: false });
                rows.len() - 1
            });
            let count = if before.is_some() { write.values.len() } else { usize::MAX };
            for field in set_by(write).take(count) {
                rows[place].is_given_mark |= is_mark(field);
                meet(&mut rows[place].row[&*field.column], field);
            }
        }
        Ok(rows)
    }

    fn check_constraints(&self) -> Result<(), &'static str> {
        let [parents, children] = &self.tables;
        let mut codes = BTreeSet::new();
        let mut links = children.values().filter_map(|row| row["parent"].as_i64());
        let hold =
            parents.values().filter_map(|row| row["code"].as_i64()).all(|it| codes.insert(it))
                && links.all(|parent| parents.contains_key(&parent))
                && parents.values().chain(children.values()).all(|row| row["v"] != 13);
        hold.then_some(()).ok_or("dead")
    }
}

/// Whether two writes of one event break a rule for sharing a row.
pub fn clash(one: &Write, other: &Write) -> bool {
    let is_update = |write: &Write| matches!(write.action, Action::UpdateIf { .. });
    let keeps = |write: &Write| {
        matches!(write.action, Action::Upsert { on_conflict: OnConflict::Keep(_), .. })
    };
    let intrudes = |one: &Write, other: &Write| {
        let tested = conditions(other).iter().map(|it| &it.column);
        let mut used = set_by(other).map(|it| &it.column).chain(tested);
        keeps(one) || used.any(|column| set_by(one).any(|it| it.column == column))
    };
    share_row(one, other)
        && (is_update(one) != is_update(other) || intrudes(one, other) || intrudes(other, one))
}

fn share_row(one: &Write, other: &Write) -> bool {
    (&one.table, &one.key) == (&other.table, &other.key)
}

/// The values, and then the initial ones.
fn set_by(write: &Write) -> impl Iterator<Item = &Field> {
    let initial =
        if let Action::Upsert { initial, .. } = &write.action { &initial[..] } else { &[] };
    write.values.iter().chain(initial)
}

fn conditions(write: &Write) -> &[Condition] {
    match &write.action {
        Action::Upsert { on_conflict: OnConflict::OverwriteIf(conditions), .. }
        | Action::UpdateIf { conditions, .. } => conditions,
        Action::Upsert { .. } => &[],
    }
}

fn is_mark(field: &Field) -> bool {
    field.value == Value::Boolean(true)
}

/// None if the write applies to the row as it was before the event.
fn fallback(write: &Write, before: Option<&Row>) -> Option<Fallback> {
    match (&write.action, before) {
        (Action::UpdateIf { on_absent, .. }, None) => Some(*on_absent),
        (_, None) => None,
        (Action::Upsert { on_conflict: OnConflict::Keep(fallback), .. }, _) => Some(*fallback),
        (_, Some(row)) => {
            let fails = |it: &&Condition| !holds(row[&*it.column].as_i64(), &it.comparison);
            conditions(write).iter().find(fails).map(|failed| failed.otherwise)
        }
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

fn meet(stored: &mut Json, field: &Field) {
    let given = match &field.value {
        Value::Boolean(flag) => json!(flag),
        Value::Json(text) => text.parse().unwrap(),
        other => json!(number(other)),
    };
    let rank = |json: &Json| json.as_i64().or(json.as_bool().map(i64::from));
    match field.rule {
        Rule::Set => *stored = given,
        Rule::Merge => merge(stored, given),
        _ if given.is_null() => {}
        Rule::Union => {
            let mut all = stored.as_array().cloned().unwrap_or_default();
            for element in given.as_array().unwrap() {
                all.extend((!all.contains(element)).then(|| element.clone()));
            }
            *stored = all.into();
        }
        _ if stored.is_null() => *stored = given,
        Rule::Greatest if rank(&given) > rank(stored) => *stored = given,
        Rule::Least if rank(&given) < rank(stored) => *stored = given,
        Rule::Greatest | Rule::Least | Rule::First => {}
    }
}

fn merge(target: &mut Json, patch: Json) {
    let Json::Object(members) = patch else { return *target = patch };
    let mut object = target.as_object().cloned().unwrap_or_default();
    for (name, value) in members {
        match value {
            Json::Null => drop(object.remove(&name)),
            value => merge(object.entry(name).or_insert(Json::Null), value),
        }
    }
    *target = object.into();
}

fn number(value: &Value) -> Option<i64> {
    if let Value::Integer(number) = value { Some(*number) } else { None }
}
