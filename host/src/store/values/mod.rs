//! Strict conversion of a handler's values: a [`Value`] and a column's [`Kind`] go in, and a
//! [`Cell`] or the reason for refusing the value comes out. Start at [`convert`].
//!
//! A database silently rounds, truncates and reads keywords such as `now`, depending on the
//! session's settings. So it only gets **canonical text**, a spelling that it reads in one way.
//! Times and floats are brought to their column's precision here, and any other value that the
//! column would change is refused.

mod cell;
mod field;
mod json;
mod number;
mod other;
#[cfg(test)]
mod properties;
mod rules;
#[cfg(test)]
mod tests;
mod time;

use std::borrow::Cow;

use uuid::Uuid;

pub use cell::Cell;
pub use json::{object_depth, removed_names};
pub use other::{Interval, Operators, OtherType, Syntax};
pub use rules::{refusal_of_kind, refusal_of_value, union};

use crate::model::{Message, Micros, Value, message};

/// What a column holds, with any domain resolved to its base type.
#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Boolean,
    Integer {
        bits: u8,
    },
    Numeric {
        /// The precision and the scale. The scale may be negative, or larger than the precision.
        limits: Option<(u16, i16)>,
    },
    Float {
        bits: u8,
    },
    Text {
        max_chars: Option<usize>,
        /// Whether it is a `char(n)`, in which trailing spaces mean nothing.
        padded: bool,
    },
    Uuid,
    Bytes,
    Json,
    Date,
    Time {
        precision: u8,
    },
    Timestamp {
        precision: u8,
        zoned: bool,
    },
    /// An enum or a network address: text that the database checks itself.
    Label,
    Array(Box<Kind>),
    Other(Box<OtherType>),
}

/// Whether a time may be cut to its column's precision, and a number become the nearest float.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    Allowed,
    /// Used for keys, because rounding could make two keys name one row.
    Refused,
}

/// A value that is not null: a handler's own, or one read out of its JSON.
#[derive(Clone, Copy)]
enum Input<'a> {
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
    /// JSON that has been validated.
    Json(&'a str),
    Time(Micros),
}

/// Canonical text, or the reason why the value is refused.
type Converted<'a> = Result<Cow<'a, str>, Message>;

/// Returns the canonical text of a value, or `None` for null. The error says what would be lost,
/// and the caller adds the table and the column.
pub fn convert<'a>(
    value: &'a Value,
    kind: &Kind,
    rounding: Rounding,
) -> Result<Option<Cow<'a, str>>, Message> {
    let input = match value {
        Value::Null => return Ok(None),
        Value::Json(text) => {
            json::validate(text)?;
            return match kind {
                Kind::Json | Kind::Text { .. } | Kind::Bytes => {
                    canonical(Input::Json(text), kind, rounding).map(Some)
                }
                _ => json::unwrap(text.trim_ascii(), kind, rounding, |text, kind, rounding| {
                    canonical(Input::Text(text), kind, rounding)
                }),
            };
        }
        Value::Float(float) if !float.is_finite() => {
            return Err(message!(
                "{} is not a finite number. Write null if there is none.",
                Message::value(float)
            ));
        }
        Value::Boolean(boolean) => Input::Boolean(*boolean),
        Value::Integer(integer) => Input::Integer(*integer),
        Value::Float(float) => Input::Float(*float),
        Value::Text(text) => Input::Text(text),
        Value::Bytes(bytes) => Input::Bytes(bytes),
        Value::Time(micros) => Input::Time(*micros),
    };
    canonical(input, kind, rounding).map(Some)
}

/// Returns a text that is the same for two canonical texts exactly when the database calls them
/// equal. That does not hold for JSON, labels, arrays and other types, which only it can compare.
pub fn identity<'a>(canonical: &'a str, kind: &Kind) -> Cow<'a, str> {
    Cow::Borrowed(match kind {
        Kind::Numeric { .. } => return number::identity(canonical),
        Kind::Float { .. } if canonical == "-0" => "0",
        Kind::Text { padded: true, .. } => canonical.trim_end_matches(' '),
        _ => canonical,
    })
}

/// Joins canonical texts into that of an array, such as `{"a","b",NULL}`.
pub fn array_literal<'a>(items: impl IntoIterator<Item = Option<&'a str>>) -> String {
    let mut literal = String::from("{");
    for item in items {
        if literal.len() > 1 {
            literal.push(',');
        }
        push_element(&mut literal, item);
    }
    literal.push('}');
    literal
}

fn push_element(literal: &mut String, element: Option<&str>) {
    let Some(mut rest) = element else { return literal.push_str("NULL") };
    literal.push('"');
    while let Some(at) = rest.bytes().position(|byte| matches!(byte, b'"' | b'\\')) {
        literal.push_str(&rest[..at]);
        literal.push('\\');
        literal.push_str(&rest[at..=at]);
        rest = &rest[at + 1..];
    }
    literal.push_str(rest);
    literal.push('"');
}

