//! A record in, an event out. `docs/reference/events.md` is the reference for users.
//!
//! Start with [`decode`], which does no I/O. It removes the record's envelope, and then finds the
//! event's id (`id.rs`), kind and time (`time.rs`) among the record's fields (`fields.rs`).
//!
//! Before that, `schema/` turns a key or a value that has a registry's schema into JSON. It shares
//! `spelling.rs` with `connect/`, which makes the types of Kafka Connect plain.
//!
//! A format is one file, such as `debezium_outbox.rs`, with an `open` function and an [`Envelope`]. To add
//! one, write that file, name it in [`Format`], and give it an arm in the `match` in [`read`].

mod change;
mod cloud_event;
mod connect;
mod debezium_outbox;
mod fields;
mod id;
pub mod json;
mod position;
#[cfg(test)]
mod properties;
pub mod schema;
mod search;
mod spelling;
#[cfg(test)]
mod tests;
mod time;

use std::{borrow::Cow, sync::Arc};

pub use change::WITHOUT_SCHEMA;
use fields::{Fields, RawField};
use id::DefaultId;
pub use id::{claim_for_conflict, claim_without_id, reused_id};
use json::{Body, Object};
use schema::{Schemas, Side};
pub use search::IdSearch;
use smallvec::SmallVec;

use crate::{
    model::{Event, Message, Micros, Record, Undecodable, ValueType, message},
    settings::{Format, TimePlace, TopicSettings},
};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// A key or a value, and its type if a schema has given it one.
type WithType<Bytes> = (Option<Bytes>, Option<Arc<ValueType>>);

/// A record's key and payload. A format's `open` takes them out of their envelope.
struct Contents<'a> {
    envelope: Option<&'static dyn Envelope>,
    key: Option<Cow<'a, [u8]>>,
    payload: Option<Cow<'a, [u8]>>,
    attributes: Vec<(String, String)>,
    /// Set if the record is one of Debezium's.
    change: Option<change::Change>,
    key_type: Option<Arc<ValueType>>,
    payload_type: Option<Arc<ValueType>>,
}

/// Where a format keeps an event's id, kind and time. It is asked only if no setting names a place,
/// and the format's `open` has put it in [`Contents::envelope`].
trait Envelope {
    /// Finds the event id, or says why there is none.
    fn id<'a>(&self, fields: &Fields<'a>) -> Result<DefaultId<'a>, Message> {
        id::in_default_places(fields)
    }

    /// Finds the kind or the time, given its two names, such as `event_type` and `type`.
    fn field<'a>(&self, _: &Fields<'a>, _name: &str, _short_name: &str) -> Option<RawField<'a>> {
        None
    }
}

/// Reads a record as an event, as its topic's settings say. `schemas` must have what
/// `Registry::fetch` gives for the record.
pub fn decode<'a>(
    record: &'a Record,
    settings: &TopicSettings,
    schemas: &Schemas,
) -> Result<Event<'a>, Undecodable> {
    if !settings.needs_registry() {
        return read(
            record,
            (record.key.as_deref(), None),
            (record.value.as_deref(), None),
            settings,
        );
    }
    // Such a failure has no id, even if a header gives one. A claim would hold the hash of the raw
    // bytes, and a delivery that can be read would then look like a conflict.
    let to_json = |side| {
        schema::to_json(record, side, settings, schemas)
            .map_err(|reason| Undecodable { id: None, reason })
    };
    let ((value, value_type), (key, key_type)) = (to_json(Side::Value)?, to_json(Side::Key)?);
    let event = read(record, (key.as_deref(), key_type), (value.as_deref(), value_type), settings)?;
    let owned = |bytes: Cow<[u8]>| Cow::Owned(bytes.into_owned());
    Ok(Event {
        id: event.id,
        kind: event.kind,
        topic: &record.position.topic,
        key: event.key.map(owned),
        payload: event.payload.map(owned),
        headers: &record.headers,
        attributes: event.attributes,
        occurred_at: event.occurred_at,
        position: Some(&record.position),
        key_type: event.key_type,
        payload_type: event.payload_type,
        is_ignored: event.is_ignored,
        is_tombstone: event.is_tombstone,
        change_kind: event.change_kind,
        is_retry: false,
    })
}

