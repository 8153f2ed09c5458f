//! Converts the value of a record's field, for the mirror. A handler chooses a value that suits its
//! column, but JSON has only text for bytes, infinities and documents, so the column decides.

use std::borrow::Cow;

use base64::{
    Engine,
    alphabet::STANDARD,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};

use super::{Converted, Input, Kind, Rounding, canonical, convert, json};
use crate::model::{Message, Value};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Returns the canonical text of a field's value, or `None` for null. `lacks_schema` says that the
/// field comes from a change event without a schema.
pub(super) fn convert_field<'a>(
    value: &'a Value,
    kind: &Kind,
    rounding: Rounding,
    lacks_schema: bool,
) -> Result<Option<Cow<'a, str>>, Message> {
    match (value, kind) {
        // Debezium sends a JSON column as a string that holds the document.
        (Value::Text(text), Kind::Json) if lacks_schema => {
            json::validate(text).and_then(|()| json::document(Input::Json(text))).map(Some)
        }
        (Value::Text(text), _) => of_text(text, kind, rounding).map(Some),
        (Value::Integer(number @ 0..=1), Kind::Boolean) => {
            canonical(Input::Boolean(*number == 1), kind, rounding).map(Some)
        }
        (Value::Json(json), _) if *kind != Kind::Json => {
            json::validate(json).and_then(|()| json::unwrap(json, kind, rounding, of_text))
        }
        _ => convert(value, kind, rounding),
    }
}

fn of_text<'a>(text: &'a str, kind: &Kind, rounding: Rounding) -> Converted<'a> {
    match (kind, text) {
        (Kind::Json, _) => Ok(serde_json::Value::from(text).to_string().into()),
        (Kind::Bytes, _) => {
            let bytes = BASE64.decode(text).map_err(|_| {
                Input::Text(text).is_not("base64. Have it sent so, or use a text column")
            })?;
            Ok(canonical(Input::Bytes(&bytes), kind, rounding)?.into_owned().into())
        }
        (Kind::Float { .. }, "NaN" | "Infinity" | "-Infinity")
        | (Kind::Date | Kind::Timestamp { .. }, "infinity" | "-infinity")
        | (Kind::Time { .. }, "24:00:00") => Ok(text.into()),
        _ => canonical(Input::Text(text), kind, rounding),
    }
}
