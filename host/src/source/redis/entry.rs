//! A stream's entries: how their ids become cursors, and their fields records.

use std::sync::Arc;

use anyhow::{Result, bail};
use jiff::Timestamp;
use redis::{Cmd, FromRedisValue, ParsingError, Value};
use rmp::decode::{read_array_len, read_str_len};
use serde_json::Map;

use crate::{
    model::{Cursor, Headers, Position, Record},
    settings::TopicSettings,
    source::READ_BYTES,
};

/// The most entries that one command reads. Redis serves nobody else meanwhile.
const MOST_AT_ONCE: usize = 1_000;
/// The most entries that one round trip reads from several streams. Small pages make small
/// transactions, which cost the database twice as much for each event.
const MOST_IN_PAGE: usize = 8_000;

/// An entry as Redis sends it.
pub struct Entry {
    pub id: EntryId,
    fields: Vec<(Vec<u8>, Vec<u8>)>,
}

/// A list of entries that a script has packed as MessagePack.
pub struct PackedEntries(pub Vec<Entry>);

/// An entry's id: milliseconds, and a sequence number. Not every one fits a [`Cursor`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryId(u64, u64);

/// Which fields of a stream's entries are the body and the key.
pub struct Layout {
    payload: String,
    key: String,
}

/// How many entries to ask for. Redis limits no answer by its bytes, so this follows the size of
/// the entries that were read last.
pub struct PageSize(usize);

impl EntryId {
    fn parse(text: &str) -> Option<Self> {
        let (millis, sequence) = text.split_once('-')?;
        Some(Self(millis.parse().ok()?, sequence.parse().ok()?))
    }

    /// The id that every entry from this cursor on comes after.
    pub fn before(next: Cursor) -> Self {
        let (millis, sequence) = Cursor::from_raw(next.to_raw() - 1).entry_id().unwrap_or_default();
        Self(millis, sequence)
    }

    /// The cursor of this id, or of the nearest earlier id that fits one.
    pub fn floor(self) -> Cursor {
        let (millis, sequence) = Cursor::LAST_ENTRY_ID;
        let fitting =
            if self.0 > millis { (millis, sequence) } else { (self.0, self.1.min(sequence)) };
        Cursor::of_entry_id(fitting).expect("both parts are within their limits")
    }

    /// The cursor from which a stream is read once this entry is done.
    pub fn next(self) -> Cursor {
        self.floor().successor()
    }

    /// The cursor of the first entry that Redis may have added at this time.
    pub fn first_at(time: Timestamp) -> Cursor {
        Self(time.as_millisecond().max(0) as u64, 0).floor().max(Self::start())
    }

    /// The cursor of the first entry that a stream can have. No entry has the id `0-0`.
    pub fn start() -> Cursor {
        Self(0, 0).next()
    }
}

impl std::fmt::Display for EntryId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}-{}", self.0, self.1)
    }
}

impl FromRedisValue for EntryId {
    fn from_redis_value(value: Value) -> Result<Self, ParsingError> {
        Self::parse(&String::from_redis_value(value)?)
            .ok_or_else(|| "expected an entry's id".into())
    }
}

impl FromRedisValue for Entry {
    fn from_redis_value(value: Value) -> Result<Self, ParsingError> {
        // The library reads a flat list of names and values as pairs, without copying them.
        let (id, fields) = FromRedisValue::from_redis_value(value)?;
        Ok(Self { id, fields })
    }
}

impl FromRedisValue for PackedEntries {
    fn from_redis_value(value: Value) -> Result<Self, ParsingError> {
        let Value::BulkString(packed) = value else { return Err("expected a string".into()) };
        unpack(&packed).map(Self).ok_or_else(|| "expected packed entries".into())
    }
}

/// Reads `[[id, [name, value, ...]], ...]`, whose strings may hold any bytes.
fn unpack(mut packed: &[u8]) -> Option<Vec<Entry>> {
    fn string<'a>(packed: &mut &'a [u8]) -> Option<&'a [u8]> {
        let length = read_str_len(packed).ok()?;
        packed.split_off(..length as usize)
    }
    let rest = &mut packed;
    let entries = (0..read_array_len(rest).ok()?).map(|_| {
        read_array_len(rest).ok().filter(|parts| *parts == 2)?;
        let id = EntryId::parse(str::from_utf8(string(rest)?).ok()?)?;
        let fields = (0..read_array_len(rest).ok()? / 2)
            .map(|_| Some((string(rest)?.to_vec(), string(rest)?.to_vec())));
        Some(Entry { id, fields: fields.collect::<Option<_>>()? })
    });
    entries.collect()
}

impl Layout {
    pub fn new(settings: &TopicSettings) -> Self {
        Self {
            payload: settings.payload_field.clone().unwrap_or_else(|| "payload".into()),
            key: settings.key_field.clone().unwrap_or_else(|| "key".into()),
        }
    }

