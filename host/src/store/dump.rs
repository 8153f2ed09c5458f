//! Reads a user's table back, to show it.

use super::{
    Store,
    catalogue::{Catalogue, Column},
    db::{Dialect, Query, quote},
    values::Kind,
};

#[derive(Debug, PartialEq, Eq)]
pub struct Dump {
    pub columns: Vec<String>,
    /// In the order of their keys. None is null.
    pub rows: Vec<Vec<Option<String>>>,
}

impl Store {
    pub async fn dump(&self, name: &str) -> anyhow::Result<Dump> {
        let mut session = self.pool.session().await?;
        let catalogue = Catalogue::read(&mut session, &[name.to_owned()], &self.tables).await?;
        let table = &catalogue.tables[0];
        let cells: Vec<_> =
            table.columns.iter().map(|column| as_text(catalogue.dialect, column)).collect();
        let key: Vec<_> =
            table.key_columns().map(|column| format!("t.{}", quote(&column.name))).collect();
        let sql =
            format!("SELECT {} FROM {} t ORDER BY {}", cells.join(", "), table.sql, key.join(", "));
        let rows = session.run(Query::new(sql)).await?;
        let rows = rows.iter().map(|row| (0..cells.len()).map(|column| row.get(column)).collect());
        Ok(Dump {
            columns: table.columns.iter().map(|column| column.name.clone()).collect(),
            rows: rows.collect::<Result<_, _>>()?,
        })
    }
}

pub(super) fn as_text(dialect: Dialect, column: &Column) -> String {
    let name = format!("t.{}", quote(&column.name));
    match (dialect, &column.kind) {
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
}
