//! The SQL for a set of changes of one shape. Names come from the catalogue, and values are bound.
//!
//! In each statement `t` is the user's table, and `v` has a text column `c<N>` for slot N.

use super::{Change, Role, Shape, Slot, Test};
use crate::store::{
    catalogue::{Column, Table},
    db::{Dialect, Query, quote},
    values::Kind,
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
        let tests = self.slots(|_| true).filter_map(|(cell, column, role)| match role {
            Role::Test(test) => Some(self.test(column, test, &cell)),
            _ => None,
        });
        for (number, test) in (1..).zip(tests) {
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
        let stored = |slot: &Slot| !matches!(slot.role, Role::Test(_));
        let names = join(self.slots(stored).map(|(_, column, _)| quote(&column.name)), ", ");
        let values = join(
            self.slots(stored).map(|(cell, column, _)| cast(self.dialect, column, &cell)),
            ", ",
        );
        self.over(
            format!("INSERT INTO {} ({names}) SELECT {values} FROM v", self.table.sql),
            changes,
            stored,
        )
    }

    pub fn update<'c>(&self, changes: &[&'c Change]) -> Query<'c> {
        let assignments = self.slots(|slot| slot.role == Role::Value).map(|(cell, column, _)| {
            format!("{} = {}", quote(&column.name), cast(self.dialect, column, &cell))
        });
        let sql = format!(
            "UPDATE {} AS t SET {} FROM v WHERE {}",
            self.table.sql,
            join(assignments, ", "),
            self.key_matches()
        );
        self.over(sql, changes, |slot| matches!(slot.role, Role::Key | Role::Value))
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
        let places = self.shape.slots.iter().enumerate().filter(|(_, slot)| wanted(slot));
        with_cells(Query::new(sql), changes, places.map(|(place, _)| place))
    }

    fn key_matches(&self) -> String {
        let parts = self
            .slots(|slot| slot.role == Role::Key)
            .map(|(cell, column, _)| self.compare(column, "=", &cell));
        join(parts, " AND ")
    }

    /// Null equals null, and sorts before every other value.
    fn test(&self, column: &Column, test: Test, cell: &str) -> String {
        let stored = format!("t.{}", quote(&column.name));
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
            Test::AtMost => ordered("<=", format!("{stored} IS NULL")),
            Test::GreaterThan => ordered(">", format!("{stored} IS NOT NULL")),
            Test::AtLeast => ordered(">=", format!("{cell} IS NULL")),
            Test::OneOf => listed(),
            Test::NoneOf => format!("NOT {}", listed()),
        }
    }

    fn differs(&self, column: &Column, cell: &str) -> String {
        match column.scalar_kind() {
            // The type may have no equality, and null is all that can be written to it.
            Kind::Unsupported => format!("t.{} IS NOT NULL", quote(&column.name)),
            _ => format!("NOT {}", self.equal(column, cell)),
        }
    }

    fn equal(&self, column: &Column, cell: &str) -> String {
        format!(
            "coalesce({}, t.{} IS NULL AND {cell} IS NULL)",
            self.compare(column, "=", cell),
            quote(&column.name)
        )
    }

    fn compare(&self, column: &Column, operator: &str, cell: &str) -> String {
        let (stored, given) =
            (format!("t.{}", quote(&column.name)), cast(self.dialect, column, cell));
        match (self.dialect, &column.operator_schema) {
            (Dialect::Sqlite, _) => format!("{stored} {operator} {given}{}", collate(column)),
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
    with_cells(query, changes, 0..table.key.len()).column("n", 0..changes.len() as i64)
}

fn with_cells<'c>(
    query: Query<'c>,
    changes: &[&'c Change],
    places: impl Iterator<Item = usize>,
) -> Query<'c> {
    places.fold(query, |query, place| {
        query.column(
            format!("c{place}"),
            changes.iter().map(|change| change.cells[place].as_deref()),
        )
    })
}

fn cast(dialect: Dialect, column: &Column, cell: &str) -> String {
    match (dialect, &column.kind) {
        (Dialect::Postgres, _) => format!("{cell}::{}", column.sql_type),
        (_, Kind::Boolean) => format!("({cell} = 'true')"),
        (_, Kind::Integer { .. } | Kind::Numeric { .. }) => format!("CAST({cell} AS NUMERIC)"),
        (_, Kind::Float { .. }) => format!("CAST({cell} AS REAL)"),
        (_, Kind::Bytes) => format!("unhex(substr({cell}, 3))"),
        (_, Kind::Text { padded: true, .. }) => format!("rtrim({cell})"),
        _ => cell.to_owned(),
    }
}

fn collate(column: &Column) -> String {
    column.collation.as_ref().map(|name| format!(" COLLATE {name}")).unwrap_or_default()
}

fn join(parts: impl Iterator<Item = String>, separator: &str) -> String {
    parts.collect::<Vec<_>>().join(separator)
}
