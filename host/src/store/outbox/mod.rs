//! Storage for the outbox relay. No event that a group consumes passes through this folder.
//!
//! The outbox's settings go in. An [`Outbox`] comes out, through which the relay takes its lease,
//! reads pending rows and records what it sent. The table is the user's, so whatever else the relay
//! must remember is in the host's own tables. Read `storage.rs` first, which has the operations.
//! `statements.rs` has the SQL that the databases share in those that have no default.

mod rows;
pub(super) mod schema;
pub(super) mod statements;
mod storage;
pub(super) mod table;

use std::time::Duration;

use anyhow::anyhow;
use jiff::Timestamp;

pub use rows::{FailedRow, LeaseHolder, OutboxEntry, OutboxRow, OutboxStatus, SendResults};
pub use storage::{OutboxStorage, PendingFilter};
pub use table::OutboxTable;

use super::{Store, catalogue::CatalogueError, database::DbError, facade::forward};
use crate::settings::OutboxSettings;

/// An outbox table that exists and has the columns that the relay needs. Each method runs the
/// operation of [`OutboxStorage`] that has its name.
pub struct Outbox {
    store: Store,
    table: OutboxTable,
}

impl Store {
    /// Finds the outbox, or says why its table cannot be published.
    pub async fn outbox(&self, settings: &OutboxSettings) -> anyhow::Result<Outbox> {
        let table = self.find_outbox(settings).await?.ok_or_else(|| {
            anyhow!(
                "{} has no table `{}`. Run `semel outbox create`, or name yours with `table` in [outbox]",
                self.describe(),
                settings.table
            )
        })?;
        Ok(Outbox { store: self.clone(), table })
    }

    /// The statements that create the table and its indexes.
    pub fn outbox_schema(&self, settings: &OutboxSettings) -> String {
        self.pool.database.outbox_schema(settings)
    }

    /// Creates the table if it is missing, and returns whether it was.
    pub async fn create_outbox(&self, settings: &OutboxSettings) -> anyhow::Result<bool> {
        if self.find_outbox(settings).await?.is_some() {
            return Ok(false);
        }
        let mut session = self.session().await?;
        session.begin().await?;
        session.script(&self.outbox_schema(settings)).await?;
        session.commit().await?;
        Ok(true)
    }

    /// Returns how the outbox is doing. None if there is no table that a relay could publish.
    pub async fn outbox_status(
        &self,
        settings: &OutboxSettings,
    ) -> Result<Option<OutboxStatus>, DbError> {
        let Some(table) = self.usable_outbox(settings).await? else { return Ok(None) };
        self.session().await?.outbox_status(&table).await.map(Some)
    }

    /// Returns the rows with these event ids. None if there is no table that a relay could publish.
    pub async fn outbox_entries(
        &self,
        settings: &OutboxSettings,
        ids: &[String],
    ) -> Result<Option<Vec<OutboxEntry>>, DbError> {
        let Some(table) = self.usable_outbox(settings).await? else { return Ok(None) };
        self.session().await?.outbox_entries(&table, ids).await.map(Some)
    }

    /// Deletes up to `limit` rows that were published before `before`, in one short transaction.
    pub async fn prune_outbox(
        &self,
        settings: &OutboxSettings,
        before: Timestamp,
        limit: usize,
    ) -> Result<usize, DbError> {
        let table = match self.find_outbox(settings).await {
            Ok(Some(table)) => table,
            Ok(None) => return Ok(0),
            Err(CatalogueError::Unusable(problem)) => return Err(DbError::setup(problem)),
            Err(CatalogueError::Db(error)) => return Err(error),
        };
        let mut session = self.session().await?;
        session.begin().await?;
        let deleted = session.delete_published(&table, before, limit).await?;
        session.commit().await?;
        Ok(deleted)
    }

    async fn find_outbox(
        &self,
        settings: &OutboxSettings,
    ) -> Result<Option<OutboxTable>, CatalogueError> {
        let mut session = self.session().await?;
        let found = session.describe_table(&settings.table).await?;
        let table = found.map(|table| OutboxTable::new(table, settings, session.host_prefix()));
        table.transpose().map_err(CatalogueError::Unusable)
    }

    async fn usable_outbox(
        &self,
        settings: &OutboxSettings,
    ) -> Result<Option<OutboxTable>, DbError> {
        match self.find_outbox(settings).await {
            Err(CatalogueError::Db(error)) => Err(error),
            found => Ok(found.ok().flatten()),
        }
    }
}

impl Outbox {
    /// A batch of pending rows ends with the row that takes its payloads past this many bytes.
    pub const BATCH_BYTES: usize = 16 << 20;

    forward! {
        |outbox| outbox.store, (&outbox.table);
        acquire_lease(holder: &LeaseHolder) -> bool;
        set_in_flight(holder: &LeaseHolder, ids: &[i64]) -> bool;
        left_in_flight() -> SendResults;
        record_results(holder: &LeaseHolder, results: &SendResults) -> bool;
        failed_rows(limit: usize) -> Vec<FailedRow>;
        retry_rows(ids: Option<&[i64]>) -> Vec<i64>;
        discard_rows(ids: Option<&[i64]>) -> Vec<i64>;
        missing_indexes() -> Option<String>;
    }

    /// Extends the lease, and returns whether it is still the holder's. `retries` are the
    /// producer's since the last call.
    pub async fn renew_lease(&self, holder: &LeaseHolder, retries: u64) -> Result<bool, DbError> {
        let lease = self.table.settings.lease;
        self.store.session().await?.set_lease(&self.table, holder, lease, retries).await
    }

    /// Ends the lease, so that a standby can take over at once.
    pub async fn release_lease(&self, holder: &LeaseHolder, retries: u64) -> Result<(), DbError> {
        let mut session = self.store.session().await?;
        session.set_lease(&self.table, holder, Duration::ZERO, retries).await.map(drop)
    }

    /// Returns the first rows to publish, without those of the aggregate types in `except`, and
    /// without the rows in `left_out`, each of which is an id and an event id.
    pub async fn pending_rows(
        &self,
        limit: usize,
        except: &[&str],
        left_out: &[&[(i64, String)]],
    ) -> Result<Vec<OutboxRow>, DbError> {
        let filter = PendingFilter { limit, except, left_out };
        self.store.session().await?.pending_rows(&self.table, &filter).await
    }
}
