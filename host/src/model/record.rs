use std::{fmt, sync::Arc};

use compact_str::ToCompactString;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Headers, Micros};

/// A record as the broker holds it, before anything is read into it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub position: Position,
    pub timestamp: Micros,
    pub key: Option<Vec<u8>>,
    /// None for a tombstone.
    pub value: Option<Vec<u8>>,
    pub headers: Headers,
    /// The number of the leader's term in which it was appended. None unless it has just been fetched.
    pub leader_epoch: Option<i32>,
}

/// What tells a record from another that takes its offset after the partition has been cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest {
    pub offset: i64,
    pub leader_epoch: Option<i32>,
    /// Of its timestamp, key, value and headers, since a restored broker repeats its epochs.
    pub hash: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Position {
    pub topic: Arc<str>,
    pub partition: i32,
    pub offset: i64,
}

/// The offsets of a partition from `start` up to, but without, `end`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Range {
    pub topic: String,
    pub partition: i32,
    pub start: i64,
    pub end: i64,
}

impl Record {
    /// Whether the two differ in where the topic holds them, and in nothing else but their time.
    pub fn is_copy_of(&self, other: &Self) -> bool {
        self.position != other.position
            && (&self.position.topic, &self.key, &self.value, &self.headers)
                == (&other.position.topic, &other.key, &other.value, &other.headers)
    }

    /// The digest is stored, so the function can never change.
    pub fn digest(&self) -> Digest {
        let headers = self.headers.iter().map(|header| header.value);
        let parts = [self.key.as_deref(), self.value.as_deref()].into_iter().chain(headers);
        let add = |hash, part: Option<&[u8]>| xxh3_64_with_seed(part.unwrap_or_default(), hash);
        let hash = parts.fold(self.timestamp as u64, add) as i64;
        Digest { offset: self.position.offset, leader_epoch: self.leader_epoch, hash }
    }

    /// Roughly the memory that the record holds.
    pub fn size(&self) -> usize {
        let len = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        len(self.key.as_deref()) + len(self.value.as_deref()) + self.headers.size()
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_to(f)
    }
}

impl Position {
    /// The partition of a record from a file, whose offset is its place there.
    pub const NO_PARTITION: i32 = -1;

    /// As it is displayed. `write!` would take several times as long, for each guard row.
    pub fn write_to(&self, text: &mut impl fmt::Write) -> fmt::Result {
        let (partition, offset) =
            (self.partition.to_compact_string(), self.offset.to_compact_string());
        [&*self.topic, "/", &partition, "/", &offset]
            .into_iter()
            .try_for_each(|it| text.write_str(it))
    }

    /// Whether it is displayed as this text.
    pub fn is(&self, text: &str) -> bool {
        let numbers = text.strip_prefix(&*self.topic).and_then(|rest| rest.strip_prefix('/'));
        numbers.and_then(|numbers| numbers.split_once('/')).is_some_and(|(partition, offset)| {
            partition.parse() == Ok(self.partition) && offset.parse() == Ok(self.offset)
        })
    }
}
