//! Types that only the database can read, such as `interval`, ranges and those of extensions.
//!
//! Their text goes to the type's own input function, which may read the clock or the session's
//! settings. [`Syntax::respell`], where to start reading, takes a text and returns one that always
//! means the same, or refuses it.

mod containers;
mod interval;
#[cfg(test)]
mod tests;

pub(super) use containers::flat_elements;
pub use interval::Interval;

use super::{Converted, Input, Kind, Rounding, canonical, json, number, time};

/// The words for which PostgreSQL's dates and times read the clock.
const CLOCK_WORDS: [&str; 4] = ["now", "today", "tomorrow", "yesterday"];
/// The digits of a `money`, which is a 64-bit integer.
const MONEY_DIGITS: u16 = 19;

/// A type that semel does not convert itself.
#[derive(Clone, Debug, PartialEq)]
pub struct OtherType {
    pub syntax: Syntax,
    /// The character between two such values in an array.
    pub delimiter: char,
    pub operators: Operators,
}

/// The comparison operators that a type has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operators {
    /// Values are compared as text. The type has no `=`, as `xml`, or one for areas, as `box`.
    None,
    Equality,
    Order,
}

/// The form of a type's text, as far as semel must check it.
#[derive(Clone, Debug, PartialEq)]
pub enum Syntax {
    /// Any text, because the input function reads nothing else.
    Plain,
    /// Text for an extension's input function that is not declared immutable.
    Mutable,
    /// A bound or a field of a type that semel converts itself.
    Known(Kind),
    TimeWithZone {
        precision: u8,
    },
    Interval(Interval),
    /// A `money`. It is cast through `numeric`, so that `lc_monetary` has no effect.
    Money {
        scale: i16,
    },
    /// `money` within another value, where no cast can reach it.
    WholeMoney,
    /// `name` and `"char"`, which drop what they have no room for.
    Short {
        max_bytes: usize,
    },
    /// `regclass` and its like, which look a name up on the search path.
    ObjectName,
    Range(Box<Syntax>),
    Multirange(Box<Syntax>),
    Composite(Vec<Syntax>),
    Array {
        element: Box<Syntax>,
        delimiter: char,
    },
    /// Text for a database that has no input functions. It is checked, and kept as it was given.
    Verbatim(Box<Syntax>),
}

impl OtherType {
    pub fn is_money(&self) -> bool {
        matches!(self.syntax, Syntax::Money { .. })
    }

    /// Reads an array of this type that is given as text.
    pub(super) fn array<'a>(&self, text: &'a str, rounding: Rounding) -> Converted<'a> {
        super::text(Input::Text(text), None)?;
        containers::array(text, &self.syntax, self.delimiter, rounding)
    }
}

impl Syntax {
    pub(super) fn is_time(&self) -> bool {
        match self {
            Self::Verbatim(syntax) => syntax.is_time(),
            _ => matches!(self, Self::TimeWithZone { .. }),
        }
    }

    pub(super) fn convert<'a>(&self, input: Input<'a>, rounding: Rounding) -> Converted<'a> {
        match (self, input) {
            (Self::Interval(_), Input::Integer(_) | Input::Float(_) | Input::Json(_)) => {
                Err(input.is_not("an interval, as it has no unit. Pass text such as PT90S"))
            }
            (Self::Verbatim(syntax), Input::Json(_)) if syntax.is_time() => {
                syntax.convert(input, rounding)
            }
            (Self::Verbatim(syntax), _) => {
                syntax.convert(input, rounding)?;
                super::text(input, None)
            }
            _ => {
                let text = super::text(input, None)?;
                Ok(self.respell(&text, rounding)?.into_owned().into())
            }
        }
    }

    /// Returns a text that the input function reads the same in every session and at every time.
    fn respell<'a>(&self, text: &'a str, rounding: Rounding) -> Converted<'a> {
        let (input, trimmed) = (Input::Text(text), text.trim_ascii());
        let unless = |is_refused: bool, wanted: &str| match is_refused {
            true => Err(input.is_not(wanted)),
            false => Ok(text.into()),
        };
        match self {
            Self::Plain => Ok(text.into()),
            Self::Mutable => unless(
                text.split(|it: char| !it.is_alphanumeric()).any(|it| is_one_of(it, &CLOCK_WORDS)),
                "the same at every time, as this type may read the clock. Spell the time out",
            ),
            Self::Known(kind) => known(text, kind, rounding),
            Self::TimeWithZone { precision } => time::with_zone(trimmed, *precision, rounding),
            Self::Interval(interval) => interval.respell(trimmed, rounding),
            Self::Money { scale } => {
                number::numeric(Input::Text(trimmed), Some((MONEY_DIGITS, *scale)))
            }
            Self::WholeMoney => unless(
                trimmed.parse::<i64>().is_err(),
                "the same money under every `lc_monetary`. Pass a whole amount, or use numeric",
            ),
            Self::Short { max_bytes } => unless(
                text.len() > *max_bytes,
                &format!("within the type's {max_bytes} bytes. Shorten it, or use a text column"),
            ),
            Self::ObjectName => unless(
                !is_qualified(trimmed),
                "the same object on every search path. Write it as SCHEMA.NAME",
            ),
            Self::Range(bound) => containers::range(text, bound, rounding),
            Self::Multirange(bound) => containers::multirange(text, bound, rounding),
            Self::Composite(fields) => containers::composite(text, fields, rounding),
            Self::Array { element, delimiter } => {
                containers::array(text, element, *delimiter, rounding)
            }
            Self::Verbatim(syntax) => syntax.respell(text, rounding).map(|_| text.into()),
        }
    }
}

/// Converts a bound or a field by the rules for a column of its kind. It may also be one of the
/// constants that the type's input function has a word for, such as `infinity`.
fn known<'a>(text: &'a str, kind: &Kind, rounding: Rounding) -> Converted<'a> {
    let constants: &[&str] = match kind {
        Kind::Date | Kind::Timestamp { .. } => &["infinity", "+infinity", "-infinity", "epoch"],
        Kind::Time { .. } => &["24:00", "24:00:00"],
        Kind::Numeric { .. } | Kind::Float { .. } => &["infinity", "+infinity", "-infinity", "nan"],
        Kind::Json => return json::validate(text).and_then(|()| json::document(Input::Json(text))),
        _ => return canonical(Input::Text(text), kind, rounding),
    };
    match text.trim_ascii() {
        constant if is_one_of(constant, constants) => Ok(constant.into()),
        trimmed => canonical(Input::Text(trimmed), kind, rounding),
    }
}

/// Whether the name starts with a schema that all sessions share, and names no types of arguments.
fn is_qualified(name: &str) -> bool {
    let outside_quotes: String = name.split('"').step_by(2).collect();
    outside_quotes.contains('.')
        && !outside_quotes.contains('(')
        && !name.trim_start_matches('"').to_ascii_lowercase().starts_with("pg_temp")
}

fn is_one_of(word: &str, words: &[&str]) -> bool {
    words.iter().any(|it| it.eq_ignore_ascii_case(word))
}
