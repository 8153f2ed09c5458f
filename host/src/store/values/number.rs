//! Converts numbers. They are compared digit by digit, so that any rounding is noticed.

use std::{
    borrow::Cow,
    fmt::{Display, LowerExp},
    str::FromStr,
};

use super::{Converted, Input, Rounding};
use crate::model::{Message, message};

/// The largest exponent. It covers any float or declared `numeric`, and keeps out `1e999999999`.
const MAX_EXPONENT: u32 = 1_000;
/// The largest exponent that is replaced with zeros. More zeros would waste memory.
const MAX_EXPONENT_WRITTEN_OUT: i32 = 30;
/// The digits that a bare `numeric` holds before and after the point.
const MAX_WHOLE_DIGITS: i64 = 131_072;
const MAX_FRACTION_DIGITS: i64 = 16_383;
/// The largest float that stands for only one integer.
const MAX_EXACT_FLOAT: f64 = (1u64 << 53) as f64;
/// The digits after the point that it takes to spell any float in full.
const FULL_FLOAT_DIGITS: usize = 1_074;

pub(super) fn integer(input: Input<'_>, bits: u8) -> Converted<'_> {
    if matches!(input, Input::Float(float) if float.abs() > MAX_EXACT_FLOAT) {
        return Err(input.is_not("exact, as it is past 2^53. Pass an integer or text"));
    }
    let text = spelled(input)?;
    let decimal = Decimal::parse(&text)?;
    let Some((_, lowest)) = decimal.powers() else { return Ok("0".into()) };
    if lowest < 0 {
        return Err(message!(
            "{} is not a whole number. Round it in the handler, or use a numeric column.",
            Message::quoted(&text)
        ));
    }
    let (min, max) = (i64::MIN >> (64 - bits), i64::MAX >> (64 - bits));
    match split_at_point(&decimal.plain()).0.parse::<i64>() {
        Ok(integer) if (min..=max).contains(&integer) => Ok(integer.to_string().into()),
        _ => Err(message!(
            "{} is outside the column's range, {min} to {max}. Use a wider type.",
            Message::quoted(&text)
        )),
    }
}

pub(super) fn numeric(input: Input<'_>, limits: Option<(u16, i16)>) -> Converted<'_> {
    let text = spelled(input)?;
    let decimal = Decimal::parse(&text)?;
    let powers = decimal.powers();
    if powers.is_some_and(|(highest, _)| highest >= MAX_WHOLE_DIGITS)
        || decimal.fraction.len() as i64 - decimal.exponent > MAX_FRACTION_DIGITS
    {
        return Err(message!(
            "{} has more digits than numeric holds, {MAX_WHOLE_DIGITS} before the point and \
             {MAX_FRACTION_DIGITS} after it. Use a text column.",
            Message::quoted(&text)
        ));
    }
    if let (Some((highest, lowest)), Some((precision, scale))) = (powers, limits) {
        let refuse = |problem: &str| {
            Err(message!(
                "{} {problem} numeric({precision},{scale}). Make it fit in the handler, or widen the \
                 column.",
                Message::quoted(&text)
            ))
        };
        if lowest < -i64::from(scale) {
            return refuse("would be rounded in");
        } else if highest >= i64::from(precision) - i64::from(scale) {
            return refuse("is too large for");
        }
    }
    let respelled = match decimal.exponent.abs() > MAX_EXPONENT_WRITTEN_OUT.into() {
        true => format!("{}e{}", Decimal { exponent: 0, ..decimal }.plain(), decimal.exponent),
        false if decimal.is_plain() => return Ok(text),
        false => decimal.plain().into_owned(),
    };
    Ok(respelled.into())
}

/// Respells a canonical `numeric` with neither an exponent nor zeros that only give its scale.
pub(super) fn identity(canonical: &str) -> Cow<'_, str> {
    fn unscaled(plain: &str) -> &str {
        if plain.contains('.') { plain.trim_end_matches('0').trim_end_matches('.') } else { plain }
    }
    match canonical.contains('e').then(|| Decimal::parse(canonical)) {
        Some(Ok(decimal)) => unscaled(&decimal.plain()).to_owned().into(),
        _ => unscaled(canonical).into(),
    }
}

pub(super) fn float(input: Input<'_>, bits: u8, rounding: Rounding) -> Converted<'_> {
    let nearest = match input {
        Input::Float(float) if bits == 64 => shortest(float),
        Input::Float(float) if f64::from(float as f32) == float => shortest(float as f32),
        _ if bits == 64 => nearest::<f64>(&spelled(input)?, rounding)?,
        _ => nearest::<f32>(&spelled(input)?, rounding)?,
    };
    Ok(nearest.into())
}

trait Float: Copy + FromStr + Display + LowerExp + Into<f64> {}
impl Float for f32 {}
impl Float for f64 {}

/// Returns the nearest float. It counts as exact if the text is its shortest or its full spelling.
fn nearest<F: Float>(text: &str, rounding: Rounding) -> Result<String, Message> {
    let (decimal, bits) = (Decimal::parse(text)?, 8 * size_of::<F>());
    if decimal.powers().is_none() {
        return Ok("0".into());
    }
    let Some(float) = text.parse::<F>().ok().filter(|&float| float.into().is_finite()) else {
        return Err(message!(
            "{} is too large for a {bits}-bit float. Use a wider type.",
            Message::quoted(text)
        ));
    };
    let same = |spelling: String| identity(&spelling) == identity(&decimal.plain());
    if rounding == Rounding::Refused
        && !same(float.to_string())
        && !same(format!("{float:.FULL_FLOAT_DIGITS$}"))
    {
        return Err(message!(
            "{} would be rounded in a {bits}-bit float, and a key must be exact. Round it in the \
             handler, or use a numeric column.",
            Message::quoted(text)
        ));
    }
    Ok(shortest(float))
}

/// Returns the fewest digits that read back as this float.
fn shortest(float: impl Float) -> String {
    let (size, bound) = (float.into().abs(), 10_f64.powi(MAX_EXPONENT_WRITTEN_OUT));
    if size == 0.0 || (1.0 / bound..=bound).contains(&size) {
        float.to_string()
    } else {
        format!("{float:e}")
    }
}

fn spelled(input: Input<'_>) -> Converted<'_> {
    match input {
        Input::Integer(integer) => Ok(integer.to_string().into()),
        Input::Float(float) => Ok(shortest(float).into()),
        Input::Text(text) => Ok(text.into()),
        _ => Err(input.is_not("a number. Pass an integer, a float or a decimal as text")),
    }
}

/// The text of a number, split into its parts.
#[derive(Clone, Copy)]
struct Decimal<'a> {
    text: &'a str,
    /// A minus, unless the number is positive or zero.
    sign: &'static str,
    whole: &'a str,
    fraction: &'a str,
    exponent: i64,
}

impl<'a> Decimal<'a> {
    fn parse(text: &'a str) -> Result<Self, Message> {
        let unreadable = || Input::Text(text).is_not("a number. Write it as 1234.5");
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = split_at_point(mantissa);
        let digits = || whole.bytes().chain(fraction.bytes());
        if digits().next().is_none() || !digits().all(|digit| digit.is_ascii_digit()) {
            return Err(unreadable());
        }
        let exponent: i64 = exponent.parse().map_err(|_| unreadable())?;
        if exponent.unsigned_abs() > MAX_EXPONENT.into() {
            return Err(message!(
                "{} has an exponent past ±{MAX_EXPONENT}. Write out its digits, or use a text column.",
                Message::quoted(text)
            ));
        }
        let is_negative = text.starts_with('-') && digits().any(|digit| digit != b'0');
        Ok(Self { text, sign: if is_negative { "-" } else { "" }, whole, fraction, exponent })
    }

    /// Returns the powers of ten of the first and the last nonzero digit, or `None` for zero.
    fn powers(&self) -> Option<(i64, i64)> {
        let digits = self.whole.bytes().chain(self.fraction.bytes());
        let powers = (i64::MIN..self.whole.len() as i64 + self.exponent).rev();
        let mut powers = digits.zip(powers).filter(|(digit, _)| *digit != b'0').map(|it| it.1);
        let highest = powers.next()?;
        Some((highest, powers.last().unwrap_or(highest)))
    }

    fn is_plain(&self) -> bool {
        let point = usize::from(!self.fraction.is_empty());
        (self.whole == "0" || self.whole.starts_with(|digit| digit != '0'))
            && self.text.len() == self.sign.len() + self.whole.len() + point + self.fraction.len()
    }

    /// Spells the number at its own scale, with no exponent, plus sign, leading or negative zero.
    fn plain(&self) -> Cow<'a, str> {
        if self.is_plain() {
            return self.text.into();
        }
        let Self { sign, whole, fraction, exponent, .. } = *self;
        let point = whole.len() as i64 + exponent;
        let zeros = |count: i64| "0".repeat(count.max(0) as usize);
        let (before, after) = (zeros(-point), zeros(exponent - fraction.len() as i64));
        let padded = format!("{before}{whole}{fraction}{after}");
        let (whole, fraction) = padded.split_at(point.max(0) as usize);
        let whole = Some(whole.trim_start_matches('0')).filter(|it| !it.is_empty()).unwrap_or("0");
        let point = if fraction.is_empty() { "" } else { "." };
        format!("{sign}{whole}{point}{fraction}").into()
    }
}

fn split_at_point(number: &str) -> (&str, &str) {
    number.split_once('.').unwrap_or((number, ""))
}
