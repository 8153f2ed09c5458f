//! An event's id: where it is found, and how it is encoded in the database.
//!
//! Ids are stored for good, so the encoding can never change. An id that is a single text is stored
//! as it is. Any other id, and a text that starts with `[`, is a JSON array of its parts followed
//! by their scope. A part is a string or `{"hex": …}`, so the claims that semel makes up, which are
//! arrays that start with another object, can never equal an event's id. Nor can the id of a
//! position (`position.rs`) or of a change (`change/id.rs`), which starts with `[` and is no JSON.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde_json::{Value, json};
use uuid::Uuid;
use xxhash_rust::xxh3::{Xxh3, xxh3_64_with_seed};

use super::{
    fields::{Fields, RawField},
    position,
};
use crate::{
    model::{Message, Record, excerpt, message},
    settings::{IdRule, IdScope, TopicSettings},
};

/// The longest id. PostgreSQL can index it even when it is quoted again in a conflict's claim.
const MAX_BYTES: usize = 1_024;
const MAX_HEADERS_LISTED: usize = 20;
/// What producers print for a missing value. As an id, it would make different events duplicates.
const PLACEHOLDERS: [&str; 4] = ["", "null", "undefined", "None"];

/// One part of an id. An id has several if the `id` setting lists several places.
#[derive(PartialEq)]
pub(super) enum IdPart {
    Text(String),
    Binary(Vec<u8>),
}

/// An id that was found without a setting.
pub(super) enum DefaultId<'a> {
    /// The producer's id, and the CloudEvent source within which it is unique.
    Stated(IdPart, Option<Cow<'a, str>>),
    /// The record has none, and its position serves.
    Position,
    /// A change's place in the log of its database, and a hash that tells it from others there.
    Change { log: &'static str, at: u64, hash: u64 },
}

impl IdPart {
    pub(super) fn to_json(&self) -> Value {
        match self {
            Self::Text(text) => json!(text),
            Self::Binary(bytes) => json!({ "hex": hex::encode(bytes) }),
        }
    }
}

/// The id under which a record with no usable id is claimed. It holds a hash besides the position,
/// because a recreated topic puts other records at the same positions.
pub fn claim_without_id(record: &Record) -> String {
    let headers = record.headers.iter();
    let headers = headers.flat_map(|header| [Some(header.name.as_bytes()), header.value]);
    let mut hash = Xxh3::new();
    for field in [record.key.as_deref(), record.value.as_deref()].into_iter().chain(headers) {
        hash.update(&field.map_or(u64::MAX, |bytes| bytes.len() as u64).to_le_bytes());
        hash.update(field.unwrap_or_default());
    }
    let hash = format!("{:016x}", hash.digest());
    json!([{ "record": record.position.to_string(), "hash": hash }]).to_string()
}

/// The id under which a record is claimed as a dead letter, if it reuses `id` for another payload.
pub fn claim_for_conflict(id: &str, payload_hash: i64) -> String {
    json!([{ "reuses": id, "hash": format!("{payload_hash:016x}") }]).to_string()
}

/// The inverse of [`claim_for_conflict`]: the id that was reused, if this claim is a conflict's.
pub fn reused_id(claim: &str) -> Option<String> {
    serde_json::from_str::<Value>(claim).ok()?[0]["reuses"].as_str().map(String::from)
}

/// Finds a record's event id and encodes it, or says why it has no usable one.
pub(super) fn find(fields: &Fields, settings: &TopicSettings) -> Result<String, Message> {
    let topic = (settings.id_scope == IdScope::Topic).then_some(&*fields.record.position.topic);
    let id = match &settings.id {
        _ if fields.is_ignored() => position::id(fields.record),
        IdRule::Default => {
            let envelope = fields.contents.envelope;
            match envelope.map_or_else(|| in_default_places(fields), |it| it.id(fields))? {
                DefaultId::Stated(part, source) => encode(vec![part], source.as_deref(), topic),
                DefaultId::Position => position::id(fields.record),
                DefaultId::Change { log, at, hash } => {
                    let hash =
                        topic.map_or(hash, |topic| xxh3_64_with_seed(topic.as_bytes(), hash));
                    format!("[{log}/{at},{hash:016x}]")
                }
            }
        }
        IdRule::Position => position::id(fields.record),
        IdRule::Places(places) => {
            let parts = places.iter().map(|place| {
                let found = fields.at(place);
                found.and_then(part).ok_or_else(|| missing(fields, &format!("`{place}`"), found))
            });
            encode(parts.collect::<Result<_, _>>()?, None, topic)
        }
    };
    if id.len() > MAX_BYTES {
        return Err(message!(
            "The id {} takes {} bytes, and the limit is {MAX_BYTES}. Name a shorter one with `id` \
             in {}.",
            Message::quoted(&id),
            Message::value(id.len()),
            fields.settings_section()
        ));
    }
    Ok(id)
}

/// Takes the id from the first of these to hold one: a header, a CloudEvent's attributes, the body.
/// A row to mirror has only a CloudEvent's id, or else its position.
pub(super) fn in_default_places<'a>(fields: &Fields<'a>) -> Result<DefaultId<'a>, Message> {
    let header = fields.header("event_id").filter(|_| !fields.is_mirrored);
    if let Some(part) = header.and_then(part) {
        return Ok(DefaultId::Stated(part, None));
    }
    let cloud_id = fields.attribute("id");
    if let Some(part) = cloud_id.and_then(part) {
        let source =
            fields.attribute("source").filter(RawField::is_present).and_then(RawField::text);
        let source = source.ok_or_else(|| {
            message!(
                "The CloudEvent has no source, and its id is unique only within one. Send it, or \
                 set `id = \"attribute:id\"` in {}.",
                fields.settings_section()
            )
        })?;
        return Ok(DefaultId::Stated(part, Some(source)));
    }
    if fields.is_mirrored {
        return Ok(DefaultId::Position);
    }
    let mut in_body = fields.members("event_id").filter_map(part);
    let Some(first) = in_body.next() else {
        let found = header.or(cloud_id).or_else(|| fields.members("event_id").next());
        return Err(missing(
            fields,
            "header `event_id`, a CloudEvent or the body's `event_id`",
            found,
        ));
    };
    // Members have no fixed order, so a choice between them could differ in the next delivery.
    if in_body.any(|other| other != first) {
        return Err(message!(
            "The body names `event_id` more than once, with different values. Say which is the \
             id, as in `id = \"body:/event_id\"`, in {}.",
            fields.settings_section()
        ));
    }
    Ok(DefaultId::Stated(first, None))
}

