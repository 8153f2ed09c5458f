//! A table's rows as JSON, spelled the same whichever database holds them.

use serde::{Serialize, Serializer};
use serde_json::{Map, Value as Json};

use super::{
    Store,
    catalogue::{Catalogue, Table},
    values::{Kind, Rounding, convert, identity},
};
use crate::model::Value;

/// Rows of one table, each with a value for every column.
#[derive(Clone, Debug, PartialEq)]
pub struct Rows {
    pub table: String,
    pub columns: Vec<String>,
    /// The indexes of the key's columns.
    pub key: Vec<usize>,
    pub rows: Vec<Vec<Json>>,
    kinds: Vec<Kind>,
}

impl Store {
    /// Reads every row of each table, in the order of their keys.
    pub async fn rows(&self, names: &[String]) -> anyhow::Result<Vec<Rows>> {
        let mut session = self.session().await?;
        let catalogue = Catalogue::read(&mut *session, names, &self.tables).await?;
        let mut tables = Vec::new();
        for table in &catalogue.tables {
            tables.push(session.read_rows(table).await?);
        }
        Ok(tables)
    }
}

impl Rows {
    /// Makes rows from the text of each value. An array may be JSON or canonical text.
    pub(super) fn new(table: &Table, texts: Vec<Vec<Option<&str>>>) -> Self {
        let kinds: Vec<Kind> = table.columns.iter().map(|column| column.kind.clone()).collect();
        let read = |row: Vec<Option<&str>>| {
            let cells = row.into_iter().zip(&kinds);
            cells.map(|(text, kind)| text.map_or(Json::Null, |text| to_json(text, kind))).collect()
        };
        Self {
            table: table.name.clone(),
            columns: table.columns.iter().map(|column| column.name.clone()).collect(),
            key: table.key.clone(),
            rows: texts.into_iter().map(read).collect(),
            kinds,
        }
    }

    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column == name)
    }

    /// Returns a text that is equal for two spellings of one value, such as `59.9` and `"59.90"`.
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

/// Serialises the rows as a list of objects.
impl Serialize for Rows {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let object =
            |row: &Vec<Json>| Map::from_iter(self.columns.iter().cloned().zip(row.clone()));
        serializer.collect_seq(self.rows.iter().map(object))
    }
}

/// Converts a value's text to JSON. Decimals stay text, as most readers of JSON would round them.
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
            Some(array_as_json(&mut text.chars(), element))
        }
        Kind::Array(_) => text.parse().ok(),
        _ => None,
    };
    json.unwrap_or_else(|| text.into())
}

/// Reads an array, or the next element of one, from canonical text such as `{"1",NULL}`.
pub(super) fn array_as_json(text: &mut std::str::Chars, kind: &Kind) -> Json {
    match text.next() {
        Some('{') => {
            let mut items = Vec::new();
            while !text.as_str().is_empty() && !text.as_str().starts_with('}') {
                items.push(array_as_json(text, kind));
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
