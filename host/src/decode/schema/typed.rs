//! Builds a schema's [`ValueType`] from those of its parts.

use std::sync::Arc;

use serde_json::Value;

use super::output::MAX_DEPTH;
use crate::model::ValueType;

/// A type, and how many levels it has. Names let a flat schema chain any number of types, so one with
/// more levels than a value may have becomes [`ValueType::Json`].
#[derive(Clone)]
pub(super) struct Typed {
    pub value_type: Arc<ValueType>,
    height: usize,
}

impl From<ValueType> for Typed {
    fn from(leaf: ValueType) -> Self {
        Self { value_type: Arc::new(leaf), height: 0 }
    }
}

impl Typed {
    pub fn json() -> Self {
        ValueType::Json.into()
    }

    pub fn array(self) -> Self {
        Self::above(self.height, ValueType::Array(self.value_type))
    }

    pub fn record(fields: Vec<(String, Self)>) -> Self {
        let height = fields.iter().map(|(_, field)| field.height).max().unwrap_or_default();
        let fields = fields.into_iter().map(|(name, field)| (name, field.value_type));
        Self::above(height, ValueType::Record(fields.collect()))
    }

    /// The type of a union, given its choices other than null.
    pub fn union(choices: Vec<Self>) -> Self {
        <[Self; 1]>::try_from(choices).map_or_else(|_| Self::json(), |[only]| only)
    }

    /// Adds the name that Kafka Connect has for the type, with the parameters in its `schema`.
    pub fn named(self, name: Option<&str>, schema: &Value) -> Self {
        let Some(name) = name else { return self };
        let parameters = schema["connect.parameters"].as_object().into_iter().flatten();
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let parameters = parameters.map(|(name, value)| (name.clone(), text(value))).collect();
        let named = ValueType::Named { name: name.into(), parameters, raw: self.value_type };
        Self::above(self.height, named)
    }

    fn above(height: usize, value_type: ValueType) -> Self {
        match height < MAX_DEPTH {
            true => Self { value_type: Arc::new(value_type), height: height + 1 },
            false => Self::json(),
        }
    }
}

/// The type that Kafka Connect had for a value, where the schema's language has none as narrow.
pub(super) fn connect_type(schema: &Value) -> Option<ValueType> {
    Some(match schema["connect.type"].as_str()? {
        "int8" => ValueType::Integer { bits: 8 },
        "int16" => ValueType::Integer { bits: 16 },
        "int32" => ValueType::Integer { bits: 32 },
        "float32" => ValueType::Float { bits: 32 },
        "float64" => ValueType::Float { bits: 64 },
        "bytes" => ValueType::Bytes,
        "map" => ValueType::Json,
        _ => return None,
    })
}
