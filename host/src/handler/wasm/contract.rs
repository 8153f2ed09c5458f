//! The types of `wit/handler.wit`, and their conversion to and from the model.

use std::{mem, slice};

use wasmtime::component::{ComponentType, Lower};

pub use self::semel::handler::{db, events, host};
use crate::{
    handler::write_builder::WriteBuilder,
    model::{self, Action, Comparison, Condition, Purpose},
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

/// Builds a write from a call's arguments. It moves their values out, and borrows their names.
pub fn build_write<'a>(
    table: &'a str,
    action: Action,
    fields: [&'a mut [db::Field]; 3],
    conditions: &'a mut [db::Condition],
) -> WriteBuilder<'a> {
    use db::Comparison::*;
    let take = |value: &mut db::Value| mem::replace(value, db::Value::Null).into();
    let parts = fields.iter().map(|fields| fields.len()).sum::<usize>() + conditions.len();
    let mut builder = WriteBuilder::new(table.as_bytes(), action, parts);
    for (fields, purpose) in fields.into_iter().zip(WriteBuilder::FIELDS) {
        for db::Field { column, value } in fields {
            builder.values.push(take(value));
            builder.end_part(column.as_bytes(), purpose);
        }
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
