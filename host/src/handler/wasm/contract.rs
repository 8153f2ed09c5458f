//! The types of `wit/handler.wit`, and their conversion to and from the model.

use std::{mem, slice};

use wasmtime::component::{ComponentType, Lower};

pub use self::semel::handler::{db, events, host};
use crate::{
    handler::write_builder::WriteBuilder,
    model::{self, Action, Comparison, Condition, Contract, Purpose, Rule},
};

wasmtime::component::bindgen!({
    path: "wit",
    world: "handler",
    imports: { default: trappable },
});

/// The contract's `event`. Unlike the generated type it borrows, so a payload is copied only once.
#[derive(ComponentType, Lower)]
#[component(record)]
pub struct EventRef<'a> {
    id: &'a str,
    kind: Option<&'a str>,
    topic: &'a str,
    key: Option<&'a [u8]>,
    payload: Option<&'a [u8]>,
    headers: Vec<HeaderRef<'a>>,
    attributes: &'a [(String, String)],
    #[component(name = "occurred-at")]
    occurred_at: i64,
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub struct HeaderRef<'a> {
    name: &'a str,
    value: Option<&'a [u8]>,
}

impl<'a> From<&'a model::Event<'_>> for EventRef<'a> {
    fn from(event: &'a model::Event<'_>) -> Self {
        let header = |model::Header { name, value }| HeaderRef { name, value };
        Self {
            id: &event.id,
            kind: event.kind.as_deref(),
            topic: event.topic,
            key: event.key.as_deref(),
            payload: event.payload.as_deref(),
            headers: event.headers.iter().map(header).collect(),
            attributes: &event.attributes,
            occurred_at: event.occurred_at,
        }
    }
}

impl From<db::Value> for model::Value {
    fn from(value: db::Value) -> Self {
        match value {
            db::Value::Null => Self::Null,
            db::Value::Boolean(value) => Self::Boolean(value),
            db::Value::Integer(value) => Self::Integer(value),
            db::Value::Float(value) => Self::Float(value),
            db::Value::Text(value) => Self::Text(value.into()),
            db::Value::Bytes(value) => Self::Bytes(value.into()),
            db::Value::Json(value) => Self::Json(value.into()),
            db::Value::Time(value) => Self::Time(value),
        }
    }
}

impl From<db::Fallback> for model::Fallback {
    fn from(fallback: db::Fallback) -> Self {
        match fallback {
            db::Fallback::Ignore => Self::Ignore,
            db::Fallback::SkipEvent => Self::SkipEvent,
            db::Fallback::RetryEvent => Self::RetryEvent,
            db::Fallback::RejectEvent => Self::RejectEvent,
        }
    }
}

impl From<db::Rule> for Rule {
    fn from(rule: db::Rule) -> Self {
        match rule {
            db::Rule::Set => Self::Set,
            db::Rule::Greatest => Self::Greatest,
            db::Rule::Least => Self::Least,
            db::Rule::First => Self::First,
            db::Rule::Merge => Self::Merge,
            db::Rule::Union => Self::Union,
        }
    }
}

/// The arguments of `upsert` or `update-if`.
pub struct Arguments {
    table: String,
    action: Action,
    key: Vec<db::Field>,
    values: Vec<db::Assignment>,
    initial: Vec<db::Field>,
    conditions: Vec<db::Condition>,
}

impl Arguments {
    pub fn of_upsert(
        table: String,
        key: Vec<db::Field>,
        values: Vec<db::Assignment>,
        initial: Vec<db::Field>,
        on_conflict: db::OnConflict,
    ) -> Self {
        let (action, conditions) = match on_conflict {
            db::OnConflict::Overwrite => (Action::Upsert, Vec::new()),
            db::OnConflict::OverwriteIf(conditions) => (Action::Upsert, conditions),
            db::OnConflict::Keep(then) => (Action::Insert { if_exists: then.into() }, Vec::new()),
        };
        Self { table, action, key, values, initial, conditions }
    }

    pub fn of_update(
        table: String,
        key: Vec<db::Field>,
        conditions: Vec<db::Condition>,
        values: Vec<db::Assignment>,
        on_absent: db::Fallback,
    ) -> Self {
        let action = Action::Update { if_absent: on_absent.into() };
        Self { table, action, key, values, initial: Vec::new(), conditions }
    }
}

/// Builds a write from a call's arguments. It moves their values out, and borrows their names.
pub fn build_write(contract: Contract, arguments: &mut Arguments) -> WriteBuilder<'_> {
    use db::Comparison::*;
    let Arguments { table, action, key, values, initial, conditions } = arguments;
    let take = |value: &mut db::Value| mem::replace(value, db::Value::Null).into();
    let parts = key.len() + values.len() + initial.len() + conditions.len();
    let mut builder = WriteBuilder::new(contract, table.as_bytes(), *action, parts);
    let key = key.iter_mut().map(|it| (&it.column, &mut it.value, Purpose::Key));
    let values =
        values.iter_mut().map(|it| (&it.column, &mut it.value, Purpose::Value(it.rule.into())));
    let initial = initial.iter_mut().map(|it| (&it.column, &mut it.value, Purpose::Initial));
    for (column, value, purpose) in key.chain(values).chain(initial) {
        builder.values.push(take(value));
        builder.end_part(column.as_bytes(), purpose);
    }
    for db::Condition { column, comparison, otherwise } in conditions {
        let (test, operands) = match comparison {
            Equals(value) => (Comparison::Equals, slice::from_mut(value)),
            NotEquals(value) => (Comparison::NotEquals, slice::from_mut(value)),
            LessThan(value) => (Comparison::LessThan, slice::from_mut(value)),
            AtMost(value) => (Comparison::AtMost, slice::from_mut(value)),
            GreaterThan(value) => (Comparison::GreaterThan, slice::from_mut(value)),
            AtLeast(value) => (Comparison::AtLeast, slice::from_mut(value)),
            OneOf(values) => (Comparison::OneOf, &mut values[..]),
            NoneOf(values) => (Comparison::NoneOf, &mut values[..]),
        };
        builder.values.extend(operands.iter_mut().map(take));
        let (operands, otherwise) = (operands.len() as u32, (*otherwise).into());
        let purpose = Purpose::Condition(Condition { test, operands, otherwise });
        builder.end_part(column.as_bytes(), purpose);
    }
    builder
}
