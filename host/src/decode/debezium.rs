//! Debezium's outbox event router, as Kafka Connect's converters write it.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{
    Envelope, Opened,
    fields::{header, same_name},
    json::{self, Object},
};
use crate::model::Header;

const TYPE_NAMES: [&str; 2] = ["event_type", "type"];

pub(super) fn open(opened: &mut Opened<'_>, headers: &[Header]) {
    opened.envelope = Envelope::Debezium;
    if let Some(Cow::Borrowed(key)) = opened.key {
        opened.key = column(without_schema(key).0);
    }
    let Some(Cow::Borrowed(value)) = opened.payload else { return };
    let (mut payload, schema) = without_schema(value);

    // Columns placed in the `envelope` sit beside the payload. Only the type's column tells that
    // from an expanded payload with a field of the same name.
    let is_type = |name: &str| TYPE_NAMES.iter().any(|known| same_name(name, known));
    if TYPE_NAMES.iter().all(|name| header(headers, name).is_none())
        && let Some(envelope) = Object::parse(payload)
        && envelope.members().any(|(name, _)| is_type(name))
        && let Some(inner) = envelope.get("payload")
    {
        opened.attributes = envelope.attributes(&["payload"]);
        payload = inner.as_bytes();
    }
    opened.payload = column(payload);

    if schema.is_some_and(|schema| json::pointer(schema.as_bytes(), "/type") == Some("\"bytes\""))
        && let Some(encoded) = opened.payload.take()
    {
        match BASE64_STANDARD.decode(encoded) {
            Ok(bytes) => opened.payload = Some(bytes.into()),
            Err(_) => {
                opened.fault = Some(
                    "The payload's schema says bytes, but it is not base64. Leave the connector's \
                     `binary.handling.mode` at its default."
                        .into(),
                );
            }
        }
    }
}

/// Takes apart the `{"schema": …, "payload": …}` that `schemas.enable` adds.
pub(super) fn without_schema(bytes: &[u8]) -> (&[u8], Option<&str>) {
    if let Some(object) = Object::parse(bytes)
        && object.members().count() == 2
        && let (Some(schema), Some(payload)) = (object.get("schema"), object.get("payload"))
        && (schema.starts_with('{') || schema == "null")
    {
        return (payload.as_bytes(), Some(schema));
    }
    (bytes, None)
}

/// What the outbox column held. The JSON converter writes a column of text or JSON as a string.
pub(super) fn column(bytes: &[u8]) -> Option<Cow<'_, [u8]>> {
    match str::from_utf8(bytes).ok().and_then(json::string) {
        Some(text) => Some(text.into_owned().into_bytes().into()),
        None => (bytes != b"null").then_some(bytes.into()),
    }
}
