//! Debezium's change events. `docs/reference/change-events.md` is the reference for users.
//!
//! An envelope comes in, and the row that it holds goes out. Start with [`open`]. `id.rs` makes a
//! change's id, and `toast.rs` finds the columns that an update does not carry.

mod id;
#[cfg(test)]
mod tests;
mod toast;

use std::borrow::Cow;

use id::ChangeId;

use super::{
    Contents, Envelope,
    connect::{Converted, Rewriter},
    fields::Fields,
    id::DefaultId,
    json::{self, Object},
};
use crate::model::{Message, Micros, ValueType, YEARS_1_TO_9999, message};

const NO_CHANGE: &str = "The body is no change event of Debezium, as it is not a JSON object with \
    `op` and `source`. If the connector flattens its events, remove that transform, or set \
    `format = \"connect\"` for the topic.";

/// What to add to the reason why a change fails that came without a schema.
pub const WITHOUT_SCHEMA: &str = "The change has no schema, so its decimals may be base64 and its \
    times bare numbers. If that is the cause, set `value.converter.schemas.enable=true` in the \
    connector, or `decimal.handling.mode=string`, `time.precision.mode=isostring` and \
    `interval.handling.mode=string`.";

/// What an envelope says of its event, besides the contents.
pub(super) struct Change {
    pub kind: &'static str,
    /// When the source database made the change.
    pub time: Option<Micros>,
    /// Whether the record changes no row, so that the handler is not called.
    pub is_ignored: bool,
    id: ChangeId,
}

struct Debezium;

impl Envelope for Debezium {
    fn id<'a>(&self, fields: &Fields<'a>) -> Result<DefaultId<'a>, Message> {
        match fields.contents.change.as_ref().ok_or(NO_CHANGE)?.id {
            ChangeId::InLog { log, at, hash } => Ok(DefaultId::Change { log, at, hash }),
            ChangeId::Unknown if !fields.is_mirrored => Err(message!(
                "The change's `source` has no place in a log of PostgreSQL or MySQL, from which to \
                 make its id. In {}, list the fields that identify a change, as in `id = \
                 [\"attribute:source.NAME\", \"key\"]`, or set `id = \"position\"`.",
                fields.settings_section()
            )),
            ChangeId::Position | ChangeId::Unknown => Ok(DefaultId::Position),
        }
    }
}

/// Replaces the envelope by the row that it holds, and makes the row and the key plain.
pub(super) fn open(contents: &mut Contents<'_>, is_mirrored: bool) -> Result<(), Message> {
    contents.envelope = Some(&Debezium);
    let (key, key_type) = (contents.key.take(), contents.key_type.take());
    let (value, value_type) = (contents.payload.take(), contents.payload_type.take());
    let value = Converted::read(value.as_deref(), value_type.as_ref())?;
    let Some(bytes) = value.bytes else { return ignore(contents, "tombstone") };
    let envelope = Object::parse(bytes).ok_or(NO_CHANGE)?;
    let (Some(op), Some(source)) =
        (envelope.get("op").and_then(json::string), object(&envelope, "source"))
    else {
        return ignore(contents, notice(&envelope).ok_or(NO_CHANGE)?);
    };
    let (kind, row_name) = match &*op {
        "c" => ("create", Some("after")),
        "u" => ("update", Some("after")),
        "r" => ("read", Some("after")),
        "d" => ("delete", Some("before")),
        "t" => ("truncate", None),
        "m" if is_mirrored => return ignore(contents, "message"),
        "m" => ("message", Some("message")),
        other => {
            return Err(message!(
                "The change has the unknown `op` {}. Have the connector leave such events out.",
                Message::quoted(other)
            ));
        }
    };

    let key = Converted::read(key.as_deref(), key_type.as_ref())?;
    let id = ChangeId::of(&op, &envelope, &source, key.bytes);
    contents.change = Some(Change { kind, time: time(&source), is_ignored: false, id });
    contents.attributes = source.attributes(&[]);
    contents.attributes.iter_mut().for_each(|(name, _)| name.insert_str(0, "source."));
    contents.attributes.push(("op".into(), op.to_string()));
    if let Some(transaction) = envelope.get("transaction").filter(|json| *json != "null") {
        contents.attributes.push(("transaction".into(), transaction.into()));
    }
    (contents.key, contents.key_type) = key.to_plain()?;
    if contents.key_type.is_none() && key.bytes.and_then(Object::parse).is_some() {
        contents.key_type = Some(Rewriter::unknown().value_type.clone());
    }

    let rewriter = |name: &str| value.rewriter.as_deref().and_then(|it| it.field(name));
    let rewrite = |name: &str, row: &[(&str, &str)]| {
        rewriter(name).unwrap_or(Rewriter::unknown()).rewrite_members(row.iter().copied())
    };
    let before = object(&envelope, "before");
    if let Some(before) = &before {
        let row = toast::Row::of(before, None);
        let row = String::from_utf8(rewrite("before", &row.present)?).expect("JSON is text");
        contents.attributes.push(("before".into(), row));
    }
    let Some(row_name) = row_name else { return Ok(()) };
    let row = match object(&envelope, row_name) {
        Some(row) => row,
        // The key says which row is gone.
        None if kind == "delete" => {
            key.bytes.and_then(Object::parse).ok_or_else(|| no_row(row_name))?
        }
        None => return Err(no_row(row_name)),
    };
    let row = match kind {
        "create" | "update" | "delete" => toast::Row::of(&row, before.as_ref()),
        _ => toast::Row { present: row.members().collect(), unchanged: Vec::new() },
    };
    contents.payload = Some(Cow::Owned(rewrite(row_name, &row.present)?));
    let row_type = rewriter(row_name).map(|it| &it.value_type);
    contents.payload_type = row_type.filter(|it| matches!(***it, ValueType::Record(_))).cloned();
    match (kind, &row.unchanged[..]) {
        ("create", [column, ..]) => return Err(toast::lost(column)),
        ("update", columns @ [_, ..]) => {
            contents.attributes.push(("unchanged".into(), serde_json::json!(columns).to_string()));
        }
        _ => {}
    }
    Ok(())
}

fn object<'a>(envelope: &Object<'a>, name: &str) -> Option<Object<'a>> {
    Object::parse(envelope.get(name)?.as_bytes())
}

fn ignore(contents: &mut Contents<'_>, kind: &'static str) -> Result<(), Message> {
    contents.change = Some(Change { kind, time: None, is_ignored: true, id: ChangeId::Position });
    Ok(())
}

/// Returns the kind of a record in which the connector tells of itself, and not of a row.
fn notice(body: &Object) -> Option<&'static str> {
    let has = |names: &[&str]| names.iter().all(|name| body.get(name).is_some());
    if has(&["ts_ms"]) && body.members().count() == 1 {
        Some("heartbeat")
    } else if has(&["status", "id", "event_count", "data_collections"]) {
        Some("transaction")
    } else {
        has(&["source", "databaseName", "ddl"]).then_some("schema")
    }
}

/// Returns the source's time. Some snapshots give 0, which stands for none.
fn time(source: &Object) -> Option<Micros> {
    let number = |name: &str| source.get(name)?.parse::<i64>().ok();
    let micros = number("ts_us").or_else(|| number("ts_ms")?.checked_mul(1_000))?;
    (micros != 0 && YEARS_1_TO_9999.contains(&micros)).then_some(micros)
}

fn no_row(name: &str) -> Message {
    message!(
        "The change has no row in `{name}`. Give its table a primary key or `REPLICA IDENTITY FULL`, \
         and remove any transform that changes the envelope."
    )
}
