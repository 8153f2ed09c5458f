//! Parses the time that a producer gives an event, and truncates it to the microsecond.

use jiff::{
    civil::{self, Time},
    fmt::temporal::Pieces,
    tz::{AmbiguousOffset, Offset},
};

use crate::{
    model::{Micros, YEARS_1_TO_9999, iso8601},
    settings::{TimeUnit, TopicSettings},
};

// These are the middle of a message, between the time and the name of the settings' section.
const UNREADABLE: &str = "is neither RFC 3339, such as 2026-01-31T09:30:00Z, nor an array such as \
                          [2026,1,31,9,30], nor a number since 1970. Set `time` to a place that \
                          holds one";
const NO_OFFSET: &str = "has no offset. Set `time_zone`, to \"UTC\" for example,";
const CLOCK_CHANGE: &str = "came twice or never in the topic's time zone, as its clocks changed. \
                            Have the producer add the offset, or set `time_zone` to an offset";
const NO_UNIT: &str = "could be in several units. Set `time_unit`, to \"seconds\" for example,";
const OUT_OF_RANGE: &str = "is outside the years 1 to 9999. Set the right `time_unit` or `time`";

pub(super) fn parse(text: &str, settings: &TopicSettings) -> Result<Micros, &'static str> {
    let text = text.trim();
    let micros = match text.parse::<f64>() {
        // Java writes a large double with an exponent.
        Ok(float) if text.contains(['e', 'E']) => number(&float.to_string(), settings.time_unit)?,
        Ok(_) => number(text, settings.time_unit)?,
        Err(_) => date_and_time(text, settings)?,
    };
    micros.try_into().ok().filter(|micros| YEARS_1_TO_9999.contains(micros)).ok_or(OUT_OF_RANGE)
}

fn number(text: &str, unit: Option<TimeUnit>) -> Result<i128, &'static str> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    // With no unit, the length decides: 10, 13, 16 or 19 digits are the years 2001 to 2286 in one
    // unit each, and an unlikely time in any other.
    let nanos_digits = match (unit, whole.parse::<u64>().ok().and_then(u64::checked_ilog10)) {
        (Some(TimeUnit::Seconds), _) | (None, Some(9)) => 9,
        (Some(TimeUnit::Milliseconds), _) | (None, Some(12)) => 6,
        (Some(TimeUnit::Microseconds), _) | (None, Some(15)) => 3,
        (Some(TimeUnit::Nanoseconds), _) | (None, Some(18)) => 0,
        (None, _) => return Err(NO_UNIT),
    };
    let nanos = format!("{whole}{fraction:0<nanos_digits$.nanos_digits$}");
    nanos.parse::<i128>().map(|nanos| nanos.div_euclid(1_000)).map_err(|_| OUT_OF_RANGE)
}

fn date_and_time(text: &str, settings: &TopicSettings) -> Result<i128, &'static str> {
    let text = iso8601::date_and_time(text);
    let pieces = Pieces::parse(&*text).map_err(|_| UNREADABLE)?;
    let local = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
    let offset: Offset = match pieces.to_numeric_offset() {
        Some(offset) => offset,
        None => {
            let named = pieces.to_time_zone().map_err(|_| UNREADABLE)?;
            let zone = named.as_ref().or(settings.time_zone.as_ref()).ok_or(NO_OFFSET)?;
            match zone.to_ambiguous_timestamp(local).offset() {
                AmbiguousOffset::Unambiguous { offset } => offset,
                _ => return Err(CLOCK_CHANGE),
            }
        }
    };
    let since_epoch = local.duration_since(civil::datetime(1970, 1, 1, 0, 0, 0, 0));
    Ok(since_epoch.as_nanos().div_euclid(1_000) - i128::from(offset.seconds()) * 1_000_000)
}
