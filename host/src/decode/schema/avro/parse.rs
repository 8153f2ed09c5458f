//! Prepares an Avro schema from its JSON text.

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashMap;
use serde_json::Value;

use super::{Avro, Node};
use crate::{
    decode::schema::{
        Definition, check_name,
        output::quoted,
        typed::{Typed, connect_type},
    },
    model::ValueType,
};

#[derive(Default)]
struct Parser {
    nodes: Vec<Node>,
    /// The type of each node.
    types: Vec<Typed>,
    /// The node of each full name.
    names: HashMap<String, usize>,
}

pub(in crate::decode::schema) fn parse(definition: &Definition) -> Result<Avro> {
    let mut parser = Parser::default();
    for (name, text) in &definition.references {
        let node = parser.document(text).with_context(|| format!("in its reference `{name}`"))?;
        parser.names.entry(name.clone()).or_insert(node);
    }
    let root = parser.document(&definition.text)?;
    Ok(Avro { value_type: parser.types[root].value_type.clone(), nodes: parser.nodes, root })
}

impl Parser {
    fn document(&mut self, text: &str) -> Result<usize> {
        self.schema(&serde_json::from_str(text).context("it is not JSON")?, "")
    }

    /// Adds the nodes of a schema, and returns the index of its own. The JSON parser has limited how
    /// deep this can go.
    fn schema(&mut self, schema: &Value, namespace: &str) -> Result<usize> {
        let kind = match schema {
            Value::String(kind) => kind,
            Value::Array(choices) => return self.union(choices, namespace),
            _ => match &schema["type"] {
                Value::String(kind) => kind,
                Value::Null => bail!("a type is missing"),
                inner => return self.schema(inner, namespace),
            },
        };
        let kind = kind.as_str();
        if !matches!(kind, "record" | "error" | "enum" | "fixed") {
            return match self.define(kind, schema, namespace)? {
                Some((node, typed)) => Ok(self.add(node, typed)),
                None => {
                    let known = self.names.get(&full_name(kind, namespace));
                    let known = known.or_else(|| self.names.get(kind)).copied();
                    known.with_context(|| format!("the type `{kind}` is not defined"))
                }
            };
        }
        let name = schema["name"].as_str().with_context(|| format!("a {kind} has no name"))?;
        let name = full_name(name, schema["namespace"].as_str().unwrap_or(namespace));
        check_name(&name)?;
        // This is what a record sees of itself, until its fields are known.
        let index = self.add(Node::Null, Typed::json());
        self.names.insert(name.clone(), index);
        let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        if let Some(defined) = self.define(kind, schema, namespace)? {
            (self.nodes[index], self.types[index]) = defined;
        }
        Ok(index)
    }

    /// Returns how to read a schema of one of Avro's own kinds, and None for any other name.
    fn define(
        &mut self,
        kind: &str,
        schema: &Value,
        namespace: &str,
    ) -> Result<Option<(Node, Typed)>> {
        let list =
            |key: &str| schema[key].as_array().with_context(|| format!("a {kind} has no {key}"));
        let size = match kind {
            "fixed" => Some(schema["size"].as_u64().context("a fixed has no size")? as usize),
            _ => None,
        };
        if let Some((node, value_type)) = logical(kind, size, schema) {
            return Ok(Some((node, value_type.into())));
        }
        let (node, typed) = match kind {
            "null" => (Node::Null, Typed::json()),
            "boolean" => (Node::Boolean, ValueType::Boolean.into()),
            "int" => (Node::Int, ValueType::Integer { bits: 32 }.into()),
            "long" => (Node::Long, ValueType::Integer { bits: 64 }.into()),
            "float" => (Node::Float, ValueType::Float { bits: 32 }.into()),
            "double" => (Node::Double, ValueType::Float { bits: 64 }.into()),
            "string" => (Node::String, ValueType::Text.into()),
            "bytes" | "fixed" => (Node::Bytes { size }, ValueType::Bytes.into()),
            "enum" => {
                let symbols = list("symbols")?.iter().map(Value::to_string);
                (Node::Enum(symbols.collect()), ValueType::Text.into())
            }
            "array" => {
                let item = self.schema(&schema["items"], namespace)?;
                (Node::Array(item), self.types[item].clone().array())
            }
            "map" => (Node::Map(self.schema(&schema["values"], namespace)?), Typed::json()),
            "record" | "error" => self.record(list("fields")?, namespace)?,
            _ => return Ok(None),
        };
        let typed = connect_type(schema).map_or(typed, Typed::from);
        Ok(Some((node, typed.named(schema["connect.name"].as_str(), schema))))
    }

