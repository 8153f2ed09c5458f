//! PostgreSQL's operations on the user's tables. Names and sets of changes go in, and descriptions
//! and the changes' results come out. Start with the `impl` below: `describe.rs` reads the system
//! catalogues, and `statements.rs` builds the statements that write.

mod calls;
mod describe;
mod fingerprint;
mod statements;
mod types;

use async_trait::async_trait;

pub use describe::{lock_sql, quoted_name};

use super::PgSession;
use crate::store::{
    catalogue::{CatalogueError, Check, Dependencies, Table},
    database::{DbError, Tables},
    rows::Rows,
    sql::{
        Query, Sql,
        changes::{self, Statements},
    },
    writes::{ChangeSet, ColumnChange, ExistingRow},
};
use statements::PgStatements;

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

    async fn first_equal_keys(
        &mut self,
        set: &ChangeSet<'_>,
    ) -> Result<Vec<(usize, usize)>, DbError> {
        changes::index_pairs(&self.run(PgStatements::first_equal_keys(set)).await?)
    }

    async fn lock_and_test_rows(
        &mut self,
        set: &ChangeSet<'_>,
    ) -> Result<Vec<(usize, ExistingRow)>, DbError> {
        let (table, key) = (&set.table.sql, PgStatements::key_matches(set));
        let lock = if set.shape.locks { "FOR NO KEY UPDATE" } else { "" };
        let select = PgStatements::test_rows(set, |failed, frees| {
            format!(
                "SELECT v.n, found.* FROM v, LATERAL (SELECT ({failed})::int8, {frees} \
                 FROM {table} t WHERE {key} LIMIT 1 {lock}) found"
            )
        });
        changes::existing_rows(&self.run(select).await?)
    }

    async fn insert_rows(&mut self, set: &ChangeSet<'_>) -> Result<(), DbError> {
        self.run(PgStatements::insert(set)).await.map(drop)
    }

    async fn update_rows(&mut self, set: &ChangeSet<'_>) -> Result<(), DbError> {
        self.run(PgStatements::update(set)).await.map(drop)
    }

    async fn compare_rows(
        &mut self,
        set: &ChangeSet<'_>,
    ) -> Result<Vec<(usize, Vec<ColumnChange>)>, DbError> {
        changes::column_changes(set, &self.run(PgStatements::differences(set)).await?)
    }

    async fn read_rows(&mut self, table: &Table) -> Result<Rows, DbError> {
        changes::rows(table, &self.run(PgStatements::select_all(table)).await?)
    }

    async fn read_named_rows(&mut self, set: &ChangeSet<'_>) -> Result<Rows, DbError> {
        changes::rows(set.table, &self.run(PgStatements::select_named(set)).await?)
    }

    async fn read_checks(&mut self, table: &Table) -> Result<Vec<Check>, DbError> {
        describe::checks(self, table).await
    }

    async fn defer_checks(&mut self, defer: bool) -> Result<(), DbError> {
        let mode = if defer { "DEFERRED" } else { "IMMEDIATE" };
        self.script(&format!("SET CONSTRAINTS ALL {mode}")).await
    }

    /// An extension's input function may refuse a text with any SQLSTATE, even that of an internal
    /// error. In a statement that only reads the texts, the error is still known to be the event's.
    async fn check_inputs(&mut self, set: &ChangeSet<'_>) -> Result<(), DbError> {
        if self.read_input(PgStatements::read_inputs(set)).await?[0].get(0)? {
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
        self.indexes(PgStatements::update_where_conditions_hold(set, or_insert)).await
    }

    async fn would_accept(&mut self, set: &ChangeSet<'_>) -> Result<bool, DbError> {
        Ok(self.run(PgStatements::first_refused(set)).await?.is_empty())
    }

    async fn violating_changes(&mut self, set: &ChangeSet<'_>) -> Result<Vec<usize>, DbError> {
        let Some(select) = PgStatements::violating_changes(set) else { return Ok(Vec::new()) };
        self.run(select).await?.map(|row| row.index(0))
    }
}
