//! The seam between the store and a database: a [`Database`] gives sessions, and a [`Session`] has
//! every operation. Domain types go in and come out, never rows or parts of a statement.
//!
//! Each area of operations is one trait, in a file of this folder. An operation that standard SQL
//! can express has that SQL as its default body. One that a database does differently is written
//! whole in that database's folder. Read `transactions.rs` and `guard.rs` first.
//!
//! To add a database, implement [`Database`], [`Sql`](super::sql::Sql) and the areas in a new folder
//! (`sqlite/` is the smallest example), and name it in [`open`] and in `tests/it/conformance`.

mod actions;
mod batches;
mod checkpoints;
mod control;
mod error;
pub(super) mod failed;
mod forgetting;
pub(super) mod guard;
mod guard_scans;
mod marks;
pub(super) mod migrations;
mod pool;
mod pruning;
mod records;
mod replays;
mod reports;
pub(super) mod retries;
mod scratch;
mod tables;
pub(super) mod trace;
mod transactions;

use anyhow::{Result, bail};
use async_trait::async_trait;

pub use actions::{Actions, OperatorAction};
pub use batches::{Batches, CommittedBatch, NewBatch};
pub use checkpoints::Checkpointing;
pub use control::{Control, GroupRun, Incident};
pub use error::{DbError, DbErrorKind};
pub use failed::{Failed, FailedEvent, FailedEvents, Filter, Stored};
pub use forgetting::Forgetting;
pub use guard::{Claim, Guard, Holder};
pub use guard_scans::{GuardScans, IdRange, StoredClaim};
pub use marks::{MarkedRow, MarkedTable, Marks, Refusal};
pub use migrations::Migrations;
pub use pool::{Pool, PooledSession, SessionState};
pub use pruning::Pruning;
pub use replays::{Replay, Replays, Tally};
pub use reports::{DeadLetter, FailedNow, GroupTotals, Reports};
pub use retries::{Due, Queue, Retries};
pub use scratch::ScratchTables;
pub use tables::{TableRows, Tables};
pub use trace::{GroupOutcome, Traces};
pub use transactions::{BatchLocks, BeginError, OpenedBatch, Transactions};

use super::{outbox::OutboxStorage, postgres, sqlite};
use crate::settings::{OutboxSettings, Settings};

/// Returns the database that the setting `database` names, without connecting to it. No other
/// function outside their own folders asks which database it has.
fn open(settings: &Settings) -> Result<Box<dyn Database>> {
    match settings.database.expose().split_once(':') {
        Some(("postgres" | "postgresql", _)) => postgres::open(settings),
        Some(("sqlite", path)) => sqlite::open(path, settings),
        _ => bail!(
            "`database` must start with postgres:// or sqlite:, as in postgres://app@localhost/shop"
        ),
    }
}

/// A database server or file, and what is known of it without a connection.
#[async_trait]
pub trait Database: Send + Sync {
    /// Opens a new connection. [`Pool`] calls this, and reuses the sessions.
    async fn connect(&self) -> Result<Box<dyn Session>, DbError>;

    /// Names the database for a message, without its password.
    fn describe(&self) -> String;

    /// The message for a schema file of the user's that this database has refused with `error`.
    fn explain_script_error(&self, file: &str, error: &str) -> String;

    /// Whether the database is known not to exist, so that connecting would create it.
    fn is_missing(&self) -> bool {
        false
    }

    /// Whether a test can create tables in it and leave nothing behind. See [`ScratchTables`].
    fn can_be_borrowed(&self) -> bool {
        false
    }

    /// How many sessions one host may have open at once.
    fn max_connections(&self) -> usize;

    /// The most events whose writes the database can apply together, in one transaction.
    fn max_events_per_transaction(&self) -> usize;

    /// The statements that create an outbox table and its indexes, for the user to read or run.
    fn outbox_schema(&self, settings: &OutboxSettings) -> String;
}

/// One connection, with the operations of every area. Most of them run in the caller's transaction
/// if there is one. Those that say "in one transaction" begin and commit their own.
pub trait Session:
    Transactions // begin, open a batch, commit, roll back
    + Guard // claim event ids
    + GuardScans // go through all claims
    + Batches // which batches have committed, for the guard in Redis
    + Tables // describe, write and read the user's tables
    + Marks // which of their rows are marked as deleted, and since when
    + Checkpointing // how far a group has committed in each partition
    + Pruning // delete old claims
    + FailedEvents // store, list and discard waiting events and dead letters
    + Retries // wake waiting events, and find those that are due
    + Replays // a replay's counts, checkpoint and postponed events
    + Control // pauses, skip requests, incidents and hosts' reports
    + Actions // what operators have done, and their pauses
    + Forgetting // remove what is stored of a group or a record key
    + Reports // counts for `semel status`, the page and the metrics
    + Traces // what became of one event
    + OutboxStorage // the relay's lease and rows
    + Migrations // create and upgrade the host's tables
    + ScratchTables // tables that `semel test` throws away
{}
