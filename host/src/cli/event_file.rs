//! Events in a file: a JSON object on each line, which is the record's body.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Deserializer, Map, Value, value::RawValue};

use super::files::read_text;
use crate::model::{Headers, Micros, Position, Record, text::did_you_mean};

/// Members that describe the record, and are taken out of its body.
const ENVELOPE: [&str; 4] = ["$topic", "$key", "$headers", "$body"];
/// 2026-01-01T00:00:00Z. Records are a second apart from then on, so that a test repeats exactly.
const FIRST_TIMESTAMP: Micros = 1_767_225_600_000_000;

#[derive(clap::Args)]
pub struct EventFile {
    /// JSON Lines, with one event on each line; - reads standard input
    #[arg(value_name = "EVENTS")]
    pub path: PathBuf,
    /// The topic of the events that have no "$topic"
    #[arg(long)]
    pub topic: Option<String>,
    /// Take each record's key from this field, or JSON pointer, unless it has "$key"
    #[arg(long, value_name = "FIELD")]
    pub key: Option<String>,
}

pub struct Line {
    pub number: usize,
    /// Its offset is its place among the file's events.
    pub record: Record,
}

impl EventFile {
    /// All of the file or an error, so that a bad line never leaves half of it sent.
    pub fn read(&self, usual_topic: Option<&str>) -> Result<Vec<Line>> {
        let text = read_text(&self.path)?;
        let topic = self.topic.as_deref().or(usual_topic);
        let mut values = Deserializer::from_str(&text).into_iter::<&RawValue>();
        let (mut lines, mut number, mut counted) = (Vec::new(), 1, 0);
        loop {
            let start = text.len() - text[values.byte_offset()..].trim_ascii_start().len();
            number += text[counted..start].matches('\n').count();
            counted = start;
            let Some(value) = values.next() else { break };
            let record = value
                .map_err(|error| anyhow!("it is not JSON ({error}). Write one object on each line"))
                .and_then(|value| self.record(value.get(), topic, lines.len() as i64));
            lines.push(Line { number, record: record.with_context(|| at(number, &self.path))? });
        }
        let file = self.path.display();
        ensure!(!lines.is_empty(), "{file} holds no event. Write one JSON object on each line");
        Ok(lines)
    }

    fn record(&self, json: &str, topic: Option<&str>, offset: i64) -> Result<Record> {
        let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(json) else {
            bail!("it is no JSON object. Write one on each line; `jq -c '.[]'` splits up an array");
        };
        let mut record = Record {
            timestamp: FIRST_TIMESTAMP + offset * 1_000_000,
            value: Some(json.into()),
            ..Record::default()
        };
        let mut topic = topic.map(String::from);
        if ENVELOPE.iter().any(|name| members.contains_key(*name)) {
            let mut body: Map<String, Value> = serde_json::from_str(json)?;
            let [own_topic, key, headers, raw] = ENVELOPE.map(|name| body.shift_remove(name));
            if let Some(own) = own_topic {
                topic = Some(own.as_str().context("\"$topic\" must be a string")?.into());
            }
            record.key = key.as_ref().and_then(bytes);
            record.headers = headers.as_ref().map_or(Ok(Headers::default()), to_headers)?;
            record.value = match (raw, body.keys().next()) {
                (None, _) => bytes(&body.into()),
                (Some(raw), None) => bytes(&raw),
                (Some(_), Some(name)) => bail!("{name:?} stands beside \"$body\". Move it inside"),
            };
        }
        if let (Some(field), false) = (&self.key, members.contains_key("$key")) {
            record.key = Some(key_from(field, record.value.as_deref().unwrap_or_default())?);
        }
        let topic =
            topic.context("it has no topic. Add --topic NAME, or \"$topic\" to the line")?;
        record.position =
            Position { topic: topic.into(), partition: Position::NO_PARTITION, offset };
        Ok(record)
    }
}

pub fn at(line: usize, path: &Path) -> String {
    format!("line {line} of {}", path.display())
}

fn to_headers(headers: &Value) -> Result<Headers> {
    let headers =
        headers.as_object().context("\"$headers\" must be an object of names and values")?;
    Ok(headers.iter().map(|(name, value)| (name, bytes(value))).collect())
}

fn key_from(field: &str, body: &[u8]) -> Result<Vec<u8>> {
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    let found = if field.starts_with('/') { body.pointer(field) } else { body.get(field) };
    found.and_then(bytes).with_context(|| {
        let names = body.as_object().into_iter().flat_map(Map::keys).map(String::as_str);
        format!("it has no `{field}` for --key.{} Add it, or \"$key\"", did_you_mean(field, names))
    })
}

/// A string stands for its text, and anything else but null for its JSON.
fn bytes(value: &Value) -> Option<Vec<u8>> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.as_bytes().into()),
        other => Some(other.to_string().into()),
    }
}
