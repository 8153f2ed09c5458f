//! SQLite behind the database seam: the path of a file goes in, and sessions come out. It serves
//! `semel dev`, `semel test` and small setups.
//!
//! One writer has the whole file at a time, so this folder takes no other locks. `session.rs` runs
//! statements, and the other files hold the operations that standard SQL does not cover. Read this
//! file first.

mod outbox;
mod session;
mod tables;

use std::time::Duration;

use anyhow::ensure;
use async_trait::async_trait;
use foldhash::HashMap;
use sqlx::{
    ConnectOptions,
    sqlite::{SqliteConnectOptions, SqliteJournalMode},
};

use session::SqliteSession;

use super::{
    database::{
        Actions, BatchLocks, Batches, BeginError, Checkpointing, Control, Database, DbError,
        FailedEvents, Forgetting, Guard, GuardScans, Marks, Migrations, Pruning, Replays, Reports,
        Retries, Session, SessionState, Stored, Traces, Transactions, failed, migrations,
    },
    sql::{Query, Sql},
};
use crate::settings::{OutboxSettings, Settings};

struct SqliteFile {
    options: SqliteConnectOptions,
    timeout: Duration,
}

/// Returns the database at `path`, which is what follows `sqlite:` in the setting `database`.
pub fn open(path: &str, settings: &Settings) -> anyhow::Result<Box<dyn Database>> {
    let path = path.strip_prefix("//").unwrap_or(path);
    ensure!(
        !path.is_empty() && path != ":memory:",
        "`database` must name a file, as in sqlite:semel.db: a guard in memory guards nothing"
    );
    let options = SqliteConnectOptions::new()
        .filename(path)
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal)
        .disable_statement_logging();
    Ok(Box::new(SqliteFile { options, timeout: settings.database_timeout }))
}

#[async_trait]
impl Database for SqliteFile {
    async fn connect(&self) -> Result<Box<dyn Session>, DbError> {
        let opened = tokio::time::timeout(self.timeout, self.options.connect()).await;
        let opened = opened.map_err(|_| DbError::timed_out(self.timeout))?;
        let connection = opened.map_err(session::classify)?;
        Ok(Box::new(SqliteSession { connection, state: SessionState::new(self.timeout) }))
    }

    fn describe(&self) -> String {
        format!("SQLite at {}", self.options.get_filename().display())
    }

    fn explain_script_error(&self, file: &str, error: &str) -> String {
        format!(
            "{file} fails in SQLite: {error}. Correct it or, if it is written for PostgreSQL, add \
             --database postgres://USER@HOST/NAME"
        )
    }

    fn is_missing(&self) -> bool {
        !self.options.get_filename().exists()
    }

    fn max_connections(&self) -> usize {
        1
    }

    /// SQLite's catalogue does not tell which writes can affect each other.
    fn max_events_per_transaction(&self) -> usize {
        1
    }

    fn outbox_schema(&self, settings: &OutboxSettings) -> String {
        outbox::schema(settings)
    }
}

impl Session for SqliteSession {}

// The standard SQL of these areas serves as it is.
impl Checkpointing for SqliteSession {}
impl Batches for SqliteSession {}
impl Marks for SqliteSession {}
impl Pruning for SqliteSession {}
impl Guard for SqliteSession {}
impl Retries for SqliteSession {}
impl Replays for SqliteSession {}
impl Control for SqliteSession {}
impl Actions for SqliteSession {}
impl Forgetting for SqliteSession {}
impl GuardScans for SqliteSession {}
impl Reports for SqliteSession {}
impl Traces for SqliteSession {}

#[async_trait]
impl Transactions for SqliteSession {
    async fn begin(&mut self) -> Result<(), DbError> {
        self.state().in_transaction = true;
        let sql = if self.state().is_dry_run { "SAVEPOINT batch" } else { "BEGIN IMMEDIATE" };
        self.script(sql).await
    }

    async fn commit(&mut self) -> Result<(), DbError> {
        let sql = if self.state().is_dry_run { "RELEASE batch" } else { "COMMIT" };
        self.script(sql).await?;
        self.state().in_transaction = false;
        Ok(())
    }

    async fn begin_alone(&mut self, _: &str) -> Result<(), DbError> {
        self.begin().await
    }

    async fn begin_batch(&mut self, _: &BatchLocks<'_>) -> Result<(), BeginError> {
        self.begin().await.map_err(BeginError::Other)
    }
}

#[async_trait]
impl FailedEvents for SqliteSession {
    async fn lock_failed(&mut self, stored: &[Stored]) -> Result<HashMap<i64, String>, DbError> {
        let select = "SELECT id, attempts, claim_id, failed_at FROM semel.failed_event
                      WHERE id IN (SELECT id FROM v)";
        failed::unchanged_rows(self, select, stored).await
    }
}

#[async_trait]
impl Migrations for SqliteSession {
    async fn is_migrated(&mut self) -> Result<bool, DbError> {
        let history = Query::new("SELECT 1 FROM sqlite_schema WHERE name = 'semel_migration'");
        Ok(!self.run(history).await?.is_empty())
    }

    async fn migrate(&mut self) -> Result<(), DbError> {
        self.begin().await?;
        let is_new = !self.is_migrated().await?;
        migrations::apply(self, is_new, &migrations::scripts!("sqlite").map(String::from)).await?;
        self.commit().await
    }
}
