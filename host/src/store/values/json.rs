//! Converts a handler's JSON, either to a document or to the scalar or array that it holds.

use std::{borrow::Cow, collections::BTreeMap};

use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::{Converted, Input, Kind, Rounding, array_literal, canonical, push_element};
use crate::model::{Message, message};

/// The deepest nesting of JSON. PostgreSQL parses it by recursion, and SQLite has this limit.
const MAX_DEPTH: usize = 1_000;
/// The most dimensions of an array, which is PostgreSQL's own limit.
const MAX_DIMENSIONS: usize = 6;
/// The largest value with its exponents written out. The database stores `1e999` in a few bytes but
/// expands it for readers, and a value that grew past a gigabyte could never be read or dumped.
const MAX_WRITTEN_OUT_MIB: usize = 64;
/// A size up to which no document can grow that far, as `jsonb` takes no exponent past 131,071.
const ALWAYS_FITS_BYTES: usize = 4_000;

pub(super) fn validate(text: &str) -> Result<(), Message> {
    serde_json::from_str::<IgnoredAny>(text).map_err(|error| {
        message!(
            "{} is not valid JSON ({}). Make it with a JSON encoder.",
            Message::quoted(text),
            Message::value(&error)
        )
    })?;
    if text.len() > 2 * MAX_DEPTH && depth(text, b"[{", b"]}") > MAX_DEPTH {
        return Err(message!("the JSON is nested more than {MAX_DEPTH} deep. Store it as bytes."));
    }
    Ok(())
}

/// Returns the bytes of valid JSON that are in no string, each with its index.
fn outside_strings(valid: &str) -> impl Iterator<Item = (usize, u8)> {
    let (mut in_string, mut escaped) = (false, false);
    valid.bytes().enumerate().filter(move |&(_, byte)| {
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        !in_string
    })
}

/// Returns how deep the objects in valid JSON are nested.
pub fn object_depth(valid: &str) -> usize {
    depth(valid, b"{", b"}")
}

/// Returns the array of the names that a merge patch removes at its top level, if it is an object.
pub fn removed_names(patch: &str) -> Option<String> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(patch).ok()?;
    // No text can hold a NUL, and `jsonb` refuses the patch that has one.
    let removed = members.iter().filter(|(name, it)| it.get() == "null" && !name.contains('\0'));
    Some(array_literal(removed.map(|(name, _)| Some(name.as_str()))))
}

fn depth(valid: &str, opening: &[u8], closing: &[u8]) -> usize {
    let depths = outside_strings(valid).scan(0, |depth, (_, byte)| {
        *depth += usize::from(opening.contains(&byte));
        *depth -= usize::from(closing.contains(&byte));
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}

/// Estimates how many bytes the exponents in valid JSON add when its numbers are written out.
fn growth(valid: &str) -> usize {
    // The `e` of `true` and `false` has no digits after it.
    let exponents = outside_strings(valid).filter(|(_, byte)| matches!(byte, b'e' | b'E'));
    let exponents = exponents.map(|(at, _)| {
        let digits = valid[at + 1..].trim_start_matches(['+', '-']).bytes();
        digits.take_while(u8::is_ascii_digit).fold(0, |exponent: usize, digit| {
            exponent.saturating_mul(10).saturating_add((digit - b'0').into())
        })
    });
    exponents.fold(0, usize::saturating_add)
}

fn check_size(bytes: usize, growth: usize) -> Result<(), Message> {
    if bytes.saturating_add(growth) <= MAX_WRITTEN_OUT_MIB << 20 {
        return Ok(());
    }
    Err(message!(
        "the value is over {MAX_WRITTEN_OUT_MIB} MiB with its numbers written out. Write a row per \
         element, or use a text column."
    ))
}

pub(super) fn document(input: Input<'_>) -> Converted<'_> {
    match input {
        Input::Json(text) if text.len() <= ALWAYS_FITS_BYTES => Ok(text.into()),
        Input::Json(text) => check_size(text.len(), growth(text)).map(|()| text.into()),
        Input::Boolean(_) | Input::Integer(_) | Input::Float(_) => super::text(input, None),
        // `"5"` could mean the string or the number.
        _ => Err(input.is_not("a json value. Encode it as JSON, and pass it as json")),
    }
}

/// How the text of a JSON string is converted for a column.
pub(super) type TextConverter = for<'a> fn(&'a str, &Kind, Rounding) -> Converted<'a>;

/// Converts the value inside valid, trimmed JSON, for a column that does not hold the JSON itself.
pub(super) fn unwrap<'a>(
    json: &'a str,
    kind: &Kind,
    rounding: Rounding,
    of_text: TextConverter,
) -> Result<Option<Cow<'a, str>>, Message> {
    let numeric = matches!(kind, Kind::Integer { .. } | Kind::Numeric { .. } | Kind::Float { .. });
    let convert = |input| canonical(input, kind, rounding);
    let converted = match (json.as_bytes()[0], kind) {
        (b'n', _) => return Ok(None),
        (_, Kind::Json) => Ok(json.into()),
        (b'[', Kind::Array(element)) => {
            let mut array = Array { element, rounding, of_text, literal: String::new(), growth: 0 };
            array.push(json, 1)?;
            Ok(array.literal.into())
        }
        (b'"', _) => {
            let text: String = serde_json::from_str(json)
                .map_err(|_| Input::Json(json).is_not("Unicode. Pair its surrogates"))?;
            of_text(&text, kind, rounding).map(|text| text.into_owned().into())
        }
        (b't' | b'f', _) => convert(Input::Boolean(json == "true")),
        (b'-' | b'0'..=b'9', _) if numeric => convert(Input::Text(json)),
        (_, Kind::Bytes) => Err(Input::Json(json).is_not("binary. Pass a string")),
        _ => convert(Input::Json(json)),
    };
    converted.map(Some)
}

