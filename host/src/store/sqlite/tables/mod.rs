//! SQLite's operations on the user's tables. Names and sets of changes go in, and descriptions and
//! the changes' results come out. It has none of the optional operations. Start with the `impl`
//! below; `describe.rs` reads a table's definition.

mod describe;

use async_trait::async_trait;
use foldhash::HashMap;

use super::SqliteSession;
use crate::{
    model::{Message, Rule, message},
    store::{
        catalogue::{CatalogueError, Column, Dependencies, Table},
        database::{DbError, DbErrorKind, ScratchTables, Tables},
        rows::array_as_json,
        sql::{
            Query, Sql,
            changes::{Statements, collate, join, slots, stored},
        },
        values::{Cell, Kind, union},
        writes::{ChangeSet, Role},
    },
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
    fn select_locked(set: &ChangeSet, columns: &str) -> String {
        Self::select_named(set, &format!("v.n, {columns}"))
    }

    fn delete_named(set: &ChangeSet) -> String {
        let key = join(slots(set, |role| role == Role::Key).map(|it| stored(it.1)), ", ");
        let named = Self::select_named(set, &key);
        format!("DELETE FROM {} AS t WHERE ({key}) IN ({named})", set.table.sql)
    }

    /// A stored value that is no JSON is replaced, like any other that is no object.
    fn merged(_: &Column, target: &str, cell: &str, _: usize) -> String {
        format!("json_patch(iif(json_valid({target}, 6), {target}, 'null'), {cell})")
    }

    fn united(_: &Column, old: &str, cell: &str) -> String {
        format!("coalesce({cell}_united, {old})")
    }

    /// An array is stored as text, so each union is worked out here.
    async fn add_unions<'c>(
        &mut self,
        mut query: Query<'c>,
        set: &ChangeSet<'c>,
    ) -> Result<Query<'c>, DbError> {
        let slots = set.shape.columns(set.table).enumerate();
        for (index, (column, _)) in slots.filter(|(_, it)| it.1 == Role::Value(Rule::Union)) {
            let sql = Self::select_named(set, &format!("v.n, {}", Self::as_text(column)));
            let rows = self.run(Self::numbered(sql, set, |_, role| role == Role::Key)).await?;
            let old: HashMap<_, _> = rows.map(|row| Ok((row.index(0)?, row.get(1)?)))?;
            let unions = set.changes.iter().enumerate().map(|(n, change)| {
                let (old, given) = (old.get(&n).copied().flatten(), change.cells[index].as_ref());
                given.map(|given| union(old, &given.text(), &column.kind)).transpose()
            });
            let unions = unions.collect::<Result<Vec<_>, _>>().map_err(|why| {
                let name = Message::own(format!("{}.{}", set.table.name, column.name));
                DbError::new(DbErrorKind::Data, message!("{}: for the rule `union`, {}", name, why))
            })?;
            query = query.column(format!("c{index}_united"), unions);
        }
        Ok(query)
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
        let text = |cell: &'c Cell| match role {
            // Of a name that a patch repeats, SQLite would apply each value, and not only the last.
            Role::Value(Rule::Merge)
                if let Ok(patch) = cell.text().parse::<serde_json::Value>() =>
            {
                patch.to_string().into()
            }
            _ if role.is_list() => {
                array_as_json(&mut cell.text().chars(), &Kind::Label).to_string().into()
            }
            _ => cell.text(),
        };
        query.column(name, cells.map(|cell| cell.map(text)))
    }
}
