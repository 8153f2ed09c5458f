//! The mirror: a built-in handler that makes one write of each event, so that a table holds the
//! last state of each key. `docs/guides/mirror.md` describes it for users.
//!
//! Start with [`Runner::handle`]. It knows no table's columns, so its writes name the record's
//! fields, and `store/writes/fields.rs` finds their columns. `table.rs` fills in a template.

mod table;

use smallvec::smallvec;

use super::write_builder::{FormCache, WriteBuilder};
use crate::{
    decode::json::{self, Object},
    model::{
        Action, Comparison, Condition, Contract, Event, Fallback, Message, Mirrored, Purpose, Rule,
        Value, Writes, message, text::same_name,
    },
    settings::{GroupSettings, KeyFrom},
};

/// The most fields of a record's key or value, which is the most columns of a PostgreSQL table.
const MAX_FIELDS: usize = 1_600;

/// A record applies unless its row has a higher version.
const NOT_OLDER: Condition =
    Condition { test: Comparison::AtMost, operands: 1, otherwise: Fallback::SkipEvent };

/// Turns the events of one batch into writes.
pub struct Runner<'a> {
    settings: &'a GroupSettings,
    forms: FormCache,
}

impl<'a> Runner<'a> {
    pub(super) fn new(settings: &'a GroupSettings) -> Self {
        Self { settings, forms: FormCache::default() }
    }

    /// Returns the event's write, or the reason why it is a dead letter.
    pub(super) fn handle(&mut self, event: &Event) -> Result<Writes, Message> {
        let (settings, action) = (self.settings, self.action(event)?);
        let table = table::of(event, settings)?;
        let key = event.key.as_deref().filter(|_| settings.key_from == KeyFrom::Record);
        let key_fields = key.and_then(Object::parse);
        let row = match (action, event.payload.as_deref()) {
            (Action::Truncate, _) => None,
            // Debezium makes up the other columns of a deleted row, unless it is told to send them.
            (Action::Delete, _) if key.is_some() => None,
            (Action::Delete, None) => return Err(TOMBSTONE_WITHOUT_KEY.into()),
            (_, payload) => Some(payload.and_then(Object::parse).ok_or(NO_ROW)?),
        };
        let count = |object: &Option<Object>| object.iter().flat_map(Object::members).count();
        if count(&key_fields).max(count(&row)) > MAX_FIELDS {
            return Err(message!(
                "The record has over {MAX_FIELDS} fields. Nest some in an object."
            ));
        }

        let mut write =
            WriteBuilder::new(Contract::V0_2, table.as_bytes(), action, count(&row) + 2);
        write.mirrored = Some(Mirrored {
            key_type: event.key_type.clone(),
            row_type: event.payload_type.clone(),
            lacks_schema: event.change_kind.is_some() && event.payload_type.is_none(),
            evolves: settings.evolve,
        });
        if let (Some(key), None) = (key, &key_fields) {
            write.values.push(bare_key(key, event.key_type.is_some()));
            write.end_part(b"", Purpose::Key);
        }
        for (fields, purpose) in [(&key_fields, Purpose::Key), (&row, Purpose::Value(Rule::Set))] {
            for (name, json) in fields.iter().flat_map(Object::members) {
                let Some(column) = settings.column_of(name) else { continue };
                if column.is_empty() {
                    return Err(NAMELESS_FIELD.into());
                }
                write.values.push(value(json));
                write.end_part(column.as_bytes(), purpose);
            }
        }
        if action == Action::Delete {
            write.values.push(Value::Time(event.occurred_at));
            write.end_part(b"", Purpose::Initial);
        } else if let (Some(field), Some(row)) = (&settings.version, &row) {
            let (column, json) = version(field, row, settings)?;
            write.values.push(value(json));
            write.end_part(column.as_bytes(), Purpose::Condition(NOT_OLDER));
        }
        Ok(smallvec![write.finish(&mut self.forms).expect("the names are text")])
    }

    fn action(&self, event: &Event) -> Result<Action, Message> {
        let action = match event.change_kind {
            Some("truncate") if self.settings.allow_truncate => return Ok(Action::Truncate),
            Some("truncate") => return Err(TRUNCATE_NOT_ALLOWED.into()),
            Some("delete") => Action::Delete,
            // An insert would lose the large values that the event does not carry.
            Some(_) if event.attributes.iter().any(|(name, _)| name == "unchanged") => {
                Action::Update { if_absent: Fallback::RejectEvent }
            }
            _ if event.is_tombstone => Action::Delete,
            _ => Action::Upsert,
        };
        let was_overtaken = event.is_retry && !(self.settings.hold_key && event.key.is_some());
        match (was_overtaken, action) {
            (false, _) => Ok(action),
            (true, Action::Upsert | Action::Update { .. }) if self.settings.version.is_some() => {
                Ok(action)
            }
            (true, Action::Upsert) => Ok(Action::Insert { if_exists: Fallback::RejectEvent }),
            (true, _) => Err(OVERTAKEN.into()),
        }
    }
}

const NO_ROW: &str = "The record's value is no JSON object, so it has no fields to mirror. Check \
    `encoding` and `format` in the topic's settings.";
const NAMELESS_FIELD: &str =
    "The record has a field with an empty name. Name it in `rename`, or in `exclude`.";
const TOMBSTONE_WITHOUT_KEY: &str = "A tombstone names its row by its record key, but it has none, \
    or `key_from` is \"fields\". Delete the row yourself, and discard this event.";
const TRUNCATE_NOT_ALLOWED: &str = "The source table was truncated, and the mirror has kept its \
    rows. Set `allow_truncate = true` for the group and retry this event, or discard it.";
const OVERTAKEN: &str = "Later records were not held behind this one, so it could undo a newer \
    state of its row. Correct the row yourself, and discard this event.";

/// Returns the column and the JSON of the field that the setting `version` names.
fn version<'r>(
    field: &str,
    row: &'r Object,
    settings: &'r GroupSettings,
) -> Result<(&'r str, &'r str), Message> {
    let found = row.members().rev().find_map(|(name, json)| {
        let column = settings.column_of(name)?;
        (same_name(name, field) || same_name(column, field)).then_some((column, json))
    });
    found.filter(|(_, json)| *json != "null").ok_or_else(|| {
        message!("The record has no value for `{field}`. Check the group's setting `version`.")
    })
}

/// Reads a field's JSON as far as that is possible without its column.
fn value(json: &str) -> Value {
    match json {
        "null" => Value::Null,
        "true" | "false" => Value::Boolean(json == "true"),
        _ if let Some(text) = json::string(json) => Value::Text(text.into()),
        _ => json.parse().map_or_else(|_| Value::Json(json.into()), Value::Integer),
    }
}

/// Reads a record key that has no fields. Without a schema it is text, in JSON's quotes or not.
fn bare_key(key: &[u8], is_json: bool) -> Value {
    match str::from_utf8(key) {
        Ok(json) if is_json => value(json),
        Ok(text) if !text.contains('\0') => {
            Value::Text(json::string(text).unwrap_or(text.into()).into())
        }
        _ => Value::Bytes(key.into()),
    }
}
