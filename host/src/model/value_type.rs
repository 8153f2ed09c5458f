//! What a schema says about a key or a payload, whichever kind of schema it was.

use std::{collections::BTreeMap, sync::Arc};

/// The type of a JSON value that was decoded with a schema. Any value may also be null.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ValueType {
    Boolean,
    Integer {
        bits: u8,
    },
    /// A number, or the text `NaN`, `Infinity` or `-Infinity`.
    Float {
        bits: u8,
    },
    /// A number with all its digits.
    Decimal {
        /// The precision and the scale.
        limits: Option<(u16, i16)>,
    },
    Text,
    /// Text in base64.
    Bytes,
    Uuid,
    /// This and the next three are text in ISO 8601.
    Date,
    Time {
        zoned: bool,
    },
    Timestamp {
        zoned: bool,
    },
    Interval,
    Array(Arc<Self>),
    /// An object with these fields, in the schema's order.
    Record(Vec<(String, Arc<Self>)>),
    /// Any JSON, as for a map, a union or a type that refers to itself.
    Json,
    /// A value of one of Kafka Connect's named types that has not been made plain yet.
    Named {
        /// Such as `io.debezium.time.MicroTimestamp`.
        name: String,
        parameters: BTreeMap<String, String>,
        /// The type of the JSON as it stands.
        raw: Arc<Self>,
    },
}

impl ValueType {
    /// Returns the type of a record's field.
    pub fn field(&self, name: &str) -> Option<&Arc<Self>> {
        match self {
            Self::Record(fields) => fields.iter().find(|it| it.0 == name).map(|it| &it.1),
            Self::Named { raw, .. } => raw.field(name),
            _ => None,
        }
    }
}
