//! Standard SQL for the user's tables, from which a database's folder builds its operations.
//!
//! Names come from the catalogue, and values are bound. In each statement `t` is the user's table,
//! and `v` has a row for each change: its cell for slot N is `c<N>`, and its index is `n`.

use super::{Query, ResultSet, Row, quote};
use crate::{
    model::Comparison,
    store::{
        catalogue::{Column, Table},
        database::DbError,
        rows::Rows,
        values::Cell,
        writes::{ChangeSet, ColumnChange, ExistingRow, Role},
    },
};

/// Builds statements over a [`ChangeSet`]. A database implements the first five functions, which
/// say how it spells values.
pub trait Statements {
    /// Returns a bound cell as a value of the column's type.
    fn cast(column: &Column, cell: &str) -> String;

    /// Returns the comparison of the stored value with a bound cell, by an operator such as `<=`.
    fn compare(column: &Column, operator: &str, cell: &str) -> String;

    /// Returns a table `item` whose column `value` has the elements of a bound list.
    fn list_items(cell: &str) -> String;

    /// Returns the stored value as the text that [`Rows::new`] reads.
    fn as_text(column: &Column) -> String;

    /// Adds the cells of one slot to `v`.
    fn bind<'c>(
        query: Query<'c>,
        name: String,
        slot: (&Column, Role),
        cells: impl Iterator<Item = Option<&'c Cell<'c>>>,
    ) -> Query<'c>;

    fn is_null(column: &Column) -> String {
        format!("{} IS NULL", stored(column))
    }

    /// Returns a query whose `v` has the cells of the wanted slots.
    fn over<'c>(
        sql: String,
        set: &ChangeSet<'c>,
        wanted: impl Fn(&Column, Role) -> bool,
    ) -> Query<'c> {
        let slots = set.shape.columns(set.table).enumerate();
        let slots = slots.filter(|(_, (column, role))| wanted(column, *role));
        slots.fold(Query::new(sql), |query, (index, slot)| {
            let cells = set.changes.iter().map(|&change| change.cells[index].as_ref());
            Self::bind(query, format!("c{index}"), slot, cells)
        })
    }

    /// Returns a query whose `v` also has `n`.
    fn numbered<'c>(
        sql: String,
        set: &ChangeSet<'c>,
        wanted: impl Fn(&Column, Role) -> bool,
    ) -> Query<'c> {
        Self::over(sql, set, wanted).column("n", 0..set.changes.len() as i64)
    }

    /// Returns the query that [`index_pairs`] reads.
    fn first_equal_keys<'c>(set: &ChangeSet<'c>) -> Query<'c> {
        let key = slots(set, |role| role == Role::Key);
        let key =
            join(key.map(|(cell, column, _)| Self::cast(column, &cell) + &collate(column)), ", ");
        let sql = format!("SELECT v.n, min(v.n) OVER (PARTITION BY {key}) FROM v");
        Self::numbered(sql, set, |_, role| role == Role::Key)
    }

    /// Returns the query that [`existing_rows`] reads. `select` makes its text from two expressions:
    /// the number of the first failed condition or else 0, and whether a unique value is freed.
    fn test_rows<'c>(set: &ChangeSet<'c>, select: impl Fn(String, String) -> String) -> Query<'c> {
        let mut failed = String::from("CASE WHEN false THEN 0");
        for (number, condition) in (1..).zip(Self::conditions(set)) {
            failed += &format!(" WHEN NOT ({condition}) THEN {number}");
        }
        let unique =
            slots(set, |role| role == Role::Value).filter(|(_, column, _)| column.exclusive);
        let freed = unique.map(|(cell, column, _)| Self::differs(column, &cell));
        let sql = select(failed + " ELSE 0 END", join(freed.chain(["false".to_owned()]), " OR "));
        Self::numbered(sql, set, |column, role| {
            role != Role::Initial && (role != Role::Value || column.exclusive)
        })
    }

    fn insert<'c>(set: &ChangeSet<'c>) -> Query<'c> {
        Self::over(Self::insert_sql(set), set, |_, role| role.is_stored())
    }

    fn update<'c>(set: &ChangeSet<'c>) -> Query<'c> {
        Self::over(Self::update_sql(set), set, |_, role| role.is_key_or_value())
    }

    /// Returns the query that [`column_changes`] reads.
    fn differences<'c>(set: &ChangeSet<'c>) -> Query<'c> {
        let values = slots(set, |role| role == Role::Value).map(|(cell, column, _)| {
            format!("{}, CAST({} AS text)", Self::differs(column, &cell), stored(column))
        });
        let sql = format!("SELECT v.n, {} {}", join(values, ", "), Self::named_rows_sql(set));
        Self::numbered(sql, set, |_, role| role.is_key_or_value())
    }

    /// Returns a query for all rows, which [`rows`] reads.
    fn select_all(table: &Table) -> Query<'static> {
        let columns = join(table.columns.iter().map(Self::as_text), ", ");
        let key = join(table.key_columns().map(stored), ", ");
        Query::new(format!("SELECT {columns} FROM {} t ORDER BY {key}", table.sql))
    }

    /// Returns a query for the rows that the changes name, which [`rows`] reads.
    fn select_named<'c>(set: &ChangeSet<'c>) -> Query<'c> {
        let columns = join(set.table.columns.iter().map(Self::as_text), ", ");
        let sql = format!("SELECT {columns} {}", Self::named_rows_sql(set));
        Self::over(sql, set, |_, role| role == Role::Key)
    }

    fn insert_sql(set: &ChangeSet) -> String {
        let given = || slots(set, Role::is_stored);
        let names = join(given().map(|(_, column, _)| quote(&column.name)), ", ");
        let values = join(given().map(|(cell, column, _)| Self::cast(column, &cell)), ", ");
        format!("INSERT INTO {} ({names}) SELECT {values} FROM v", set.table.sql)
    }

    fn update_sql(set: &ChangeSet) -> String {
        let assignments = slots(set, |role| role == Role::Value).map(|(cell, column, _)| {
            format!("{} = {}", quote(&column.name), Self::cast(column, &cell))
        });
        let (table, assignments) = (&set.table.sql, join(assignments, ", "));
        format!("UPDATE {table} AS t SET {assignments} FROM v WHERE {}", Self::key_matches(set))
    }

    fn named_rows_sql(set: &ChangeSet) -> String {
        format!("FROM v, {} t WHERE {}", set.table.sql, Self::key_matches(set))
    }

    fn key_matches(set: &ChangeSet) -> String {
        let key = slots(set, |role| role == Role::Key);
        join(key.map(|(cell, column, _)| Self::compare(column, "=", &cell)), " AND ")
    }

    /// Returns the expression of each condition. Null equals null, and sorts before other values.
    fn conditions(set: &ChangeSet) -> Vec<String> {
        let condition = |(cell, column, role): (String, &Column, Role)| {
            let Role::Condition(comparison) = role else { return None };
            let ordered = |operator, with_null: String| {
                format!("coalesce({}, {with_null})", Self::compare(column, operator, &cell))
            };
            let listed = || {
                let (items, equal) = (Self::list_items(&cell), Self::equal(column, "item.value"));
                format!("EXISTS (SELECT 1 FROM {items} WHERE {equal})")
            };
            Some(match comparison {
                Comparison::Equals => Self::equal(column, &cell),
                Comparison::NotEquals => Self::differs(column, &cell),
                Comparison::LessThan => ordered("<", format!("{cell} IS NOT NULL")),
                Comparison::AtMost => ordered("<=", Self::is_null(column)),
                Comparison::GreaterThan => ordered(">", format!("NOT {}", Self::is_null(column))),
                Comparison::AtLeast => ordered(">=", format!("{cell} IS NULL")),
                Comparison::OneOf => listed(),
                Comparison::NoneOf => format!("NOT {}", listed()),
            })
        };
        slots(set, |role| !role.is_stored()).filter_map(condition).collect()
    }

    fn equal(column: &Column, cell: &str) -> String {
        let (equal, is_null) = (Self::compare(column, "=", cell), Self::is_null(column));
        format!("coalesce({equal}, {is_null} AND {cell} IS NULL)")
    }

    fn differs(column: &Column, cell: &str) -> String {
        format!("NOT {}", Self::equal(column, cell))
    }
}