/// Reads the event of a record whose key and value are these.
fn read<'a>(
    record: &'a Record,
    (key, key_type): WithType<&'a [u8]>,
    (value, payload_type): WithType<&'a [u8]>,
    settings: &TopicSettings,
) -> Result<Event<'a>, Undecodable> {
    let without_bom = value.and_then(|bytes| bytes.strip_prefix(BYTE_ORDER_MARK));
    let value = without_bom.filter(|bytes| Object::parse(bytes).is_some()).or(value);
    let body = Body::new(value);
    let mut contents = Contents {
        envelope: None,
        key: key.map(Cow::Borrowed),
        payload: value.map(Cow::Borrowed),
        attributes: Vec::new(),
        change: None,
        key_type,
        payload_type,
    };
    let headers: SmallVec<[_; 16]> = record.headers.iter().collect();
    // What is wrong with the envelope is reported once the id is known, if there is one.
    let opened = match settings.format {
        Format::Auto => cloud_event::open(&mut contents, &headers, &body),
        Format::DebeziumOutbox => debezium_outbox::open(&mut contents, &headers),
        Format::Debezium => change::open(&mut contents, settings.is_mirrored),
        Format::Connect => connect::open(&mut contents),
        Format::Plain => Ok(()),
    };
    let body = match contents.envelope {
        None => body.narrowed(),
        Some(_) => Body::new(contents.payload.as_deref()),
    };
    let (section, is_mirrored) = (settings.section(&record.position.topic), settings.is_mirrored);
    let fields =
        Fields { record, section, headers: &headers, contents: &contents, body, is_mirrored };

    let id = id::find(&fields, settings).map_err(|reason| Undecodable {
        id: None,
        reason: opened.clone().err().unwrap_or(reason),
    })?;
    let undecodable = |reason| Undecodable { id: Some(id.clone()), reason };
    opened.map_err(undecodable)?;
    Ok(Event {
        kind: kind(&fields, settings).map_err(undecodable)?,
        occurred_at: time(&fields, settings).map_err(undecodable)?,
        is_ignored: fields.is_ignored(),
        // Connect's envelope may hold the null. A CloudEvent without data is no tombstone.
        is_tombstone: contents.payload.is_none()
            && (value.is_none() || settings.format == Format::Connect),
        change_kind: contents.change.as_ref().map(|change| change.kind),
        is_retry: false,
        id,
        topic: &record.position.topic,
        key: contents.key,
        payload: contents.payload,
        headers: &record.headers,
        attributes: contents.attributes,
        position: Some(&record.position),
        key_type: contents.key_type,
        payload_type: contents.payload_type,
    })
}

fn kind(fields: &Fields, settings: &TopicSettings) -> Result<Option<String>, Message> {
    let found = match &settings.kind {
        Some(place) => fields.at(place).filter(RawField::is_present),
        None if let Some(change) = &fields.contents.change => return Ok(Some(change.kind.into())),
        None => fields.by_default_names("event_type", "type"),
    };
    let Some(found) = found else { return Ok(None) };
    found.text().map(|kind| Some(kind.into_owned())).ok_or_else(|| {
        message!(
            "The event's type {} is not text. Say where the type is with `kind` in {}.",
            found.quoted(),
            fields.settings_section()
        )
    })
}

fn time(fields: &Fields, settings: &TopicSettings) -> Result<Micros, Message> {
    let found = match &settings.time {
        Some(TimePlace::Record) => None,
        Some(TimePlace::Stated(place)) => fields.at(place).filter(RawField::is_present),
        None if let Some(change) = &fields.contents.change => {
            return Ok(change.time.unwrap_or(fields.record.timestamp));
        }
        None => fields.by_default_names("event_time", "time"),
    };
    let Some(found) = found else { return Ok(fields.record.timestamp) };
    time::parse(&found.lossy_text(), settings).map_err(|error| {
        message!(
            "The event's time {} {error} in {}, or `time = \"record\"` to use the record's \
             timestamp.",
            found.quoted(),
            fields.settings_section()
        )
    })
}
