//! The SQL for a set of changes of one shape. Names come from the catalogue, and values are bound.
//!
//! In each statement `t` is the user's table, and `v` has a column `c<N>` for slot N.

use super::{Change, Role, Shape, Slot, Test};
use crate::store::{
    catalogue::{Check, Column, Table},
    db::{Dialect, Instant, Query, quote},
    values::{Cell, Comparison, Kind},
};

pub struct Statements<'a> {
    pub dialect: Dialect,
    pub table: &'a Table,
    pub shape: &'a Shape,
}

impl Statements<'_> {
    /// Locks the rows that exist. For each, gives the change's place in `changes`, the number of
    /// the first condition that fails or else 0, and whether the update would free a unique value.
    pub fn probe<'c>(&self, changes: &[&'c Change]) -> Query<'c> {
        let frees =
            |slot: &Slot| slot.role == Role::Value && self.table.columns[slot.column].exclusive;
        let mut verdict = String::from("CASE WHEN false THEN 0");
        for (number, test) in (1..).zip(self.tests()) {
            verdict += &format!(" WHEN NOT ({test}) THEN {number}");
        }
        verdict += " ELSE 0 END";
        let changed = self.slots(frees).map(|(cell, column, _)| self.differs(column, &cell));
        let changed = join(changed.chain(["false".to_owned()]), " OR ");
        let (table, key) = (&self.table.sql, self.key_matches());
        let lock = if self.shape.locks { "FOR NO KEY UPDATE" } else { "" };
        let sql = match self.dialect {
            Dialect::Postgres => format!(
                "SELECT v.n, found.* FROM v, LATERAL (SELECT ({verdict})::int8, {changed} \
                 FROM {table} t WHERE {key} LIMIT 1 {lock}) found"
            ),
            Dialect::Sqlite => {
                format!("SELECT v.n, {verdict}, {changed} FROM v, {table} t WHERE {key}")
            }
        };
        let read = |slot: &Slot| matches!(slot.role, Role::Key | Role::Test(_)) || frees(slot);
        self.over(sql, changes, read).column("n", 0..changes.len() as i64)
    }

    pub fn select<'c>(&self, cells: &str, changes: &[&'c Change]) -> Query<'c> {
        let sql =
            format!("SELECT {cells} FROM v, {} t WHERE {}", self.table.sql, self.key_matches());
        self.over(sql, changes, |slot| slot.role == Role::Key)
    }

    /// For each change, its place in `changes`; then for each value whether it differs from the
    /// stored one, and that as text.
    pub fn differences<'c>(&self, changes: &[&'c Change]) -> Query<'c> {
        let values = self.slots(|slot| slot.role == Role::Value).map(|(cell, column, _)| {
            format!("{}, CAST(t.{} AS text)", self.differs(column, &cell), quote(&column.name))
        });
        let sql = format!(
            "SELECT v.n, {} FROM v, {} t WHERE {}",
            join(values, ", "),
            self.table.sql,
            self.key_matches()
        );
        self.over(sql, changes, |slot| matches!(slot.role, Role::Key | Role::Value))
            .column("n", 0..changes.len() as i64)
    }

    pub fn insert<'c>(&self, changes: &[&'c Change]) -> Query<'c> {
        self.over(self.insert_sql(), changes, Slot::is_stored)
    }

    pub fn update<'c>(&self, changes: &[&'c Change]) -> Query<'c> {
        self.over(self.update_sql(), changes, |slot| matches!(slot.role, Role::Key | Role::Value))
    }

    /// Whether [`Self::update_where_fit`] does to a row just what a probe and an update would.
    pub fn can_update_unseen(&self) -> bool {
        let has = |wanted: &dyn Fn(&Column, Role) -> bool| {
            self.slots(|_| true).any(|(_, column, role)| wanted(column, role))
        };
        self.dialect == Dialect::Postgres
            && self.shape.locks
            && !self.table.runs_code
            && !self.table.defers_checks
            && has(&|_, role| role == Role::Value)
            && !has(&|column, role| match role {
                Role::Value => column.exclusive,
                // The cast can fail, and might be tried for a row that does not exist.
                Role::Test(_) => *column.scalar_kind() == Kind::Label,
                Role::Key | Role::Initial => false,
            })
    }

    /// Updates the rows that exist and meet their conditions, and gives an array of their places in
    /// `changes`.
    pub fn update_where_fit<'c>(&self, changes: &[&'c Change]) -> Query<'c> {
        let sql = format!("{} SELECT ARRAY(SELECT n FROM done)", self.done_where_fit());
        self.over(sql, changes, |slot| slot.role != Role::Initial)
            .column("n", 0..changes.len() as i64)
    }

    /// [`Self::update_where_fit`] for one upsert, which also inserts its row if there is none.
    pub fn upsert_where_fit<'c>(&self, change: &'c Change) -> Query<'c> {
        // Both parts see the table as it was before either, so at most one of them writes.
        let sql = format!(
            "{}, added AS ({} WHERE NOT EXISTS (SELECT FROM {} t WHERE {} OFFSET 0) RETURNING 0) \
             SELECT ARRAY(TABLE done UNION ALL TABLE added)",
            self.done_where_fit(),
            self.insert_sql(),
            self.table.sql,
            self.key_matches()
        );
        self.over(sql, &[change], |_| true).column("n", [0_i64])
    }

    /// Whether [`Self::first_unfit`] refuses just the values that a write would be refused for.
    pub fn can_fold(&self) -> bool {
        let is_given = |name| self.given(name).is_some_and(|(_, role)| role != Role::Initial);
        let mut values = self.slots(|slot| slot.role == Role::Value);
        self.can_update_unseen()
            && self.table.is_unwatched
            && values.all(|(_, column, _)| !column.needs_a_write)
            && self.checks_on_values().all(|check| check.columns.iter().all(is_given))
    }

    /// Gives a row, or fails, if a type or a constraint would refuse the values of a change.
    pub fn first_unfit<'c>(&self, changes: &[&'c Change]) -> Query<'c> {
        let given = |slot: &Slot| matches!(slot.role, Role::Key | Role::Value);
        let required = self.slots(given).filter(|(_, column, _)| column.not_null);
        let faults = required
            .map(|(_, column, _)| format!("{} IS NULL", quote(&column.name)))
            .chain(self.checks_on_values().map(|check| format!("NOT ({})", check.sql)))
            .chain(["random() < 0".to_owned()]);
        // The OFFSET, `t.*` and a condition that cannot be foreseen make it run every cast.
        let sql = format!(
            "SELECT num_nulls(t.*) FROM (SELECT {} FROM v OFFSET 0) t WHERE {} LIMIT 1",
            self.as_declared(given),
            join(faults, " OR ")
        );
        self.over(sql, changes, given)
    }

    /// Gives the place of each change whose own values break a `CHECK`. None if none could.
    pub fn violating_events<'c>(&self, changes: &[&'c Change]) -> Option<Query<'c>> {
        let is_given = |name| self.given(name).is_some_and(|(column, _)| !column.needs_a_write);
        let checks = self.table.checks().iter();
        let checks = checks.filter(|it| !it.columns.is_empty() && it.columns.iter().all(is_given));
        let broken = join(checks.map(|check| format!("NOT ({})", check.sql)), " OR ");
        (!broken.is_empty()).then(|| {
            let row = self.as_declared(Slot::is_stored);
            let sql = format!(
                "SELECT n FROM v WHERE EXISTS (SELECT FROM (SELECT {row}) t WHERE {broken})"
            );
            self.over(sql, changes, Slot::is_stored).column("n", 0..changes.len() as i64)
        })
    }

    /// Whether a value goes through an input function that semel does not stand in for.
    pub fn has_inputs(&self) -> bool {
        self.dialect == Dialect::Postgres && self.shape.slots.iter().any(|slot| self.is_input(slot))
    }

    /// Fails if an input function refuses a value. Otherwise gives one row, which starts with
    /// whether a type modifier changes a key.
    pub fn read_inputs<'c>(&self, changes: &[&'c Change]) -> Query<'c> {
        let inputs = || self.slots(|slot| self.is_input(slot));
        let keys = inputs().filter(|(_, _, role)| *role == Role::Key).map(|(cell, column, _)| {
            let (given, stored) = (cast(self.dialect, column, &cell), as_stored(column, &cell));
            format!("{given}::text <> {stored}::text")
        });
        let counts = inputs().map(|(cell, column, role)| match role {
            Role::Test(test) if test.takes_list() => {
                let item = as_stored(column, "item");
                format!("sum((SELECT count({item}) FROM unnest({cell}::text[]) item))")
            }
            _ => format!("count({})", as_stored(column, &cell)),
        });
        let changed = join(keys.chain(["false".to_owned()]), " OR ");
        let sql = format!("SELECT bool_or({changed}), {} FROM v", join(counts, ", "));
        self.over(sql, changes, |slot| self.is_input(slot))
    }

    fn is_input(&self, slot: &Slot) -> bool {
        self.table.columns[slot.column].other_type().is_some()
    }

    /// The column of this name, if the changes give it a value.
    fn given(&self, name: &String) -> Option<(&Column, Role)> {
        let mut given = self.slots(Slot::is_stored);
        given.find(|(_, column, _)| column.name == *name).map(|(_, column, role)| (column, role))
    }

    /// The cells, with the names and types of their columns.
    fn as_declared(&self, wanted: impl Fn(&Slot) -> bool) -> String {
        let cells = self.slots(wanted).map(|(cell, column, _)| {
            let value = cast(self.dialect, column, &cell);
            format!("{value}::{} AS {}", column.declaration, quote(&column.name))
        });
        join(cells, ", ")
    }

    fn checks_on_values(&self) -> impl Iterator<Item = &Check> {
        self.table.checks().iter().filter(|check| {
            let mut values = self.slots(|slot| slot.role == Role::Value);
            values.any(|(_, column, _)| check.columns.contains(&column.name))
        })
    }

    fn insert_sql(&self) -> String {
        let stored = || self.slots(Slot::is_stored);
        let names = join(stored().map(|(_, column, _)| quote(&column.name)), ", ");
        let values =
            join(stored().map(|(cell, column, _)| cast(self.dialect, column, &cell)), ", ");
        format!("INSERT INTO {} ({names}) SELECT {values} FROM v", self.table.sql)
    }

    /// As one opaque condition, the tests cannot turn into joins or sway the plan.
    fn done_where_fit(&self) -> String {
        let tests: String = self.tests().map(|test| format!(" AND {test}")).collect();
        let update = self.update_sql();
        format!(", done AS ({update} AND CASE WHEN true{tests} THEN true END RETURNING v.n)")
    }

    fn update_sql(&self) -> String {
        let assignments = self.slots(|slot| slot.role == Role::Value).map(|(cell, column, _)| {
            format!("{} = {}", quote(&column.name), cast(self.dialect, column, &cell))
        });
        let (table, assignments) = (&self.table.sql, join(assignments, ", "));
        format!("UPDATE {table} AS t SET {assignments} FROM v WHERE {}", self.key_matches())
    }

    fn slots(
        &self,
        wanted: impl Fn(&Slot) -> bool,
    ) -> impl Iterator<Item = (String, &Column, Role)> {
        let slots = self.shape.slots.iter().enumerate().filter(move |(_, slot)| wanted(slot));
        slots.map(|(place, slot)| {
            (format!("v.c{place}"), &self.table.columns[slot.column], slot.role)
        })
    }

    fn over<'c>(
        &self,
        sql: String,
        changes: &[&'c Change],
        wanted: impl Fn(&Slot) -> bool,
    ) -> Query<'c> {
        let slots = self.shape.slots.iter().copied().enumerate().filter(|(_, slot)| wanted(slot));
        with_cells(self.dialect, self.table, Query::new(sql), changes, slots)
    }

    fn key_matches(&self) -> String {
        let parts = self
            .slots(|slot| slot.role == Role::Key)
            .map(|(cell, column, _)| self.compare(column, "=", &cell));
        join(parts, " AND ")
    }

    fn tests(&self) -> impl Iterator<Item = String> {
        self.slots(|_| true).filter_map(|(cell, column, role)| match role {
            Role::Test(test) => Some(self.test(column, test, &cell)),
            _ => None,
        })
    }

    /// Null equals null, and sorts before every other value.
    fn test(&self, column: &Column, test: Test, cell: &str) -> String {
        let is_null = self.is_null(column);
        let ordered = |operator, with_null| {
            format!("coalesce({}, {with_null})", self.compare(column, operator, cell))
        };
        let listed = || {
            let items = match self.dialect {
                Dialect::Postgres => format!("unnest({cell}::text[]) item (value)"),
                Dialect::Sqlite => format!("json_each({cell}) item"),
            };
            format!("EXISTS (SELECT 1 FROM {items} WHERE {})", self.equal(column, "item.value"))
        };
        match test {
            Test::Equals => self.equal(column, cell),
            Test::NotEquals => format!("NOT {}", self.equal(column, cell)),
            Test::LessThan => ordered("<", format!("{cell} IS NOT NULL")),
            Test::AtMost => ordered("<=", is_null),
            Test::GreaterThan => ordered(">", format!("NOT {is_null}")),
            Test::AtLeast => ordered(">=", format!("{cell} IS NULL")),
            Test::OneOf => listed(),
            Test::NoneOf => format!("NOT {}", listed()),
        }
    }

    fn differs(&self, column: &Column, cell: &str) -> String {
        format!("NOT {}", self.equal(column, cell))
    }

    fn equal(&self, column: &Column, cell: &str) -> String {
        let (equal, is_null) = (self.compare(column, "=", cell), self.is_null(column));
        format!("coalesce({equal}, {is_null} AND {cell} IS NULL)")
    }

    fn is_null(&self, column: &Column) -> String {
        let stored = format!("t.{}", quote(&column.name));
        match (self.dialect, &column.kind) {
            // `IS NULL` is also true of a composite whose fields are null.
            (Dialect::Postgres, Kind::Other(_)) => format!("num_nulls({stored}) = 1"),
            _ => format!("{stored} IS NULL"),
        }
    }

    fn compare(&self, column: &Column, operator: &str, cell: &str) -> String {
        let stored = format!("t.{}", quote(&column.name));
        let given = match self.dialect {
            Dialect::Postgres => as_stored(column, cell),
            Dialect::Sqlite => cast(self.dialect, column, cell),
        };
        match (self.dialect, &column.operator_schema) {
            (Dialect::Sqlite, _) => format!("{stored} {operator} {given}{}", collate(column)),
            _ if column.other_type().is_some_and(|it| it.comparison == Comparison::AsText) => {
                format!("{stored}::text {operator} {given}::text")
            }
            // `json` has no operators.
            _ if column.kind == Kind::Json => format!("{stored}::jsonb {operator} {given}::jsonb"),
            _ if *column.scalar_kind() == Kind::Json => {
                format!("{stored}::jsonb[] {operator} {given}::jsonb[]")
            }
            // The cast sheds a domain, which would hide an enum's operators.
            (_, None) => format!("{stored}::{} {operator} {given}", column.sql_type),
            // Off the search path, citext would silently be compared as text.
            (_, Some(schema)) => {
                format!("{stored}::{} OPERATOR({schema}.{operator}) {given}", column.sql_type)
            }
        }
    }
}

