//! How PostgreSQL spells values, and the statements for the shortcuts that only it has.
//! [`crate::store::sql::changes`] explains `t`, `v` and `n`.

use crate::store::{
    catalogue::Column,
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

pub struct PgStatements;

impl Statements for PgStatements {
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

impl PgStatements {
    /// Updates the rows that exist and meet their conditions, or with `or_insert` inserts the one
    /// row if it is absent. Its only row is an array of the changes that it made.
    pub fn update_where_conditions_hold<'c>(set: &ChangeSet<'c>, or_insert: bool) -> Query<'c> {
        // Inside one CASE, the conditions cannot turn into joins or sway the plan.
        let all: String = Self::conditions(set).iter().map(|it| format!(" AND {it}")).collect();
        let update = Self::update_sql(set);
        let done =
            format!(", done AS ({update} AND CASE WHEN true{all} THEN true END RETURNING v.n)");
        let sql = match or_insert {
            // Both parts see the table as it was before either, so at most one of them writes.
            true => format!(
                "{done}, added AS ({} WHERE NOT EXISTS (SELECT FROM {} t WHERE {} OFFSET 0) \
                 RETURNING 0) SELECT ARRAY(TABLE done UNION ALL TABLE added)",
                Self::insert_sql(set),
                set.table.sql,
                Self::key_matches(set)
            ),
            false => format!("{done} SELECT ARRAY(SELECT n FROM done)"),
        };
        Self::numbered(sql, set, |_, role| or_insert || role != Role::Initial)
    }

    /// Returns a row, or fails, if a type or a constraint would refuse the values of a change.
    pub fn first_refused<'c>(set: &ChangeSet<'c>) -> Query<'c> {
        let required = slots(set, Role::is_key_or_value).filter(|(_, column, _)| column.not_null);
        let violations = required
            .map(|(_, column, _)| format!("{} IS NULL", quote(&column.name)))
            .chain(set.shape.checks_on_values(set.table).map(|it| format!("NOT ({})", it.sql)))
            .chain(["random() < 0".to_owned()]);
        // The OFFSET, `t.*` and a condition that the planner cannot foresee make it run every cast.
        let sql = format!(
            "SELECT num_nulls(t.*) FROM (SELECT {} FROM v OFFSET 0) t WHERE {} LIMIT 1",
            as_declared(set, Role::is_key_or_value),
            join(violations, " OR ")
        );
        Self::over(sql, set, |_, role| role.is_key_or_value())
    }

    /// Selects each change whose own values violate a `CHECK`. It is `None` if none could.
    pub fn violating_changes<'c>(set: &ChangeSet<'c>) -> Option<Query<'c>> {
        let is_given = |name: &String| {
            set.shape.stored(set.table, name).is_some_and(|(column, _)| !column.needs_a_write)
        };
        let checks = set.table.checks().iter();
        let checks = checks.filter(|it| !it.columns.is_empty() && it.columns.iter().all(is_given));
        let violated = join(checks.map(|check| format!("NOT ({})", check.sql)), " OR ");
        (!violated.is_empty()).then(|| {
            let row = as_declared(set, Role::is_stored);
            let sql = format!(
                "SELECT n FROM v WHERE EXISTS (SELECT FROM (SELECT {row}) t WHERE {violated})"
            );
            Self::numbered(sql, set, |_, role| role.is_stored())
        })
    }

    /// Passes each value of a type that only PostgreSQL knows to its input function. Its only row
    /// starts with whether a type modifier would change a key.
    pub fn read_inputs<'c>(set: &ChangeSet<'c>) -> Query<'c> {
        let inputs = || slots(set, |_| true).filter(|(_, column, _)| column.other_type().is_some());
        let keys = inputs().filter(|(_, _, role)| *role == Role::Key).map(|(cell, column, _)| {
            format!("{}::text <> {}::text", Self::cast(column, &cell), as_stored(column, &cell))
        });
        let counts = inputs().map(|(cell, column, role)| match role.is_list() {
            true => {
                let item = as_stored(column, "item");
                format!("sum((SELECT count({item}) FROM unnest({cell}::text[]) item))")
            }
            false => format!("count({})", as_stored(column, &cell)),
        });
        let changed = join(keys.chain(["false".to_owned()]), " OR ");
        let sql = format!("SELECT bool_or({changed}), {} FROM v", join(counts, ", "));
        Self::over(sql, set, |column, _| column.other_type().is_some())
    }
}

/// Returns a select list of the wanted cells, with the names and declared types of their columns.
fn as_declared(set: &ChangeSet, wanted: fn(Role) -> bool) -> String {
    let cells = slots(set, wanted).map(|(cell, column, _)| {
        let value = PgStatements::cast(column, &cell);
        format!("{value}::{} AS {}", type_of(column).declaration, quote(&column.name))
    });
    join(cells, ", ")
}

/// Returns the cell as the column would store it.
fn as_stored(column: &Column, cell: &str) -> String {
    let given = PgStatements::cast(column, cell);
    match &type_of(column).modified {
        Some(modified) => format!("{given}::{modified}"),
        None => given,
    }
}