    fn record(&mut self, fields: &[Value], namespace: &str) -> Result<(Node, Typed)> {
        let (mut nodes, mut types) = (Vec::new(), Vec::new());
        for field in fields {
            let name = field["name"].as_str().context("a field has no name")?;
            let node = self.schema(&field["type"], namespace);
            let node = node.with_context(|| format!("in the field `{name}`"))?;
            nodes.push((quoted(name) + ":", node));
            types.push((name.into(), self.types[node].clone()));
        }
        Ok((Node::Record(nodes), Typed::record(types)))
    }

    fn union(&mut self, choices: &[Value], namespace: &str) -> Result<usize> {
        let (mut nodes, mut types) = (Vec::new(), Vec::new());
        for choice in choices {
            let node = self.schema(choice, namespace)?;
            // Reading would otherwise recurse without getting deeper in the JSON, past its limit.
            ensure!(!matches!(self.nodes[node], Node::Union(_)), "a union holds a union");
            nodes.push(node);
            if choice != "null" && choice["type"] != "null" {
                types.push(self.types[node].clone());
            }
        }
        Ok(self.add(Node::Union(nodes), Typed::union(types)))
    }

    fn add(&mut self, node: Node, typed: Typed) -> usize {
        self.nodes.push(node);
        self.types.push(typed);
        self.nodes.len() - 1
    }
}

/// Returns how to read a logical type. One that is unknown, or on the wrong kind, is ignored.
fn logical(kind: &str, size: Option<usize>, schema: &Value) -> Option<(Node, ValueType)> {
    let time = |per_second| (Node::Time { per_second }, ValueType::Time { zoned: false });
    let timestamp =
        |per_second, zoned| (Node::Timestamp { per_second, zoned }, ValueType::Timestamp { zoned });
    Some(match (kind, schema["logicalType"].as_str()?) {
        ("bytes" | "fixed", "decimal") => {
            let scale = schema.get("scale").map_or(Some(0), integer)?.try_into().ok()?;
            // Connect's converter makes up a precision for a decimal that has none.
            let precision = match schema.get("connect.name") {
                Some(_) => &schema["connect.parameters"]["connect.decimal.precision"],
                None => &schema["precision"],
            };
            let limits = integer(precision).and_then(|it| Some((it.try_into().ok()?, scale)));
            (Node::Decimal { size, scale }, ValueType::Decimal { limits })
        }
        ("bytes", "big-decimal") => (Node::BigDecimal, ValueType::Decimal { limits: None }),
        ("string", "uuid") => (Node::String, ValueType::Uuid),
        ("fixed", "uuid") if size == Some(16) => (Node::BinaryUuid, ValueType::Uuid),
        ("fixed", "duration") if size == Some(12) => (Node::Duration, ValueType::Interval),
        ("int", "date") => (Node::Date, ValueType::Date),
        ("int", "time-millis") => time(1_000),
        ("long", "time-micros") => time(1_000_000),
        ("long", "timestamp-millis") => timestamp(1_000, true),
        ("long", "timestamp-micros") => timestamp(1_000_000, true),
        ("long", "timestamp-nanos") => timestamp(1_000_000_000, true),
        ("long", "local-timestamp-millis") => timestamp(1_000, false),
        ("long", "local-timestamp-micros") => timestamp(1_000_000, false),
        ("long", "local-timestamp-nanos") => timestamp(1_000_000_000, false),
        _ => return None,
    })
}

/// Reads an integer, which Connect's parameters have as text.
fn integer(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.parse().ok())
}

fn full_name(name: &str, namespace: &str) -> String {
    match name.contains('.') || namespace.is_empty() {
        true => name.into(),
        false => format!("{namespace}.{name}"),
    }
}
