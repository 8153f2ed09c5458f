//! The named types of Kafka Connect and Debezium, and the plain JSON of each.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::value::RawValue;

use crate::{
    decode::{
        json::{self, Object},
        spelling::{self, date_after_1970, seconds, signed_seconds},
    },
    model::ValueType,
};

/// A longer declared length means that a bit string has no fixed one.
const MAX_FIXED_BITS: usize = 64 << 10;
/// Debezium writes PostgreSQL's `infinity` as a number beyond these, in any unit.
const FINITE_DAYS: u64 = 2_146_000_000;
const FINITE_TICKS: u64 = 9_223_372_036_000_000_000;

/// How many digits of a second a number counts.
type Digits = u32;

/// A named type whose JSON is not plain.
#[derive(Clone, Copy)]
pub(super) enum Logical {
    /// A whole number in two's complement. Without a scale here, each value carries its own.
    Decimal {
        scale: Option<i32>,
    },
    /// Days since 1970.
    Date,
    Time(Digits),
    Timestamp {
        digits: Digits,
        zoned: bool,
    },
    Duration(Digits),
    /// A local date or time in ISO 8601, which Debezium ends with `Z` although it has no zone.
    LocalText,
    /// A document within a string.
    Json,
    /// Bytes, with the last bit of the string as the lowest bit of the first.
    Bits {
        length: usize,
    },
}

impl Logical {
    /// Returns the plain type for a name, and how to rewrite a value unless it is plain already.
    /// Returns None for a name that adds nothing to the raw type.
    pub fn named(
        name: &str,
        parameters: &BTreeMap<String, String>,
    ) -> Option<(ValueType, Option<Self>)> {
        let number = |name: &str| parameters.get(name)?.parse::<i32>().ok();
        let time = |digits| (ValueType::Time { zoned: false }, Some(Self::Time(digits)));
        let timestamp = |digits, zoned| {
            (ValueType::Timestamp { zoned }, Some(Self::Timestamp { digits, zoned }))
        };
        Some(match name {
            "org.apache.kafka.connect.data.Decimal" => {
                let scale = number("scale");
                let precision =
                    number("connect.decimal.precision").and_then(|it| it.try_into().ok());
                let limits = precision.zip(scale.and_then(|it| it.try_into().ok()));
                (ValueType::Decimal { limits }, Some(Self::Decimal { scale }))
            }
            "io.debezium.data.VariableScaleDecimal" => {
                (ValueType::Decimal { limits: None }, Some(Self::Decimal { scale: None }))
            }
            "org.apache.kafka.connect.data.Date" | "io.debezium.time.Date" => {
                (ValueType::Date, Some(Self::Date))
            }
            "org.apache.kafka.connect.data.Time" | "io.debezium.time.Time" => time(3),
            "io.debezium.time.MicroTime" => time(6),
            "io.debezium.time.NanoTime" => time(9),
            "org.apache.kafka.connect.data.Timestamp" => timestamp(3, true),
            "io.debezium.time.Timestamp" => timestamp(3, false),
            "io.debezium.time.MicroTimestamp" => timestamp(6, false),
            "io.debezium.time.NanoTimestamp" => timestamp(9, false),
            "io.debezium.time.MicroDuration" => (ValueType::Interval, Some(Self::Duration(6))),
            "io.debezium.time.NanoDuration" => (ValueType::Interval, Some(Self::Duration(9))),
            "io.debezium.time.IsoDate" => (ValueType::Date, Some(Self::LocalText)),
            "io.debezium.time.IsoTime" => (ValueType::Time { zoned: false }, Some(Self::LocalText)),
            "io.debezium.time.IsoTimestamp" => {
                (ValueType::Timestamp { zoned: false }, Some(Self::LocalText))
            }
            "io.debezium.time.ZonedTime" => (ValueType::Time { zoned: true }, None),
            "io.debezium.time.ZonedTimestamp" => (ValueType::Timestamp { zoned: true }, None),
            "io.debezium.time.Interval" => (ValueType::Interval, None),
            "io.debezium.data.Uuid" => (ValueType::Uuid, None),
            "io.debezium.data.Json" => (ValueType::Json, Some(Self::Json)),
            "io.debezium.data.Bits" => {
                let length = number("length").and_then(|it| usize::try_from(it).ok());
                let length = length.filter(|length| *length <= MAX_FIXED_BITS).unwrap_or(1);
                (ValueType::Text, Some(Self::Bits { length }))
            }
            _ => return None,
        })
    }

