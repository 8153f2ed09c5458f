//! Beginning and ending transactions, and the first round trips of a batch.

use std::time::Duration;

use async_trait::async_trait;

use super::{
    Claim, DbError, Tables, actions, batches, checkpoints, guard, retries, tables::read_fingerprint,
};
use crate::store::{
    GroupContext, Item,
    catalogue::{Catalogue, Fingerprint},
};

/// The locks that a batch's transaction takes as it begins.
pub struct BatchLocks<'a> {
    /// The group whose batch it is, so that [`Transactions::begin_alone`] can wait for it.
    pub group: Option<&'a str>,
    pub catalogue: &'a Catalogue,
    /// The indexes of the tables that the batch writes, in the order in which to lock them. The
    /// locks keep their definitions as they are until the commit.
    pub written: &'a [usize],
    /// How long the transaction waits for any one lock, if that is shorter than usual.
    pub lock_timeout: Option<Duration>,
    /// Wait first until no other exclusive batch, of any host, has one of the catalogue's tables.
    pub exclusive: bool,
}

/// Why a batch's transaction could not begin.
#[derive(Debug)]
pub enum BeginError {
    /// The wait for the lock on one of the written tables timed out.
    TableLocked(DbError),
    Other(DbError),
}

/// What [`Transactions::open_batch`] found.
pub struct OpenedBatch {
    /// A checkpoint lies before the batch: the database has lost events that it once committed.
    pub is_rewound: bool,
    /// It equals the catalogue's as long as no table's definition has changed.
    pub fingerprint: Fingerprint,
    /// The operators' commands that have the group paused.
    pub paused_by: Vec<String>,
    /// The group has waiting events.
    pub has_waiting_events: bool,
    /// Redis may hold ids of the group that the guard's table does not.
    pub has_reservations: bool,
    /// For each of the claims, whether its id was free and is now claimed.
    pub granted: Vec<bool>,
}

/// The operations that begin and end transactions.
#[async_trait]
pub trait Transactions: Tables {
    /// Begins a transaction, or in a dry run a savepoint named `batch`.
    async fn begin(&mut self) -> Result<(), DbError>;

    /// Commits. It must not follow a failed statement, after which PostgreSQL would roll back and
    /// report success.
    async fn commit(&mut self) -> Result<(), DbError>;

    /// Begins a part of the transaction that can be rolled back alone.
    async fn begin_savepoint(&mut self) -> Result<(), DbError> {
        self.script("SAVEPOINT part").await
    }

    /// Ends that part, and keeps its changes or rolls them back.
    async fn end_savepoint(&mut self, keep: bool) -> Result<(), DbError> {
        self.script(if keep { "RELEASE part" } else { "ROLLBACK TO part; RELEASE part" }).await
    }

    /// Rolls back. After an outage, or if this fails, the pool closes the connection, which has
    /// the same effect.
    async fn rollback(&mut self) {
        let is_dry_run = self.state().is_dry_run;
        let sql = if is_dry_run { "ROLLBACK TO batch; RELEASE batch" } else { "ROLLBACK" };
        if self.state().is_usable() && self.script(sql).await.is_ok() {
            self.state().in_transaction = false;
        }
    }

    /// Begins a transaction that is never committed. All later ones are savepoints within it.
    async fn begin_dry_run(&mut self) -> Result<(), DbError> {
        self.begin().await?;
        let state = self.state();
        (state.in_transaction, state.is_dry_run) = (false, true);
        Ok(())
    }

    /// Begins a transaction once the group has no open batch. None begins until it has ended.
    async fn begin_alone(&mut self, group: &str) -> Result<(), DbError>;

    /// Begins a batch's transaction with its locks.
    async fn begin_batch(&mut self, locks: &BatchLocks<'_>) -> Result<(), BeginError>;

    /// Does what every batch does first: moves the checkpoints past the live items, reads the
    /// tables' fingerprint, asks whether the group is paused, events wait or ids are in Redis, and
    /// tries these claims. PostgreSQL does it in one round trip, since each one adds to the latency
    /// of every event.
    async fn open_batch(
        &mut self,
        context: &GroupContext<'_>,
        catalogue: &Catalogue,
        items: &[Item],
        claims: &[Claim<'_>],
    ) -> Result<OpenedBatch, DbError> {
        let (advance, partitions) = checkpoints::advance(context.group, items);
        let queries = vec![
            advance,
            self.fingerprint_query(&catalogue.names, &catalogue.dependencies),
            retries::any_waiting(context.group),
            guard::insert(context, None, items, claims),
            batches::any_needed(context.group),
            actions::pausing_commands(context.group),
        ];
        let answers = self.run_together(queries).await?;
        Ok(OpenedBatch {
            is_rewound: answers[0].len() < partitions,
            fingerprint: read_fingerprint(&answers[1])?,
            paused_by: answers[5].map(|row| row.get(0))?,
            has_waiting_events: !answers[2].is_empty(),
            has_reservations: !answers[4].is_empty(),
            granted: guard::granted(claims, &answers[3])?,
        })
    }

    /// Makes the database plan its statements anew. A cached plan may date from when a table was
    /// empty, and would then scan it for every row.
    async fn discard_plans(&mut self) -> Result<(), DbError> {
        Ok(())
    }
}
