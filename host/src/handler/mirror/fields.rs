//! Reads the fields of a record's key or value, under the names that the mirror's settings give them.

use smallvec::SmallVec;

use crate::{
    decode::json::{self, Object},
    model::{MAX_COLUMNS, Message, Value, message, text::same_name},
    settings::GroupSettings,
};

/// A field that is not left out.
pub(super) struct Field<'a> {
    name: &'a str,
    /// Its name after `rename`.
    pub column: &'a str,
    json: &'a str,
}

impl Field<'_> {
    pub fn value(&self) -> Value {
        value(self.json)
    }
}

/// Returns an object's fields, in their order.
pub(super) fn of<'a>(
    object: &'a Option<Object>,
    settings: &'a GroupSettings,
) -> Result<SmallVec<[Field<'a>; 16]>, Message> {
    let Some(object) = object else { return Ok(SmallVec::new()) };
    if object.members().count() > MAX_COLUMNS {
        return Err(message!("The record has over {MAX_COLUMNS} fields. Nest some in an object."));
    }
    let fields = object.members().filter_map(|(name, json)| {
        let column = settings.renamed(name, |name| object.get(name).is_some())?;
        Some(Field { name, column, json })
    });
    let fields: SmallVec<[_; 16]> = fields.collect();
    if fields.iter().any(|field| field.column.is_empty()) {
        return Err(
            "The record has a field with an empty name. Name it in `rename` or `exclude`.".into()
        );
    }
    // The store would take two such fields for one whose name is repeated.
    for field in fields.iter().filter(|field| field.column != field.name) {
        if let Some(other) =
            fields.iter().find(|it| it.column == field.column && it.name != field.name)
        {
            return Err(message!(
                "With `rename`, the fields {} and {} have one name. Give each its own.",
                Message::name(field.name),
                Message::name(other.name)
            ));
        }
    }
    Ok(fields)
}

/// Returns the field that the setting `version` names, before or after `rename`.
pub(super) fn version<'f, 'a>(
    name: &str,
    fields: &'f [Field<'a>],
) -> Result<&'f Field<'a>, Message> {
    let exact = fields.iter().rfind(|it| it.name == name);
    let alike = || fields.iter().rfind(|it| same_name(it.name, name) || same_name(it.column, name));
    exact.or_else(alike).filter(|field| field.json != "null").ok_or_else(|| {
        message!("The record has no value for `{name}`. Check the group's setting `version`.")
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
pub(super) fn bare_key(key: &[u8], is_json: bool) -> Value {
    match str::from_utf8(key) {
        Ok(json) if is_json => value(json),
        Ok(text) if !text.contains('\0') => {
            Value::Text(json::string(text).unwrap_or(text.into()).into())
        }
        _ => Value::Bytes(key.into()),
    }
}
