//! The type of a column that the mirror adds: the one that the record's schema gives, or else one that
//! holds any value like the field's. PostgreSQL and SQLite both accept these spellings.

use crate::{
    model::{Purpose, Value, ValueType, Write, text::same_name},
    settings::GroupSettings,
};

/// The type of a new column.
#[derive(Clone)]
pub(super) struct ColumnType {
    value_type: ValueType,
    /// Whether a schema gives it.
    pub is_declared: bool,
}

impl ColumnType {
    /// The type of a column that marks rows as deleted.
    pub const MARK: Self =
        Self { value_type: ValueType::Timestamp { zoned: true }, is_declared: false };

    /// Returns the type for one of a write's fields. A null without a schema has none.
    pub fn of(write: &Write, index: usize, is_key: bool, settings: &GroupSettings) -> Option<Self> {
        let (part, mirrored) = (&write.form.parts[index], write.form.mirrored.as_ref()?);
        let whole =
            if part.purpose == Purpose::Key { &mirrored.key_type } else { &mirrored.row_type };
        let declared = match whole.as_deref() {
            Some(ValueType::Record(fields)) => {
                let has = |name: &str| fields.iter().any(|field| field.0 == name);
                let is_part = |name: &str| settings.renamed(name, has) == Some(&*part.column);
                fields.iter().find(|(name, _)| is_part(name)).map(|(_, it)| &**it)
            }
            whole => whole.filter(|it| part.column.is_empty() && **it != ValueType::Json),
        };
        if let Some(declared) = declared {
            return Some(Self { value_type: declared.clone(), is_declared: true });
        }
        let is_version = write.form.conditions().any(|(name, _)| same_name(name, &part.column));
        let value_type = match &write.values[index] {
            Value::Null => return None,
            Value::Boolean(_) => ValueType::Boolean,
            Value::Bytes(_) => ValueType::Bytes,
            // Another record's number may have a fraction, unless it is a key.
            Value::Integer(_) if is_key => ValueType::Integer { bits: 64 },
            // As text, numbers and times would be in the wrong order.
            Value::Text(text) if is_version && text.parse::<serde_json::Number>().is_ok() => {
                ValueType::Decimal { limits: None }
            }
            Value::Text(text) if is_version && text.parse::<jiff::Timestamp>().is_ok() => {
                ValueType::Timestamp { zoned: true }
            }
            Value::Text(_) | Value::Time(_) => ValueType::Text,
            Value::Json(json) if json.starts_with(['{', '[', '"']) => ValueType::Json,
            Value::Integer(_) | Value::Float(_) | Value::Json(_) => {
                ValueType::Decimal { limits: None }
            }
        };
        Some(Self { value_type, is_declared: false })
    }

    /// Returns a type for the values of both. Of two schemas, the later one is taken to be wider.
    pub fn wider(earlier: Option<Self>, later: Option<Self>) -> Option<Self> {
        use ValueType::{Decimal, Integer, Json, Text};
        let (Some(earlier), Some(later)) = (&earlier, &later) else { return earlier.or(later) };
        let value_type = match (&earlier.value_type, &later.value_type) {
            (one, other) if later.is_declared || one == other => return Some(later.clone()),
            _ if earlier.is_declared => return Some(earlier.clone()),
            (Integer { .. } | Decimal { .. }, Integer { .. } | Decimal { .. }) => {
                Decimal { limits: None }
            }
            (Json, _) | (_, Json) => Json,
            _ => Text,
        };
        Some(Self { value_type, is_declared: false })
    }

    pub fn sql(&self) -> String {
        match &self.value_type {
            ValueType::Decimal { limits: Some((precision @ 1..=1_000, scale)) }
                if (0..=*precision as i16).contains(scale) =>
            {
                format!("numeric({precision},{scale})")
            }
            ValueType::Array(element) if name(element) != "jsonb" => format!("{}[]", name(element)),
            other => name(other).into(),
        }
    }
}

fn name(value_type: &ValueType) -> &'static str {
    match value_type {
        ValueType::Boolean => "boolean",
        ValueType::Integer { bits: ..=16 } => "smallint",
        ValueType::Integer { bits: ..=32 } => "integer",
        ValueType::Integer { .. } => "bigint",
        ValueType::Float { bits: ..=32 } => "real",
        ValueType::Float { .. } => "double precision",
        ValueType::Decimal { .. } => "numeric",
        ValueType::Text => "text",
        ValueType::Bytes => "bytea",
        ValueType::Uuid => "uuid",
        ValueType::Date => "date",
        ValueType::Time { zoned: false } => "time",
        ValueType::Time { zoned: true } => "timetz",
        ValueType::Timestamp { zoned: false } => "timestamp",
        ValueType::Timestamp { zoned: true } => "timestamptz",
        ValueType::Interval => "interval",
        ValueType::Named { raw, .. } => name(raw),
        ValueType::Array(_) | ValueType::Record(_) | ValueType::Json => "jsonb",
    }
}
