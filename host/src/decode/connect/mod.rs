//! The format of Kafka Connect's converters: a value with a schema, whose named types are made plain.
//!
//! A converter's key and value come in, and plain JSON goes out. Start with [`open`]. The schema
//! stands beside the value in `{"schema", "payload"}` (`schema.rs`), or comes from a registry.
//! `plain.rs` follows it through the value, and `logical.rs` rewrites each named type.

mod cache;
mod logical;
mod plain;
mod schema;
#[cfg(test)]
pub(super) mod tests;

use std::{borrow::Cow, sync::Arc};

pub(super) use plain::Rewriter;

use super::{Contents, Envelope, WithType, json::Object};
use crate::model::{Message, ValueType};

const NO_ENVELOPE: &str = "The body is not Kafka Connect's {\"schema\", \"payload\"}. Set \
    `value.converter.schemas.enable=true` in the connector, or remove `format` from the topic.";

struct Connect;

impl Envelope for Connect {}

/// A key or a value as the converter wrote it, without the envelope.
pub(super) struct Converted<'a> {
    /// None for a null.
    pub bytes: Option<&'a [u8]>,
    /// None if it has no schema.
    pub rewriter: Option<Arc<Rewriter>>,
    has_envelope: bool,
}

impl<'a> Converted<'a> {
    /// Removes the envelope, if there is one. `known` is the type that a registry has given.
    pub fn read(bytes: Option<&'a [u8]>, known: Option<&Arc<ValueType>>) -> Result<Self, Message> {
        let Some(whole) = bytes else {
            return Ok(Self { bytes, rewriter: None, has_envelope: false });
        };
        let (bytes, schema) = if known.is_some() { (whole, None) } else { without_schema(whole) };
        let rewriter = match schema.filter(|schema| *schema != "null") {
            Some(schema) => Some(cache::of_schema(schema)?),
            None => known.map(cache::of_type),
        };
        let bytes = Some(bytes).filter(|bytes| *bytes != b"null");
        Ok(Self { bytes, rewriter, has_envelope: schema.is_some() })
    }

    /// Returns the plain value and its type.
    pub fn to_plain(&self) -> Result<WithType<Cow<'static, [u8]>>, Message> {
        let (Some(bytes), Some(rewriter)) = (self.bytes, &self.rewriter) else {
            return Ok((self.bytes.map(|bytes| bytes.to_vec().into()), None));
        };
        let json = rewriter.rewrite(&String::from_utf8_lossy(bytes))?;
        Ok((Some(json.into()), Some(rewriter.value_type.clone())))
    }
}

/// Makes the key and the payload plain. A key may come from another converter, and have no schema.
pub(super) fn open(contents: &mut Contents<'_>) -> Result<(), Message> {
    contents.envelope = Some(&Connect);
    let key = Converted::read(contents.key.as_deref(), contents.key_type.as_ref())?;
    (contents.key, contents.key_type) = key.to_plain()?;
    let value = Converted::read(contents.payload.as_deref(), contents.payload_type.as_ref())?;
    if value.bytes.is_some() && value.rewriter.is_none() && !value.has_envelope {
        return Err(NO_ENVELOPE.into());
    }
    (contents.payload, contents.payload_type) = value.to_plain()?;
    Ok(())
}

/// The payload and the schema of the wrapper that `schemas.enable` adds, or else just the bytes.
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