    /// Writes the plain JSON of a value that is not null. Returns None if it is not of this type.
    pub fn write(self, json: &str, out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Decimal { scale } => return decimal(json, scale, out),
            Self::Json => return document(json, out),
            _ => out.push(b'"'),
        }
        let number = || json.parse::<i64>().ok();
        match self {
            Self::Date => match number()? {
                // Earlier versions of Debezium let the positive one overflow.
                -2_147_472_692 => infinity(false, out),
                days if days.unsigned_abs() > FINITE_DAYS => infinity(days < 0, out),
                days => spelling::date(out, date_after_1970(days))?,
            },
            Self::Time(digits) => {
                spelling::clock(out, signed_seconds(number()?, 10_i64.pow(digits)))?;
            }
            Self::Timestamp { digits, zoned } => match number()? {
                ticks if ticks.unsigned_abs() > FINITE_TICKS => infinity(ticks < 0, out),
                ticks => spelling::timestamp(out, seconds(ticks, 10_i64.pow(digits)), zoned)?,
            },
            Self::Duration(digits) => {
                spelling::duration(out, 0, 0, signed_seconds(number()?, 10_i64.pow(digits)))?;
            }
            Self::LocalText => match json.strip_prefix('"')?.strip_suffix('"')? {
                // Only `infinity` has a year beyond those of PostgreSQL.
                text if ["5877611-", "292278994-", "292275055-"]
                    .iter()
                    .any(|year| text.get(1..).is_some_and(|rest| rest.starts_with(year))) =>
                {
                    infinity(text.starts_with('-'), out);
                }
                text => out.extend(text.strip_suffix('Z').unwrap_or(text).as_bytes()),
            },
            Self::Bits { length } => {
                let bytes = bytes(json)?;
                let is_set =
                    |at: usize| bytes.get(at / 8).is_some_and(|it| it & (1 << (at % 8)) != 0);
                let used = (0..bytes.len() * 8).rfind(|at| is_set(*at)).map_or(0, |at| at + 1);
                out.extend((0..used.max(length)).rev().map(|at| b'0' + u8::from(is_set(at))));
            }
            Self::Decimal { .. } | Self::Json => unreachable!("these are not text"),
        }
        out.push(b'"');
        Some(())
    }
}

fn bytes(json: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(&*json::string(json)?).ok()
}

fn decimal(json: &str, scale: Option<i32>, out: &mut Vec<u8>) -> Option<()> {
    // The converter writes a number if it has `decimal.format=NUMERIC`.
    if json.starts_with(|first: char| first == '-' || first.is_ascii_digit()) {
        out.extend(json.as_bytes());
        return Some(());
    }
    let (bytes, scale) = match Object::parse(json.as_bytes()) {
        Some(both) => (bytes(both.get("value")?)?, both.get("scale")?.parse().ok()?),
        None => (bytes(json)?, scale?),
    };
    spelling::decimal(out, &bytes, scale)
}

fn document(json: &str, out: &mut Vec<u8>) -> Option<()> {
    match &*json::string(json)? {
        // MySQL's empty document, and the stand-in for a column that a delete does not carry.
        "" => out.extend(b"null"),
        text => out.extend(serde_json::from_str::<&RawValue>(text).ok()?.get().as_bytes()),
    }
    Some(())
}

fn infinity(is_negative: bool, out: &mut Vec<u8>) {
    out.extend(if is_negative { "-infinity" } else { "infinity" }.as_bytes());
}
