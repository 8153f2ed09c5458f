//! Where a record is in its source.

use std::{fmt, num::ParseIntError, str::FromStr, sync::Arc};

use compact_str::ToCompactString;
use serde::Serialize;

/// Where a record is within its partition. A later record has a greater cursor.
///
/// What it stands for is the source's own business: in Kafka it is an offset, and in a file the
/// index of an event. Other code compares, prints and parses cursors, and never counts with them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Cursor(i64);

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
        let mut parts = text.split('/');
        Some(Self {
            topic: parts.next()?.into(),
            partition: parts.next()?.parse().ok()?,
            cursor: parts.next()?.parse().ok()?,
        })
    }

    /// Writes the position as it is displayed. Each guard row holds this text, and `write!` would
    /// take several times as long.
    pub fn write_to(&self, text: &mut impl fmt::Write) -> fmt::Result {
        let (partition, cursor) =
            (self.partition.to_compact_string(), self.cursor.0.to_compact_string());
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
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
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
