//! PostgreSQL's operations on the user's tables. Names and sets of changes go in, and descriptions
//! and the changes' results come out. Start with the `impl` below: `describe.rs` reads the system
//! catalogues, and `statements.rs` spells values. `sql/changes.rs` explains `t`, `v` and `n`.

mod calls;
mod describe;
mod fingerprint;
mod statements;
mod types;

use async_trait::async_trait;

pub use describe::{lock_sql, quoted_name};

use super::{
    PgSession,
    error::{CHECK_VIOLATION, FOREIGN_KEY_VIOLATION, is_about_definition},
};
use crate::store::{
    catalogue::{CatalogueError, Check, Dependencies, ForeignKey, Table},
    database::{DbError, Tables},
    sql::{
        Query, Sql,
        changes::{Statements, join, marked, slots},
        quote,
    },
    writes::{ChangeSet, Role},
};
use statements::{as_declared, as_stored};

#[async_trait]
impl Tables for PgSession {
    async fn describe_table(&mut self, name: &str) -> Result<Option<Table>, CatalogueError> {
        describe::table(self, name).await
    }

    async fn table_names(&mut self) -> Result<Vec<String>, DbError> {
        let select = Query::new(
            "SELECT CASE WHEN schemaname = ANY (current_schemas(false)) THEN '' ELSE schemaname || '.' END || tablename
         FROM pg_tables WHERE schemaname NOT IN ('semel', 'pg_catalog', 'information_schema') LIMIT 10000",
        );
        self.run(select).await?.map(|row| row.get(0))
    }

    fn fingerprint_query(&self, names: &[String], also: &Dependencies) -> Query<'static> {
        fingerprint::query(names, also)
    }

    async fn read_checks(&mut self, table: &Table) -> Result<Vec<Check>, DbError> {
        describe::checks(self, table).await
    }

    fn spell_table(&self, name: &str) -> String {
        quoted_name(name)
    }

    async fn missing_schema(&mut self, table: &str) -> Result<Option<String>, DbError> {
        let Some((schema, _)) = table.split_once('.') else { return Ok(None) };
        let select = Query::new("SELECT FROM pg_namespace WHERE nspname = $1").bind(schema);
        Ok(self.run(select).await?.is_empty().then(|| schema.into()))
    }

    async fn lock_definitions(&mut self) -> Result<(), DbError> {
        self.script(
            "SELECT pg_advisory_xact_lock(hashtext('semel definitions')); SET LOCAL lock_timeout = '1s'",
        )
        .await
    }

    fn is_refused_definition(&self, error: &DbError) -> bool {
        error.sqlstate.as_deref().is_some_and(is_about_definition)
    }

    async fn defer_checks(&mut self, defer: bool) -> Result<(), DbError> {
        let mode = if defer { "DEFERRED" } else { "IMMEDIATE" };
        self.script(&format!("SET CONSTRAINTS ALL {mode}")).await
    }

    /// An extension's input function may refuse a text with any SQLSTATE, even that of an internal
    /// error. In a statement that only reads the texts, the error is still known to be the event's.
    async fn check_inputs(&mut self, set: &ChangeSet<'_>) -> Result<(), DbError> {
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
        let select = Self::over(sql, set, |column, _| column.other_type().is_some());
        if self.read_input(select).await?[0].get(0)? {
            return Err(DbError::data(
                "the column's type modifier would change the key, and a key must be exact. \
                 Give it as the column stores it",
            ));
        }
        Ok(())
    }

    async fn update_where_conditions_hold(
        &mut self,
        set: &ChangeSet<'_>,
        or_insert: bool,
    ) -> Result<Vec<usize>, DbError> {
        // Inside one CASE, the conditions cannot turn into joins or sway the plan.
        let mut all: String = Self::conditions(set).iter().map(|it| format!(" AND {it}")).collect();
        if set.shape.sets_mark_column(set.table) {
            all += &format!(" AND NOT {}", marked(set.table));
        }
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
        self.indexes(Self::numbered(sql, set, |_, role| or_insert || role != Role::Initial)).await
    }

    /// Casts the values to their declared types, and evaluates `NOT NULL` and each `CHECK` on them.
    async fn would_accept(&mut self, set: &ChangeSet<'_>) -> Result<bool, DbError> {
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
        Ok(self.run(Self::over(sql, set, |_, role| role.is_key_or_value())).await?.is_empty())
    }

    async fn violating_changes(&mut self, set: &ChangeSet<'_>) -> Result<Vec<usize>, DbError> {
        let is_given = |name: &String| {
            let stored = set.shape.stored(set.table, name);
            stored.is_some_and(|(column, role)| !column.needs_a_write && !role.combines())
        };
        let checks = set.table.checks().iter();
        let checks = checks.filter(|it| !it.columns.is_empty() && it.columns.iter().all(is_given));
        let violated = join(checks.map(|check| format!("NOT ({})", check.sql)), " OR ");
        if violated.is_empty() {
            return Ok(Vec::new());
        }
        let row = as_declared(set, |role| role.is_stored() && !role.combines());
        let sql =
            format!("SELECT n FROM v WHERE EXISTS (SELECT FROM (SELECT {row}) t WHERE {violated})");
        self.run(Self::numbered(sql, set, |_, role| role.is_stored()))
            .await?
            .map(|row| row.index(0))
    }

    async fn orphaned_changes(
        &mut self,
        set: &ChangeSet<'_>,
        key: &ForeignKey,
    ) -> Result<Vec<usize>, DbError> {
        let cell = |name: &String| {
            let (cell, column, _) = slots(set, Role::is_stored).find(|it| it.1.name == *name)?;
            Some(as_stored(column, &cell))
        };
        let Some(cells) = key.columns.iter().map(cell).collect::<Option<Vec<_>>>() else {
            return Ok(Vec::new());
        };
        let (cells, parents) = (cells.join(", "), key.parent_columns.iter());
        // The OFFSET keeps this a lookup for each change, where a join could read the whole parent.
        let sql = format!(
            "SELECT n FROM v WHERE num_nulls({cells}) = 0
             AND NOT EXISTS (SELECT FROM {} t WHERE ({}) = ({cells}) OFFSET 0)",
            key.parent,
            join(parents.map(|name| format!("t.{}", quote(name))), ", ")
        );
        let select = Self::numbered(sql, set, |column, _| key.columns.contains(&column.name));
        self.run(select).await?.map(|row| row.index(0))
    }

    fn is_check_or_foreign_key(&self, error: &DbError) -> bool {
        matches!(error.sqlstate.as_deref(), Some(CHECK_VIOLATION | FOREIGN_KEY_VIOLATION))
    }
}
