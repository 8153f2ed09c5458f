//! SQLite's operations on the user's tables. Names and sets of changes go in, and descriptions and
//! the changes' results come out. It has none of the optional operations. Start with the `impl`
//! below; `describe.rs` reads a table's definition.

mod describe;

use async_trait::async_trait;

use super::SqliteSession;
use crate::store::{
    catalogue::{CatalogueError, Column, Dependencies, Table},
    database::{DbError, ScratchTables, Tables},
    rows::array_as_json,
    sql::{
        Query, Sql,
        changes::{Statements, collate, stored},
    },
    values::{Cell, Kind},
    writes::{ChangeSet, Role},
};

#[async_trait]
impl Tables for SqliteSession {
    async fn describe_table(&mut self, name: &str) -> Result<Option<Table>, CatalogueError> {
        describe::table(self, name).await
    }

    async fn table_names(&mut self) -> Result<Vec<String>, DbError> {
        let select =
            "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB 'semel_*'";
        self.run(Query::new(select)).await?.map(|row| row.get(0))
    }

    fn fingerprint_query(&self, _: &[String], _: &Dependencies) -> Query<'static> {
        Query::new("SELECT CAST(schema_version AS text) FROM pragma_schema_version")
    }
}

#[async_trait]
impl ScratchTables for SqliteSession {
    async fn begin_scratch(&mut self) -> Result<(), DbError> {
        self.script("PRAGMA synchronous = OFF").await
    }
}

impl Statements for SqliteSession {
    /// No row needs a lock, because a transaction locks the whole file.
    fn select_locked(set: &ChangeSet, failed_condition: &str, frees_value: &str) -> String {
        Self::select_named(set, &format!("v.n, {failed_condition}, {frees_value}"))
    }

    fn cast(column: &Column, cell: &str) -> String {
        match column.kind {
            Kind::Boolean => format!("({cell} = 'true')"),
            Kind::Integer { .. } | Kind::Numeric { .. } => format!("CAST({cell} AS NUMERIC)"),
            Kind::Float { .. } => format!("CAST({cell} AS REAL)"),
            Kind::Bytes => format!("unhex(substr({cell}, 3))"),
            Kind::Text { padded: true, .. } => format!("rtrim({cell})"),
            _ => cell.to_owned(),
        }
    }

    fn compare(column: &Column, operator: &str, cell: &str) -> String {
        format!("{} {operator} {}{}", stored(column), Self::cast(column, cell), collate(column))
    }

    fn list_items(cell: &str) -> String {
        format!("json_each({cell}) item")
    }

    fn as_text(column: &Column) -> String {
        let name = stored(column);
        match column.kind {
            Kind::Float { .. } => format!("nullif(quote({name}), 'NULL')"),
            Kind::Numeric { limits: Some((_, scale @ 1..)) } => {
                format!("iif({name} IS NULL, NULL, format('%.{scale}f', {name}))")
            }
            Kind::Boolean => {
                format!("CASE WHEN {name} THEN 'true' WHEN NOT {name} THEN 'false' END")
            }
            Kind::Bytes => format!("iif({name} IS NULL, NULL, '\\x' || lower(hex({name})))"),
            _ => format!("CAST({name} AS text)"),
        }
    }

    /// Sends every cell as text, and a list as a JSON array of texts.
    fn bind<'c>(
        query: Query<'c>,
        name: String,
        (_, role): (&Column, Role),
        cells: impl Iterator<Item = Option<&'c Cell<'c>>>,
    ) -> Query<'c> {
        let text = |cell: &'c Cell| match role.is_list() {
            true => array_as_json(&mut cell.text().chars(), &Kind::Label).to_string().into(),
            false => cell.text(),
        };
        query.column(name, cells.map(|cell| cell.map(text)))
    }
}
