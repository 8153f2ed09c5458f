//! An event file as a source. Each line is a JSON object, which is the body of one record.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Deserializer, Map, Value, value::RawValue};
use xxhash_rust::xxh3::xxh3_64;

use super::{GroupStore, Opened, READ_BYTES, Reader, Selection, Source, block_on};
use crate::model::{
    Cursor, Headers, Micros, Position, Range, Record, text::did_you_mean, topic::is_pattern,
};

/// The members of a line that describe the record, and are taken out of its body.
const ENVELOPE: [&str; 4] = ["$topic", "$key", "$headers", "$body"];
/// The first record's timestamp, 2026-01-01T00:00:00Z. The others follow a second apart, so that a
/// test repeats exactly.
const FIRST_TIMESTAMP: Micros = 1_767_225_600_000_000;

/// The records of an event file. They are in no partition, and a record's cursor is its index.
pub struct EventFile {
    name: String,
    records: Vec<Arc<Record>>,
    /// The number of the line on which each record begins.
    lines: Vec<usize>,
}

/// The records that are still to be read.
struct FileReader(std::vec::IntoIter<Arc<Record>>);

impl EventFile {
    /// Parses all of a file's text or fails, so that a bad line never leaves half of it sent.
    /// `topic` is for the lines without "$topic", and `key` is the field for those without "$key".
    pub fn parse(path: &Path, text: &str, topic: Option<&str>, key: Option<&str>) -> Result<Self> {
        let name = path.display().to_string();
        let values = Deserializer::from_str(text).into_iter::<&RawValue>();
        let (mut records, mut lines, mut line, mut counted) = (Vec::new(), Vec::new(), 1, 0);
        let mut start = text.len() - text.trim_ascii_start().len();
        for value in values {
            line += text[counted..start].matches('\n').count();
            let at = || format!("line {line} of {name}");
            let value = value.map_err(|error| {
                anyhow!("it is not JSON ({error}). Write one object on each line")
            });
            let json = value.with_context(at)?.get();
            records
                .push(Arc::new(record(json, topic, key, records.len() as i64).with_context(at)?));
            lines.push(line);
            counted = start;
            start = text.len() - text[start + json.len()..].trim_ascii_start().len();
        }
        ensure!(!lines.is_empty(), "{name} holds no event. Write one JSON object on each line");
        let mut file = Self { name, records, lines };
        let log_hash = Some(file.fingerprint());
        file.records.iter_mut().for_each(|record| Arc::make_mut(record).log_hash = log_hash);
        Ok(file)
    }

    /// A reader of all the file's records.
    pub fn reader(&self) -> Box<dyn Reader> {
        Box::new(FileReader(self.records.clone().into_iter()))
    }

    /// The number of the line that holds one of the file's records.
    pub fn line(&self, record: &Record) -> usize {
        self.lines[record.position.cursor.to_raw() as usize]
    }

    /// The first record that matches, with its location as "line 3 of events.jsonl".
    pub fn find(&self, matches: impl Fn(&Record) -> bool) -> Option<(&Record, String)> {
        let record = self.records.iter().find(|record| matches(record))?;
        Some((record, format!("line {} of {}", self.line(record), self.name)))
    }

    /// Gives every record this timestamp.
    pub fn set_timestamp(&mut self, timestamp: Micros) {
        self.records.iter_mut().for_each(|record| Arc::make_mut(record).timestamp = timestamp);
    }

    /// A hash that tells the file from an edited one, in which a replay would resume at the wrong
    /// record. Replays and ids hold it, so this function must never change.
    pub fn fingerprint(&self) -> i64 {
        let parts = self.records.iter().flat_map(|record| {
            let headers = record.headers.iter().map(|header| header.value);
            [record.key.as_deref(), record.value.as_deref()].into_iter().chain(headers)
        });
        parts.fold(0, |hash: i64, part| {
            hash.rotate_left(1).wrapping_add(xxh3_64(part.unwrap_or_default()) as i64)
        })
    }
}

impl Source for EventFile {
    fn open(&self, _group: &str, _: &Selection) -> Result<Opened> {
        Ok(Opened {
            reader: self.reader(),
            ranges: Vec::new(),
            warnings: Vec::new(),
            trimmed: Vec::new(),
        })
    }

    /// A file's events may be of any age, so any pruning at all is a reason to refuse.
    fn refuse_if_pruned(&self, store: &dyn GroupStore, _: &[Range]) -> Result<()> {
        ensure!(
            block_on(store.checkpoints())?.values().all(|it| it.pruned_to.is_none()),
            "guard rows of `{}` were pruned, so a replay from a file could apply events twice. \
             Add --force if the file holds none that the group has applied",
            store.group()
        );
        Ok(())
    }
}

impl Reader for FileReader {
    fn next(&mut self, most: usize) -> Result<Vec<Arc<Record>>> {
        let (mut records, mut bytes) = (Vec::new(), 0);
        while records.len() < most
            && bytes < READ_BYTES
            && let Some(record) = self.0.next()
        {
            bytes += record.size();
            records.push(record);
        }
        Ok(records)
    }

    fn remaining(&self) -> u64 {
        self.0.len() as u64
    }

    fn resume(&mut self, done: usize, _: &[Range]) {
        self.0.by_ref().take(done).for_each(drop);
    }
}

fn record(json: &str, topic: Option<&str>, key_field: Option<&str>, index: i64) -> Result<Record> {
    let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(json) else {
        bail!("it is no JSON object. Write one on each line; `jq -c '.[]'` splits up an array");
    };
    let mut record = Record {
        timestamp: FIRST_TIMESTAMP + index * 1_000_000,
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
    if let (Some(field), false) = (key_field, members.contains_key("$key")) {
        record.key = Some(key_from(field, record.value.as_deref().unwrap_or_default())?);
    }
    let topic = topic.context("it has no topic. Add --topic NAME, or \"$topic\" to the line")?;
    ensure!(!is_pattern(&topic), "its topic {topic:?} is a pattern. Name a topic that matches it");
    let (partition, cursor) = (Position::NO_PARTITION, Cursor::from_raw(index));
    record.position = Position { topic: topic.into(), partition, cursor };
    Ok(record)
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

/// The bytes of a key, header or body: a string's text, none for null, and otherwise the JSON.
fn bytes(value: &Value) -> Option<Vec<u8>> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.as_bytes().into()),
        other => Some(other.to_string().into()),
    }
}