/// An array's literal, while it is being written.
struct Array<'a> {
    element: &'a Kind,
    rounding: Rounding,
    of_text: TextConverter,
    literal: String,
    /// The bytes that the exponents so far would add if they were written out.
    growth: usize,
}

impl Array<'_> {
    /// Appends a JSON array, and returns its length in each dimension, innermost first.
    fn push(&mut self, json: &str, dimension: usize) -> Result<Vec<usize>, Message> {
        let items: Vec<&RawValue> = serde_json::from_str(json).map_err(Message::foreign)?;
        let misshapen = || {
            message!(
                "arrays within an array must be of one length, not empty, and at most \
                 {MAX_DIMENSIONS} deep. Use a jsonb column for {}.",
                Message::quoted(json)
            )
        };
        if dimension > MAX_DIMENSIONS || (dimension > 1 && items.is_empty()) {
            return Err(misshapen());
        }
        let delimiter = if let Kind::Other(other) = self.element { other.delimiter } else { ',' };
        let mut shape = Vec::new();
        self.literal.push('{');
        for (index, item) in items.iter().map(|item| item.get()).enumerate() {
            if index > 0 {
                self.literal.push(delimiter);
            }
            let item_shape = if self.is_dimension(item) {
                self.push(item, dimension + 1)?
            } else {
                self.push_element(item)
                    .map_err(|why| message!("element {}: {}", Message::value(index + 1), why))?;
                Vec::new()
            };
            if index > 0 && item_shape != shape {
                return Err(misshapen());
            }
            shape = item_shape;
            check_size(self.literal.len(), self.growth)?;
        }
        self.literal.push('}');
        shape.push(items.len());
        Ok(shape)
    }

    /// Whether the item is an array of elements. An array of numbers may be one date or time.
    fn is_dimension(&self, item: &str) -> bool {
        let is_time = match self.element {
            Kind::Json => return false,
            Kind::Other(other) => other.syntax.is_time(),
            kind => matches!(kind, Kind::Date | Kind::Time { .. } | Kind::Timestamp { .. }),
        };
        item.strip_prefix('[').is_some_and(|inside| {
            !(is_time && inside.trim_ascii_start().starts_with(|it: char| it.is_ascii_digit()))
        })
    }

    fn push_element(&mut self, item: &str) -> Result<(), Message> {
        let element = unwrap(item, self.element, self.rounding, self.of_text)?;
        if let (Some(text), Kind::Json | Kind::Numeric { .. }) = (&element, self.element) {
            self.growth = self.growth.saturating_add(growth(text));
        }
        push_element(&mut self.literal, element.as_deref());
        Ok(())
    }
}
