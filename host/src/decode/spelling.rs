//! Spells decimals, dates, times and durations for JSON, whichever kind of schema described them.
//!
//! A value has one spelling. Payloads are compared by their hashes, so a second one would make a
//! resent event look like a conflict. Each function appends to `out`, and adds no quotes. One that
//! returns None has found the value to be out of range.

use std::io::Write;

use jiff::{SignedDuration, civil};
use num_bigint::BigInt;

/// Enough for any of PostgreSQL's numbers. The time to print one grows with its length squared.
const MAX_DECIMAL_BYTES: usize = 64 << 10;
const NANOS_IN_SECOND: i64 = 1_000_000_000;
pub(super) const SECONDS_IN_DAY: i64 = 86_400;
/// The calendar repeats after 400 years, which have this many days.
const DAYS_IN_CYCLE: i64 = 146_097;

/// A number of seconds, and the nanoseconds that are added to it.
pub(super) type Seconds = (i64, i64);

/// Splits a count of a second's parts, so that the nanoseconds are never negative.
pub(super) fn seconds(count: i64, per_second: i64) -> Seconds {
    (count.div_euclid(per_second), count.rem_euclid(per_second) * (NANOS_IN_SECOND / per_second))
}

/// Splits a count of a second's parts, so that both halves have its sign.
pub(super) fn signed_seconds(count: i64, per_second: i64) -> Seconds {
    (count / per_second, count % per_second * (NANOS_IN_SECOND / per_second))
}

/// Writes a decimal number, given its digits as an integer in big-endian two's complement.
pub(super) fn decimal(out: &mut Vec<u8>, unscaled: &[u8], scale: impl TryInto<i16>) -> Option<()> {
    let scale: i16 = scale.try_into().ok()?;
    let is_negative = unscaled.first().is_some_and(|byte| *byte >= 0x80);
    let start = out.len() + usize::from(is_negative);
    if unscaled.len() <= size_of::<i128>() {
        let append = |number: i128, byte: &u8| (number << 8) | i128::from(*byte);
        let number = unscaled.iter().fold(-i128::from(is_negative), append);
        serde_json::to_writer(&mut *out, &number).ok()?;
    } else if unscaled.len() <= MAX_DECIMAL_BYTES {
        write!(out, "{}", BigInt::from_signed_bytes_be(unscaled)).ok()?;
    } else {
        return None;
    }
    let places = usize::from(scale.unsigned_abs());
    if scale > 0 {
        let missing = (places + 1).saturating_sub(out.len() - start);
        out.splice(start..start, std::iter::repeat_n(b'0', missing));
        out.insert(out.len() - places, b'.');
    } else if out[start] != b'0' {
        out.resize(out.len() + places, b'0');
    }
    Some(())
}

/// Returns the year, month and day this many days after 1970 began. Producers use the largest number
/// for "never", so the year may lie beyond those that jiff knows.
pub(super) fn date_after_1970(days: i64) -> [i64; 3] {
    let within_cycle = SignedDuration::from_hours(days.rem_euclid(DAYS_IN_CYCLE) * 24);
    let date = const { civil::date(1970, 1, 1) } + within_cycle;
    let year = i64::from(date.year()) + days.div_euclid(DAYS_IN_CYCLE) * 400;
    [year, date.month().into(), date.day().into()]
}

/// Writes a date. Protobuf's may have 0 for a part that it leaves open.
pub(super) fn date(out: &mut Vec<u8>, [year, month, day]: [i64; 3]) -> Option<()> {
    if !(0..=12).contains(&month) || !(0..=31).contains(&day) {
        return None;
    }
    match year {
        0..=9_999 => digits::<4>(out, "", year),
        _ => write!(out, "{year:+07}").ok()?,
    }
    digits::<2>(out, "-", month);
    digits::<2>(out, "-", day);
    Some(())
}

/// Writes hours, minutes and seconds. MySQL's times can be negative, or longer than a day.
pub(super) fn clock(out: &mut Vec<u8>, time: Seconds) -> Option<()> {
    let (seconds, nanos) = sign(out, time)?;
    match seconds / 3_600 {
        hours @ ..100 => digits::<2>(out, "", hours),
        hours => write!(out, "{hours}").ok()?,
    }
    digits::<2>(out, ":", seconds / 60 % 60);
    digits::<2>(out, ":", seconds % 60);
    fraction(out, nanos)
}

/// Writes a time since 1970, in UTC if it is `zoned`.
pub(super) fn timestamp(out: &mut Vec<u8>, (seconds, nanos): Seconds, zoned: bool) -> Option<()> {
    date(out, date_after_1970(seconds.div_euclid(SECONDS_IN_DAY)))?;
    out.push(b'T');
    clock(out, (seconds.rem_euclid(SECONDS_IN_DAY), Some(nanos).filter(|it| *it >= 0)?))?;
    out.extend(zoned.then_some(b'Z'));
    Some(())
}

pub(super) fn duration(out: &mut Vec<u8>, months: u32, days: u32, time: Seconds) -> Option<()> {
    out.push(b'P');
    for (count, unit) in [(months, 'M'), (days, 'D')] {
        if count > 0 {
            write!(out, "{count}{unit}").ok()?;
        }
    }
    out.push(b'T');
    let (seconds, nanos) = sign(out, time)?;
    write!(out, "{seconds}").ok()?;
    fraction(out, nanos)?;
    out.push(b'S');
    Some(())
}

/// Writes the sign of a negative time, and returns its size. Its halves must not differ in sign.
fn sign(out: &mut Vec<u8>, (seconds, nanos): Seconds) -> Option<Seconds> {
    if seconds.signum() * nanos.signum() < 0 {
        return None;
    }
    out.extend((seconds < 0 || nanos < 0).then_some(b'-'));
    seconds.checked_abs().zip(nanos.checked_abs())
}

fn fraction(out: &mut Vec<u8>, nanos: i64) -> Option<()> {
    match nanos {
        NANOS_IN_SECOND.. => return None,
        0 => {}
        _ if nanos % 1_000_000 == 0 => digits::<3>(out, ".", nanos / 1_000_000),
        _ if nanos % 1_000 == 0 => digits::<6>(out, ".", nanos / 1_000),
        _ => digits::<9>(out, ".", nanos),
    }
    Some(())
}

/// Writes a separator, and a number that is padded with zeros to `N` digits.
fn digits<const N: usize>(out: &mut Vec<u8>, separator: &str, mut number: i64) {
    let mut digits = [b'0'; N];
    for digit in digits.iter_mut().rev() {
        *digit += (number % 10) as u8;
        number /= 10;
    }
    out.extend_from_slice(separator.as_bytes());
    out.extend_from_slice(&digits);
}
