//! The types of `wit/handler.wit`, and their conversion to and from the model.

use wasmtime::component::{ComponentType, Lower};

pub use self::semel::handler::{db, events, host};
use crate::model;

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

pub fn convert_all<From: Into<To>, To>(items: Vec<From>) -> Vec<To> {
    items.into_iter().map(Into::into).collect()
}

impl From<events::Subscription> for model::Subscription {
    fn from(events::Subscription { group, topics, tables }: events::Subscription) -> Self {
        Self { group, topics, tables }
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
            db::Value::Bytes(value) => Self::Bytes(value),
            db::Value::Json(value) => Self::Json(value),
            db::Value::Time(value) => Self::Time(value),
        }
    }
}

impl From<db::Field> for model::Field {
    fn from(field: db::Field) -> Self {
        Self { column: field.column.into(), value: field.value.into() }
    }
}

impl From<db::Comparison> for model::Comparison {
    fn from(comparison: db::Comparison) -> Self {
        match comparison {
            db::Comparison::Equals(value) => Self::Equals(value.into()),
            db::Comparison::NotEquals(value) => Self::NotEquals(value.into()),
            db::Comparison::LessThan(value) => Self::LessThan(value.into()),
            db::Comparison::AtMost(value) => Self::AtMost(value.into()),
            db::Comparison::GreaterThan(value) => Self::GreaterThan(value.into()),
            db::Comparison::AtLeast(value) => Self::AtLeast(value.into()),
            db::Comparison::OneOf(values) => Self::OneOf(convert_all(values)),
            db::Comparison::NoneOf(values) => Self::NoneOf(convert_all(values)),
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

impl From<db::Condition> for model::Condition {
    fn from(db::Condition { column, comparison, otherwise }: db::Condition) -> Self {
        Self { column: column.into(), comparison: comparison.into(), otherwise: otherwise.into() }
    }
}

impl From<db::OnConflict> for model::OnConflict {
    fn from(on_conflict: db::OnConflict) -> Self {
        match on_conflict {
            db::OnConflict::Overwrite => Self::Overwrite,
            db::OnConflict::OverwriteIf(conditions) => Self::OverwriteIf(convert_all(conditions)),
            db::OnConflict::Keep(fallback) => Self::Keep(fallback.into()),
        }
    }
}
