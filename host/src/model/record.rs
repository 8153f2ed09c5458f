use std::{fmt, sync::Arc};

use super::Micros;

/// A record as the broker holds it, before anything is read into it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub position: Position,
    pub timestamp: Micros,
    pub key: Option<Vec<u8>>,
    /// None for a tombstone.
    pub value: Option<Vec<u8>>,
    pub headers: Vec<Header>,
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub name: String,
    pub value: Option<Vec<u8>>,
}

impl Record {
    /// Roughly the memory that the record holds.
    pub fn size(&self) -> usize {
        let len = |bytes: &Option<Vec<u8>>| bytes.as_ref().map_or(0, Vec::len);
        let header = |header: &Header| size_of::<Header>() + header.name.len() + len(&header.value);
        len(&self.key) + len(&self.value) + self.headers.iter().map(header).sum::<usize>()
    }
}

impl Header {
    pub fn new(name: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        Self { name: name.into(), value: Some(value.into()) }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.topic, self.partition, self.offset)
    }
}

impl Position {
    /// The partition of a record from a file, whose offset is its place there.
    pub const NO_PARTITION: i32 = -1;

    /// Whether it is displayed as this text.
    pub fn is(&self, text: &str) -> bool {
        let numbers = text.strip_prefix(&*self.topic).and_then(|rest| rest.strip_prefix('/'));
        numbers.and_then(|numbers| numbers.split_once('/')).is_some_and(|(partition, offset)| {
            partition.parse() == Ok(self.partition) && offset.parse() == Ok(self.offset)
        })
    }
}
