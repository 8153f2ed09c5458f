//! The operations on the rows of the user's tables, in standard SQL, and the parts of their
//! statements, from which a database's folder builds its own.
//!
//! Names come from the catalogue, and values are bound. In each statement `t` is the user's table,
//! and `v` has a row for each change: its cell for slot N is `c<N>`, and its index is `n`.

use async_trait::async_trait;

use super::{Query, ResultSet, Sql, quote};
use crate::{
    model::Comparison,
    store::{
        catalogue::{Column, Table},
        database::{DbError, TableRows},
        rows::Rows,
        values::Cell,
        writes::{ChangeSet, ColumnChange, ExistingRow, Role},
    },
};

#[async_trait]
impl<S: Sql + Statements> TableRows for S {
    async fn first_equal_keys(
        &mut self,
        set: &ChangeSet<'_>,
    ) -> Result<Vec<(usize, usize)>, DbError> {
        let key = slots(set, |role| role == Role::Key);
        let key =
            join(key.map(|(cell, column, _)| S::cast(column, &cell) + &collate(column)), ", ");
        let sql = format!("SELECT v.n, min(v.n) OVER (PARTITION BY {key}) FROM v");
        let select = S::numbered(sql, set, |_, role| role == Role::Key);
        self.run(select).await?.map(|row| Ok((row.index(0)?, row.index(1)?)))
    }

    async fn lock_and_test_rows(
        &mut self,
        set: &ChangeSet<'_>,
    ) -> Result<Vec<(usize, ExistingRow)>, DbError> {
        let mut failed = String::from("CASE WHEN false THEN 0");
        for (number, condition) in (1..).zip(S::conditions(set)) {
            failed += &format!(" WHEN NOT ({condition}) THEN {number}");
        }
        let unique = slots(set, |role| role == Role::Value).filter(|it| it.1.exclusive);
        let freed = unique.map(|(cell, column, _)| S::differs(column, &cell));
        let frees = join(freed.chain(["false".to_owned()]), " OR ");
        let sql = S::select_locked(set, &(failed + " ELSE 0 END"), &frees);
        let select = S::numbered(sql, set, |column, role| {
            role != Role::Initial && (role != Role::Value || column.exclusive)
        });
        self.run(select).await?.map(|row| {
            let failed_condition = row.index(1)?.checked_sub(1);
            Ok((row.index(0)?, ExistingRow { failed_condition, frees_unique_value: row.get(2)? }))
        })
    }

    async fn insert_rows(&mut self, set: &ChangeSet<'_>) -> Result<(), DbError> {
        self.run(S::over(S::insert_sql(set), set, |_, role| role.is_stored())).await.map(drop)
    }

    async fn update_rows(&mut self, set: &ChangeSet<'_>) -> Result<(), DbError> {
        self.run(S::over(S::update_sql(set), set, |_, role| role.is_key_or_value())).await.map(drop)
    }

    async fn compare_rows(
        &mut self,
        set: &ChangeSet<'_>,
    ) -> Result<Vec<(usize, Vec<ColumnChange>)>, DbError> {
        // Each value has two columns: whether it differs from the stored one, and that as text.
        let values = slots(set, |role| role == Role::Value).map(|(cell, column, _)| {
            format!("{}, CAST({} AS text)", S::differs(column, &cell), stored(column))
        });
        let sql = S::select_named(set, &format!("v.n, {}", join(values, ", ")));
        self.run(S::numbered(sql, set, |_, role| role.is_key_or_value())).await?.map(|row| {
            let (index, mut changed) = (row.index(0)?, Vec::new());
            let cells = set.shape.columns(set.table).zip(&set.changes[index].cells);
            let values = cells.filter(|((_, role), _)| *role == Role::Value);
            for (at, ((column, _), cell)) in (1..).step_by(2).zip(values) {
                if row.get(at)? {
                    let (before, after) =
                        (row.get(at + 1)?, cell.as_ref().map(|it| it.text().into()));
                    changed.push(ColumnChange { column: column.name.clone(), before, after });
                }
            }
            Ok((index, changed))
        })
    }

    async fn read_rows(&mut self, table: &Table) -> Result<Rows, DbError> {
        let columns = join(table.columns.iter().map(S::as_text), ", ");
        let key = join(table.key_columns().map(stored), ", ");
        let select = Query::new(format!("SELECT {columns} FROM {} t ORDER BY {key}", table.sql));
        rows(table, &self.run(select).await?)
    }

    async fn read_named_rows(&mut self, set: &ChangeSet<'_>) -> Result<Rows, DbError> {
        let sql = S::select_named(set, &join(set.table.columns.iter().map(S::as_text), ", "));
        rows(set.table, &self.run(S::over(sql, set, |_, role| role == Role::Key)).await?)
    }
}

fn rows(table: &Table, found: &ResultSet) -> Result<Rows, DbError> {
    let texts = found.map(|row| (0..table.columns.len()).map(|index| row.get(index)).collect());
    Ok(Rows::new(table, texts?))
}

/// The parts of statements over a [`ChangeSet`]. A session implements the functions without a body,
/// which say how its database spells values and locks rows.
pub trait Statements {
    /// Selects `n` and these two expressions for each existing row, and locks it if the shape `locks`.
    fn select_locked(set: &ChangeSet, failed_condition: &str, frees_value: &str) -> String;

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

    fn select_named(set: &ChangeSet, columns: &str) -> String {
        format!("SELECT {columns} FROM v, {} t WHERE {}", set.table.sql, Self::key_matches(set))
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
