//! Checks intervals, which PostgreSQL reads by the session's `IntervalStyle` and the column's fields.

use super::super::{Converted, Input, Rounding, time};
use crate::model::Message;

/// The bits by which PostgreSQL's type modifier names an interval's fields.
const MINUTE: i32 = 1 << 11;
const SECOND: i32 = 1 << 12;

/// The declaration of an `interval` column, such as `interval minute to second(3)`.
#[derive(Clone, Debug, PartialEq)]
pub struct Interval {
    fields: i32,
    precision: u8,
}

impl Interval {
    /// Reads a type modifier: the fields in the high half and the precision in the low, or -1.
    pub fn with_modifier(modifier: i32) -> Self {
        Self { fields: modifier >> 16, precision: (modifier & 0xffff).min(6) as u8 }
    }

    pub(super) fn respell<'a>(&self, text: &'a str, rounding: Rounding) -> Converted<'a> {
        if has_ambiguous_sign(text) {
            return Err(Input::Text(text).is_not(
                "the same interval under every `IntervalStyle`. Give each part its sign, as in \
                 -1 day -02:00, or write it as P-1DT-2H",
            ));
        }
        if self.lacks_a_unit(text) {
            return Err(Input::Text(text).is_not(
                "an interval that names all its units. Write it as 5 days, 00:01:30 or P5D",
            ));
        }
        self.cut_seconds(text, rounding)
    }

    /// Whether the column's fields would decide what a number counts. A cast from text ignores
    /// them, and would take `5` in an `interval day` for five seconds.
    fn lacks_a_unit(&self, text: &str) -> bool {
        let mut parts = text.split_ascii_whitespace().filter(|it| !it.eq_ignore_ascii_case("ago"));
        if self.fields == MINUTE | SECOND {
            return parts.any(|part| part.matches(':').count() == 1 && !part.contains('.'));
        }
        let is_number = |part: &str| part.parse::<f64>().is_ok_and(f64::is_finite);
        self.fields & SECOND == 0 && parts.next_back().is_some_and(is_number)
    }

    /// Drops the digits of a second that the column does not keep, as the database would round them.
    fn cut_seconds<'a>(&self, text: &'a str, rounding: Rounding) -> Converted<'a> {
        let is_digit = |it: char| it.is_ascii_digit();
        let Some((before, after)) = text.rsplit_once('.') else { return Ok(text.into()) };
        let rest = after.trim_start_matches(is_digit);
        let digits = &after[..after.len() - rest.len()];
        let (kept, lost) = digits.split_at(digits.len().min(self.precision.into()));
        let is_seconds = rest.is_empty()
            || rest.trim_ascii_start().starts_with(['s', 'S'])
            || before.trim_end_matches(is_digit).ends_with(':');
        if !is_seconds || lost.bytes().all(|digit| digit == b'0') {
            return Ok(text.into());
        }
        match rounding {
            Rounding::Allowed => Ok(format!("{before}.{kept}0{rest}").into()),
            Rounding::Refused => Err(time::inexact_key(Message::quoted(text), self.precision)),
        }
    }
}

/// Whether a leading minus is followed by unsigned parts, which only `sql_standard` negates too.
fn has_ambiguous_sign(text: &str) -> bool {
    let start = text.trim_start_matches(|it: char| !it.is_alphanumeric() && !"+-".contains(it));
    start.strip_prefix('-').is_some_and(|first| {
        let later = first.trim_ascii_start().trim_start_matches(|it| "0123456789:.-".contains(it));
        later.contains(|it: char| it.is_ascii_digit())
            && !later.split_ascii_whitespace().any(|part| part.starts_with(['+', '-']))
    })
}
