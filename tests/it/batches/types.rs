//! Column types that stand for small integers, in their order, so that one model serves them all.

use jiff::{ToSpan, civil::date};

use crate::support::writes::Value;

#[derive(Clone, Copy, Debug)]
pub enum Type {
    Integer,
    Domain,
    Numeric,
    Float,
    Text,
    Padded,
    Caseless,
    Uuid,
    Date,
    Instant,
}

impl Type {
    pub const ALL: [Self; 10] = [
        Self::Integer,
        Self::Domain,
        Self::Numeric,
        Self::Float,
        Self::Text,
        Self::Padded,
        Self::Caseless,
        Self::Uuid,
        Self::Date,
        Self::Instant,
    ];

    /// What a database needs for these types, outside the schema `public`.
    pub const SETUP: &str = "
        CREATE SCHEMA types; CREATE EXTENSION citext SCHEMA types;
        CREATE DOMAIN types.small AS bigint CHECK (VALUE < 1000)";

    pub fn sql(self) -> &'static str {
        match self {
            Self::Integer => "int",
            Self::Domain => "types.small",
            Self::Numeric => "numeric(8, 2)",
            Self::Float => "float8",
            Self::Text => "text",
            Self::Padded => "char(6)",
            Self::Caseless => "citext",
            Self::Uuid => "uuid",
            Self::Date => "date",
            Self::Instant => "timestamptz",
        }
    }

    /// The value that stands for `number`, in one of two spellings that the database holds equal.
    pub fn value(self, number: i64, respelt: bool) -> Value {
        match (self, respelt) {
            (Self::Integer | Self::Domain, false) => Value::Integer(number),
            (Self::Float, false) => Value::Float(number as f64 + 0.5),
            _ => Value::Text(self.text(number, respelt).into()),
        }
    }

    pub fn text(self, number: i64, respelt: bool) -> String {
        let (half, code) = (number as f64 + 0.5, number + 200);
        match (self, respelt) {
            (Self::Integer | Self::Domain, _) => number.to_string(),
            (Self::Numeric | Self::Float, false) => format!("{half}"),
            (Self::Numeric | Self::Float, true) => format!("{half}0"),
            (Self::Caseless, true) => format!("K{code}"),
            (Self::Padded, true) => format!("k{code} "),
            (Self::Text | Self::Padded | Self::Caseless, _) => format!("k{code}"),
            (Self::Uuid, false) => format!("abcdefab-0000-4000-8000-000000000{code}"),
            (Self::Uuid, true) => format!("ABCDEFAB000040008000000000000{code}"),
            (Self::Date, _) => (date(2026, 1, 1) + number.days()).to_string(),
            (Self::Instant, false) => format!("{}T00:00:00Z", Self::Date.text(number, false)),
            (Self::Instant, true) => {
                format!("{}T22:00:00-02:00", Self::Date.text(number - 1, false))
            }
        }
    }

    /// SQL for the number that a column's value stands for.
    pub fn number(self, column: &str) -> String {
        match self {
            Self::Integer | Self::Domain => column.into(),
            Self::Numeric | Self::Float => format!("floor({column})::int"),
            Self::Text | Self::Padded | Self::Caseless | Self::Uuid => {
                format!("right({column}::text, 3)::int - 200")
            }
            Self::Date => format!("{column} - '2026-01-01'"),
            Self::Instant => format!("({column} AT TIME ZONE 'UTC')::date - '2026-01-01'"),
        }
    }
}
