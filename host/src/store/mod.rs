//! Everything that semel keeps in a database: a batch of handled events goes in, and their
//! outcomes come out once they are committed. This is the only user of sqlx.
//!
//! | Part | Job |
//! |---|---|
//! | `writer/` | Commits a batch: claims its ids, applies its writes, stores its failures. Read it first |
//! | `catalogue/`, `values/`, `writes/` | Describe the user's tables, convert values for them, and plan the writes |
//! | `database/` | The seam: every operation that the rest of the store asks of a database |
//! | `sql/` | The queries and rows with which those operations are written |
//! | `postgres/`, `sqlite/` | Each database's connection, errors and own operations |
//! | `schema_change/` | Works out the tables and columns that a mirror lacks |
//! | `redis_guard/` | Keeps a group's ids in Redis, in the place of claims |
//! | `removal.rs` | Removes the rows that writes have marked as deleted, once they are due |
//! | `repair/` | Works out what rows should hold, given their events' writes, and corrects them |
//! | `outbox/` | The relay's storage, which no consumed event passes through |
//! | `facade.rs` | The operations that other folders call directly on a [`Store`] |

mod catalogue;
pub mod database;
mod explain;
mod facade;
mod item;
mod outbox;
mod postgres;
mod redis_guard;
mod removal;
pub mod repair;
mod rows;
mod schema_change;
mod scratch;
mod sql;
mod sqlite;
mod values;
mod writer;
mod writes;

use std::sync::Arc;

use anyhow::{Result, anyhow};
use tokio::time::Instant;

pub use database::{
    CommittedBatch, DbError, DeadLetter, Due, FailedEvent, FailedNow, Filter, GroupOutcome,
    GroupRun, GroupTotals, IdRange, Incident, MarkedTable, OperatorAction, Queue, Replay, Stored,
    StoredClaim, Tally,
};
pub use explain::explain;
pub use item::{Item, Origin};
pub use outbox::{
    FailedRow, LeaseHolder, Outbox, OutboxEntry, OutboxRow, OutboxStatus, SendResults,
};
pub use removal::Remover;
pub use rows::Rows;
pub use schema_change::SchemaChange;
pub use scratch::Scratch;
pub use writer::{CommitError, Committed, GroupContext, Writer};
pub use writes::RowChange;

use crate::{
    backoff::backoff,
    logging::OngoingError,
    redis_client::RedisServer,
    settings::{BadSettings, Settings},
};
use catalogue::{Catalogue, Rules};
use database::{DbErrorKind, Pool, PooledSession};

/// A handle on the database. Its clones share one pool of connections.
#[derive(Clone)]
pub struct Store {
    pool: Arc<Pool>,
    tables: Arc<Rules>,
    /// The server of the guard in Redis. None in a scratch store, whose events must leave no trace.
    redis: Option<Arc<RedisServer>>,
}

impl Store {
    /// Connects, and creates or upgrades the host's tables.
    pub async fn open(settings: &Settings) -> Result<Self> {
        Self::unopened(settings)?.connect(settings).await
    }

    /// Opens a store from [`Self::unopened`]. It waits out an outage for up to `startup_timeout`.
    pub async fn connect(self, settings: &Settings) -> Result<Self> {
        let (name, deadline) = (self.describe(), Instant::now() + settings.startup_timeout);
        let (mut delays, ongoing) = (backoff(), OngoingError::default());
        let mut last = DbError::timed_out(settings.startup_timeout);
        let migrate = || async { self.session().await?.migrate().await };
        while let Ok(attempt) = tokio::time::timeout_at(deadline, migrate()).await {
            let Err(error) = attempt else { return Ok(self) };
            if error.kind == DbErrorKind::Setup {
                return Err(anyhow!("cannot use {name}: {error}"));
            }
            ongoing.report(format!("waiting for {name}: {error}"));
            last = error;
            let resume = Instant::now() + delays.next().unwrap_or_default();
            tokio::time::sleep_until(resume.min(deadline)).await;
            if resume >= deadline {
                break;
            }
        }
        Err(anyhow!(
            "cannot use {name}: {last}. Check that it is running and that `database` is right"
        ))
    }

