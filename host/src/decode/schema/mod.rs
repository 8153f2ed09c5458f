//! Turns keys and values in Confluent's wire format into JSON, with schemas that were fetched before.
//!
//! Start with [`to_json`]. `frame.rs` finds the schema's id. Each language prepares a schema once, and
//! then writes JSON text straight from a record's bytes, so that no tree is built for an event. They
//! share `input.rs`, `output.rs` and `typed.rs`.

mod avro;
mod frame;
mod input;
mod json_schema;
mod output;
mod protobuf;
#[cfg(test)]
mod tests;
mod typed;

use std::{borrow::Cow, sync::Arc};

use anyhow::{Result, bail, ensure};
use foldhash::HashMap;

use super::{
    WithType,
    json::{self, MAX_MIB},
};
use crate::{
    model::{Message, Record, ValueType, message},
    settings::TopicSettings,
};
use frame::Frame;
pub use frame::{SchemaId, Side, with_hint};
use input::Fault;
use output::{MAX_DEPTH, Output};

/// The longest full name of a type. Each name within the type repeats it.
const MAX_NAME_BYTES: usize = 1_000;

/// A schema as the registry gives it.
pub struct Definition {
    /// `AVRO`, `PROTOBUF` or `JSON`.
    pub language: String,
    pub text: String,
    /// The name and the text of each schema that it refers to, each after those that it needs.
    pub references: Vec<(String, String)>,
}

/// A schema that is ready to read records.
pub struct Schema(Box<dyn Language>);

/// A prepared schema of one language.
trait Language: Send + Sync {
    /// Writes the frame's body as JSON, and returns its type.
    fn write(&self, frame: Frame, output: &mut Output) -> Result<&Arc<ValueType>, Fault>;
}

/// The schemas that some records name. For one that cannot be had, it holds the reason.
#[derive(Default)]
pub struct Schemas(HashMap<SchemaId, Result<Arc<Schema>, Message>>);

impl Schema {
    pub fn prepare(definition: &Definition) -> Result<Self> {
        Ok(Self(match &*definition.language {
            "AVRO" => Box::new(avro::parse(definition)?),
            "PROTOBUF" => Box::new(protobuf::link(definition)?),
            "JSON" => Box::new(json_schema::parse(definition)?),
            other => bail!("its type is {other}, and semel reads AVRO, PROTOBUF and JSON"),
        }))
    }
}

impl Schemas {
    pub fn contains(&self, id: SchemaId) -> bool {
        self.0.contains_key(&id)
    }

    pub fn insert(&mut self, id: SchemaId, schema: Result<Arc<Schema>, Message>) {
        self.0.insert(id, schema);
    }
}

/// The ids of the schemas that decoding this record needs.
pub fn needed_by(record: &Record, settings: &TopicSettings) -> impl Iterator<Item = SchemaId> {
    let sides = [Side::Key, Side::Value].into_iter().filter(|side| side.is_encoded(settings));
    sides.filter_map(|side| Some(Frame::of(record, side)?.id))
}

/// Returns the record's key or value as JSON if its topic says that it has a schema, and otherwise
/// as it is. It panics unless `schemas` has those that are [`needed_by`] the record.
pub fn to_json<'a>(
    record: &'a Record,
    side: Side,
    settings: &TopicSettings,
    schemas: &Schemas,
) -> Result<WithType<Cow<'a, [u8]>>, Message> {
    let as_it_is = Ok((side.of(record).map(Cow::Borrowed), None));
    if !side.is_encoded(settings) || side.of(record).is_none() {
        return as_it_is;
    }
    let Some(frame) = Frame::of(record, side) else {
        // An event file is text, so it holds its events decoded.
        let is_from_file = !record.position.has_partition();
        return if is_from_file { as_it_is } else { Err(side.lacks_frame(record, settings)) };
    };
    let schema = schemas.0.get(&frame.id).expect("schemas are fetched before a record is decoded");
    let Schema(language) = &**schema.as_ref().map_err(Message::clone)?;
    let mut output = Output::for_input_of(frame.body.len());
    let explain = |fault| explain(fault, side, frame.id);
    let value_type = language.write(frame, &mut output).map_err(explain)?;
    let bytes = output.finish().map_err(explain)?;

    // A key that is text loses its quotes, so that it is the same key as under no encoding.
    if side == Side::Key
        && matches!(**value_type, ValueType::Text | ValueType::Uuid)
        && let Some(text) = str::from_utf8(&bytes).ok().and_then(json::string)
    {
        return Ok((Some(text.into_owned().into_bytes().into()), None));
    }
    Ok((Some(bytes.into()), Some(value_type.clone())))
}

fn check_name(full_name: &str) -> Result<()> {
    ensure!(
        full_name.len() <= MAX_NAME_BYTES,
        "a name is over the limit of {MAX_NAME_BYTES} bytes"
    );
    Ok(())
}

fn explain(fault: Fault, side: Side, id: SchemaId) -> Message {
    let (side, id) = (side.name(), Message::value(id));
    match fault {
        Fault::Corrupt(how) => message!(
            "The {side} does not fit its schema {}: {how}. Check its producer, and that `url` in \
             [registry] names the producer's registry.",
            id
        ),
        Fault::TooDeep => {
            message!("The {side} is nested deeper than the limit of {MAX_DEPTH}. Send it flatter.")
        }
        Fault::TooLarge => {
            message!("The {side} is over the limit of {MAX_MIB} MiB as JSON. Send smaller events.")
        }
    }
}
