use anyhow::{Context, Result};
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use crate::settings::parse_duration;

/// A time as a flag gives it.
pub fn parse_time(text: &str) -> Result<Timestamp> {
    let ago = || Timestamp::now().checked_sub(parse_duration(text.trim_end_matches(" ago"))?).ok();
    // Without an offset it is UTC, in which every time is printed.
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    text.parse()
        .ok()
        .or_else(in_utc)
        .or_else(ago)
        .context("write a time such as 2026-03-02T09:00Z, a date, or an age such as 2h")
}
