//! JSON Schema. A body is JSON already, so its schema gives only the types.

use std::sync::Arc;

use anyhow::{Context, Result};
use foldhash::HashMap;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{
    Definition, Language,
    frame::Frame,
    input::{Fault, utf8},
    output::{MAX_DEPTH, Output},
    typed::{Typed, connect_type},
};
use crate::model::ValueType;

/// How the titles begin that stand for one of Kafka Connect's named types.
const CONNECT_TITLES: [&str; 2] = ["io.debezium.", "org.apache.kafka.connect."];

pub(super) struct JsonSchema(Arc<ValueType>);

/// Finds types in a schema and in those that it refers to.
struct Resolver<'a> {
    /// The schemas by name. The first has none.
    documents: &'a [(&'a str, Value)],
    /// The type at each document's index and pointer that a `$ref` has led to.
    targets: HashMap<(usize, &'a str), Typed>,
}

impl Language for JsonSchema {
    fn write(&self, frame: Frame, output: &mut Output) -> Result<&Arc<ValueType>, Fault> {
        let json = utf8(frame.body)?;
        serde_json::from_str::<IgnoredAny>(json).map_err(|_| Fault::Corrupt("it is not JSON"))?;
        output.raw(json);
        Ok(&self.0)
    }
}

pub(super) fn parse(Definition { text, references, .. }: &Definition) -> Result<JsonSchema> {
    let mut documents: Vec<(_, Value)> =
        vec![("", serde_json::from_str(text).context("it is not JSON")?)];
    for (name, text) in references {
        let not_json = || format!("its reference `{name}` is not JSON");
        documents.push((name.as_str(), serde_json::from_str(text).with_context(not_json)?));
    }
    let mut resolver = Resolver { documents: &documents, targets: HashMap::default() };
    Ok(JsonSchema(resolver.follow("#", 0, 0).unwrap_or_else(Typed::json).value_type))
}

impl<'a> Resolver<'a> {
    fn type_of(&mut self, schema: &'a Value, document: usize, depth: usize) -> Typed {
        if depth > MAX_DEPTH {
            return Typed::json();
        }
        if let Some(target) = schema["$ref"].as_str() {
            return self.follow(target, document, depth + 1).unwrap_or_else(Typed::json);
        }
        let mut inner = |schema: &'a Value| self.type_of(schema, document, depth + 1);
        let typed = match (connect_type(schema), sole_type(schema)) {
            (Some(narrow), _) => narrow.into(),
            (_, Some("boolean")) => ValueType::Boolean.into(),
            (_, Some("integer")) => ValueType::Integer { bits: 64 }.into(),
            (_, Some("number")) => ValueType::Decimal { limits: None }.into(),
            (_, Some("string")) => Typed::from(match schema["format"].as_str() {
                Some("date") => ValueType::Date,
                Some("time") => ValueType::Time { zoned: true },
                Some("date-time") => ValueType::Timestamp { zoned: true },
                Some("duration") => ValueType::Interval,
                Some("uuid") => ValueType::Uuid,
                _ => ValueType::Text,
            }),
            (_, Some("array")) => inner(&schema["items"]).array(),
            (_, Some("object") | None) if schema["properties"].is_object() => {
                let mut fields = Vec::from_iter(schema["properties"].as_object().unwrap());
                fields.sort_by_key(|(_, field)| field["connect.index"].as_u64());
                Typed::record(fields.into_iter().map(|it| (it.0.clone(), inner(it.1))).collect())
            }
            _ => {
                let choices = schema["oneOf"].as_array().or(schema["anyOf"].as_array());
                let choices = choices.into_iter().flatten().filter(|it| it["type"] != "null");
                Typed::union(choices.map(inner).collect())
            }
        };
        let is_connects = |title: &&str| CONNECT_TITLES.iter().any(|it| title.starts_with(it));
        typed.named(schema["title"].as_str().filter(is_connects), schema)
    }

    /// The type that a `$ref` in this document leads to. None if it leads nowhere.
    fn follow(&mut self, target: &'a str, document: usize, depth: usize) -> Option<Typed> {
        let documents = self.documents;
        let (name, pointer) = target.split_once('#').unwrap_or((target, ""));
        let is_named = |(own, schema): &(&str, Value)| *own == name || schema["$id"] == name;
        let document =
            if name.is_empty() { document } else { documents.iter().position(is_named)? };
        if let Some(known) = self.targets.get(&(document, pointer)) {
            return Some(known.clone());
        }
        // This is what a type sees of itself.
        self.targets.insert((document, pointer), Typed::json());
        let typed = self.type_of(documents[document].1.pointer(pointer)?, document, depth);
        self.targets.insert((document, pointer), typed.clone());
        Some(typed)
    }
}

/// The schema's `type`, if it has only one besides null.
fn sole_type(schema: &Value) -> Option<&str> {
    let Some(listed) = schema["type"].as_array() else { return schema["type"].as_str() };
    let mut others = listed.iter().filter(|it| **it != "null");
    others.next().filter(|_| others.next().is_none())?.as_str()
}
