//! A record: what a source holds, before it is decoded.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Cursor, Headers, Micros, Position};

/// A record as its source holds it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub position: Position,
    pub timestamp: Micros,
    pub key: Option<Vec<u8>>,
    /// None for a tombstone.
    pub value: Option<Vec<u8>>,
    pub headers: Headers,
    /// A number that the source attaches for its own use, and gets back in the record's [`Digest`].
    /// A record that is read back from the database has none.
    pub source_tag: Option<i32>,
    /// A hash of all that the source knows of which log held the record. It differs if the log was
    /// recreated or cut, and reuses the record's position. It is stored with the record.
    pub log_hash: Option<i64>,
}

/// What a source needs to recognise a record. A partition that has lost its last records may give
/// their cursors to others, so a cursor alone does not identify one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest {
    pub cursor: Cursor,
    pub source_tag: Option<i32>,
    /// The hash of the timestamp, key, value and headers. A restored source may repeat its tags.
    pub hash: i64,
}

impl Record {
    /// Whether the two records are the same but for their positions in the topic and their times.
    pub fn is_copy_of(&self, other: &Self) -> bool {
        self.position != other.position
            && (&self.position.topic, &self.key, &self.value, &self.headers)
                == (&other.position.topic, &other.key, &other.value, &other.headers)
    }

    /// Hashes the record. Checkpoints store the result, so this function must never change.
    pub fn digest(&self) -> Digest {
        let hash = self.hash_contents(self.timestamp as u64) as i64;
        Digest { cursor: self.position.cursor, source_tag: self.source_tag, hash }
    }

    /// Hashes the key, the value and the headers. Checkpoints and ids hold the result, so this
    /// function must never change.
    pub fn hash_contents(&self, seed: u64) -> u64 {
        let headers = self.headers.iter().map(|header| header.value);
        let parts = [self.key.as_deref(), self.value.as_deref()].into_iter().chain(headers);
        parts.fold(seed, |hash, part| xxh3_64_with_seed(part.unwrap_or_default(), hash))
    }

    /// Roughly how many bytes of memory the record holds.
    pub fn size(&self) -> usize {
        let len = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        len(self.key.as_deref()) + len(self.value.as_deref()) + self.headers.size()
    }
}
