//! Talks to the real host, by converting between the SDK's types and those of the bindings.

pub use bindings::semel::handler::host::{derive_id, setting};
use bindings::semel::handler::{db, host};

use crate::{
    Comparison, Event, Fallback, Level, Result, Timestamp, Value,
    comparison::{Operator, Test},
    write::{Action, Field, Row, Rule},
};

pub mod bindings {
    wit_bindgen::generate!({
        path: "../../wit",
        world: "handler",
        ownership: Borrowing { duplicate_if_necessary: false },
        pub_export_macro: true,
    });
}

pub fn run(event: bindings::Event, handle: impl FnOnce(&Event) -> Result) -> Result<(), String> {
    // Without WASI there is no stderr for a panic's message, and its trap carries none.
    if cfg!(target_os = "unknown") {
        std::panic::set_hook(Box::new(|panic| log(Level::Error, &panic.to_string())));
    }
    let bindings::Event { id, kind, topic, key, payload, headers, attributes, occurred_at } = event;
    let headers = headers.into_iter().map(|header| (header.name, header.value)).collect();
    let time = Timestamp::from_micros(occurred_at);
    let event = Event { id, kind, topic, key, payload, headers, attributes, time };
    handle(&event).map_err(|error| error.to_string())
}

pub fn log(level: Level, message: &str) {
    host::log(level.into(), message);
}

pub(crate) fn record(row: Row) {
    let lists: Vec<_> = row.conditions().map(|(_, is, _)| operands(is)).collect();
    let conditions = row.conditions().zip(&lists).map(|((column, is, otherwise), list)| {
        db::Condition { column, comparison: comparison(is, list), otherwise: otherwise.into() }
    });
    let values = row.values.iter().map(|(column, rule, given)| db::Assignment {
        column,
        value: value(given),
        rule: (*rule).into(),
    });
    let (conditions, values) = (Vec::from_iter(conditions), Vec::from_iter(values));
    let key = fields(&row.key);
    let on_conflict = match row.action {
        Action::Update { if_absent } => {
            return db::update_if(row.table, &key, &conditions, &values, if_absent.into());
        }
        Action::Insert { if_exists } => db::OnConflict::Keep(if_exists.into()),
        Action::Upsert if conditions.is_empty() => db::OnConflict::Overwrite,
        Action::Upsert => db::OnConflict::OverwriteIf(&conditions),
    };
    db::upsert(row.table, &key, &values, &fields(&row.initial), on_conflict);
}

fn fields<'a>(fields: &'a [Field]) -> Vec<db::Field<'a>> {
    fields.iter().map(|(column, given)| db::Field { column, value: value(given) }).collect()
}

fn value<'a>(value: &'a Value) -> db::Value<'a> {
    match value {
        Value::Null => db::Value::Null,
        Value::Boolean(value) => db::Value::Boolean(*value),
        Value::Integer(value) => db::Value::Integer(*value),
        Value::Float(value) => db::Value::Float(*value),
        Value::Text(value) => db::Value::Text(value),
        Value::Bytes(value) => db::Value::Bytes(value),
        Value::Json(value) => db::Value::Json(value),
        Value::Time(value) => db::Value::Time(value.as_micros()),
    }
}

/// The list of `one_of` or `none_of`, which the bindings' comparison can only borrow.
fn operands<'a>(is: &'a Comparison) -> Vec<db::Value<'a>> {
    match &is.0 {
        Test::Value(..) => Vec::new(),
        Test::OneOf(values) | Test::NoneOf(values) => values.iter().map(value).collect(),
    }
}

fn comparison<'a>(is: &'a Comparison, operands: &'a [db::Value<'a>]) -> db::Comparison<'a> {
    match &is.0 {
        Test::Value(Operator::Equals, given) => db::Comparison::Equals(value(given)),
        Test::Value(Operator::NotEquals, given) => db::Comparison::NotEquals(value(given)),
        Test::Value(Operator::LessThan, given) => db::Comparison::LessThan(value(given)),
        Test::Value(Operator::AtMost, given) => db::Comparison::AtMost(value(given)),
        Test::Value(Operator::GreaterThan, given) => db::Comparison::GreaterThan(value(given)),
        Test::Value(Operator::AtLeast, given) => db::Comparison::AtLeast(value(given)),
        Test::OneOf(_) => db::Comparison::OneOf(operands),
        Test::NoneOf(_) => db::Comparison::NoneOf(operands),
    }
}

macro_rules! same_cases {
    ($($ours:ident => $theirs:ty: $($case:ident),+;)+) => {$(
        impl From<$ours> for $theirs {
            fn from(ours: $ours) -> Self {
                match ours {
                    $($ours::$case => Self::$case),+
                }
            }
        }
    )+};
}

same_cases! {
    Fallback => db::Fallback: Ignore, SkipEvent, RetryEvent, RejectEvent;
    Rule => db::Rule: Set, Greatest, Least, First, Merge, Union;
    Level => host::Level: Debug, Info, Warn, Error;
}