/// For each change, its place in `changes` and the place of the first with an equal key.
pub fn first_of_equals<'c>(dialect: Dialect, table: &Table, changes: &[&'c Change]) -> Query<'c> {
    let key = table.key_columns().enumerate();
    let key =
        key.map(|(place, column)| cast(dialect, column, &format!("v.c{place}")) + &collate(column));
    let query =
        Query::new(format!("SELECT v.n, min(v.n) OVER (PARTITION BY {}) FROM v", join(key, ", ")));
    let key = table.key.iter().map(|&column| Slot { column, role: Role::Key });
    with_cells(dialect, table, query, changes, key.enumerate()).column("n", 0..changes.len() as i64)
}

/// The types that PostgreSQL is slow to parse go in binary.
fn with_cells<'c>(
    dialect: Dialect,
    table: &Table,
    query: Query<'c>,
    changes: &[&'c Change],
    slots: impl Iterator<Item = (usize, Slot)>,
) -> Query<'c> {
    slots.fold(query, |query, (place, slot)| {
        let name = format!("c{place}");
        let cells = changes.iter().map(|change| change.cells[place].as_ref());
        let is_list = matches!(slot.role, Role::Test(test) if test.takes_list());
        let is_binary = !is_list && dialect == Dialect::Postgres;
        let number = |cell: &Cell| match *cell {
            Cell::Integer(number) | Cell::Instant(number) => number,
            _ => unreachable!("the column's kind decides"),
        };
        let uuid = |cell: &Cell| match cell {
            Cell::Uuid(uuid) => *uuid,
            _ => unreachable!("the column's kind decides"),
        };
        match table.columns[slot.column].kind {
            Kind::Integer { .. } if is_binary => query.column(name, cells.map(|it| it.map(number))),
            Kind::Uuid if is_binary => query.column(name, cells.map(|it| it.map(uuid))),
            Kind::Timestamp { zoned: true, .. } if is_binary => {
                query.column(name, cells.map(|it| it.map(number).map(Instant)))
            }
            _ => query.column(name, cells.map(|it| it.map(Cell::text))),
        }
    })
}

