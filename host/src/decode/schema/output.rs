//! Writes JSON text, within the limits on its depth and size.
//!
//! A value has one spelling, whatever its encoding was. Payloads are compared by their hashes, so a
//! second spelling would make a resent event look like a conflict.

use std::io::Write;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::{SignedDuration, civil};
use openssl::{bn::BigNum, error::ErrorStack};
use serde::Serialize;

use super::input::{Fault, OUT_OF_RANGE};

/// How many objects and arrays may lie within each other.
pub(super) const MAX_DEPTH: usize = 100;
pub(super) const MAX_MIB: usize = 32;
/// Enough for any of PostgreSQL's numbers. The time to print one grows with its length squared.
const MAX_DECIMAL_BYTES: usize = 1 << 16;
pub(super) const NANOS_IN_SECOND: i64 = 1_000_000_000;
const SECONDS_IN_DAY: i64 = 86_400;
/// The calendar repeats after 400 years, which have this many days.
const DAYS_IN_CYCLE: i64 = 146_097;

pub(super) type Written = Result<(), Fault>;

/// The text so far. Each item and member is followed by a comma, which [`Output::close`] takes back.
pub(super) struct Output {
    bytes: Vec<u8>,
    depth: usize,
}

/// Where a map's member lies in the output.
pub(super) struct Member {
    start: usize,
    colon: usize,
    end: usize,
}

/// Returns text as a JSON string, for a schema to prepare its names with.
pub(super) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

impl Output {
    pub fn for_input_of(length: usize) -> Self {
        Self { bytes: Vec::with_capacity(length * 2 + 256), depth: 0 }
    }

    pub fn finish(self) -> Result<Vec<u8>, Fault> {
        self.check_size().map(|()| self.bytes)
    }

    /// Adds text that is JSON already.
    #[inline]
    pub fn raw(&mut self, json: &str) {
        self.bytes.extend_from_slice(json.as_bytes());
    }

    /// Adds a string, a boolean or a finite number.
    #[inline]
    pub fn scalar(&mut self, value: impl Serialize) {
        serde_json::to_writer(&mut self.bytes, &value).expect("a scalar can be written to memory");
    }

    /// Adds a float in the fewest digits that tell it from all others of its width.
    pub fn float(&mut self, value: impl Serialize + Into<f64> + Copy) {
        match value.into() {
            f64::INFINITY => self.scalar("Infinity"),
            f64::NEG_INFINITY => self.scalar("-Infinity"),
            wide if wide.is_nan() => self.scalar("NaN"),
            _ => self.scalar(value),
        }
    }

    pub fn base64(&mut self, bytes: &[u8]) {
        self.scalar(BASE64_STANDARD.encode(bytes));
    }

    #[inline]
    pub fn open(&mut self, bracket: u8) -> Written {
        self.depth += 1;
        self.bytes.push(bracket);
        if self.depth > MAX_DEPTH { Err(Fault::TooDeep) } else { Ok(()) }
    }

    /// Ends an item or a member. Some take no input at all, so this is what ends an endless list.
    #[inline]
    pub fn comma(&mut self) -> Written {
        self.bytes.push(b',');
        self.check_size()
    }

    #[inline]
    pub fn close(&mut self, bracket: u8) {
        self.depth -= 1;
        self.bytes.pop_if(|last| *last == b',');
        self.bytes.push(bracket);
    }

    /// Adds a member of a map. A name that is no string gets quotes.
    pub fn member(
        &mut self,
        name: impl FnOnce(&mut Self) -> Written,
        value: impl FnOnce(&mut Self) -> Written,
    ) -> Result<Member, Fault> {
        let start = self.bytes.len();
        name(self)?;
        if self.bytes[start] != b'"' {
            self.bytes.insert(start, b'"');
            self.raw("\"");
        }
        let colon = self.bytes.len();
        self.raw(":");
        value(self)?;
        self.comma()?;
        Ok(Member { start, colon, end: self.bytes.len() })
    }

    /// Closes a map, with its members sorted by name, as producers write them in any order. Of
    /// several with one name, the last counts.
    pub fn close_map(&mut self, mut members: Vec<Member>) {
        if let [Member { start, .. }, _, ..] = members[..] {
            let unsorted = self.bytes.split_off(start);
            let name = |member: &Member| &unsorted[member.start - start..member.colon - start - 1];
            members.reverse();
            members.sort_by_key(name);
            members.dedup_by_key(|member| name(member));
            for member in members {
                self.bytes.extend_from_slice(&unsorted[member.start - start..member.end - start]);
            }
        }
        self.close(b'}');
    }

    /// Adds a decimal number, given its digits as an integer in big-endian two's complement.
    pub fn decimal(&mut self, unscaled: &[u8], scale: impl TryInto<i16>) -> Written {
        let scale: i16 = scale.try_into().map_err(|_| OUT_OF_RANGE)?;
        let is_negative = unscaled.first().is_some_and(|byte| *byte >= 0x80);
        let start = self.bytes.len() + usize::from(is_negative);
        if unscaled.len() <= size_of::<i128>() {
            let append = |number: i128, byte: &u8| (number << 8) | i128::from(*byte);
            self.scalar(unscaled.iter().fold(-i128::from(is_negative), append));
        } else if unscaled.len() <= MAX_DECIMAL_BYTES {
            self.raw(&long_integer(unscaled, is_negative).map_err(|_| OUT_OF_RANGE)?);
        } else {
            return Err(OUT_OF_RANGE);
        }
        let places = usize::from(scale.unsigned_abs());
        if scale > 0 {
            let missing = (places + 1).saturating_sub(self.bytes.len() - start);
            self.bytes.splice(start..start, std::iter::repeat_n(b'0', missing));
            self.bytes.insert(self.bytes.len() - places, b'.');
        } else if self.bytes[start] != b'0' {
            self.bytes.resize(self.bytes.len() + places, b'0');
        }
        Ok(())
    }

