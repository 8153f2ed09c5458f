//! Describes a SQLite table. SQLite takes one event at a time, so the description leaves out how
//! rows depend on each other.

use std::collections::BTreeMap;

use crate::{
    model::{Message, message},
    store::{
        catalogue::{CatalogueError, Column, Table},
        sql::{Query, Sql, quote},
        sqlite::SqliteSession,
        values::{Interval, Kind, Operators, OtherType, Syntax},
    },
};

/// The digits of a decimal that survive in a 64-bit float.
const FLOAT_DIGITS: usize = 15;

/// Describes the table with this name, if there is one.
pub async fn table(
    session: &mut SqliteSession,
    name: &str,
) -> Result<Option<Table>, CatalogueError> {
    if name.starts_with("semel_") || name.starts_with("semel.") || name.starts_with("sqlite_") {
        return Err(CatalogueError::reserved(name));
    }
    let exists = Query::new("SELECT 1 FROM sqlite_schema WHERE type = 'table' AND name = $1");
    if session.run(exists.bind(name)).await?.is_empty() {
        return Ok(None);
    }

    let mut uniques = BTreeMap::<String, Vec<String>>::new();
    let mut collations = BTreeMap::<String, String>::new();
    let indexed = Query::new(
        "SELECT i.name, c.name, c.coll FROM pragma_index_list($1) i, pragma_index_xinfo(i.name) c
         WHERE i.\"unique\" AND NOT i.partial AND c.key
         AND NOT EXISTS (SELECT 1 FROM pragma_index_info(i.name) WHERE name IS NULL)",
    );
    for row in session.run(indexed.bind(name)).await?.iter() {
        uniques.entry(row.get(0)?).or_default().push(row.get(1)?);
        if row.get::<&str>(2)? != "BINARY" {
            collations.insert(row.get(1)?, quote(row.get(2)?));
        }
    }

    let (mut columns, mut primary_key) = (Vec::new(), Vec::new());
    let declared = Query::new(
        "SELECT name, type, pk > 0, hidden > 1, \"notnull\" FROM pragma_table_xinfo($1)",
    );
    for row in session.run(declared.bind(name)).await?.iter() {
        let name: String = row.get(0)?;
        if row.get(2)? {
            primary_key.push(name.clone());
        }
        let (kind, collation) = (kind_of(row.get(1)?), collations.remove(&name));
        let limit: Option<fn(&str) -> _> = match kind {
            Kind::Numeric { .. } | Kind::Json | Kind::Label | Kind::Other(_) => Some(float_limit),
            Kind::Float { .. } => Some(finite_limit),
            _ => None,
        };
        columns.push(Column {
            generated: row.get(3)?,
            not_null: row.get(4)?,
            limit,
            ..Column::new(name, kind, collation)
        });
    }
    Ok(Some(Table {
        primary_key: (!primary_key.is_empty()).then_some(primary_key),
        unique_keys: uniques.into_values().collect(),
        ..Table::new(name, format!("main.{}", quote(name)), columns)
    }))
}

/// The limit of a float, whose cast would turn `NaN` and `Infinity` into zero.
fn finite_limit(text: &str) -> Option<Message> {
    let is_finite = text.parse::<f64>().is_ok_and(f64::is_finite);
    (!is_finite).then(|| "SQLite keeps only finite floats. Use PostgreSQL, or a text column".into())
}

/// The limit of the kinds that turn whatever looks like a number into an integer or a float.
fn float_limit(text: &str) -> Option<Message> {
    is_lost_in_a_float(text).then(|| {
        message!(
            "SQLite keeps only {FLOAT_DIGITS} digits of such a number, and an exponent within \
             ±307. Use PostgreSQL, or a text column"
        )
    })
}

/// Whether the text is a number that a 64-bit float would not give back.
fn is_lost_in_a_float(text: &str) -> bool {
    let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
    let digits = || mantissa.trim_matches(['+', '-', '0', '.']).bytes().filter(u8::is_ascii_digit);
    text.parse::<i64>().is_err()
        && text.parse::<f64>().is_ok_and(|float| {
            digits().count() > FLOAT_DIGITS || (!float.is_normal() && digits().count() > 0)
        })
}

