//! Generates random events over a few rows of `parent` and `child`.

use super::model::clash;
use crate::support::writes::{
    Action, Comparison, Condition, Fallback, Field, OnConflict, Rule, Value, Write,
};
use proptest::{collection::vec, option, prelude::*};

#[derive(Clone, Debug)]
pub struct Event {
    pub id: u32,
    pub writes: Vec<Write>,
}

impl Event {
    /// Its record's key. Events with one id have one key.
    pub fn key(&self) -> u32 {
        self.id % 5
    }

    /// Stands for its payload's hash, so that some repeats of an id conflict and some do not.
    pub fn payload(&self) -> i64 {
        self.writes.len() as i64
    }
}

/// Any error makes the store narrow down, which would hide a fault in how it batches. So most
/// cases are short or leave out one source of errors, and some have them all.
pub fn events() -> impl Strategy<Value = Vec<Event>> {
    let links = || prop_oneof![Just(0.001), Just(0.15), Just(0.6)];
    (2..6_i64, links(), links())
        .prop_flat_map(|(rows, codes, parents)| vec(event(rows, codes, parents), 2..20))
}

/// Events that the database does not refuse, over more rows. They stay one batch, in which new rows
/// come between the writes of older ones, so there is the most to reorder.
pub fn calm_events() -> impl Strategy<Value = Vec<Event>> {
    vec(event(10, 0.001, 0.001), 16..26).prop_map(|mut events| {
        for write in events.iter_mut().flat_map(|event| &mut event.writes) {
            let is_fit = |field: &Field| field.value != Value::Integer(13);
            write.values.retain(is_fit);
            if let Action::Upsert { initial, .. } = &mut write.action {
                initial.retain(is_fit);
            }
        }
        events
    })
}

/// `codes` and `parents` are the chances that a write sets `parent.code` or `child.parent`.
fn event(rows: i64, codes: f64, parents: f64) -> impl Strategy<Value = Event> {
    let write =
        prop_oneof![write("parent", "code", rows, codes), write("child", "parent", rows, parents)];
    (0..100_u32, vec(write, 0..4), prop::bool::weighted(0.1)).prop_map(event_of)
}

/// Unless `may_clash`, leaves out each write that may not share its row with an earlier one.
pub fn event_of((id, drawn, may_clash): (u32, Vec<Write>, bool)) -> Event {
    let mut writes = Vec::new();
    for write in drawn {
        if may_clash || !writes.iter().any(|earlier| clash(earlier, &write)) {
            writes.push(write);
        }
    }
    Event { id, writes }
}

pub fn write(
    table: &'static str,
    link: &'static str,
    rows: i64,
    linked: f64,
) -> impl Strategy<Value = Write> {
    let ruled =
        |column: &'static str| move |(value, rule)| Field { rule, ..Field::new(column, value) };
    let v = prop_oneof![60 => value(4), 1 => Just(Value::Integer(13))];
    let fields = (
        option::weighted(0.8, (v, rule()).prop_map(ruled("v"))),
        option::weighted(linked, (value(rows), rule()).prop_map(ruled(link))),
    );
    let conditions = || vec(condition(link), 0..3);
    let on_conflict = prop_oneof![
        2 => Just(OnConflict::Overwrite),
        2 => conditions().prop_map(OnConflict::OverwriteIf),
        1 => fallback().prop_map(OnConflict::Keep),
    ];
    let action = prop_oneof![
        3 => on_conflict.prop_map(|on_conflict| Action::Upsert { initial: Vec::new(), on_conflict }),
        1 => (conditions(), fallback()).prop_map(|(conditions, on_absent)| Action::UpdateIf { conditions, on_absent }),
    ];
    (0..rows, fields, action, prop::bool::weighted(0.25)).prop_map(
        move |(id, (v, link), mut action, last_is_initial)| {
            let mut values: Vec<Field> = v.into_iter().chain(link).collect();
            if let (Action::Upsert { initial, .. }, true) = (&mut action, last_is_initial) {
                initial.extend(values.pop());
            }
            Write {
                table: table.into(),
                key: vec![Field::new("id", Value::Integer(id))],
                values,
                action,
            }
        },
    )
}

/// A rule for a column that has an order.
pub fn rule() -> impl Strategy<Value = Rule> {
    prop_oneof![3 => Just(Rule::Set), 1 => prop::sample::select(&[Rule::Greatest, Rule::Least, Rule::First][..])]
}

fn value(range: i64) -> impl Strategy<Value = Value> {
    prop_oneof![1 => Just(Value::Null), 4 => (0..range).prop_map(Value::Integer)]
}

fn condition(link: &'static str) -> impl Strategy<Value = Condition> {
    let comparison = prop_oneof![
        value(4).prop_map(Comparison::Equals),
        value(4).prop_map(Comparison::NotEquals),
        value(4).prop_map(Comparison::LessThan),
        value(4).prop_map(Comparison::AtMost),
        value(4).prop_map(Comparison::GreaterThan),
        value(4).prop_map(Comparison::AtLeast),
        vec(value(4), 0..4).prop_map(Comparison::OneOf),
        vec(value(4), 0..4).prop_map(Comparison::NoneOf),
    ];
    (prop_oneof![3 => Just("v"), 1 => Just(link)], comparison, fallback()).prop_map(
        |(column, comparison, otherwise)| Condition {
            column: column.into(),
            comparison,
            otherwise,
        },
    )
}

pub fn fallback() -> impl Strategy<Value = Fallback> {
    use Fallback::{Ignore, RejectEvent, RetryEvent, SkipEvent};
    prop::sample::select(vec![Ignore, Ignore, SkipEvent, RetryEvent, RejectEvent])
}
