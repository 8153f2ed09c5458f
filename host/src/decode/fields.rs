//! The places of a record in which an id, a kind or a time can be.

use std::borrow::Cow;

use super::{
    Envelope, Opened,
    json::{self, Body, Object},
};
use crate::{
    model::{Header, Message, Record},
    settings::Place,
};

pub(super) struct Fields<'a> {
    pub record: &'a Record,
    /// The record's, unpacked once for all that look through them.
    pub headers: &'a [Header<'a>],
    pub opened: &'a Opened<'a>,
    pub body: Body<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum Found<'a> {
    Bytes(&'a [u8]),
    Json(&'a str),
}

impl<'a> Fields<'a> {
    pub fn header(&self, name: &str) -> Option<Found<'a>> {
        header(self.headers, name).map(Found::Bytes)
    }

    pub fn attribute(&self, name: &str) -> Option<Found<'a>> {
        let attribute = self.opened.attributes.iter().rfind(|(have, _)| same_name(have, name));
        attribute.map(|(_, value)| Found::Bytes(value.as_bytes()))
    }

    /// The top-level members of the body that spell this name in any way.
    pub fn members(&self, name: &str) -> impl Iterator<Item = Found<'a>> {
        let members = self.body.object().into_iter().flat_map(Object::members);
        members.filter(move |member| same_name(member.0, name)).map(|member| Found::Json(member.1))
    }

    pub fn at(&self, place: &Place) -> Option<Found<'a>> {
        match place {
            Place::Header(name) => {
                // Some records hold both `MessageId` and `message-id`, with different meanings.
                match self.headers.iter().rfind(|header| header.name == name) {
                    Some(exact) => exact.value.map(Found::Bytes),
                    None => self.header(name),
                }
            }
            Place::Body(pointer) => {
                json::pointer(self.opened.payload.as_deref()?, pointer).map(Found::Json)
            }
            Place::Attribute(name) => self.attribute(name),
            Place::Key => self.opened.key.as_deref().map(Found::Bytes),
        }
    }

    /// The first stated of: header `name`, the envelope's `short_name`, and `name` in the body.
    pub fn usual(&self, name: &str, short_name: &str) -> Option<Found<'a>> {
        let stated = |found: Option<Found<'a>>| found.filter(Found::is_stated);
        stated(self.header(name))
            .or_else(|| match self.opened.envelope {
                Envelope::None => None,
                Envelope::CloudEvent => stated(self.attribute(short_name)),
                Envelope::Debezium => stated(self.header(short_name))
                    .or_else(|| stated(self.attribute(name)))
                    .or_else(|| stated(self.attribute(short_name))),
            })
            .or_else(|| stated(self.members(name).last()))
    }

    /// Where the settings for this record go.
    pub fn section(&self) -> Message {
        Message::own(format_args!("[topics.{:?}]", self.record.position.topic))
    }
}

impl<'a> Found<'a> {
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Json(json) => json.as_bytes(),
        }
    }

    pub fn is_stated(&self) -> bool {
        !matches!(self.bytes(), b"" | b"\"\"" | b"null")
    }

    /// A string without its JSON quotes, which Spring also puts on headers, or a number's digits.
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

    /// As [`Self::text`], or else as it was written.
    pub fn spelling(self) -> Cow<'a, str> {
        self.text().unwrap_or_else(|| String::from_utf8_lossy(self.bytes()))
    }

    pub fn quoted(self) -> Message {
        Message::quoted(&self.spelling())
    }
}

/// The value of the last header that spells this name in any way.
pub(super) fn header<'a>(headers: &[Header<'a>], name: &str) -> Option<&'a [u8]> {
    headers.iter().rfind(|header| same_name(header.name, name))?.value
}

/// `event_id`, `eventId` and `EVENT-ID` are one name. `_id` and `id` are two.
#[inline]
pub(super) fn same_name(a: &str, b: &str) -> bool {
    fn letters(name: &str) -> impl DoubleEndedIterator<Item = u8> {
        let letters = name.bytes().filter(|byte| !matches!(byte, b'_' | b'-'));
        letters.map(|letter| letter.to_ascii_lowercase())
    }
    let first = |name: &str| name.bytes().next().map(|byte| byte.to_ascii_lowercase());
    // The ends tell most names apart, and most that match are spelt alike.
    first(a) == first(b) && (a == b || letters(a).rev().eq(letters(b).rev()))
}
