//! Reads the schema that Connect's JSON converter writes beside each value.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;

use super::plain::MAP;
use crate::model::{Message, ValueType, message};

/// A schema as it is written. Its `default` is not read, because a null must stay a null.
#[derive(Deserialize)]
struct Schema {
    #[serde(rename = "type")]
    kind: String,
    name: Option<String>,
    parameters: Option<BTreeMap<String, String>>,
    /// Its name in the struct that holds it.
    field: Option<String>,
    #[serde(default)]
    fields: Vec<Self>,
    items: Option<Box<Self>>,
    keys: Option<Box<Self>>,
    values: Option<Box<Self>>,
}

/// Returns the type of the values as they are written. The parser allows 128 levels of nesting.
pub(super) fn parse(text: &str) -> Result<Arc<ValueType>, Message> {
    let schema = serde_json::from_str(text).map_err(Message::value);
    schema.and_then(value_type).map_err(|why| {
        message!(
            "The record's `schema` is not one of Kafka Connect's: {}. Have Connect's JsonConverter \
             write the topic, or remove `format` from the topic.",
            why
        )
    })
}

fn value_type(schema: Schema) -> Result<Arc<ValueType>, Message> {
    let inner = |schema: Option<Box<Schema>>, name: &str| {
        value_type(*schema.ok_or_else(|| message!("an array or a map has no `{name}`"))?)
    };
    let raw = Arc::new(match &*schema.kind {
        "boolean" => ValueType::Boolean,
        "int8" => ValueType::Integer { bits: 8 },
        "int16" => ValueType::Integer { bits: 16 },
        "int32" => ValueType::Integer { bits: 32 },
        "int64" => ValueType::Integer { bits: 64 },
        "float" => ValueType::Float { bits: 32 },
        "double" => ValueType::Float { bits: 64 },
        "string" => ValueType::Text,
        "bytes" => ValueType::Bytes,
        "array" => ValueType::Array(inner(schema.items, "items")?),
        "map" => {
            let key = ("key".into(), inner(schema.keys, "keys")?);
            let entry =
                ValueType::Record(vec![key, ("value".into(), inner(schema.values, "values")?)]);
            ValueType::Named { name: MAP.into(), parameters: BTreeMap::new(), raw: entry.into() }
        }
        "struct" => {
            let field = |mut schema: Schema| {
                let name = schema.field.take().ok_or("a struct has a field without a name")?;
                Ok((name, value_type(schema)?))
            };
            let fields = schema.fields.into_iter().map(field);
            ValueType::Record(fields.collect::<Result<_, Message>>()?)
        }
        other => return Err(message!("it has the unknown type {}", Message::quoted(other))),
    });
    let Some(name) = schema.name else { return Ok(raw) };
    Ok(Arc::new(ValueType::Named { name, parameters: schema.parameters.unwrap_or_default(), raw }))
}
