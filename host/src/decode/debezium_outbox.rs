//! The format of Debezium's outbox event router, as Kafka Connect's converters write it.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{
    Contents, Envelope,
    connect::without_schema,
    fields::{Fields, RawField, header},
    id::{self, DefaultId},
    json::{self, Object},
};
use crate::model::{Header, Message, ValueType, text::same_name};

const TYPE_NAMES: [&str; 2] = ["event_type", "type"];
const NO_BASE64: &str = "The payload's schema says bytes, but it is not base64. Leave the \
    connector's `binary.handling.mode` at its default.";

struct DebeziumOutbox;

impl Envelope for DebeziumOutbox {
    fn id<'a>(&self, fields: &Fields<'a>) -> Result<DefaultId<'a>, Message> {
        let found = fields.header("id");
        let column = found.and_then(|id| column(without_schema(id.bytes()).0));
        let part = column.and_then(|id| id::part_of_bytes(&id));
        let part = part.ok_or_else(|| id::missing(fields, "header `id`", found))?;
        Ok(DefaultId::Stated(part, None))
    }

    fn field<'a>(&self, fields: &Fields<'a>, name: &str, short_name: &str) -> Option<RawField<'a>> {
        let candidates =
            [fields.header(short_name), fields.attribute(name), fields.attribute(short_name)];
        candidates.into_iter().flatten().find(RawField::is_present)
    }
}

/// Removes what the converter and the router have put around the key and the payload.
pub(super) fn open(contents: &mut Contents<'_>, headers: &[Header]) -> Result<(), Message> {
    contents.envelope = Some(&DebeziumOutbox);
    // A schema describes the outbox's columns, and not what they hold.
    contents.key_type = None;
    let is_bytes = contents.payload_type.take().is_some_and(|it| *it == ValueType::Bytes);
    if let Some(Cow::Borrowed(key)) = contents.key {
        contents.key = column(without_schema(key).0);
    }
    let Some(Cow::Borrowed(value)) = contents.payload else { return Ok(()) };
    let (mut payload, schema) = without_schema(value);

    // The router can put extra columns in an object beside `payload`. An event may have a field of
    // that name too, so the object counts as the router's only if it, and no header, has the type.
    let is_type = |name: &str| TYPE_NAMES.iter().any(|known| same_name(name, known));
    if TYPE_NAMES.iter().all(|name| header(headers, name).is_none())
        && let Some(envelope) = Object::parse(payload)
        && envelope.members().any(|(name, _)| is_type(name))
        && let Some(inner) = envelope.get("payload")
    {
        contents.attributes = envelope.attributes(&["payload"]);
        payload = inner.as_bytes();
    }
    contents.payload = column(payload);

    let says_bytes = |schema: &str| json::pointer(schema.as_bytes(), "/type") == Some("\"bytes\"");
    if (is_bytes || schema.is_some_and(says_bytes))
        && let Some(encoded) = contents.payload.take()
    {
        let bytes = BASE64_STANDARD.decode(encoded).map_err(|_| NO_BASE64)?;
        contents.payload = Some(bytes.into());
    }
    Ok(())
}

/// The value of an outbox column. The JSON converter writes a text or JSON column as a string.
fn column(bytes: &[u8]) -> Option<Cow<'_, [u8]>> {
    match str::from_utf8(bytes).ok().and_then(json::string) {
        Some(text) => Some(text.into_owned().into_bytes().into()),
        None => (bytes != b"null").then_some(bytes.into()),
    }
}