pub fn index_pairs(found: &ResultSet) -> Result<Vec<(usize, usize)>, DbError> {
    found.map(|row| Ok((row.index(0)?, row.index(1)?)))
}

pub fn existing_rows(found: &ResultSet) -> Result<Vec<(usize, ExistingRow)>, DbError> {
    let read = |row: &Row| {
        let failed_condition = row.index(1)?.checked_sub(1);
        Ok((row.index(0)?, ExistingRow { failed_condition, frees_unique_value: row.get(2)? }))
    };
    found.map(read)
}

pub fn column_changes(
    set: &ChangeSet,
    found: &ResultSet,
) -> Result<Vec<(usize, Vec<ColumnChange>)>, DbError> {
    let read = |row: &Row| {
        let (index, mut changed) = (row.index(0)?, Vec::new());
        let cells = set.shape.columns(set.table).zip(&set.changes[index].cells);
        let values = cells.filter(|((_, role), _)| *role == Role::Value);
        // Each value has two columns: whether it differs from the stored one, and that as text.
        for (at, ((column, _), cell)) in (1..).step_by(2).zip(values) {
            if row.get(at)? {
                let (before, after) = (row.get(at + 1)?, cell.as_ref().map(|it| it.text().into()));
                changed.push(ColumnChange { column: column.name.clone(), before, after });
            }
        }
        Ok((index, changed))
    };
    found.map(read)
}

pub fn rows(table: &Table, found: &ResultSet) -> Result<Rows, DbError> {
    Ok(Rows::new(
        table,
        found.map(|row| (0..table.columns.len()).map(|index| row.get(index)).collect())?,
    ))
}

/// Returns the slots with a wanted role, each as its cell in `v`, its column and its role.
pub fn slots<'s>(
    set: &ChangeSet<'s>,
    wanted: fn(Role) -> bool,
) -> impl Iterator<Item = (String, &'s Column, Role)> {
    let slots =
        set.shape.columns(set.table).enumerate().filter(move |(_, (_, role))| wanted(*role));
    slots.map(|(index, (column, role))| (format!("v.c{index}"), column, role))
}

/// Returns the column's value in `t`.
pub fn stored(column: &Column) -> String {
    format!("t.{}", quote(&column.name))
}

pub fn collate(column: &Column) -> String {
    column.collation.as_ref().map(|name| format!(" COLLATE {name}")).unwrap_or_default()
}

pub fn join(parts: impl Iterator<Item = String>, separator: &str) -> String {
    parts.collect::<Vec<_>>().join(separator)
}