fn part(found: RawField) -> Option<IdPart> {
    match found {
        RawField::Bytes(bytes) => part_of_bytes(bytes),
        RawField::Json(json) if json.starts_with('"') => part_of_bytes(found.text()?.as_bytes()),
        // A JSON number is never taken for a UUID, even if it has 32 digits.
        RawField::Json(_) => Some(IdPart::Text(found.text()?.into())),
    }
}

/// Normalises a part, so that all spellings of a UUID are one id. Returns None for a placeholder.
pub(super) fn part_of_bytes(bytes: &[u8]) -> Option<IdPart> {
    const URN: &[u8] = b"urn:uuid:";
    let bare = bytes.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(bytes);
    let digits = match bare.split_at_checked(URN.len()) {
        Some((urn, digits)) if urn.eq_ignore_ascii_case(URN) => digits,
        _ => bare,
    };
    if let Ok(uuid) = Uuid::try_parse_ascii(digits) {
        let text = || uuid.as_hyphenated().encode_lower(&mut [0; 36]).to_owned();
        return (!uuid.is_nil()).then(text).map(IdPart::Text);
    }
    match str::from_utf8(bytes).ok().filter(|text| !text.contains(char::is_control)) {
        None => (bytes != Uuid::nil().as_bytes()).then(|| IdPart::Binary(bytes.into())),
        Some(_) if PLACEHOLDERS.contains(&String::from_utf8_lossy(bare).trim()) => None,
        Some(text) => Some(IdPart::Text(text.into())),
    }
}

/// The stored form of an id with these parts, within this CloudEvent source or this topic.
pub(super) fn encode(mut parts: Vec<IdPart>, source: Option<&str>, topic: Option<&str>) -> String {
    if let ([IdPart::Text(text)], None, None) = (&mut parts[..], source, topic)
        && !text.starts_with('[')
    {
        return std::mem::take(text);
    }
    let parts = parts.iter().map(IdPart::to_json);
    let source = source.map(|source| json!({ "source": source }));
    let topic = topic.map(|topic| json!({ "topic": topic }));
    parts.chain(source).chain(topic).collect::<Value>().to_string()
}

/// The message for a missing id: where it was sought, what the record has, and the setting to use.
pub(super) fn missing(fields: &Fields, places: &str, found: Option<RawField>) -> Message {
    let found = found.map(|found| message!(": {} identifies nothing", found.quoted()));
    let names = fields.headers.iter().take(MAX_HEADERS_LISTED).map(|header| excerpt(header.name));
    let names = Message::value(names.collect::<Vec<_>>().join(", "));
    let headers = match fields.headers.len() {
        0 => "The record has no headers".into(),
        1..=MAX_HEADERS_LISTED => message!("The record's headers are {}", names),
        count => message!("The record's {} headers start with {}", Message::value(count), names),
    };
    let body = match fields.contents.payload.as_deref().map(serde_json::from_slice::<IgnoredAny>) {
        None => ", and it has no body".into(),
        Some(Err(error)) => message!(", and its body is not JSON ({})", Message::value(&error)),
        Some(Ok(_)) if fields.body.object().is_none() => {
            ", and its body is no UTF-8 JSON object".into()
        }
        Some(Ok(_)) => Message::default(),
    };
    let found = found.unwrap_or_default();
    let reason = message!("No usable id in {places}{}. {}{}", found, headers, body);
    message!(
        "{}. Say where the id is in {}: `id = \"header:NAME\"`, `\"body:/json/pointer\"` or \
         `\"key\"`, or `format = \"debezium-outbox\"`. Use the key only if no two events share \
         a key: all but the first would be dropped as duplicates. Change events need \
         `format = \"debezium\"`, and records that are whole rows can have `id = \"position\"`.",
        reason,
        fields.settings_section()
    )
}
