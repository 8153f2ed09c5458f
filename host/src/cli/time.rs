//! Parses the times that flags take.

use anyhow::{Context, Result};
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use crate::settings::parse_duration;

/// Parses a timestamp, a date, or an age such as `2h`.
pub fn parse_time(text: &str) -> Result<Timestamp> {
    let ago = || Timestamp::now().checked_sub(parse_duration(text.trim_end_matches(" ago"))?).ok();
    // A time without an offset is UTC, as every printed time is.
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    text.parse()
        .ok()
        .or_else(in_utc)
        .or_else(ago)
        .context("write a time such as 2026-03-02T09:00Z, a date, or an age such as 2h")
}