fn canonical<'a>(input: Input<'a>, kind: &Kind, rounding: Rounding) -> Converted<'a> {
    match *kind {
        Kind::Boolean => boolean(input),
        Kind::Integer { bits } => number::integer(input, bits),
        Kind::Numeric { limits } => number::numeric(input, limits),
        Kind::Float { bits } => number::float(input, bits, rounding),
        Kind::Text { max_chars, .. } => text(input, max_chars),
        Kind::Label => text(input, None),
        Kind::Uuid => uuid(input),
        Kind::Bytes => bytes(input),
        Kind::Json => json::document(input),
        Kind::Date => time::date(input),
        Kind::Time { precision } => time::time_of_day(input, precision, rounding),
        Kind::Timestamp { precision, zoned } => time::timestamp(input, precision, zoned, rounding),
        Kind::Array(ref element) => match (&**element, input) {
            (Kind::Other(other), Input::Text(text)) => other.array(text, rounding),
            _ => Err(input.is_not("an array. Pass a json value, such as [1, 2]")),
        },
        Kind::Other(ref other) => other.syntax.convert(input, rounding),
    }
}

fn boolean(input: Input<'_>) -> Converted<'_> {
    match input {
        Input::Boolean(true) => Ok("true".into()),
        Input::Boolean(false) => Ok("false".into()),
        Input::Text(text) if text.eq_ignore_ascii_case("true") => Ok("true".into()),
        Input::Text(text) if text.eq_ignore_ascii_case("false") => Ok("false".into()),
        _ => Err(input.is_not("a boolean. Pass true or false")),
    }
}

fn text(input: Input<'_>, max_chars: Option<usize>) -> Converted<'_> {
    let text = match input {
        Input::Text(text) | Input::Json(text) => text.into(),
        Input::Bytes(bytes) => str::from_utf8(bytes)
            .map_err(|_| input.is_not("UTF-8 text. Use a bytea column"))?
            .into(),
        Input::Boolean(_) => boolean(input)?,
        Input::Integer(integer) => integer.to_string().into(),
        Input::Float(float) => float.to_string().into(),
        Input::Time(_) => time::timestamp(input, 6, true, Rounding::Refused)?,
    };
    if text.contains('\0') {
        return Err(message!(
            "{} holds a NUL character, which text cannot store. Remove it, or use a bytea column.",
            Message::quoted(&text)
        ));
    }
    match max_chars {
        Some(max) if text.len() > max && text.chars().count() > max => Err(message!(
            "{} has {} characters, and the column holds {max}. Shorten it, or widen the column.",
            Message::quoted(&text),
            Message::value(text.chars().count())
        )),
        _ => Ok(text),
    }
}

fn uuid(input: Input<'_>) -> Converted<'_> {
    let parsed = match input {
        Input::Text(text) => Uuid::try_parse(text).ok(),
        Input::Bytes(bytes) => {
            Uuid::from_slice(bytes).or_else(|_| Uuid::try_parse_ascii(bytes)).ok()
        }
        _ => None,
    };
    let parsed = parsed.ok_or_else(|| input.is_not("a UUID. Pass one, or use a text column"))?;
    let mut buffer = Uuid::encode_buffer();
    let spelled = &*parsed.hyphenated().encode_lower(&mut buffer);
    Ok(match input {
        Input::Text(text) if text == spelled => text.into(),
        _ => spelled.to_owned().into(),
    })
}

fn bytes(input: Input<'_>) -> Converted<'_> {
    let bytes = match input {
        Input::Bytes(bytes) => bytes,
        Input::Text(text) | Input::Json(text) => text.as_bytes(),
        _ => return Err(input.is_not("binary. Pass bytes")),
    };
    Ok(format!("\\x{}", hex::encode(bytes)).into())
}

impl Input<'_> {
    /// Returns the error for a value that cannot be read as `wanted`, which ends with the fix.
    fn is_not(self, wanted: &str) -> Message {
        let this = match self {
            Self::Boolean(boolean) => message!("the boolean {}", Message::value(boolean)),
            Self::Integer(integer) => message!("the integer {}", Message::value(integer)),
            Self::Float(float) => message!("the float {}", Message::value(format!("{float:?}"))),
            Self::Text(text) => message!("the text {}", Message::quoted(text)),
            Self::Bytes(bytes) => message!("a value of {} bytes", Message::value(bytes.len())),
            Self::Json(text) => message!("the JSON {}", Message::quoted(text)),
            Self::Time(_) => "a time value".into(),
        };
        message!("{} is not {wanted}.", this)
    }
}
