//! The mirror: a built-in handler that makes one write of each event, so that a table holds the
//! last state of each key. `docs/guides/mirror.md` describes it for users.
//!
//! Start with [`Runner::handle`]. It knows no table's columns, so its writes name the record's
//! fields, and `store/writes/fields.rs` finds their columns. `fields.rs` reads a key or a value, and
//! `table.rs` fills in a template.

mod fields;
mod table;

use smallvec::smallvec;

use super::write_builder::{FormCache, WriteBuilder};
use crate::{
    decode::json::Object,
    model::{
        Action, Comparison, Condition, Contract, Event, Fallback, Message, Mirrored, Purpose, Rule,
        Value, Writes,
    },
    settings::{GroupSettings, KeyFrom},
};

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
        // Debezium makes up the other columns of a deleted row, unless it is told to send them.
        let is_by_key = settings.key_from == KeyFrom::Record || event.change_kind == Some("delete");
        let key = event.key.as_deref().filter(|_| is_by_key);
        let key_object = key.and_then(Object::parse);
        let row = match (action, event.payload.as_deref()) {
            (Action::Truncate, _) => None,
            (Action::Delete, _) if key.is_some() => None,
            (Action::Delete, None) => return Err(TOMBSTONE_WITHOUT_KEY.into()),
            (_, payload) => Some(payload.and_then(Object::parse).ok_or(NO_ROW)?),
        };
        let (of_key, of_row) = (fields::of(&key_object, settings)?, fields::of(&row, settings)?);

        let parts = of_key.len() + of_row.len() + 2;
        let mut write = WriteBuilder::new(Contract::V0_2, table.as_bytes(), action, parts);
        write.mirrored = Some(Mirrored {
            key_type: event.key_type.clone(),
            row_type: event.payload_type.clone(),
            lacks_schema: event.change_kind.is_some() && event.payload_type.is_none(),
            evolves: settings.evolve,
        });
        let mut add = |column, purpose, value| {
            write.values.push(value);
            write.end_part(str::as_bytes(column), purpose);
        };
        if let (Some(key), None) = (key, &key_object) {
            add("", Purpose::Key, fields::bare_key(key, event.key_type.is_some()));
        }
        of_key.iter().for_each(|field| add(field.column, Purpose::Key, field.value()));
        of_row.iter().for_each(|field| add(field.column, Purpose::Value(Rule::Set), field.value()));
        if action == Action::Delete {
            add("", Purpose::Initial, Value::Time(event.occurred_at));
        } else if let (Some(name), Some(_)) = (&settings.version, &row) {
            let version = fields::version(name, &of_row)?;
            add(version.column, Purpose::Condition(NOT_OLDER), version.value());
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
const TOMBSTONE_WITHOUT_KEY: &str = "A tombstone names its row by its record key, but it has none, \
    or `key_from` is \"fields\". Delete the row yourself, and discard this event.";
const TRUNCATE_NOT_ALLOWED: &str = "The source table was truncated, and the mirror has kept its \
    rows. Set `allow_truncate = true` for the group and retry this event, or discard it.";
const OVERTAKEN: &str = "Later records were not held behind this one, so it could undo a newer \
    state of its row. Correct the row yourself, and discard this event.";