    /// Makes a record of an entry. It fails only if the id is past the limits of a cursor.
    pub fn record(&self, stream: &Arc<str>, Entry { id, mut fields }: Entry) -> Result<Record> {
        let Some(cursor) = Cursor::of_entry_id((id.0, id.1)) else {
            let (millis, sequence) = Cursor::LAST_ENTRY_ID;
            bail!(
                "the entry {id} has an id that semel cannot store, as its parts may be at most \
                 {millis} and {sequence}. Delete the entries from there on, and add them again with \
                 ids that Redis chooses, in a new stream if need be"
            );
        };
        let take = |fields: &mut Vec<(Vec<u8>, Vec<u8>)>, name: &str| {
            let index = fields.iter().rposition(|(have, _)| have == name.as_bytes())?;
            Some(fields.remove(index).1)
        };
        let value = take(&mut fields, &self.payload).unwrap_or_else(|| json_object(&fields));
        let key = take(&mut fields, &self.key);
        let mut headers =
            Headers::sized_for(fields.iter().map(|(name, value)| (name.len(), value.len())));
        for (name, value) in &fields {
            headers.push(&String::from_utf8_lossy(name), Some(value));
        }
        Ok(Record {
            position: Position { topic: stream.clone(), partition: 0, cursor },
            timestamp: id.0 as i64 * 1_000,
            key,
            // A field cannot be null, so an empty one stands for a tombstone.
            value: Some(value).filter(|value| !value.is_empty()),
            headers,
            ..Record::default()
        })
    }

    /// The command that adds a record to a stream. A field cannot be null, so a null is empty.
    pub fn add(&self, stream: &str, record: &Record) -> Cmd {
        let mut command = redis::cmd("XADD");
        command.arg(stream).arg("*");
        for header in record.headers.iter() {
            command.arg(header.name).arg(header.value.unwrap_or_default());
        }
        if let Some(key) = &record.key {
            command.arg(&self.key).arg(&key[..]);
        }
        command.arg(&self.payload).arg(record.value.as_deref().unwrap_or_default());
        command
    }
}

/// The fields as a JSON object of strings. Bytes that are no UTF-8 are spelt as `\x` and hex.
fn json_object(fields: &[(Vec<u8>, Vec<u8>)]) -> Vec<u8> {
    let text = |bytes: &[u8]| {
        str::from_utf8(bytes).map_or_else(|_| format!("\\x{}", hex::encode(bytes)), String::from)
    };
    let members = fields.iter().map(|(name, value)| (text(name), text(value).into()));
    serde_json::Value::Object(Map::from_iter(members)).to_string().into()
}

impl PageSize {
    pub fn new() -> Self {
        Self(4)
    }

    /// How many entries to ask each of these streams for.
    pub fn per_stream(&self, streams: usize) -> usize {
        self.0.div_ceil(streams).min(MOST_AT_ONCE)
    }

    /// Takes note of a page. After a full one the size doubles, if the entries are small enough.
    pub fn note(&mut self, page: &[Entry], is_full: bool) {
        let size = |entry: &Entry| entry.fields.iter().map(|it| it.0.len() + it.1.len()).sum();
        let bytes: usize = page.iter().map::<usize, _>(size).sum();
        let fitting = (READ_BYTES * page.len()).checked_div(bytes).unwrap_or(usize::MAX);
        self.0 = (self.0 << usize::from(is_full)).min(fitting).clamp(1, MOST_IN_PAGE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(id: EntryId, fields: &[(&str, &[u8])]) -> Entry {
        let fields = fields.iter().map(|(name, value)| (name.as_bytes().into(), value.to_vec()));
        Entry { id, fields: fields.collect() }
    }

    fn record(fields: &[(&str, &[u8])]) -> Record {
        let layout = Layout::new(&TopicSettings::default());
        layout.record(&"a:b/c".into(), entry(EntryId(1_700, 2), fields)).unwrap()
    }

    #[test]
    fn fields_become_the_body_the_key_and_headers() {
        let record = record(&[("key", b"k"), ("a", b"1"), ("payload", b"\xff"), ("a", b"2")]);
        assert_eq!((record.key, record.value), (Some(b"k".into()), Some(b"\xff".into())));
        assert_eq!(record.headers, Headers::from_iter([("a", Some("1")), ("a", Some("2"))]));
        assert_eq!(record.timestamp, 1_700_000);
        assert_eq!(record.position.to_string(), "a:b/c/0/1700-2");
        assert_eq!(Position::parse("a:b/c/0/1700-2"), Some(record.position));
    }

    #[test]
    fn entry_without_a_payload_is_an_object_of_its_fields() {
        let record = record(&[("key", b"k"), ("n", b"1"), ("\"", b"\xff")]);
        assert_eq!(record.value.unwrap(), br#"{"key":"k","n":"1","\"":"\\xff"}"#);
        assert_eq!((record.key, record.headers.iter().len()), (Some(b"k".into()), 2));
    }

    #[test]
    fn id_past_the_limits_is_refused_and_never_passed_over() {
        let (millis, sequence) = Cursor::LAST_ENTRY_ID;
        let layout = Layout::new(&TopicSettings::default());
        for id in [EntryId(5, sequence + 1), EntryId(millis + 1, 0), EntryId(u64::MAX, u64::MAX)] {
            assert!(layout.record(&"s".into(), entry(id, &[])).is_err());
            assert!(EntryId::before(id.next()) < id);
        }
        for id in [EntryId(0, 1), EntryId(5, 0), EntryId(5, sequence), EntryId(millis, sequence)] {
            assert_eq!(EntryId::before(id.next()), id);
            assert!(EntryId::before(id.floor()) < id);
        }
    }

    #[test]
    fn page_grows_with_small_entries_and_shrinks_with_large_ones() {
        let mut size = PageSize::new();
        let mut after = |pages, bytes| {
            for _ in 0..pages {
                let one = |_| entry(EntryId(1, 1), &[("", &vec![0; bytes])]);
                size.note(&Vec::from_iter((0..size.per_stream(1)).map(one)), true);
            }
            size.per_stream(1)
        };
        assert_eq!([after(3, 1 << 20), after(1, 100), after(9, 100)], [8, 16, MOST_AT_ONCE]);
        assert_eq!(size.per_stream(100), MOST_IN_PAGE / 100);
    }
}
