//! A converted value, as it is handed to a database.

use std::borrow::Cow;

use uuid::Uuid;

use super::{Input, Kind, Rounding, canonical, convert, field::convert_field, time};
use crate::model::{Message, Micros, Value, YEARS_1_TO_9999};

/// A value that fits its column. The commonest types stay binary, which saves printing and parsing
/// them. The column's kind decides the variant, so binary cells of one column sort as their values.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cell<'a> {
    Integer(i64),
    Uuid(Uuid),
    /// The value of a `timestamptz`. The least and the greatest number stand for the infinities.
    Instant(Micros),
    /// The canonical text of a value of any other kind.
    Text(Cow<'a, str>),
}

impl<'a> Cell<'a> {
    /// Converts a value as [`convert`] does, without going through text if it fits as it is.
    pub fn of(value: &'a Value, kind: &Kind, rounding: Rounding) -> Result<Option<Self>, Message> {
        match Self::as_it_is(value, kind) {
            Some(cell) => Ok(Some(cell)),
            None => Ok(convert(value, kind, rounding)?.map(|text| Self::read(text, kind))),
        }
    }

    /// Converts the value of a record's field, as `field.rs` does.
    pub fn of_field(
        value: &'a Value,
        kind: &Kind,
        rounding: Rounding,
        lacks_schema: bool,
    ) -> Result<Option<Self>, Message> {
        match Self::as_it_is(value, kind) {
            Some(cell) => Ok(Some(cell)),
            None => Ok(convert_field(value, kind, rounding, lacks_schema)?
                .map(|text| Self::read(text, kind))),
        }
    }

    fn as_it_is(value: &Value, kind: &Kind) -> Option<Self> {
        match (value, kind) {
            (&Value::Integer(integer), Kind::Integer { bits })
                if matches!(integer >> (bits - 1), 0 | -1) =>
            {
                Some(Self::Integer(integer))
            }
            (&Value::Time(micros), Kind::Timestamp { precision: 6.., zoned: true })
                if YEARS_1_TO_9999.contains(&micros) =>
            {
                Some(Self::Instant(micros))
            }
            (Value::Text(text), Kind::Timestamp { precision: 6.., zoned: true }) => {
                time::usual_instant(text).map(Self::Instant)
            }
            (Value::Text(text), Kind::Uuid) => Uuid::try_parse(text).ok().map(Self::Uuid),
            _ => None,
        }
    }

    fn read(canonical: Cow<'a, str>, kind: &Kind) -> Self {
        let cell = match kind {
            Kind::Integer { .. } => canonical.parse().ok().map(Self::Integer),
            Kind::Uuid => canonical.parse().ok().map(Self::Uuid),
            Kind::Timestamp { zoned: true, .. } => match &*canonical {
                "infinity" => Some(Self::Instant(Micros::MAX)),
                "-infinity" => Some(Self::Instant(Micros::MIN)),
                finite => time::instant(finite).map(Self::Instant),
            },
            _ => Some(Self::Text(canonical)),
        };
        cell.expect("the text is canonical")
    }

    /// Takes the text in which the database has given one of its own values.
    pub fn of_stored(text: &'a str, kind: &Kind) -> Result<Self, Message> {
        if !matches!(kind, Kind::Integer { .. } | Kind::Uuid | Kind::Timestamp { zoned: true, .. })
        {
            return Ok(Self::Text(text.into()));
        }
        let canonical = canonical(Input::Text(text), kind, Rounding::Refused)?;
        Ok(Self::read(canonical, kind))
    }

    /// Returns the canonical text.
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Integer(integer) => integer.to_string().into(),
            Self::Uuid(uuid) => uuid.to_string().into(),
            Self::Instant(Micros::MAX) => "infinity".into(),
            Self::Instant(Micros::MIN) => "-infinity".into(),
            Self::Instant(micros) => {
                time::timestamp(Input::Time(*micros), 6, true, Rounding::Refused)
                    .expect("it is within the range")
            }
            Self::Text(text) => Cow::Borrowed(text),
        }
    }

    pub fn borrowed(&self) -> Cell<'_> {
        match self {
            Self::Text(text) => Cell::Text(Cow::Borrowed(text)),
            other => other.clone(),
        }
    }
}
