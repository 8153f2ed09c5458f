//! How PostgreSQL spells values and locks rows.
//! [`crate::store::sql::changes`] explains `t`, `v` and `n`.

use std::borrow::Cow;

use crate::{
    model::Rule,
    store::{
        catalogue::Column,
        postgres::PgSession,
        sql::{
            Instant, Query,
            changes::{Statements, collate, join, slots, stored},
            quote,
        },
        values::{Cell, Kind, Operators, removed_names},
        writes::{ChangeSet, Role},
    },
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
    fn select_locked(set: &ChangeSet, columns: &str) -> String {
        let (table, key) = (&set.table.sql, Self::key_matches(set));
        let lock = if set.shape.locks { "FOR NO KEY UPDATE" } else { "" };
        format!(
            "SELECT v.n, found.* FROM v, LATERAL (SELECT {columns} FROM {table} t WHERE {key} \
             LIMIT 1 {lock}) found"
        )
    }

    fn delete_named(set: &ChangeSet) -> String {
        format!("DELETE FROM {} t USING v WHERE {}", set.table.sql, Self::key_matches(set))
    }

    fn merged(column: &Column, target: &str, cell: &str, depth: usize) -> String {
        let (target, patch) = (format!("{target}::jsonb"), format!("{cell}::jsonb"));
        let merged = match depth {
            // Flat patches need no subquery, as `bind` has listed the names that each removes.
            1 => format!(
                "(CASE WHEN {cell}_removed IS NULL THEN {patch}
                       ELSE (CASE WHEN jsonb_typeof({target}) = 'object' THEN {target} ELSE '{{}}' END
                             || {patch}) - {cell}_removed::text[] END)"
            ),
            _ => merge_patch(&target, &patch, depth),
        };
        format!("{merged}::{}", type_of(column).base)
    }

    /// Sorts the elements to find the first of each, which takes no time for each pair of them.
    fn united(column: &Column, old: &str, cell: &str) -> String {
        let base = &type_of(column).base;
        let (old, given) =
            (format!("{old}::{base}"), format!("{}::{base}", as_stored(column, cell)));
        let key = match column.scalar_kind() {
            Kind::Json => "::jsonb".into(),
            Kind::Other(other) if other.operators != Operators::Order => "::text".into(),
            _ => collate(column),
        };
        // For several dimensions, `array_append` raises a data error where `array_cat` might not.
        format!(
            "CASE WHEN {cell} IS NULL THEN {old} WHEN array_ndims({old}) > 1 THEN array_append({old}, NULL)
             ELSE array_cat({old}, ARRAY(SELECT item FROM (
                 SELECT item, place, row_number() OVER (PARTITION BY item{key} ORDER BY place) AS copy
                 FROM (SELECT unnest(items) AS item, generate_series(1, cardinality(items)) AS place
                       FROM (SELECT array_cat({old}, {given}) AS items OFFSET 0) whole) listed
             ) counted WHERE copy = 1 AND place > coalesce(cardinality({old}), 0) ORDER BY place)) END"
        )
    }

    fn cast(column: &Column, cell: &str) -> String {
        format!("{cell}{}::{}", through_numeric(column), type_of(column).base)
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

    fn as_cell(column: &Column) -> String {
        format!("{}{}::text", stored(column), through_numeric(column))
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
            _ if role == Role::Value(Rule::Merge) => {
                let patches = Vec::from_iter(cells.map(|it| it.map(Cell::text)));
                let removed = patches.iter().map(|it| removed_names(it.as_ref()?).map(Cow::Owned));
                query.column(format!("{name}_removed"), removed).column(name, patches)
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

/// Returns the cast that keeps the text of `money` apart from the session's currency.
fn through_numeric(column: &Column) -> &'static str {
    match (&column.kind, column.other_type().is_some_and(|it| it.is_money())) {
        (Kind::Array(_), true) => "::numeric[]",
        (_, true) => "::numeric",
        (_, false) => "",
    }
}

/// Returns RFC 7396's MergePatch of two `jsonb` values. SQL has no recursive expression, so each
/// level of the patch's objects has a subquery of its own.
fn merge_patch(target: &str, patch: &str, depth: usize) -> String {
    if depth == 0 {
        return patch.into();
    }
    let (pair, member) = (format!("pair{depth}"), format!("member{depth}"));
    let part = format!("{pair}.patch -> {member}.key");
    let inner = match depth {
        1 => format!("{member}.value"),
        _ => format!(
            "CASE WHEN jsonb_typeof({part}) = 'object' THEN {} ELSE {member}.value END",
            merge_patch(&format!("({pair}.target -> {member}.key)"), &part, depth - 1)
        ),
    };
    // The `||` and the OFFSET have a large target read from its TOAST table once, not for each key.
    format!(
        "(SELECT CASE WHEN jsonb_typeof({pair}.patch) = 'object' THEN (
              SELECT coalesce(jsonb_object_agg({member}.key, {inner}), '{{}}')
              FROM jsonb_each({pair}.target || {pair}.patch) {member} WHERE {part} IS DISTINCT FROM 'null'
          ) ELSE {pair}.patch END
          FROM (SELECT CASE WHEN jsonb_typeof({target}) = 'object' THEN {target} || '{{}}' ELSE '{{}}' END AS target,
                       {patch} AS patch OFFSET 0) {pair})"
    )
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
