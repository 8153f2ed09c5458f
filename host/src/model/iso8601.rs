//! Rewrites other common spellings of dates and times (Jackson's, Ruby's, Go's) as ISO 8601.
//!
//! Text in no such spelling comes back unchanged, and the caller's parser accepts or refuses it.

use std::borrow::Cow;

/// The most digits of a second's fraction that the parser accepts.
const MAX_FRACTION_DIGITS: usize = 9;
/// Room for the longest array, with a line and an indent for each number.
const MAX_ARRAY_BYTES: usize = 1_024;

/// Rewrites a date, with or without a time of day and an offset.
pub fn date_and_time(text: &str) -> Cow<'_, str> {
    let from_array = || {
        let (numbers, None) = array(text)? else { return None };
        let ([year, month, day], time) = numbers.split_first_chunk()?;
        let date = format!("{year:04}-{month:02}-{day:02}");
        Some(if time.is_empty() { date } else { format!("{date}T{}", clock(time)?) })
    };
    from_array().map_or_else(|| respell(text), Cow::Owned)
}

/// Rewrites a time of day, with or without an offset.
pub fn time_of_day(text: &str) -> Cow<'_, str> {
    let from_array = || {
        let (numbers, offset) = array(text)?;
        Some(clock(&numbers)? + &offset.unwrap_or_default())
    };
    from_array().map_or_else(|| respell(text), Cow::Owned)
}

/// The numbers of an array as Jackson writes it, and the offset that ends an `OffsetTime`.
fn array(text: &str) -> Option<(Vec<u32>, Option<String>)> {
    if !text.starts_with('[') || text.len() > MAX_ARRAY_BYTES {
        return None;
    }
    let mut items: Vec<serde_json::Value> = serde_json::from_str(text).ok()?;
    let offset = items.pop_if(|last| last.is_string());
    let offset = offset.as_ref().and_then(|offset| offset.as_str());
    if offset.is_some_and(|offset| !offset.starts_with(['+', '-', 'Z'])) {
        return None;
    }
    let numbers = items.iter().map(|item| item.as_u64()?.try_into().ok());
    Some((numbers.collect::<Option<_>>()?, offset.map(String::from)))
}

/// Formats a time of day. Jackson leaves out the nanoseconds, then the seconds, if they are zero.
fn clock(numbers: &[u32]) -> Option<String> {
    let (hour, minute, second, nanos) = match *numbers {
        [hour, minute] => (hour, minute, 0, 0),
        [hour, minute, second] => (hour, minute, second, 0),
        [hour, minute, second, nanos @ ..1_000_000_000] => (hour, minute, second, nanos),
        _ => return None,
    };
    Some(format!("{hour:02}:{minute:02}:{second:02}.{nanos:09}"))
}

fn respell(text: &str) -> Cow<'_, str> {
    let text = if text.contains(' ') { with_offset_attached(text) } else { text.into() };
    with_short_fraction(&text).map_or(text, Cow::Owned)
}

/// Respells `… UTC` and `… +0900` as Ruby prints them, and `… +0900 KST` as Go does.
fn with_offset_attached(text: &str) -> Cow<'_, str> {
    if let Some(at) = text.find(" +").or_else(|| text.find(" -")) {
        let offset = text[at + 1..].split(' ').next().unwrap_or_default();
        return format!("{}{offset}", &text[..at]).into();
    }
    match [" UTC", " GMT", " Z"].iter().find_map(|zone| text.strip_suffix(zone)) {
        Some(local) => format!("{local}Z").into(),
        None => text.into(),
    }
}

/// Shortens a fraction of more than nine digits. The ninth digit is zero only if it and all later
/// ones were, so a caller can still tell whether cutting a key to microseconds loses anything.
fn with_short_fraction(text: &str) -> Option<String> {
    let start = text.find(['.', ','])? + 1;
    let end = start + text[start..].bytes().take_while(u8::is_ascii_digit).count();
    let ninth = start + MAX_FRACTION_DIGITS - 1;
    (end - start > MAX_FRACTION_DIGITS).then(|| {
        let lost = text[ninth..end].bytes().any(|digit| digit != b'0');
        format!("{}{}{}", &text[..ninth], u8::from(lost), &text[end..])
    })
}
