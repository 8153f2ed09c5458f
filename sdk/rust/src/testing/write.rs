use std::collections::BTreeMap;

use super::{Action, Rule};
use crate::{Comparison, Fallback, Insert, Update, Upsert, Value, comparison::Test, write::Row};

/// One recorded write. To state an expected one, build it as a handler does, and end with `.into()`
/// in place of `.write()`. The order of columns does not matter, but that of conditions does.
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub table: String,
    pub action: Action,
    pub key: BTreeMap<String, Value<'static>>,
    pub values: BTreeMap<String, (Rule, Value<'static>)>,
    pub initial: BTreeMap<String, Value<'static>>,
    /// Each condition's column, comparison and fallback. `newer` is here and in `values`.
    pub conditions: Vec<(String, Comparison<'static>, Fallback)>,
}

impl Write {
    pub(crate) fn new(row: &Row) -> Self {
        let values =
            row.values.iter().map(|(column, rule, value)| (*column, (*rule, owned(value))));
        let conditions = row.conditions();
        Self {
            table: row.table.into(),
            action: row.action,
            key: by_column(row.key.iter().map(|(column, value)| (*column, owned(value)))),
            values: by_column(values),
            initial: by_column(row.initial.iter().map(|(column, value)| (*column, owned(value)))),
            conditions: conditions
                .map(|(column, is, otherwise)| (column.into(), owned_comparison(is), otherwise))
                .collect(),
        }
    }
}

macro_rules! from_builders {
    ($($builder:ident),+) => {$(
        impl From<$builder<'_>> for Write {
            fn from(builder: $builder<'_>) -> Self {
                Self::new(&builder.row)
            }
        }
    )+};
}

from_builders!(Upsert, Insert, Update);

/// Panics at a column that is named twice, as a map would hide what the host refuses.
fn by_column<'a, T>(fields: impl Iterator<Item = (&'a str, T)>) -> BTreeMap<String, T> {
    let mut map = BTreeMap::new();
    for (column, value) in fields {
        let is_new = map.insert(column.into(), value).is_none();
        assert!(is_new, "a write names `{column}` twice, which would fail the event");
    }
    map
}

fn owned(value: &Value) -> Value<'static> {
    match value {
        Value::Null => Value::Null,
        Value::Boolean(value) => Value::Boolean(*value),
        Value::Integer(value) => Value::Integer(*value),
        Value::Float(value) => Value::Float(*value),
        Value::Text(value) => Value::Text(value.to_string().into()),
        Value::Bytes(value) => Value::Bytes(value.to_vec().into()),
        Value::Json(value) => Value::Json(value.to_string().into()),
        Value::Time(value) => Value::Time(*value),
    }
}

fn owned_comparison(is: &Comparison) -> Comparison<'static> {
    Comparison(match &is.0 {
        Test::Value(operator, value) => Test::Value(*operator, owned(value)),
        Test::OneOf(values) => Test::OneOf(values.iter().map(owned).collect()),
        Test::NoneOf(values) => Test::NoneOf(values.iter().map(owned).collect()),
    })
}