    /// Adds a date, given as its year, month and day.
    pub fn date(&mut self, date: [i64; 3]) -> Written {
        if !(0..=12).contains(&date[1]) || !(0..=31).contains(&date[2]) {
            return Err(OUT_OF_RANGE);
        }
        self.raw("\"");
        self.calendar(date);
        self.raw("\"");
        Ok(())
    }

    /// Adds a time of day, up to 24:00:00.
    pub fn time(&mut self, (seconds, nanos): (i64, i64)) -> Written {
        if seconds < 0 || (seconds, nanos) > (SECONDS_IN_DAY, 0) {
            return Err(OUT_OF_RANGE);
        }
        self.raw("\"");
        self.clock(seconds, nanos)?;
        self.raw("\"");
        Ok(())
    }

    /// Adds a time since 1970, in UTC if it is `zoned`.
    pub fn timestamp(&mut self, (seconds, nanos): (i64, i64), zoned: bool) -> Written {
        self.raw("\"");
        self.calendar(date_after_1970(seconds.div_euclid(SECONDS_IN_DAY)));
        self.raw("T");
        self.clock(seconds.rem_euclid(SECONDS_IN_DAY), nanos)?;
        self.raw(if zoned { "Z\"" } else { "\"" });
        Ok(())
    }

    /// Adds a duration. Its seconds and nanoseconds must not differ in sign.
    pub fn duration(&mut self, months: u32, days: u32, (seconds, nanos): (i64, i64)) -> Written {
        if seconds.signum() * nanos.signum() < 0 {
            return Err(OUT_OF_RANGE);
        }
        self.raw("\"P");
        for (count, unit) in [(months, "M"), (days, "D")] {
            if count > 0 {
                self.scalar(count);
                self.raw(unit);
            }
        }
        self.raw(if seconds < 0 || nanos < 0 { "T-" } else { "T" });
        self.scalar(seconds.unsigned_abs());
        self.fraction(nanos.saturating_abs())?;
        self.raw("S\"");
        Ok(())
    }

    fn calendar(&mut self, [year, month, day]: [i64; 3]) {
        match year {
            0..=9_999 => self.digits::<4>("", year),
            _ => write!(self.bytes, "{year:+07}").expect("a year can be written to memory"),
        }
        self.digits::<2>("-", month);
        self.digits::<2>("-", day);
    }

    fn clock(&mut self, seconds: i64, nanos: i64) -> Written {
        self.digits::<2>("", seconds / 3_600);
        self.digits::<2>(":", seconds / 60 % 60);
        self.digits::<2>(":", seconds % 60);
        self.fraction(nanos)
    }

    fn fraction(&mut self, nanos: i64) -> Written {
        match nanos {
            ..0 | NANOS_IN_SECOND.. => return Err(OUT_OF_RANGE),
            0 => {}
            _ if nanos % 1_000_000 == 0 => self.digits::<3>(".", nanos / 1_000_000),
            _ if nanos % 1_000 == 0 => self.digits::<6>(".", nanos / 1_000),
            _ => self.digits::<9>(".", nanos),
        }
        Ok(())
    }

    /// Adds a separator, and a number that is padded with zeros to `N` digits.
    fn digits<const N: usize>(&mut self, separator: &str, mut number: i64) {
        let mut digits = [b'0'; N];
        for digit in digits.iter_mut().rev() {
            *digit += (number % 10) as u8;
            number /= 10;
        }
        self.raw(separator);
        self.bytes.extend_from_slice(&digits);
    }

    #[inline]
    fn check_size(&self) -> Written {
        if self.bytes.len() > MAX_MIB << 20 { Err(Fault::TooLarge) } else { Ok(()) }
    }
}

/// Returns the year, month and day this many days after 1970 began. Producers use the largest number
/// for "never", so the year may lie beyond those that jiff knows.
pub(super) fn date_after_1970(days: i64) -> [i64; 3] {
    let within_cycle = SignedDuration::from_hours(days.rem_euclid(DAYS_IN_CYCLE) * 24);
    let date = const { civil::date(1970, 1, 1) } + within_cycle;
    let year = i64::from(date.year()) + days.div_euclid(DAYS_IN_CYCLE) * 400;
    [year, date.month().into(), date.day().into()]
}

fn long_integer(bytes: &[u8], is_negative: bool) -> Result<String, ErrorStack> {
    let (unsigned, mut sign) = (BigNum::from_slice(bytes)?, BigNum::new()?);
    if is_negative {
        sign.set_bit(bytes.len() as i32 * 8)?;
    }
    Ok((&unsigned - &sign).to_dec_str()?.to_string())
}
