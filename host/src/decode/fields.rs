//! Looks up a field of a record: in its headers, its key, its envelope's attributes or its body.

use std::borrow::Cow;

use super::{
    Contents,
    json::{self, Body, Object},
};
use crate::{
    model::{Header, Message, Record, text::same_name},
    settings::Place,
};

/// All the parts of a record in which an id, a kind or a time can be found.
pub(super) struct Fields<'a> {
    pub record: &'a Record,
    /// The name or pattern of the section in `[topics]` that is for the record.
    pub section: &'a str,
    /// The record's headers, unpacked once for all lookups.
    pub headers: &'a [Header<'a>],
    pub contents: &'a Contents<'a>,
    pub body: Body<'a>,
    /// Whether the body is a row, in which a name such as `event_id` is that of an ordinary column.
    pub is_mirrored: bool,
}

/// A field's value as the record has it: plain bytes, or JSON text from the body.
#[derive(Clone, Copy)]
pub(super) enum RawField<'a> {
    Bytes(&'a [u8]),
    Json(&'a str),
}

impl<'a> Fields<'a> {
    pub fn header(&self, name: &str) -> Option<RawField<'a>> {
        header(self.headers, name).map(RawField::Bytes)
    }

    pub fn attribute(&self, name: &str) -> Option<RawField<'a>> {
        let attribute = self.contents.attributes.iter().rfind(|(have, _)| same_name(have, name));
        attribute.map(|(_, value)| RawField::Bytes(value.as_bytes()))
    }

    /// The top-level members of the body that spell this name in any way. A row has none.
    pub fn members(&self, name: &str) -> impl Iterator<Item = RawField<'a>> {
        let body = if self.is_mirrored { None } else { self.body.object() };
        let members = body.into_iter().flat_map(Object::members);
        members
            .filter(move |member| same_name(member.0, name))
            .map(|member| RawField::Json(member.1))
    }

    /// The field at the place that a setting names.
    pub fn at(&self, place: &Place) -> Option<RawField<'a>> {
        match place {
            Place::Header(name) => {
                // An exact match wins, as `MessageId` and `message-id` may mean different things.
                match self.headers.iter().rfind(|header| header.name == name) {
                    Some(exact) => exact.value.map(RawField::Bytes),
                    None => self.header(name),
                }
            }
            Place::Body(pointer) => {
                json::pointer(self.contents.payload.as_deref()?, pointer).map(RawField::Json)
            }
            Place::Attribute(name) => self.attribute(name),
            Place::Key => self.contents.key.as_deref().map(RawField::Bytes),
        }
    }

    /// The first that is present of: the header `name`, the envelope's field, the body's `name`.
    pub fn by_default_names(&self, name: &str, short_name: &str) -> Option<RawField<'a>> {
        let present = |found: Option<RawField<'a>>| found.filter(RawField::is_present);
        present(self.header(name))
            .or_else(|| present(self.contents.envelope?.field(self, name, short_name)))
            .or_else(|| present(self.members(name).last()))
    }

    /// Whether the format says that the record is no event for a handler.
    pub fn is_ignored(&self) -> bool {
        self.contents.change.as_ref().is_some_and(|change| change.is_ignored)
    }

    /// The name of the settings' section for this record's topic, for use in a message.
    pub fn settings_section(&self) -> Message {
        Message::own(format_args!("[topics.{:?}]", self.section))
    }
}

impl<'a> RawField<'a> {
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Json(json) => json.as_bytes(),
        }
    }

    pub fn is_present(&self) -> bool {
        !matches!(self.bytes(), b"" | b"\"\"" | b"null")
    }

    /// A number's digits, or a string without its JSON quotes, which Spring puts on headers too.
    pub fn text(self) -> Option<Cow<'a, str>> {
        match self {
            Self::Bytes(bytes) => {
                let text = str::from_utf8(bytes).ok()?;
                Some(json::string(text).unwrap_or(text.into()))
            }
            Self::Json(json) if matches!(json.as_bytes()[0], b'-' | b'0'..=b'9') => {
                Some(json.into())
            }
            Self::Json(json) => json::string(json),
        }
    }

    /// Like [`Self::text`], but a value that is no text comes back as it was written.
    pub fn lossy_text(self) -> Cow<'a, str> {
        self.text().unwrap_or_else(|| String::from_utf8_lossy(self.bytes()))
    }

    pub fn quoted(self) -> Message {
        Message::quoted(&self.lossy_text())
    }
}

/// The value of the last header that spells this name in any way.
pub(super) fn header<'a>(headers: &[Header<'a>], name: &str) -> Option<&'a [u8]> {
    headers.iter().rfind(|header| same_name(header.name, name))?.value
}
