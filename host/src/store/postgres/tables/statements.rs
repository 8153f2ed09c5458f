//! How PostgreSQL spells values and locks rows.
//! [`crate::store::sql::changes`] explains `t`, `v` and `n`.

use crate::store::{
    catalogue::Column,
    postgres::PgSession,
    sql::{
        Instant, Query,
        changes::{Statements, join, slots, stored},
        quote,
    },
    values::{Cell, Kind, Operators},
    writes::{ChangeSet, Role},
};

/// How a column's type is written in SQL. It is the `details` of each [`Column`].
pub struct ColumnType {
    /// The type as declared, with its collation.
    pub declaration: String,
    /// The type to cast to, without domain or modifier.
    pub base: String,
    /// The type with its modifier and without its domain, if the modifier can change a value that
    /// semel does not convert, as when it gives a geometry the column's SRID.
    pub modified: Option<String>,
    /// The schema of the type's own operators, if they are not built in.
    pub operator_schema: Option<String>,
}

fn type_of(column: &Column) -> &ColumnType {
    column.details.as_ref().and_then(|it| it.downcast_ref()).expect("PostgreSQL described it")
}

impl Statements for PgSession {
    fn select_locked(set: &ChangeSet, failed_condition: &str, frees_value: &str) -> String {
        let (table, key) = (&set.table.sql, Self::key_matches(set));
        let lock = if set.shape.locks { "FOR NO KEY UPDATE" } else { "" };
        format!(
            "SELECT v.n, found.* FROM v, LATERAL (SELECT ({failed_condition})::int8, {frees_value} \
             FROM {table} t WHERE {key} LIMIT 1 {lock}) found"
        )
    }

    fn cast(column: &Column, cell: &str) -> String {
        let through = match (&column.kind, column.other_type().is_some_and(|it| it.is_money())) {
            (Kind::Array(_), true) => "::numeric[]",
            (_, true) => "::numeric",
            (_, false) => "",
        };
        format!("{cell}{through}::{}", type_of(column).base)
    }

    fn compare(column: &Column, operator: &str, cell: &str) -> String {
        let (stored, given) = (stored(column), as_stored(column, cell));
        let ColumnType { base, operator_schema, .. } = type_of(column);
        match operator_schema {
            _ if column.other_type().is_some_and(|it| it.operators == Operators::None) => {
                format!("{stored}::text {operator} {given}::text")
            }
            // `json` has no operators.
            _ if column.kind == Kind::Json => format!("{stored}::jsonb {operator} {given}::jsonb"),
            _ if *column.scalar_kind() == Kind::Json => {
                format!("{stored}::jsonb[] {operator} {given}::jsonb[]")
            }
            // The cast removes a domain, which would hide an enum's operators.
            None => format!("{stored}::{base} {operator} {given}"),
            // Off the search path, citext would silently be compared as text.
            Some(schema) => format!("{stored}::{base} OPERATOR({schema}.{operator}) {given}"),
        }
    }

    fn list_items(cell: &str) -> String {
        format!("unnest({cell}::text[]) item (value)")
    }

    fn as_text(column: &Column) -> String {
        match column.kind {
            Kind::Array(_) => format!("to_jsonb({})::text", stored(column)),
            _ => format!("CAST({} AS text)", stored(column)),
        }
    }

    /// Sends the types that PostgreSQL is slow to parse in binary.
    fn bind<'c>(
        query: Query<'c>,
        name: String,
        (column, role): (&Column, Role),
        cells: impl Iterator<Item = Option<&'c Cell<'c>>>,
    ) -> Query<'c> {
        let number = |cell: &Cell| match *cell {
            Cell::Integer(number) | Cell::Instant(number) => number,
            _ => unreachable!("the column's kind decides"),
        };
        let uuid = |cell: &Cell| match *cell {
            Cell::Uuid(uuid) => uuid,
            _ => unreachable!("the column's kind decides"),
        };
        match (&column.kind, role.is_list()) {
            (Kind::Integer { .. }, false) => query.column(name, cells.map(|it| it.map(number))),
            (Kind::Uuid, false) => query.column(name, cells.map(|it| it.map(uuid))),
            (Kind::Timestamp { zoned: true, .. }, false) => {
                query.column(name, cells.map(|it| it.map(number).map(Instant)))
            }
            _ => query.column(name, cells.map(|it| it.map(Cell::text))),
        }
    }

    fn is_null(column: &Column) -> String {
        match column.kind {
            // `IS NULL` is also true of a composite whose fields are null.
            Kind::Other(_) => format!("num_nulls({}) = 1", stored(column)),
            _ => format!("{} IS NULL", stored(column)),
        }
    }
}

/// Returns a select list of the wanted cells, with the names and declared types of their columns.
pub fn as_declared(set: &ChangeSet, wanted: fn(Role) -> bool) -> String {
    let cells = slots(set, wanted).map(|(cell, column, _)| {
        let value = PgSession::cast(column, &cell);
        format!("{value}::{} AS {}", type_of(column).declaration, quote(&column.name))
    });
    join(cells, ", ")
}

/// Returns the cell as the column would store it.
pub fn as_stored(column: &Column, cell: &str) -> String {
    let given = PgSession::cast(column, cell);
    match &type_of(column).modified {
        Some(modified) => format!("{given}::{modified}"),
        None => given,
    }
}
