//! A record in, an event out. `docs/events.md` is the reference for users.

mod cloud_event;
mod debezium;
mod fields;
mod id;
mod json;
#[cfg(test)]
mod properties;
mod search;
#[cfg(test)]
mod tests;
mod time;

use std::borrow::Cow;

use fields::{Fields, Found};
pub use id::{claim_for_conflict, claim_without_id, reused_id};
use json::{Body, Object};
pub use search::IdSearch;
use smallvec::SmallVec;

use crate::{
    model::{Event, Message, Micros, Record, Undecodable, message},
    settings::{Format, TimePlace, TopicSettings},
};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// A record with its envelope, if it has one, taken apart.
struct Opened<'a> {
    envelope: Envelope,
    key: Option<Cow<'a, [u8]>>,
    payload: Option<Cow<'a, [u8]>>,
    attributes: Vec<(String, String)>,
    /// What is wrong with the envelope. It is reported once the id is known, if there is one.
    fault: Option<Message>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Envelope {
    None,
    CloudEvent,
    Debezium,
}

pub fn decode<'a>(record: &'a Record, settings: &TopicSettings) -> Result<Event<'a>, Undecodable> {
    let value = record.value.as_deref();
    let unmarked = value.and_then(|bytes| bytes.strip_prefix(BYTE_ORDER_MARK));
    let value = unmarked.filter(|bytes| Object::parse(bytes).is_some()).or(value);
    let body = Body::new(value);
    let mut opened = Opened {
        envelope: Envelope::None,
        key: record.key.as_deref().map(Cow::Borrowed),
        payload: value.map(Cow::Borrowed),
        attributes: Vec::new(),
        fault: None,
    };
    let headers: SmallVec<[_; 16]> = record.headers.iter().collect();
    match settings.format {
        Format::Auto => cloud_event::open(&mut opened, &headers, &body),
        Format::DebeziumOutbox => debezium::open(&mut opened, &headers),
        Format::Plain => {}
    }
    let body = match opened.envelope {
        Envelope::None => body.narrowed(),
        _ => Body::new(opened.payload.as_deref()),
    };
    let fields = Fields { record, headers: &headers, opened: &opened, body };

    let id = id::find(&fields, settings).map_err(|reason| Undecodable {
        id: None,
        reason: opened.fault.clone().unwrap_or(reason),
    })?;
    let rest = match &opened.fault {
        Some(fault) => Err(fault.clone()),
        None => kind(&fields, settings).and_then(|kind| Ok((kind, time(&fields, settings)?))),
    };
    match rest {
        Err(reason) => Err(Undecodable { id: Some(id), reason }),
        Ok((kind, occurred_at)) => Ok(Event {
            id,
            kind,
            topic: &record.position.topic,
            key: opened.key,
            payload: opened.payload,
            headers: &record.headers,
            attributes: opened.attributes,
            occurred_at,
            position: Some(&record.position),
        }),
    }
}

fn kind(fields: &Fields, settings: &TopicSettings) -> Result<Option<String>, Message> {
    let found = match &settings.kind {
        Some(place) => fields.at(place).filter(Found::is_stated),
        None => fields.usual("event_type", "type"),
    };
    let Some(found) = found else { return Ok(None) };
    found.text().map(|kind| Some(kind.into_owned())).ok_or_else(|| {
        message!(
            "The event's type {} is not text. Say where the type is with `kind` in {}.",
            found.quoted(),
            fields.section()
        )
    })
}

fn time(fields: &Fields, settings: &TopicSettings) -> Result<Micros, Message> {
    let found = match &settings.time {
        Some(TimePlace::Record) => None,
        Some(TimePlace::Stated(place)) => fields.at(place).filter(Found::is_stated),
        None => fields.usual("event_time", "time"),
    };
    let Some(found) = found else { return Ok(fields.record.timestamp) };
    time::parse(&found.spelling(), settings).map_err(|fault| {
        message!(
            "The event's time {} {fault} in {}, or `time = \"record\"` to use the record's \
             timestamp.",
            found.quoted(),
            fields.section()
        )
    })
}