fn cast(dialect: Dialect, column: &Column, cell: &str) -> String {
    match (dialect, &column.kind) {
        (Dialect::Postgres, kind) if column.other_type().is_some_and(|it| it.is_money()) => {
            let brackets = if matches!(kind, Kind::Array(_)) { "[]" } else { "" };
            format!("{cell}::numeric{brackets}::{}", column.sql_type)
        }
        (Dialect::Postgres, _) => format!("{cell}::{}", column.sql_type),
        (_, Kind::Boolean) => format!("({cell} = 'true')"),
        (_, Kind::Integer { .. } | Kind::Numeric { .. }) => format!("CAST({cell} AS NUMERIC)"),
        (_, Kind::Float { .. }) => format!("CAST({cell} AS REAL)"),
        (_, Kind::Bytes) => format!("unhex(substr({cell}, 3))"),
        (_, Kind::Text { padded: true, .. }) => format!("rtrim({cell})"),
        _ => cell.to_owned(),
    }
}

/// The cell as PostgreSQL would store it. A modifier can change a value that semel does not
/// convert, as when it gives a geometry the column's SRID.
fn as_stored(column: &Column, cell: &str) -> String {
    let given = cast(Dialect::Postgres, column, cell);
    match column.other_type().and_then(|other| other.modified.as_ref()) {
        Some(modified) => format!("{given}::{modified}"),
        None => given,
    }
}

fn collate(column: &Column) -> String {
    column.collation.as_ref().map(|name| format!(" COLLATE {name}")).unwrap_or_default()
}

fn join(parts: impl Iterator<Item = String>, separator: &str) -> String {
    parts.collect::<Vec<_>>().join(separator)
}
