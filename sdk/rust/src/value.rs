use std::{borrow::Cow, fmt, str::FromStr};

use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, Visitor, value::MapAccessDeserializer},
};

/// What a column can be given. Most Rust types convert to it, and none of them is rounded.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    /// Text. It is also the form for a uuid, an enum, an exact decimal, a date or an RFC 3339 time.
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    /// A JSON document. It is also the form for an array.
    Json(Cow<'a, str>),
    Time(Timestamp),
}

/// An instant, to the microsecond.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

/// An exact number, with every digit that it had in JSON, as a number or as a string.
/// For arithmetic, convert it: `rust_decimal::Decimal::try_from(&amount)?`.
#[derive(Clone, Debug)]
pub struct Decimal(String);

impl Timestamp {
    /// From microseconds since the Unix epoch.
    pub const fn from_micros(micros: i64) -> Self {
        Self(micros)
    }

    pub const fn as_micros(self) -> i64 {
        self.0
    }
}

macro_rules! conversions {
    ($($($source:ty),+ => |$value:ident| $converted:expr;)+) => {$($(
        impl<'a> From<$source> for Value<'a> {
            fn from($value: $source) -> Self {
                $converted
            }
        }
    )+)+};
}

conversions! {
    bool => |value| Self::Boolean(value);
    i64 => |value| Self::Integer(value);
    i8, i16, i32, u8, u16, u32 => |value| Self::Integer(value.into());
    u64, i128, u128, isize, usize => |value| {
        i64::try_from(value).map_or_else(|_| value.to_string().into(), Self::Integer)
    };
    f64 => |value| Self::Float(value);
    f32 => |value| Self::Float(value.into());
    Cow<'a, str> => |value| Self::Text(value);
    &'a str, &'a String, String => |value| Self::Text(value.into());
    &'a Cow<'_, str> => |value| Self::Text(Cow::Borrowed(value));
    &'a [u8], &'a Vec<u8>, Vec<u8> => |value| Self::Bytes(value.into());
    serde_json::Value, &serde_json::Value => |value| Self::Json(value.to_string().into());
    Timestamp => |value| Self::Time(value);
    Decimal => |value| value.0.into();
    &'a Decimal => |value| value.as_str().into();
}

#[cfg(feature = "uuid")]
conversions! {
    uuid::Uuid, &uuid::Uuid => |value| value.to_string().into();
}

#[cfg(feature = "rust_decimal")]
conversions! {
    rust_decimal::Decimal, &rust_decimal::Decimal => |value| value.to_string().into();
}

#[cfg(feature = "chrono")]
conversions! {
    chrono::NaiveDate, chrono::NaiveTime => |value| value.to_string().into();
    chrono::NaiveDateTime => |value| value.format("%Y-%m-%dT%H:%M:%S%.f").to_string().into();
    chrono::DateTime<chrono::Utc>, chrono::DateTime<chrono::FixedOffset> => |value| {
        value.to_rfc3339().into()
    };
}

#[cfg(feature = "chrono")]
impl TryFrom<Timestamp> for chrono::DateTime<chrono::Utc> {
    type Error = &'static str;

    fn try_from(time: Timestamp) -> Result<Self, Self::Error> {
        Self::from_timestamp_micros(time.0).ok_or("the time is out of chrono's range")
    }
}

#[cfg(feature = "rust_decimal")]
impl TryFrom<&Decimal> for rust_decimal::Decimal {
    type Error = String;

    /// Fails where `rust_decimal` would round.
    fn try_from(decimal: &Decimal) -> Result<Self, String> {
        let text = decimal.as_str();
        let exact = match text.split_once(['e', 'E']) {
            Some((digits, _)) => Self::from_str_exact(digits).and(Self::from_scientific(text)),
            None => Self::from_str_exact(text),
        };
        exact.map_err(|error| format!("{text} does not fit a rust_decimal::Decimal: {error}"))
    }
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl Decimal {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Decimal {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
        let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let number = number.strip_prefix(['+', '-']).unwrap_or(number);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let has_digit = whole.len() + fraction.len() > 0;
        if has_digit && digits(whole) && digits(fraction) && exponent.parse::<i32>().is_ok() {
            Ok(Self(text.into()))
        } else {
            Err(format!("`{text}` is not a decimal number"))
        }
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Decimal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(DecimalVisitor)
    }
}

struct DecimalVisitor;

macro_rules! visit_numbers {
    ($($method:ident($number:ty)),+) => {$(
        fn $method<E: de::Error>(self, number: $number) -> Result<Decimal, E> {
            self.visit_str(&number.to_string())
        }
    )+};
}

impl<'de> Visitor<'de> for DecimalVisitor {
    type Value = Decimal;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a decimal, as a number or a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Decimal, E> {
        text.parse().map_err(E::custom)
    }

    // serde_json offers a float only where it prints as the same digits.
    visit_numbers!(
        visit_i64(i64),
        visit_u64(u64),
        visit_i128(i128),
        visit_u128(u128),
        visit_f64(f64)
    );

    // Any other number comes as a map that holds its spelling.
    fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<Decimal, M::Error> {
        let number = serde_json::Number::deserialize(MapAccessDeserializer::new(map))?;
        Ok(Decimal(number.as_str().into()))
    }
}
