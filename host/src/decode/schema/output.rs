//! Writes JSON text, within the limits on its depth and size.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Serialize;

use super::input::{Fault, OUT_OF_RANGE};
use crate::decode::{
    json::MAX_MIB,
    spelling::{self, SECONDS_IN_DAY, Seconds},
};

/// How many objects and arrays may lie within each other.
pub(super) const MAX_DEPTH: usize = 100;

pub(super) type Written = Result<(), Fault>;

/// The text so far. Each item and member is followed by a comma, which [`Output::close`] takes back.
pub(super) struct Output {
    bytes: Vec<u8>,
    depth: usize,
    /// The bytes of members that a later one has replaced. They count, as they took time to write.
    dropped: usize,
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
        Self { bytes: Vec::with_capacity(length * 2 + 256), depth: 0, dropped: 0 }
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
            self.dropped += start + unsorted.len() - self.bytes.len();
        }
        self.close(b'}');
    }

    /// Adds a decimal number, given its digits as an integer in big-endian two's complement.
    pub fn decimal(&mut self, unscaled: &[u8], scale: impl TryInto<i16>) -> Written {
        spelling::decimal(&mut self.bytes, unscaled, scale).ok_or(OUT_OF_RANGE)
    }

    /// Adds a date, given as its year, month and day.
    pub fn date(&mut self, date: [i64; 3]) -> Written {
        self.text(|out| spelling::date(out, date))
    }

    /// Adds a time of day, up to 24:00:00.
    pub fn time(&mut self, time: Seconds) -> Written {
        if !((0, 0)..=(SECONDS_IN_DAY, 0)).contains(&time) {
            return Err(OUT_OF_RANGE);
        }
        self.text(|out| spelling::clock(out, time))
    }

    pub fn timestamp(&mut self, since_1970: Seconds, zoned: bool) -> Written {
        self.text(|out| spelling::timestamp(out, since_1970, zoned))
    }

    pub fn duration(&mut self, months: u32, days: u32, time: Seconds) -> Written {
        self.text(|out| spelling::duration(out, months, days, time))
    }

    /// Adds what `spell` writes, in quotes.
    fn text(&mut self, spell: impl FnOnce(&mut Vec<u8>) -> Option<()>) -> Written {
        self.raw("\"");
        spell(&mut self.bytes).ok_or(OUT_OF_RANGE)?;
        self.raw("\"");
        Ok(())
    }

    #[inline]
    fn check_size(&self) -> Written {
        if self.bytes.len() + self.dropped > MAX_MIB << 20 { Err(Fault::TooLarge) } else { Ok(()) }
    }
}
