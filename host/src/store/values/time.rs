//! Converts dates and times. The arithmetic is civil, because `jiff::Timestamp` ends a day before
//! 9999-12-31T23:59:59Z, which many schemas use for "never".

use jiff::{
    SignedDuration,
    civil::{self, DateTime, Time},
    fmt::temporal::Pieces,
};

use super::{Converted, Input, Rounding};
use crate::model::{Message, Micros, YEARS_1_TO_9999, iso8601, message};

const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);

pub(super) fn date(input: Input<'_>) -> Converted<'_> {
    let (moment, _) = moment(without_utc_mark(input), "a date. Write it as 2026-01-31")?;
    if moment.time() != Time::midnight() {
        return Err(message!(
            "{} (UTC) has a time of day, which a date would lose. Pass the date alone, as text \
             such as {}.",
            Message::value(moment),
            Message::value(moment.date())
        ));
    }
    Ok(moment.date().to_string().into())
}

pub(super) fn time_of_day(input: Input<'_>, precision: u8, rounding: Rounding) -> Converted<'_> {
    let time =
        spelling(without_utc_mark(input)).and_then(|text| clock(&iso8601::time_of_day(text)));
    let time = time.ok_or_else(|| {
        input.is_not("a time of day. Write it as 09:30:00, with no date, offset or leap second")
    })?;
    Ok(format!("{:.6}", cut(time, precision, rounding)?).into())
}

/// Converts a `timetz`, which must have an offset. Otherwise the database would take the session's
/// offset, or today's offset of a named zone.
pub(super) fn with_zone(text: &str, precision: u8, rounding: Rounding) -> Converted<'_> {
    let respelled = iso8601::time_of_day(text);
    let parts = respelled.find(['+', '-', 'Z', 'z']).and_then(|at| {
        // The parser reads an offset only as part of a whole timestamp.
        let stamp = format!("1970-01-01T00:00{}", &respelled[at..]);
        Some((clock(&respelled[..at])?, Pieces::parse(&stamp).ok()?.to_numeric_offset()?))
    });
    let (time, offset) = parts.ok_or_else(|| {
        Input::Text(text).is_not("a time of day with an offset. Write it as 09:30:00+09:00")
    })?;
    Ok(format!("{:.6}{offset}", cut(time, precision, rounding)?).into())
}

pub(super) fn timestamp(
    input: Input<'_>,
    precision: u8,
    zoned: bool,
    rounding: Rounding,
) -> Converted<'_> {
    let (moment, has_offset) =
        moment(input, "a timestamp. Pass a time value, or text such as 2026-01-31T09:30:00Z")?;
    if zoned && !has_offset {
        return Err(input.is_not("one instant, as it has no offset. Add one, such as Z or +09:00"));
    }
    let moment = moment.date().to_datetime(cut(moment.time(), precision, rounding)?);
    Ok(format!("{moment:.6}{}", if zoned { "Z" } else { "" }).into())
}

/// Returns the instant that the canonical text of a `timestamptz` names.
pub(super) fn instant(canonical: &str) -> Option<Micros> {
    let moment: DateTime = canonical.strip_suffix('Z')?.parse().ok()?;
    moment.duration_since(EPOCH).as_micros().try_into().ok()
}

/// Reads the spelling that most records have, such as `2026-01-31T09:30:00.123Z`, in one step. It
/// leaves any other to [`timestamp`], and so it does a leap second or a digit that would be cut.
pub(super) fn usual_instant(text: &str) -> Option<Micros> {
    let is_usual_end = |rest: &[u8]| match rest {
        [b'.', digits @ .., b'Z'] => digits.len() <= 6 && digits.iter().all(u8::is_ascii_digit),
        _ => rest == b"Z",
    };
    let is_usual = matches!(
        text.as_bytes(),
        [_, _, _, _, b'-', _, _, b'-', _, _, b'T', _, _, b':', _, _, b':', b'0'..=b'5', _, rest @ ..]
            if is_usual_end(rest)
    );
    is_usual.then(|| instant(text))?.filter(|micros| YEARS_1_TO_9999.contains(micros))
}

