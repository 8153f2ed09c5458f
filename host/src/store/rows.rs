//! A table's rows as JSON, spelled the same whichever database holds them.

use serde::{Serialize, Serializer};
use serde_json::{Map, Value as Json};

use super::{
    Store,
    catalogue::{Catalogue, Column, Table},
    db::{DbError, Dialect, Query, ResultSet, Row, quote},
    values::{Kind, Rounding, convert, identity},
};
use crate::model::Value;

#[derive(Clone, Debug, PartialEq)]
pub struct Rows {
    pub table: String,
    pub columns: Vec<String>,
    /// The places of the key's columns.
    pub key: Vec<usize>,
    pub rows: Vec<Vec<Json>>,
    kinds: Vec<Kind>,
}

impl Store {
    /// Every row of each table, in the order of their keys.
    pub async fn rows(&self, names: &[String]) -> anyhow::Result<Vec<Rows>> {
        let mut session = self.pool.session().await?;
        let catalogue = Catalogue::read(&mut *session, names, &self.tables).await?;
        let mut tables = Vec::new();
        for table in &catalogue.tables {
            let key = table.key_columns().map(|column| format!("t.{}", quote(&column.name)));
            let key = key.collect::<Vec<_>>().join(", ");
            let cells = cells(catalogue.dialect, table);
            let select = Query::new(format!("SELECT {cells} FROM {} t ORDER BY {key}", table.sql));
            tables.push(Rows::new(table, &session.run(select).await?)?);
        }
        Ok(tables)
    }
}

impl Rows {
    pub(super) fn new(table: &Table, found: &ResultSet) -> Result<Self, DbError> {
        let kinds: Vec<Kind> = table.columns.iter().map(|column| column.kind.clone()).collect();
        let read = |row: &Row| {
            let cells = kinds.iter().enumerate().map(|(place, kind)| {
                Ok(row.get::<Option<&str>>(place)?.map_or(Json::Null, |text| to_json(text, kind)))
            });
            cells.collect()
        };
        Ok(Self {
            table: table.name.clone(),
            columns: table.columns.iter().map(|column| column.name.clone()).collect(),
            key: table.key.clone(),
            rows: found.iter().map(read).collect::<Result<_, DbError>>()?,
            kinds,
        })
    }

    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column == name)
    }

    /// Equal for two spellings of one value of the column, such as `59.9` and `"59.90"`.
    pub fn meaning(&self, column: usize, cell: &Json) -> Option<String> {
        let kind = &self.kinds[column];
        let mut sorted = cell.clone();
        sorted.sort_all_objects();
        let value = match cell {
            Json::Null => return None,
            Json::String(text) if *kind != Kind::Json => Value::Text(text.into()),
            _ => Value::Json(sorted.to_string().into()),
        };
        Some(match convert(&value, kind, Rounding::Refused) {
            Ok(Some(canonical)) => identity(&canonical, kind).into(),
            _ => format!("\0{sorted}"),
        })
    }
}

/// A list with an object for each row.
impl Serialize for Rows {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let object =
            |row: &Vec<Json>| Map::from_iter(self.columns.iter().cloned().zip(row.clone()));
        serializer.collect_seq(self.rows.iter().map(object))
    }
}

/// The select list that [`Rows::new`] reads, for the table as `t`.
pub(super) fn cells(dialect: Dialect, table: &Table) -> String {
    let cell = |column: &Column| {
        let name = format!("t.{}", quote(&column.name));
        match (dialect, &column.kind) {
            (Dialect::Postgres, Kind::Array(_)) => format!("to_jsonb({name})::text"),
            (Dialect::Sqlite, Kind::Float { .. }) => format!("nullif(quote({name}), 'NULL')"),
            (Dialect::Sqlite, Kind::Numeric { limits: Some((_, scale @ 1..)) }) => {
                format!("iif({name} IS NULL, NULL, format('%.{scale}f', {name}))")
            }
            (Dialect::Sqlite, Kind::Boolean) => {
                format!("CASE WHEN {name} THEN 'true' WHEN NOT {name} THEN 'false' END")
            }
            (Dialect::Sqlite, Kind::Bytes) => {
                format!("iif({name} IS NULL, NULL, '\\x' || lower(hex({name})))")
            }
            _ => format!("CAST({name} AS text)"),
        }
    };
    table.columns.iter().map(cell).collect::<Vec<_>>().join(", ")
}

/// Decimals stay text, as most readers of JSON would round them.
fn to_json(text: &str, kind: &Kind) -> Json {
    let respelled =
        || Some(convert(&Value::Text(text.into()), kind, Rounding::Refused).ok()??.into_owned());
    let json = match kind {
        Kind::Boolean | Kind::Integer { .. } | Kind::Json => text.parse().ok(),
        Kind::Float { bits: 32 } => {
            text.parse::<f32>().ok().and_then(|f| f.to_string().parse().ok())
        }
        Kind::Float { .. } => text.parse::<f64>().ok().and_then(|f| f.to_string().parse().ok()),
        Kind::Time { .. } | Kind::Timestamp { .. } => {
            respelled().map(|time| time.replace(".000000", "").into())
        }
        Kind::Array(element) if text.starts_with('{') => {
            Some(from_literal(&mut text.chars(), element))
        }
        Kind::Array(_) => text.parse().ok(),
        _ => None,
    };
    json.unwrap_or_else(|| text.into())
}

/// Reads the next value of an array as SQLite holds it: `{"1",NULL}`, as it was written.
fn from_literal(text: &mut std::str::Chars, kind: &Kind) -> Json {
    match text.next() {
        Some('{') => {
            let mut items = Vec::new();
            while !text.as_str().is_empty() && !text.as_str().starts_with('}') {
                items.push(from_literal(text, kind));
                *text = text.as_str().trim_start_matches(',').chars();
            }
            text.next();
            items.into()
        }
        Some('"') => {
            let mut element = String::new();
            while let Some(character) = text.next().filter(|character| *character != '"') {
                element.extend(if character == '\\' { text.next() } else { Some(character) });
            }
            to_json(&element, kind)
        }
        _ => {
            *text = text.as_str().trim_start_matches(|next| !matches!(next, ',' | '}')).chars();
            Json::Null
        }
    }
}
