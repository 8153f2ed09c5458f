//! The operations on the rows of the user's tables, in standard SQL, and the parts of their
//! statements, from which a database's folder builds its own.
//!
//! Names come from the catalogue, and values are bound. In each statement `t` is the user's table,
//! and `v` has a row for each change: its cell for slot N is `c<N>`, and its index is `n`.

use async_trait::async_trait;

use super::{Query, ResultSet, Sql, quote};
use crate::{
    model::{Comparison, Rule},
    store::{
        catalogue::{Column, Table},
        database::{DbError, TableRows},
        rows::Rows,
        values::{Cell, Kind, object_depth},
        writes::{ChangeSet, ColumnChange, ExistingRow, Role, StoredMark},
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
        let unique = values(set).filter(|(_, column, _)| column.exclusive);
        let freed = unique.map(|(cell, column, rule)| S::may_change(column, rule, &cell));
        let frees = join(freed.chain(["false".to_owned()]), " OR ");
        let tests = format!("CAST({failed} ELSE 0 END AS bigint), {frees}, {}", marked(set.table));
        let select = S::numbered(S::select_locked(set, &tests), set, |column, role| {
            role != Role::Initial && (!role.is_value() || column.exclusive)
        });
        self.run(select).await?.map(|row| {
            let (failed_condition, is_marked) = (row.index(1)?.checked_sub(1), row.get(3)?);
            let found =
                ExistingRow { failed_condition, frees_unique_value: row.get(2)?, is_marked };
            Ok((row.index(0)?, found))
        })
    }

    async fn insert_rows(&mut self, set: &ChangeSet<'_>) -> Result<(), DbError> {
        let insert = S::over(S::insert_sql(set), set, |_, role| role.is_stored());
        let insert = self.add_unions(insert, set).await?;
        self.run(insert).await.map(drop)
    }

    async fn update_rows(&mut self, set: &ChangeSet<'_>) -> Result<(), DbError> {
        let update = S::over(S::update_sql(set), set, |_, role| role.is_key_or_value());
        let update = self.add_unions(update, set).await?;
        self.run(update).await.map(drop)
    }

    async fn compare_rows(
        &mut self,
        set: &ChangeSet<'_>,
    ) -> Result<Vec<(usize, Vec<ColumnChange>)>, DbError> {
        // Each value has three columns: whether it may change, and its text before and after.
        let compared = values(set).map(|(cell, column, rule)| {
            let after = S::new_value(set, column, rule, &cell, Some(stored(column)));
            let (may_change, before) = (S::may_change(column, rule, &cell), stored(column));
            format!("{may_change}, CAST({before} AS text), CAST({after} AS text)")
        });
        let sql = S::select_named(set, &format!("v.n, {}", join(compared, ", ")));
        let select = S::numbered(sql, set, |_, role| role.is_key_or_value());
        let select = self.add_unions(select, set).await?;
        self.run(select).await?.map(|row| {
            let (index, mut changed) = (row.index(0)?, Vec::new());
            let cells = set.shape.columns(set.table).zip(&set.changes[index].cells);
            let values = cells.filter(|((_, role), _)| role.is_value());
            for (at, ((column, role), cell)) in (1..).step_by(3).zip(values) {
                let before = row.get(at + 1)?;
                let (after, differs) = match role {
                    Role::Value(Rule::Merge | Rule::Union) => {
                        let after = row.get(at + 2)?;
                        let differs = after != before;
                        (after, differs)
                    }
                    _ => (cell.as_ref().map(|it| it.text().into()), row.get(at)?),
                };
                if differs {
                    changed.push(ColumnChange { column: column.name.clone(), before, after });
                }
            }
            Ok((index, changed))
        })
    }

    async fn read_marks(&mut self, set: &ChangeSet<'_>) -> Result<Vec<StoredMark>, DbError> {
        let key = set.table.lasting_key();
        let texts = join(key.iter().map(|&it| S::as_cell(&set.table.columns[it])), ", ");
        let sql = S::select_named(set, &format!("v.n, {}, {texts}", marked(set.table)));
        self.run(S::numbered(sql, set, |_, role| role == Role::Key)).await?.map(|row| {
            let key = (2..2 + key.len()).map(|at| row.get(at)).collect::<Result<_, _>>()?;
            Ok(StoredMark { change: row.index(0)?, is_marked: row.get(1)?, key })
        })
    }

    async fn delete_rows(&mut self, set: &ChangeSet<'_>) -> Result<(), DbError> {
        let mut sql = S::delete_named(set);
        if set.table.deletion.is_some() {
            sql += &format!(" AND {}", marked(set.table));
        }
        self.run(S::over(sql, set, |_, role| role == Role::Key)).await.map(drop)
    }

    async fn delete_all_rows(&mut self, table: &Table) -> Result<bool, DbError> {
        self.run(Query::new(format!("DELETE FROM {}", table.sql))).await?;
        Ok(self.run(Query::new(format!("SELECT 1 FROM {} LIMIT 1", table.sql))).await?.is_empty())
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
    /// Selects `n` and these expressions for each existing row, and locks it if the shape `locks`.
    fn select_locked(set: &ChangeSet, columns: &str) -> String;

    /// Returns a `DELETE` of the rows that the changes name. It ends in a `WHERE` on `t`.
    fn delete_named(set: &ChangeSet) -> String;

    /// Returns the JSON value `target` with a bound merge patch applied. The patch's objects are
    /// nested at most `depth` deep.
    fn merged(column: &Column, target: &str, cell: &str, depth: usize) -> String;

    /// Returns the array `old`, and at its end the elements of a bound array that it lacks.
    fn united(column: &Column, old: &str, cell: &str) -> String;

    /// Adds to `v` whatever [`Self::united`] needs, for a database that cannot look into an array.
    fn add_unions<'c>(
        &mut self,
        query: Query<'c>,
        _set: &ChangeSet<'c>,
    ) -> impl Future<Output = Result<Query<'c>, DbError>> + Send {
        async { Ok(query) }
    }

    /// Returns a bound cell as a value of the column's type.
    fn cast(column: &Column, cell: &str) -> String;

    /// Returns the comparison of the stored value with a bound cell, by an operator such as `<=`.
    fn compare(column: &Column, operator: &str, cell: &str) -> String;

    /// Returns a table `item` whose column `value` has the elements of a bound list.
    fn list_items(cell: &str) -> String;

    /// Returns the stored value as the text that [`Rows::new`] reads.
    fn as_text(column: &Column) -> String;

    /// Returns the stored value as a text that [`Self::cast`] turns into that value again.
    fn as_cell(column: &Column) -> String {
        Self::as_text(column)
    }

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
        let values = given().map(|(cell, column, role)| {
            let rule = if let Role::Value(rule) = role { rule } else { Rule::Set };
            Self::new_value(set, column, rule, &cell, None)
        });
        let values = join(values, ", ");
        format!("INSERT INTO {} ({names}) SELECT {values} FROM v", set.table.sql)
    }

    fn update_sql(set: &ChangeSet) -> String {
        let assignments = values(set).map(|(cell, column, rule)| {
            let value = Self::new_value(set, column, rule, &cell, Some(stored(column)));
            format!("{} = {value}", quote(&column.name))
        });
        let (table, assignments) = (&set.table.sql, join(assignments, ", "));
        format!("UPDATE {table} AS t SET {assignments} FROM v WHERE {}", Self::key_matches(set))
    }

    /// Returns what a column holds once a bound cell has met its `old` value. A new row has none.
    fn new_value(
        set: &ChangeSet,
        column: &Column,
        rule: Rule,
        cell: &str,
        old: Option<String>,
    ) -> String {
        let given = Self::cast(column, cell);
        match (rule, old.as_deref()) {
            (Rule::Merge, old) => Self::merged(column, old.unwrap_or("NULL"), cell, depth(set)),
            (Rule::Union, old) => Self::united(column, old.unwrap_or("NULL"), cell),
            (Rule::Set, _) | (_, None) => given,
            (Rule::Greatest | Rule::Least | Rule::First, Some(old)) => {
                let changes = Self::may_change(column, rule, cell);
                format!("CASE WHEN {changes} THEN {given} ELSE {old} END")
            }
        }
    }

    /// Returns whether a bound cell changes the stored value. It is always true of `merge` and `union`.
    fn may_change(column: &Column, rule: Rule, cell: &str) -> String {
        let fills_null = format!("({} AND {cell} IS NOT NULL)", Self::is_null(column));
        let is =
            |operator| format!("coalesce({}, {fills_null})", Self::compare(column, operator, cell));
        match rule {
            Rule::Set => Self::differs(column, cell),
            Rule::Greatest => is("<"),
            Rule::Least => is(">"),
            Rule::First => fills_null,
            Rule::Merge | Rule::Union => "true".into(),
        }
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

/// Returns the slots of the values, each as its cell in `v`, its column and its rule.
pub fn values<'s>(set: &ChangeSet<'s>) -> impl Iterator<Item = (String, &'s Column, Rule)> {
    slots(set, |_| true).filter_map(|(cell, column, role)| match role {
        Role::Value(rule) => Some((cell, column, rule)),
        _ => None,
    })
}

/// Returns how deep the objects in the set's merge patches are nested.
fn depth(set: &ChangeSet) -> usize {
    let cells = set.changes.iter().flat_map(|change| set.shape.slots.iter().zip(&change.cells));
    let patches = cells.filter(|(slot, _)| slot.role == Role::Value(Rule::Merge));
    patches.filter_map(|(_, cell)| Some(object_depth(&cell.as_ref()?.text()))).max().unwrap_or(0)
}

/// Returns whether the row `t` is marked as deleted.
pub fn marked(table: &Table) -> String {
    match table.deletion.map(|deletion| &table.columns[deletion.column]) {
        None => "false".into(),
        Some(column) if column.kind == Kind::Boolean => format!("{} IS TRUE", stored(column)),
        Some(column) => format!("{} IS NOT NULL", stored(column)),
    }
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