/// Returns the date and time, and whether the input had an offset, in which case they are in UTC.
fn moment(input: Input<'_>, wanted: &str) -> Result<(DateTime, bool), Message> {
    let (moment, has_offset) = match input {
        Input::Time(micros) => (EPOCH.checked_add(SignedDuration::from_micros(micros)), true),
        _ => {
            let text =
                &*iso8601::date_and_time(spelling(input).ok_or_else(|| input.is_not(wanted))?);
            let pieces = Pieces::parse(text).map_err(|_| input.is_not(wanted))?;
            let offset = pieces.to_numeric_offset();
            if offset.is_none() && pieces.time_zone_annotation().is_some() {
                return Err(input.is_not(wanted));
            }
            let time = pieces.time().unwrap_or(Time::midnight());
            if is_leap_second(text, time, |text| Pieces::parse(text).ok()?.time()) {
                return Err(input.is_not("storable, as it is a leap second. Use second 59"));
            }
            let ahead = SignedDuration::from_secs(offset.map_or(0, |by| by.seconds().into()));
            (pieces.date().to_datetime(time).checked_sub(ahead), offset.is_some())
        }
    };
    match moment {
        Ok(moment) if moment.year() >= 1 => Ok((moment, has_offset)),
        _ => Err(input.is_not("within the years 1 to 9999. Check its unit and its year")),
    }
}

/// Drops the `Z` with which Debezium's `isostring` ends a date or a time of day.
fn without_utc_mark(input: Input<'_>) -> Input<'_> {
    match input {
        Input::Text(text) if !text.contains('T') => {
            Input::Text(text.strip_suffix('Z').unwrap_or(text))
        }
        _ => input,
    }
}

/// Returns the input if it is text, or the JSON array in which Jackson writes a date or a time.
fn spelling(input: Input<'_>) -> Option<&str> {
    match input {
        Input::Text(text) => Some(text),
        Input::Json(json) if json.starts_with('[') => Some(json),
        _ => None,
    }
}

/// Parses a bare time of day. The library would also take a date or an offset, and drop it.
fn clock(text: &str) -> Option<Time> {
    let is_clock =
        text.contains(':') && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b':' | b'.'));
    let parse = |text: &str| text.parse::<Time>().ok();
    parse(text).filter(|time| is_clock && !is_leap_second(text, *time, parse))
}

/// Whether the text names second 60, which the parser reads as 59. Only then does replacing a "60"
/// with "00" change the second that it finds.
fn is_leap_second(text: &str, time: Time, parse: impl Fn(&str) -> Option<Time>) -> bool {
    time.second() == 59
        && text.match_indices("60").any(|(at, _)| {
            let respelled = format!("{}00{}", &text[..at], &text[at + 2..]);
            parse(&respelled).is_some_and(|time| time.second() == 0)
        })
}

/// Drops the digits that the column does not keep. The database would round them, which can move
/// the last moment of a day into the next.
fn cut(time: Time, precision: u8, rounding: Rounding) -> Result<Time, Message> {
    let digits = precision.min(6);
    match time.subsec_nanosecond() % 10_i32.pow(9 - u32::from(digits)) {
        0 => Ok(time),
        _ if rounding == Rounding::Refused => Err(inexact_key(Message::value(time), digits)),
        lost => Ok(time - SignedDuration::from_nanos(lost.into())),
    }
}

pub(super) fn inexact_key(time: Message, digits: u8) -> Message {
    message!(
        "{} would be rounded, as the column keeps {digits} digits of a second, and a key must be \
         exact. Round it in the handler.",
        time
    )
}

#[test]
fn usual_instant_agrees_with_the_plain_path() {
    let plain = |text| instant(&timestamp(Input::Text(text), 6, true, Rounding::Refused).ok()?);
    for text in ["2026-01-31T09:30:00Z", "0001-01-01T00:00:00.1Z", "9999-12-31T23:59:59.999999Z"] {
        assert_eq!(usual_instant(text), Some(plain(text).unwrap()), "{text}");
    }
    for text in [
        "2016-12-31T23:59:60Z",
        "2026-01-31T09:30:00.1234567Z",
        "0000-12-31T00:00:00Z",
        "2026-02-30T09:30:00Z",
        "2026-01-31T09:30:00.1+09Z",
        "2026-01-31T09:30:00",
    ] {
        assert_eq!((usual_instant(text), plain(text)), (None, None), "{text}");
    }
}