/// Reads a declared type as PostgreSQL would, so that one schema file serves both.
fn kind_of(declared: &str) -> Kind {
    let declared = declared.to_ascii_lowercase();
    if let Some(element) = declared.trim_end().strip_suffix("[]") {
        return Kind::Array(Box::new(kind_of(element)));
    }
    let (words, numbers): (Vec<&str>, Vec<&str>) = declared
        .split([' ', '\t', '\r', '\n', '(', ')', ','])
        .filter(|token| !token.is_empty())
        .partition(|token| token.parse::<i32>().is_err());
    let number = |index: usize| numbers.get(index).and_then(|number| number.parse::<i32>().ok());
    let max_chars = number(0).map(|length| length as usize);
    let precision = number(0).map_or(6, |digits| digits.clamp(0, 6) as u8);
    match &*words.join(" ") {
        "boolean" | "bool" => Kind::Boolean,
        "smallint" | "int2" => Kind::Integer { bits: 16 },
        "int4" => Kind::Integer { bits: 32 },
        // SQLite's own integer has 64 bits, as its real does.
        "integer" | "int" | "bigint" | "int8" | "serial" | "bigserial" => {
            Kind::Integer { bits: 64 }
        }
        "float4" => Kind::Float { bits: 32 },
        "real" | "float" | "float8" | "double" | "double precision" => Kind::Float { bits: 64 },
        "numeric" | "decimal" => Kind::Numeric {
            limits: number(0).map(|digits| (digits as u16, number(1).unwrap_or(0) as i16)),
        },
        "" | "text" | "citext" | "varchar" | "character varying" => {
            Kind::Text { max_chars, padded: false }
        }
        "char" | "character" => Kind::Text { max_chars: max_chars.or(Some(1)), padded: true },
        "uuid" => Kind::Uuid,
        "blob" | "bytea" => Kind::Bytes,
        "json" | "jsonb" => Kind::Json,
        "date" => Kind::Date,
        "time" => Kind::Time { precision },
        "timestamp" | "datetime" | "timestamp without time zone" => {
            Kind::Timestamp { precision, zoned: false }
        }
        "timestamptz" | "timestamp with time zone" => Kind::Timestamp { precision, zoned: true },
        "timetz" | "time with time zone" => checked(Syntax::TimeWithZone { precision }),
        "interval" => checked(Syntax::Interval(Interval::with_modifier(-1))),
        "daterange" => checked(Syntax::Range(bound("date"))),
        "tsrange" => checked(Syntax::Range(bound("timestamp"))),
        "tstzrange" => checked(Syntax::Range(bound("timestamptz"))),
        "datemultirange" => checked(Syntax::Multirange(bound("date"))),
        "tsmultirange" => checked(Syntax::Multirange(bound("timestamp"))),
        "tstzmultirange" => checked(Syntax::Multirange(bound("timestamptz"))),
        _ => Kind::Label,
    }
}

/// Returns the kind for a text that is stored as it is, but refused where PostgreSQL would read its
/// clock or session for it. A handler that is tested on SQLite then fails as it would there.
fn checked(syntax: Syntax) -> Kind {
    let (syntax, operators) = (Syntax::Verbatim(syntax.into()), Operators::Order);
    Kind::Other(OtherType { syntax, delimiter: ',', operators }.into())
}

fn bound(declared: &str) -> Box<Syntax> {
    Syntax::Known(kind_of(declared)).into()
}

#[test]
fn float_loses_long_numbers_and_extreme_exponents() {
    for lost in ["1e999", "1e-999", "0.1234567890123456"] {
        assert!(is_lost_in_a_float(lost), "{lost}");
    }
    for kept in ["1.23456789012345e300", "0e999", "9223372036854775807", "infinity"] {
        assert!(!is_lost_in_a_float(kept), "{kept}");
    }
}
