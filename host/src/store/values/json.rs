//! JSON as a document, and as the form of an array.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::{Converted, Input, Kind, canonical, push_element};
use crate::model::excerpt;

/// PostgreSQL parses JSON by recursion, and SQLite stops at this depth too.
const MAX_DEPTH: usize = 1_000;
/// PostgreSQL's own limit.
const MAX_DIMENSIONS: usize = 6;
/// Short elements such as `1e999` grow when they are written out.
const MAX_ARRAY_MIB: usize = 64;

pub(super) fn validate(text: &str) -> Result<(), String> {
    serde_json::from_str::<IgnoredAny>(text).map_err(|error| {
        format!("{} is not valid JSON ({error}). Make it with a JSON encoder.", excerpt(text))
    })?;
    if text.len() > 2 * MAX_DEPTH && depth(text) > MAX_DEPTH {
        return Err(format!("the JSON is nested more than {MAX_DEPTH} deep. Store it as bytes."));
    }
    Ok(())
}

fn depth(valid: &str) -> usize {
    let (mut depth, mut deepest, mut in_string) = (0, 0, false);
    let mut bytes = valid.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth -= 1,
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

pub(super) fn document(input: Input<'_>) -> Converted<'_> {
    match input {
        Input::Json(text) => Ok(text.into()),
        Input::Boolean(_) | Input::Integer(_) | Input::Float(_) => super::text(input, None),
        // `"5"` could mean the string or the number.
        _ => Err(input.is_not("a json value. Encode it as JSON, and pass it as json")),
    }
}

/// Converts what valid, trimmed JSON stands for, where the column is not to hold the JSON itself.
pub(super) fn unwrap<'a>(json: &'a str, kind: &Kind) -> Result<Option<Cow<'a, str>>, String> {
    let numeric = matches!(kind, Kind::Integer { .. } | Kind::Numeric { .. } | Kind::Float { .. });
    let converted = match (json.as_bytes()[0], kind) {
        (b'n', _) => return Ok(None),
        (_, Kind::Json) => Ok(json.into()),
        (b'[', Kind::Array(element)) => {
            let mut literal = String::new();
            push_array(&mut literal, json, element, 1)?;
            Ok(literal.into())
        }
        (b'"', _) => {
            let text: String = serde_json::from_str(json)
                .map_err(|_| Input::Json(json).is_not("Unicode. Pair its surrogates"))?;
            canonical(Input::Text(&text), kind).map(|text| text.into_owned().into())
        }
        (b't' | b'f', _) => canonical(Input::Boolean(json == "true"), kind),
        (b'-' | b'0'..=b'9', _) if numeric => canonical(Input::Text(json), kind),
        (_, Kind::Bytes) => Err(Input::Json(json).is_not("binary. Pass a string")),
        _ => canonical(Input::Json(json), kind),
    };
    converted.map(Some)
}

/// Returns the array's length in each dimension, innermost first.
fn push_array(
    literal: &mut String,
    json: &str,
    kind: &Kind,
    dimension: usize,
) -> Result<Vec<usize>, String> {
    let items: Vec<&RawValue> = serde_json::from_str(json).map_err(|error| error.to_string())?;
    let misshapen = || {
        format!(
            "arrays within an array must be of one length, not empty, and at most \
             {MAX_DIMENSIONS} deep. Use a jsonb column for {}.",
            excerpt(json)
        )
    };
    if dimension > MAX_DIMENSIONS || (dimension > 1 && items.is_empty()) {
        return Err(misshapen());
    }
    let mut shape = Vec::new();
    literal.push('{');
    for (index, item) in items.iter().map(|item| item.get()).enumerate() {
        if index > 0 {
            literal.push(',');
        }
        let item_shape = if item.starts_with('[') && *kind != Kind::Json {
            push_array(literal, item, kind, dimension + 1)?
        } else {
            let element =
                unwrap(item, kind).map_err(|why| format!("element {}: {why}", index + 1))?;
            push_element(literal, element.as_deref());
            Vec::new()
        };
        if index > 0 && item_shape != shape {
            return Err(misshapen());
        }
        shape = item_shape;
        if literal.len() > MAX_ARRAY_MIB << 20 {
            return Err(format!("the array is over {MAX_ARRAY_MIB} MiB. Write a row per element."));
        }
    }
    literal.push('}');
    shape.push(items.len());
    Ok(shape)
}