    /// Returns a store for reading the user's tables. It creates nothing, not even a SQLite file.
    pub fn existing(settings: &Settings) -> Result<Self> {
        let store = Self::unopened(settings)?;
        if store.pool.database.is_missing() {
            return Err(anyhow!("there is no {}. Check the path in `database`", store.describe()));
        }
        Ok(store)
    }

    /// Returns a store that connects to nothing until it is used.
    pub fn unopened(settings: &Settings) -> Result<Self> {
        Self::on(Pool::new(settings).map_err(BadSettings)?, settings)
    }

    fn on(pool: impl Into<Arc<Pool>>, settings: &Settings) -> Result<Self> {
        let redis = Some(Arc::new(RedisServer::new(settings)?));
        Ok(Self { pool: pool.into(), tables: Arc::new(Rules::of(settings)), redis })
    }

    /// Returns a store on the same connections, with these settings for tables and Redis.
    pub fn with_settings(&self, settings: &Settings) -> Result<Self> {
        Self::on(self.pool.clone(), settings)
    }

    /// Signs in with the credentials of these settings from now on, if the database takes them.
    pub async fn rotate_credentials(&self, settings: &Settings) -> Result<()> {
        let other = Pool::new(settings)?;
        let tried = other.session().await.map(drop);
        tried.map_err(|error| anyhow!("cannot use {}: {error}", self.describe()))?;
        self.pool.connect_like(&other);
        Ok(())
    }

    /// Opens a database that a host has used, for a command that reads or changes what is stored.
    /// On any other database, the command's empty answer would mislead.
    pub async fn open_used(settings: &Settings) -> Result<Self> {
        let store = Self::existing(settings)?;
        let is_used = async { store.session().await?.is_migrated().await };
        if let Ok(Ok(false)) = tokio::time::timeout(settings.startup_timeout, is_used).await {
            return Err(anyhow!(
                "{} has none of semel's tables. Name the host's database with --database",
                store.describe()
            ));
        }
        store.connect(settings).await
    }

    /// Returns a store whose transactions are all rolled back together when it is dropped.
    pub async fn dry_run(settings: &Settings) -> Result<Self> {
        let mut pool = Pool::new(settings).map_err(BadSettings)?;
        pool.session().await?.begin_dry_run().await?;
        pool.forbid_new_connections();
        Self::on(pool, settings)
    }

    /// Borrows a session from the pool. Do not call the store while holding it: the pool may have
    /// no other.
    pub async fn session(&self) -> Result<PooledSession<'_>, DbError> {
        self.pool.session().await
    }

    /// Names the database for a message, without its password.
    pub fn describe(&self) -> String {
        self.pool.database.describe()
    }

    /// Fails if one of these tables cannot be written. Returns why some of them are slow to write.
    pub async fn check_tables(&self, names: &[String]) -> Result<Vec<String>> {
        let catalogue = Catalogue::read(&mut *self.session().await?, names, &self.tables).await?;
        // A database that takes one event at a time is no slower for running the user's code.
        let has_batches = self.pool.database.max_events_per_transaction() > 1;
        Ok(if has_batches { catalogue.slow_tables(&self.tables) } else { Vec::new() })
    }

    /// The error to show when the database has refused this schema file.
    pub fn script_error(&self, file: &str, error: impl std::fmt::Display) -> anyhow::Error {
        anyhow!(self.pool.database.explain_script_error(file, &error.to_string()))
    }

    /// Runs the user's own SQL, such as a schema file.
    pub async fn run_script(&self, sql: &str) -> Result<(), DbError> {
        self.session().await?.script(sql).await
    }
}
