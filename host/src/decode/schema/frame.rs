//! Finds the schema id of a key or a value, which is in a header or in front of its bytes.

use std::fmt;

use uuid::Uuid;

use crate::{
    model::{Message, Record, message},
    settings::{Encoding, TopicSettings},
};

/// What a record calls its schema.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub enum SchemaId {
    Number(i32),
    Guid(Uuid),
}

/// One of the two parts of a record that can have a schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Key,
    Value,
}

/// A key or a value, split from its schema's id.
#[derive(Clone, Copy)]
pub(super) struct Frame<'a> {
    pub id: SchemaId,
    /// What follows the id, if that is in a header.
    pub rest_of_header: Option<&'a [u8]>,
    pub body: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Returns None for a missing key or value, and for one without a schema id. A header wins over
    /// a prefix, as a body may begin with any bytes.
    pub fn of(record: &'a Record, side: Side) -> Option<Self> {
        let bytes = side.of(record)?;
        match record.headers.last(|name| name == side.header()).and_then(|header| header.value) {
            Some(header) => split_id(header).map(|(id, rest)| Self {
                id,
                rest_of_header: Some(rest),
                body: bytes,
            }),
            None => split_id(bytes).map(|(id, body)| Self { id, rest_of_header: None, body }),
        }
    }

    /// Whether the frame is unlikely to be other binary data, such as a 64-bit number.
    fn is_plausible(&self) -> bool {
        self.rest_of_header.is_some() || matches!(self.id, SchemaId::Number(1..=0xff_ffff))
    }
}

fn split_id(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    match bytes.split_first()? {
        (0, rest) => {
            let (number, rest) = rest.split_first_chunk()?;
            Some((SchemaId::Number(i32::from_be_bytes(*number)), rest))
        }
        (1, rest) => {
            let (guid, rest) = rest.split_first_chunk()?;
            Some((SchemaId::Guid(Uuid::from_bytes(*guid)), rest))
        }
        _ => None,
    }
}

/// Adds the name of the missing setting to the reason why a record failed, if the record looks as if
/// it had a schema and its topic's settings do not say so.
pub fn with_hint(mut reason: Message, record: &Record, settings: &TopicSettings) -> Message {
    let hint = |side: Side| {
        Frame::of(record, side).filter(|it| it.is_plausible() && !side.is_encoded(settings))?;
        let (name, setting) = (side.name(), side.setting());
        let topic = settings.section(&record.position.topic);
        Some(message!(
            "The {name} looks like a schema registry's. If it is, set `{setting} = \"registry\"` \
             in [topics.{topic:?}]."
        ))
    };
    // An unreadable value is the likely cause, while most handlers never look at the key.
    if let Some(hint) = hint(Side::Value) {
        reason = message!("{} {}", hint, reason);
    }
    if let Some(hint) = hint(Side::Key) {
        reason = message!("{} {}", reason, hint);
    }
    reason
}

impl Side {
    pub fn name(self) -> &'static str {
        self.choose("key", "value")
    }

    pub fn is_encoded(self, settings: &TopicSettings) -> bool {
        self.choose(settings.key_encoding, settings.encoding) == Encoding::Registry
    }

    pub(super) fn of(self, record: &Record) -> Option<&[u8]> {
        self.choose(&record.key, &record.value).as_deref()
    }

    /// The reason why a record fails that has no schema id on this side.
    pub(super) fn lacks_frame(self, record: &Record, settings: &TopicSettings) -> Message {
        let (name, header, setting) = (self.name(), self.header(), self.setting());
        let topic = settings.section(&record.position.topic);
        message!(
            "The {name} has no schema id, in its first bytes or in the header `{header}`. Have the \
             producer use Confluent's wire format, or set `{setting} = \"plain\"` in \
             [topics.{topic:?}]."
        )
    }

    fn header(self) -> &'static str {
        self.choose("__key_schema_id", "__value_schema_id")
    }

    fn setting(self) -> &'static str {
        self.choose("key_encoding", "encoding")
    }

    fn choose<T>(self, key: T, value: T) -> T {
        match self {
            Self::Key => key,
            Self::Value => value,
        }
    }
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Guid(guid) => write!(f, "{guid}"),
        }
    }
}
