//! A store that leaves nothing behind, for trying out a handler.
//!
//! In SQLite it is a temporary file. In PostgreSQL it is two new schemas inside one transaction
//! that is never committed, so neither a schema file, a trigger nor `kill -9` can change anything.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use tempfile::TempDir;

use super::{
    Store,
    catalogue::{Catalogue, Rules},
    db::{self, DbError, Dialect, Pool, Query, quote},
    rows::{self, Rows},
    writes::Plan,
};
use crate::{
    model::Write,
    settings::{BadSettings, Secret, Settings},
};

/// Lines of a schema file that are meant for `psql`, or that would end the transaction.
const FRAMING: [&str; 5] =
    ["begin;", "start transaction;", "commit;", "\\restrict ", "\\unrestrict "];

pub struct Scratch {
    pub store: Store,
    /// In PostgreSQL: the search path, and the relations that were there before, as an array.
    outside: Option<(String, String)>,
    catalogue: Option<Catalogue>,
    _folder: TempDir,
}

impl Scratch {
    /// On SQLite, unless `borrow` is set and `database` names PostgreSQL.
    pub async fn open(settings: &Settings, borrow: bool) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let mut settings = Settings { database_connections: 1, ..settings.clone() };
        if !borrow || Pool::new(&settings).map_err(BadSettings)?.dialect() == Dialect::Sqlite {
            let file = folder.path().join("scratch.db");
            settings.database = Secret::new(format!("sqlite:{}", file.display()));
            let store = Store::open(&settings).await?;
            store.run_script("PRAGMA synchronous = OFF").await?;
            return Ok(Self { store, outside: None, catalogue: None, _folder: folder });
        }
        let mut pool = Pool::new(&settings).map_err(BadSettings)?;
        let outside = rehearse(&mut pool).await.map_err(|fault| {
            anyhow!("cannot make a schema in {}: {fault}", pool.database.describe())
        })?;
        let store = Store { pool: Arc::new(pool), tables: Arc::new(Rules::of(&settings)) };
        Ok(Self { store, outside: Some(outside), catalogue: None, _folder: folder })
    }

    pub fn is_postgres(&self) -> bool {
        self.outside.is_some()
    }

    pub async fn create(&self, schema: &str) -> Result<()> {
        let Some((path, relations)) = &self.outside else {
            return Ok(self.store.run_script(schema).await?);
        };
        let is_framing = |line: &&str| {
            FRAMING.iter().any(|start| line.trim_start().to_lowercase().starts_with(start))
                && !line.trim_end().trim_end_matches(';').contains(';')
        };
        let schema: Vec<&str> = schema.lines().filter(|line| !is_framing(line)).collect();
        let set =
            |name, value| Query::new("SELECT set_config($1, $2, true)").bind(name).bind(value);
        let mut session = self.store.pool.session().await?;
        session.run(set("semel.schema", schema.join("\n"))).await?;
        // Inside a block the server refuses any COMMIT that is left.
        session.script("DO $$ BEGIN EXECUTE current_setting('semel.schema'); END $$").await?;
        session.run(set("search_path", path.clone())).await?;
        let touched = Query::new(
            "SELECT FROM pg_locks WHERE pid = pg_backend_pid() AND mode <> 'AccessShareLock'
             AND relation = ANY ($1::oid[])",
        );
        ensure!(
            session.run(touched.bind(relations.as_str())).await?.is_empty(),
            "it changes or refers to a table that the database already has. Nothing was kept. Have \
             it create every table that it needs, or use an empty database"
        );
        Ok(())
    }

    /// Says why these tables cannot be written, if so. Comes after [`Self::create`].
    pub async fn choose_tables(&mut self, names: &[String]) -> Result<()> {
        let mut session = self.store.pool.session().await?;
        let catalogue = Catalogue::read(&mut *session, names, &self.store.tables).await?;
        if let Some((_, relations)) = &self.outside {
            for table in &catalogue.tables {
                let real = Query::new("SELECT WHERE to_regclass($1) = ANY ($2::oid[])");
                ensure!(
                    session.run(real.bind(&*table.sql).bind(&**relations)).await?.is_empty(),
                    "`{}` is a real table of the database, which a test never writes. Create it in \
                     the schema file, and use an empty database if its name has a schema",
                    table.name
                );
            }
        }
        self.catalogue = Some(catalogue);
        Ok(())
    }

    /// The rows that these writes name, as they are now.
    pub async fn rows_named_by(&self, writes: &[Write]) -> Result<Vec<Rows>> {
        let Some(catalogue) = &self.catalogue else { return Ok(Vec::new()) };
        let mut session = self.store.pool.session().await?;
        session.begin().await?;
        let plan = match Plan::resolve(&mut *session, catalogue, &[writes]).await {
            Ok((plan, _)) => plan,
            Err(fault) if fault.kind == db::DbErrorKind::Data => {
                session.rollback().await;
                return Ok(Vec::new());
            }
            Err(fault) => return Err(fault.into()),
        };
        let mut found = Vec::new();
        for (table, query) in plan.selections(|table| rows::cells(catalogue.dialect, table)) {
            found.push(Rows::new(table, &session.run(query).await?)?);
        }
        session.commit().await?;
        Ok(found)
    }
}

/// Gives what [`Scratch::outside`] holds.
async fn rehearse(pool: &mut Pool) -> Result<(String, String), DbError> {
    let schema = format!("semel_test_{}", uuid::Uuid::new_v4().simple());
    let mut session = pool.session().await?;
    let start = format!(
        "BEGIN; SET LOCAL lock_timeout = '2s'; SET LOCAL array_nulls = on; CREATE SCHEMA {schema}"
    );
    session.script(&start).await?;
    // The user's own schemas stay on the path only where a type such as citext lives in them.
    let extensions = Query::new(
        "SELECT DISTINCT nspname::text FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace
         WHERE nspname = ANY (current_schemas(false))",
    );
    let mut path = schema.clone();
    for row in session.run(extensions).await?.iter() {
        path += &format!(", {}", quote(row.get(0)?));
    }
    session.script(&format!("SET LOCAL search_path = {path}")).await?;
    // Lower numbers belong to the system's own catalogues.
    let relations = Query::new("SELECT ARRAY(SELECT oid FROM pg_class WHERE oid >= 16384)::text");
    let relations = session.one(relations).await?.get(0)?;
    session.postgres().set_host_prefix(format!("{schema}_host."));
    session.state().is_dry_run = true;
    session.migrate().await?;
    drop(session);
    pool.forbid_new_connections();
    Ok((path, relations))
}
