//! Scratch tables in a borrowed PostgreSQL database. They and the host's tables go into two new
//! schemas, inside a transaction that is never committed. So neither a schema file, a trigger nor
//! `kill -9` can change anything.

use async_trait::async_trait;

use super::PgSession;
use crate::store::{
    catalogue::Table,
    database::{DbError, Migrations, ScratchTables},
    sql::{Query, Sql, quote},
};

/// Lines of a schema file that are meant for `psql`, or that would end the transaction.
const FRAMING: [&str; 5] =
    ["begin;", "start transaction;", "commit;", "\\restrict ", "\\unrestrict "];

/// What a session remembers once it has begun scratch work.
#[derive(Default)]
pub struct ScratchState {
    search_path: String,
    /// The object ids of the relations that were there before, as an array.
    real_relations: String,
}

#[async_trait]
impl ScratchTables for PgSession {
    async fn begin_scratch(&mut self) -> Result<(), DbError> {
        let schema = format!("semel_test_{}", uuid::Uuid::new_v4().simple());
        let start = format!(
            "BEGIN; SET LOCAL lock_timeout = '2s'; SET LOCAL array_nulls = on; CREATE SCHEMA {schema}"
        );
        self.script(&start).await?;
        // The user's own schemas stay on the path only where a type such as citext lives in them.
        let extensions = Query::new(
            "SELECT DISTINCT nspname::text FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace
         WHERE nspname = ANY (current_schemas(false))",
        );
        let mut search_path = schema.clone();
        for row in self.run(extensions).await?.iter() {
            search_path += &format!(", {}", quote(row.get(0)?));
        }
        self.script(&format!("SET LOCAL search_path = {search_path}")).await?;
        // Lower numbers belong to the system's own catalogues.
        let relations =
            Query::new("SELECT ARRAY(SELECT oid FROM pg_class WHERE oid >= 16384)::text");
        let real_relations = self.one(relations).await?.get(0)?;
        self.scratch = ScratchState { search_path, real_relations };
        self.host_prefix = format!("{schema}_host.");
        self.state().is_dry_run = true;
        self.migrate().await
    }

    async fn run_schema(&mut self, schema: &str) -> Result<bool, DbError> {
        let is_framing = |line: &&str| {
            FRAMING.iter().any(|start| line.trim_start().to_lowercase().starts_with(start))
                && !line.trim_end().trim_end_matches(';').contains(';')
        };
        let schema: Vec<&str> = schema.lines().filter(|line| !is_framing(line)).collect();
        let set =
            |name, value| Query::new("SELECT set_config($1, $2, true)").bind(name).bind(value);
        self.run(set("semel.schema", schema.join("\n"))).await?;
        // Inside a block the server refuses any COMMIT that is left.
        self.script("DO $$ BEGIN EXECUTE current_setting('semel.schema'); END $$").await?;
        self.run(set("search_path", self.scratch.search_path.clone())).await?;
        let touched = Query::new(
            "SELECT FROM pg_locks WHERE pid = pg_backend_pid() AND mode <> 'AccessShareLock'
             AND relation = ANY ($1::oid[])",
        );
        Ok(self.run(touched.bind(self.scratch.real_relations.clone())).await?.is_empty())
    }

    async fn is_real_table(&mut self, table: &Table) -> Result<bool, DbError> {
        let real = Query::new("SELECT WHERE to_regclass($1) = ANY ($2::oid[])").bind(&*table.sql);
        Ok(!self.run(real.bind(self.scratch.real_relations.clone())).await?.is_empty())
    }
}
