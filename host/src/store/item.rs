//! What the store is given to commit: deliveries that have been through the handler.

use std::{borrow::Cow, sync::Arc, time::Duration};

use xxhash_rust::xxh3::xxh3_64;

use super::Stored;
use crate::model::{Action, Cursor, Failure, Form, Record, Writes};

/// The most of a record's key that `aggregate_id` shows.
const AGGREGATE_ID_BYTES: usize = 256;

/// A delivery that has been decoded and handled, and now needs an outcome.
#[derive(Clone, Debug)]
pub struct Item {
    pub record: Arc<Record>,
    pub origin: Origin,
    /// The event's id. None if the record has no usable one.
    pub event_id: Option<String>,
    /// Whether the record was decoded to an event that has a kind.
    pub has_kind: bool,
    /// What to add to the reason if the handler fails or a write breaks a rule.
    pub advice: Option<&'static str>,
    pub payload_hash: i64,
    /// What the handler recorded, or why decoding or the handler failed.
    pub writes: Result<Writes, Failure>,
    /// How long decoding and the handler took.
    pub handler_time: Duration,
}

/// Where a delivery came from.
#[derive(Clone, Copy, Debug)]
pub enum Origin {
    /// The running group read it. Its partition's checkpoint must have reached `follows`.
    Live { follows: Cursor },
    /// A waiting or dead event, run again.
    Stored(Stored),
    /// A processed event that came too early in a forced replay, by its number in that run.
    Postponed(i64),
    /// A replay read it from a partition.
    Replay,
    /// A command read it from an event file.
    File,
}

impl Item {
    /// Hashes a payload or a key. The result is stored, so the function can never change.
    pub fn hash(bytes: &[u8]) -> i64 {
        xxh3_64(bytes) as i64
    }

    /// Whether the handler took the event and recorded no write.
    pub fn is_without_writes(&self) -> bool {
        self.writes.as_ref().is_ok_and(Writes::is_empty)
    }

    /// The tables that the items write, each once.
    pub fn tables_of(items: &[Self]) -> Vec<&str> {
        let mut tables = Vec::new();
        for write in items.iter().flat_map(|item| item.writes.iter().flatten()) {
            if !tables.iter().rev().any(|table| *table == write.form.table) {
                tables.push(&*write.form.table);
            }
        }
        tables
    }

    /// The form of the item's write, if that removes all rows of a table.
    pub(super) fn truncation(&self) -> Option<&Form> {
        let form = &self.writes.as_ref().ok()?.first()?.form;
        (form.action == Action::Truncate).then_some(form)
    }

    pub fn is_live(&self) -> bool {
        matches!(self.origin, Origin::Live { .. })
    }

    /// The row that the item was read from, if it is a waiting or dead event.
    pub fn stored(&self) -> Option<Stored> {
        match self.origin {
            Origin::Stored(stored) => Some(stored),
            _ => None,
        }
    }

    pub fn key_hash(&self) -> Option<i64> {
        self.record.key.as_deref().map(Self::hash)
    }

    pub(super) fn aggregate_id(&self) -> Option<Cow<'_, str>> {
        self.record.key.as_deref().map(Self::aggregate_id_of)
    }

    /// A record's key as text, for people to search by.
    pub fn aggregate_id_of(key: &[u8]) -> Cow<'_, str> {
        match str::from_utf8(key) {
            Ok(text) if !text.contains('\0') => {
                text[..text.floor_char_boundary(AGGREGATE_ID_BYTES)].into()
            }
            _ => {
                format!("\\x{}", hex::encode(&key[..key.len().min(AGGREGATE_ID_BYTES / 2)])).into()
            }
        }
    }

    /// The origin as the guard's column `source_type` spells it.
    pub(super) fn source_type(&self) -> &str {
        match self.origin {
            Origin::Live { .. } if self.record.position.cursor.entry_id().is_some() => "redis",
            Origin::Live { .. } => "kafka",
            Origin::Stored(_) => "retry",
            Origin::Replay | Origin::Postponed(_) => "replay",
            Origin::File => "file",
        }
    }
}
