//! The database: the guard, the user's tables and the host's own. The only user of sqlx.
//!
//! PostgreSQL and SQLite run the same transaction. They differ in their catalogues, in some SQL,
//! and in that SQLite takes one event at a time.

mod bisection;
mod catalogue;
mod claims;
mod control;
mod db;
mod doubts;
mod entries;
mod explain;
mod failed;
mod item;
mod opening;
mod outbox;
mod positions;
mod postponed;
mod prune;
mod recent;
mod replay;
mod rows;
mod scratch;
mod skips;
mod survey;
mod totals;
mod trace;
mod transaction;
mod turns;
mod values;
mod writer;
mod writes;

use std::sync::Arc;

use anyhow::{Result, anyhow};
use tokio::time::Instant;

pub use control::Incident;
pub use db::DbError;
pub use explain::explain;
pub use failed::{Due, FailedEvent, Filter, Queue, Stored};
pub use item::{Item, Origin};
pub use outbox::{FailedRow, Outbox, OutboxEntry, OutboxRow, OutboxStatus, Settlement, Term};
pub use positions::{Positions, StoredPosition};
pub use prune::{GuardRow, PruneMark};
pub use replay::{Replay, Tally};
pub use rows::Rows;
pub use scratch::Scratch;
pub use survey::{DeadLetter, FailedNow};
pub use totals::GroupTotals;
pub use trace::GroupOutcome;
pub use transaction::Committed;
pub use writer::{CommitError, GroupContext, Writer};
pub use writes::RowChange;

use crate::{
    backoff::backoff,
    logging::OngoingError,
    settings::{BadSettings, Settings},
};
use catalogue::{Catalogue, Rules};
use db::{DbErrorKind, Pool, Query, Row};

#[derive(Clone)]
pub struct Store {
    pool: Arc<Pool>,
    tables: Arc<Rules>,
}

impl Store {
    pub async fn open(settings: &Settings) -> Result<Self> {
        Self::unopened(settings)?.connect(settings).await
    }

    /// Connects, and creates or upgrades the host's tables. Gives up after `startup_timeout`.
    pub async fn connect(self, settings: &Settings) -> Result<Self> {
        let (name, deadline) = (self.pool.describe(), Instant::now() + settings.startup_timeout);
        let (mut delays, complaint) = (backoff(), OngoingError::default());
        let mut last = DbError::silence(settings.startup_timeout);
        while let Ok(attempt) = tokio::time::timeout_at(deadline, self.prepare()).await {
            let Err(fault) = attempt else { return Ok(self) };
            if fault.kind == DbErrorKind::Setup {
                return Err(anyhow!("cannot use {name}: {fault}"));
            }
            complaint.report(format!("waiting for {name}: {fault}"));
            last = fault;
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

    /// For a look at the user's tables: it creates nothing, not even a SQLite file.
    pub fn existing(settings: &Settings) -> Result<Self> {
        let store = Self::unopened(settings)?;
        if store.pool.file().is_some_and(|file| !file.exists()) {
            return Err(anyhow!("there is no {}. Check the path in `database`", store.describe()));
        }
        Ok(store)
    }

    /// Connects to nothing until it is used.
    pub fn unopened(settings: &Settings) -> Result<Self> {
        let pool = Pool::new(settings).map_err(BadSettings)?;
        Ok(Self { pool: Arc::new(pool), tables: Arc::new(Rules::of(settings)) })
    }

    /// For a command that reads or mends what a host has stored. On a database that no host has
    /// used, an empty answer would mislead.
    pub async fn open_used(settings: &Settings) -> Result<Self> {
        let store = Self::existing(settings)?;
        let is_used = async { db::is_migrated(&mut store.pool.session().await?).await };
        if let Ok(Ok(false)) = tokio::time::timeout(settings.startup_timeout, is_used).await {
            return Err(anyhow!(
                "{} has none of semel's tables. Name the host's database with --database",
                store.describe()
            ));
        }
        Self::open(settings).await
    }

    /// A store whose transactions are all rolled back together when it is dropped.
    pub async fn rehearsal(settings: &Settings) -> Result<Self> {
        let mut pool = Pool::new(settings).map_err(BadSettings)?;
        pool.session().await?.begin_rehearsal().await?;
        pool.rehearsing = true;
        Ok(Self { pool: Arc::new(pool), tables: Arc::new(Rules::of(settings)) })
    }

    async fn prepare(&self) -> Result<(), DbError> {
        db::migrate(&mut self.pool.session().await?).await.map_err(DbError::while_migrating)
    }

    /// Names the database for a message, without its password.
    pub fn describe(&self) -> String {
        self.pool.describe()
    }

    /// Says why these tables cannot be written, if so, and else why some of them are slow to write.
    pub async fn check_tables(&self, names: &[String]) -> Result<Vec<String>> {
        let catalogue =
            Catalogue::read(&mut self.pool.session().await?, names, &self.tables).await?;
        Ok(catalogue.slow_tables(&self.tables))
    }

    /// Runs the user's own SQL, such as a schema file.
    pub async fn run_script(&self, sql: &str) -> Result<(), DbError> {
        self.pool.session().await?.script(sql).await
    }

    async fn run(&self, query: Query<'_>) -> Result<Vec<Row>, DbError> {
        self.pool.session().await?.run(query).await
    }
}
