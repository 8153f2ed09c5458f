//! Where a record is in its source.

use std::{fmt, str::FromStr, sync::Arc};

use compact_str::{CompactString, ToCompactString};
use serde::{Serialize, Serializer};

/// Where a record is within its partition. A later record has a greater cursor.
///
/// In Kafka it is an offset, and in a file the index of an event. The values from 10^18 on stand for
/// the ids of a Redis stream's entries. Code outside a source compares, prints and parses cursors,
/// and never counts with them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cursor(i64);

/// The cursor of the entry id `0-0`, which no offset reaches. The id `M-S` lies `M` times
/// [`SEQUENCES`] plus `S` after it. Cursors are stored, so neither number can ever change.
const FIRST_ENTRY: i64 = 1_000_000_000_000_000_000;
const SEQUENCES: u64 = 1_000_000;

/// A sequence of records that a source keeps in order. It is displayed as `topic/number`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Partition {
    pub topic: Arc<str>,
    pub number: i32,
}

/// Where a record is in its source. It is displayed, and stored, as `topic/partition/cursor`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Position {
    pub topic: Arc<str>,
    pub partition: i32,
    pub cursor: Cursor,
}

/// The records of a partition from `start` up to, but not including, `end`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Range {
    pub partition: Partition,
    pub start: Cursor,
    pub end: Cursor,
}

impl Cursor {
    /// No record comes before this cursor.
    pub const MIN: Self = Self(0);
    /// Every record comes before this cursor.
    pub const MAX: Self = Self(i64::MAX);

    /// The greatest milliseconds, in the year 2223, and the greatest sequence number of an entry's id.
    pub const LAST_ENTRY_ID: (u64, u64) = (7_999_999_999_999, SEQUENCES - 1);

    /// The cursor of a stream's entry. None if a part of its id is past [`Self::LAST_ENTRY_ID`].
    pub fn of_entry_id((millis, sequence): (u64, u64)) -> Option<Self> {
        (millis <= Self::LAST_ENTRY_ID.0 && sequence < SEQUENCES)
            .then(|| Self(FIRST_ENTRY + (millis * SEQUENCES + sequence) as i64))
    }

    /// The two parts of the id, if this is a cursor in a stream.
    pub fn entry_id(self) -> Option<(u64, u64)> {
        let id = (self.0 >= FIRST_ENTRY).then(|| (self.0 - FIRST_ENTRY) as u64)?;
        Some((id / SEQUENCES, id % SEQUENCES))
    }

    /// Makes a cursor. Only a source, or the store as it reads a column, has reason to.
    pub const fn from_raw(raw: i64) -> Self {
        Self(raw)
    }

    /// The inverse of [`Self::from_raw`], for the same callers.
    pub const fn to_raw(self) -> i64 {
        self.0
    }

    /// The least cursor that is greater than this one. No record need have it.
    pub const fn successor(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    fn text(self) -> CompactString {
        let Some((millis, sequence)) = self.entry_id() else { return self.0.to_compact_string() };
        millis.to_compact_string() + "-" + &sequence.to_compact_string()
    }
}

impl Partition {
    pub fn of(position: &Position) -> Self {
        Self { topic: position.topic.clone(), number: position.partition }
    }
}

impl Position {
    /// The `partition` of a record from a file.
    pub const NO_PARTITION: i32 = -1;

    /// Whether a source holds the record in a partition, from which it can come again.
    pub fn has_partition(&self) -> bool {
        self.partition != Self::NO_PARTITION
    }

    /// Reads a position as it is displayed.
    pub fn parse(text: &str) -> Option<Self> {
        // A stream's key may hold slashes.
        let mut parts = text.rsplitn(3, '/');
        Some(Self {
            cursor: parts.next()?.parse().ok()?,
            partition: parts.next()?.parse().ok()?,
            topic: parts.next()?.into(),
        })
    }

    /// Writes the position as it is displayed. Each guard row holds this text, and `write!` would
    /// take several times as long.
    pub fn write_to(&self, text: &mut impl fmt::Write) -> fmt::Result {
        let (partition, cursor) = (self.partition.to_compact_string(), self.cursor.text());
        [&*self.topic, "/", &partition, "/", &cursor]
            .into_iter()
            .try_for_each(|it| text.write_str(it))
    }

    /// Whether the position is displayed as this text.
    pub fn is(&self, text: &str) -> bool {
        let numbers = text.strip_prefix(&*self.topic).and_then(|rest| rest.strip_prefix('/'));
        numbers.and_then(|numbers| numbers.split_once('/')).is_some_and(|(partition, cursor)| {
            partition.parse() == Ok(self.partition) && cursor.parse() == Ok(self.cursor)
        })
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let entry = || {
            let (millis, sequence) = text.split_once('-')?;
            Self::of_entry_id((millis.parse().ok()?, sequence.parse().ok()?))
        };
        let cursor = text.parse().ok().map(Self).or_else(entry);
        cursor.ok_or("give an offset such as 17, or an entry's id such as 1767225600000-0")
    }
}

/// An offset is a number, and an entry's id a string.
impl Serialize for Cursor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.entry_id() {
            Some(_) => serializer.serialize_str(&self.text()),
            None => serializer.serialize_i64(self.0),
        }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text())
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.topic, self.number)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_to(f)
    }
}
