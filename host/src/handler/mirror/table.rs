//! Finds the table to which the mirror writes an event.

use std::borrow::Cow;

use crate::{
    model::{Event, Message, message, text::is_sql_name},
    settings::{GroupSettings, PLACEHOLDERS},
};

/// Fills in the group's template. A dot in a value becomes `_`, so that no record picks a schema
/// unless the template asks for that.
pub(super) fn of<'a>(event: &Event, settings: &'a GroupSettings) -> Result<Cow<'a, str>, Message> {
    let mut rest = settings.mirror.as_deref().unwrap_or_default();
    let mut table = String::new();
    while let Some(at) = rest.find('{') {
        let found = PLACEHOLDERS.iter().find(|(name, _)| rest[at..].starts_with(name));
        let &(placeholder, attribute) = found.expect("the settings were checked");
        table += &rest[..at];
        table += &match attribute {
            None => event.topic.replace(['.', '-'], "_"),
            Some(wanted) => {
                let mut attributes = event.attributes.iter();
                let found = attributes.find(|(name, value)| name == wanted && !value.is_empty());
                found.ok_or_else(|| no_value(placeholder, wanted))?.1.replace('.', "_")
            }
        };
        rest = &rest[at + placeholder.len()..];
    }
    let table = if table.is_empty() { Cow::Borrowed(rest) } else { Cow::Owned(table + rest) };
    match &settings.tables {
        _ if table.splitn(2, '.').any(|part| !is_sql_name(part)) => Err(message!(
            "The record is for the table {}, but a name has at most 63 bytes and no NUL. Change \
             `mirror`.",
            Message::name(&table)
        )),
        Some(granted) if !granted.iter().any(|name| *name == table) => Err(message!(
            "The record is for the table {}, which is not granted. Add it to the group's `tables`.",
            Message::name(&table)
        )),
        _ => Ok(table),
    }
}

fn no_value(placeholder: &str, attribute: &str) -> Message {
    message!(
        "The record has no `{attribute}` for the {placeholder} in `mirror`. Set `format = \
         \"debezium\"` for its topic, or change the template."
    )
}
