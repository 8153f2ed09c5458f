//! Numbers, compared digit by digit so that no rounding goes unseen.

use std::{borrow::Cow, fmt::Display, str::FromStr};

use super::{Converted, Input};
use crate::model::excerpt;

/// Wider than any float or declared `numeric`, yet `1e999999999` is never written out.
const MAX_EXPONENT: u32 = 1_000;
/// The digits that a bare `numeric` holds before and after the point.
const MAX_WHOLE_DIGITS: usize = 131_072;
const MAX_FRACTION_DIGITS: usize = 16_383;
/// Past this, a float stands for several integers.
const MAX_EXACT_FLOAT: f64 = (1u64 << 53) as f64;
/// Enough digits after the point to spell any float in full.
const FULL_FLOAT_DIGITS: usize = 1_074;

pub(super) fn integer(input: Input<'_>, bits: u8) -> Converted<'_> {
    if matches!(input, Input::Float(float) if float.abs() > MAX_EXACT_FLOAT) {
        return Err(input.is_not("exact, as it is past 2^53. Pass an integer or text"));
    }
    let mut plain = plain(input)?;
    if let Some((whole, fraction)) = plain.split_once('.') {
        if fraction.bytes().any(|digit| digit != b'0') {
            return Err(format!(
                "{} is not a whole number. Round it in the handler, or use a numeric column.",
                excerpt(&plain)
            ));
        }
        plain = whole.to_owned().into();
    }
    let (min, max) = (i64::MIN >> (64 - bits), i64::MAX >> (64 - bits));
    if !plain.parse().is_ok_and(|integer| (min..=max).contains(&integer)) {
        return Err(format!(
            "{} is outside the column's range, {min} to {max}. Use a wider type.",
            excerpt(&plain)
        ));
    }
    Ok(plain)
}

pub(super) fn numeric(input: Input<'_>, limits: Option<(u16, i16)>) -> Converted<'_> {
    let plain = plain(input)?;
    let (whole, fraction) = split_at_point(plain.trim_start_matches('-'));
    if whole.len() > MAX_WHOLE_DIGITS || fraction.len() > MAX_FRACTION_DIGITS {
        return Err(format!(
            "{} has more digits than numeric holds, {MAX_WHOLE_DIGITS} before the point and \
             {MAX_FRACTION_DIGITS} after it. Use a text column.",
            excerpt(&plain)
        ));
    }
    let Some((precision, scale)) = limits else { return Ok(plain) };
    // The power of ten of each digit that is not zero, highest first.
    let mut powers = (whole.bytes().chain(fraction.bytes()))
        .zip((i32::MIN..whole.len() as i32).rev())
        .filter_map(|(digit, power)| (digit != b'0').then_some(power));
    let Some(highest) = powers.next() else { return Ok(plain) };
    let lowest = powers.last().unwrap_or(highest);
    let fault = if lowest < -i32::from(scale) {
        "would be rounded in"
    } else if highest >= i32::from(precision) - i32::from(scale) {
        "is too large for"
    } else {
        return Ok(plain);
    };
    Err(format!(
        "{} {fault} numeric({precision},{scale}). Make it fit in the handler, or widen the column.",
        excerpt(&plain)
    ))
}

pub(super) fn float(input: Input<'_>, bits: u8) -> Converted<'_> {
    match input {
        Input::Float(float) if bits == 64 => Ok(float.to_string().into()),
        Input::Float(float) if f64::from(float as f32) == float => {
            Ok((float as f32).to_string().into())
        }
        _ => {
            let plain = plain(input)?;
            let kept = if bits == 64 { spell_as::<f64>(&plain) } else { spell_as::<f32>(&plain) };
            kept.map(Cow::Owned).ok_or_else(|| {
                format!(
                    "{} would be rounded in a {bits}-bit float. Round it in the handler, or use a \
                     numeric column.",
                    excerpt(&plain)
                )
            })
        }
    }
}

/// The float's shortest spelling, if `plain` is either that or the float's exact value.
fn spell_as<F: FromStr + Display>(plain: &str) -> Option<String> {
    fn significant(plain: &str) -> (&str, &str) {
        let (whole, fraction) = split_at_point(plain);
        (whole, fraction.trim_end_matches('0'))
    }
    let float: F = plain.parse().ok()?;
    let shortest = float.to_string();
    let same = |spelling: &str| significant(spelling) == significant(plain);
    (same(&shortest) || same(&format!("{float:.FULL_FLOAT_DIGITS$}"))).then_some(shortest)
}

/// The number with no exponent, plus sign, leading zero or negative zero, at the scale it was given.
fn plain(input: Input<'_>) -> Converted<'_> {
    match input {
        Input::Integer(integer) => Ok(integer.to_string().into()),
        Input::Float(0.0) => Ok("0".into()),
        Input::Float(float) => Ok(float.to_string().into()),
        Input::Text(text) => respell(text),
        _ => Err(input.is_not("a number. Pass an integer, a float or a decimal as text")),
    }
}

fn respell(text: &str) -> Converted<'_> {
    let unreadable = || Input::Text(text).is_not("a number. Write it as 1234.5");
    let negative = text.starts_with('-');
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = split_at_point(mantissa);
    let digits = || whole.bytes().chain(fraction.bytes());
    if digits().next().is_none() || !digits().all(|digit| digit.is_ascii_digit()) {
        return Err(unreadable());
    }
    let exponent: i64 = exponent.parse().map_err(|_| unreadable())?;
    if exponent.unsigned_abs() > MAX_EXPONENT.into() {
        return Err(format!(
            "{} has an exponent past ±{MAX_EXPONENT}. Write out its digits, or use a text column.",
            excerpt(text)
        ));
    }
    let sign = if negative && digits().any(|digit| digit != b'0') { "-" } else { "" };
    let tidy_whole = whole == "0" || whole.starts_with(|digit| digit != '0');
    if tidy_whole && text.len() == sign.len() + mantissa.len() && !mantissa.ends_with('.') {
        return Ok(text.into());
    }

    let point = whole.len() as i64 + exponent;
    let zeros = |count: i64| "0".repeat(count.max(0) as usize);
    let (before, after) = (zeros(-point), zeros(exponent - fraction.len() as i64));
    let padded = format!("{before}{whole}{fraction}{after}");
    let (whole, fraction) = padded.split_at(point.max(0) as usize);
    let whole = Some(whole.trim_start_matches('0')).filter(|rest| !rest.is_empty()).unwrap_or("0");
    let point = if fraction.is_empty() { "" } else { "." };
    Ok(format!("{sign}{whole}{point}{fraction}").into())
}

fn split_at_point(number: &str) -> (&str, &str) {
    number.split_once('.').unwrap_or((number, ""))
}
