//! SQLite takes one event at a time, so nothing here needs to know how rows depend on each other.

use std::collections::BTreeMap;

use super::{CatalogueError, Column, Dependencies, Table, host_table};
use crate::store::{
    db::{Query, Session, quote},
    values::{Comparison, Interval, Kind, OtherType, Syntax},
};

pub async fn read(session: &mut Session<'_>, name: &str) -> Result<Option<Table>, CatalogueError> {
    if name.starts_with("semel_") || name.starts_with("semel.") || name.starts_with("sqlite_") {
        return Err(host_table(name));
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
    let declared = Query::new("SELECT name, type, pk > 0, hidden > 1 FROM pragma_table_xinfo($1)");
    for row in session.run(declared.bind(name)).await?.iter() {
        let name: String = row.get(0)?;
        if row.get(2)? {
            primary_key.push(name.clone());
        }
        let (kind, collation) = (kind_of(row.get(1)?), collations.remove(&name));
        columns.push(Column {
            opaque_equality: collation.is_some()
                || matches!(kind, Kind::Json | Kind::Label | Kind::Array(_) | Kind::Other(_)),
            name,
            kind,
            generated: row.get(3)?,
            has_default: true,
            exclusive: false,
            not_null: false,
            needs_a_write: true,
            declaration: String::new(),
            sql_type: String::new(),
            operator_schema: None,
            collation,
        });
    }
    Ok(Some(Table {
        name: name.to_owned(),
        sql: format!("main.{}", quote(name)),
        columns,
        key: Vec::new(),
        outbox: None,
        references: Vec::new(),
        lock_sql: String::new(),
        checks: Some(Vec::new()),
        is_unwatched: false,
        runs_code: true,
        has_triggers: true,
        unknown_call: None,
        defers_checks: false,
        numbering: None,
        counters: Vec::new(),
        dependencies: Dependencies::default(),
        uniques: uniques.into_values().collect(),
        primary_key: (!primary_key.is_empty()).then_some(primary_key),
    }))
}

pub fn table_names() -> Query<'static> {
    Query::new("SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB 'semel_*'")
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
    let number = |place: usize| numbers.get(place).and_then(|number| number.parse::<i32>().ok());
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

/// Text that is refused where it would depend on PostgreSQL's clock or session, so that a trial on
/// SQLite shows it.
fn checked(syntax: Syntax) -> Kind {
    let (syntax, comparison) = (Syntax::Verbatim(syntax.into()), Comparison::Order);
    Kind::Other(OtherType { syntax, delimiter: ',', comparison, modified: None }.into())
}

fn bound(declared: &str) -> Box<Syntax> {
    Syntax::Known(kind_of(declared)).into()
}
