//! Removes the marked rows of a table once its `remove_after` has passed.
//!
//! A row is locked before its record is read again. An event that has brought the row back, or has
//! marked it anew, has then committed, and one that is about to do so waits and inserts it again.

use std::{
    slice,
    time::{Duration, Instant},
};

use jiff::Timestamp;

use super::{
    Store,
    catalogue::{Catalogue, CatalogueError, Table},
    database::{BatchLocks, BeginError, DbError, DbErrorKind, MarkedRow, Session},
    values::Cell,
    writes::{Change, ChangeSet, Shape},
};
use crate::model::text::one_line;

/// The most rows that one transaction removes.
const MAX_ROWS_AT_ONCE: i64 = 200;
/// How long a transaction should take. A cascade can make each row slow, so the first transaction
/// takes one row, and each later one twice or half as many as the last.
const TRANSACTION_TIME: Duration = Duration::from_millis(250);
/// The most rows in one call that are tried again. Each has a transaction of its own.
const RETRIES_AT_ONCE: i64 = 20;
/// How long a removal waits for a table or a row. It gives way before PostgreSQL looks for a deadlock.
const LOCK_WAIT: Duration = Duration::from_millis(100);
/// The bounds of the delay before a row is tried again, which is as long as it has been overdue.
const RETRY_AFTER: [Duration; 2] = [Duration::from_secs(1), Duration::from_mins(5)];

/// Removes the rows of one table that has the setting `deleted`.
pub struct Remover {
    store: Store,
    /// The table's name in the settings.
    pub name: String,
    catalogue: Option<Catalogue>,
    rows_at_once: i64,
}

/// Why a transaction removed nothing.
enum RemovalError {
    /// The cause may be one of its rows.
    OfRows(DbError),
    Other(DbError),
}

impl Store {
    /// Returns a remover for each table that has the setting `deleted`.
    pub fn removers(&self) -> Vec<Remover> {
        let remover = |name: &String| Remover {
            store: self.clone(),
            name: name.clone(),
            catalogue: None,
            rows_at_once: 1,
        };
        self.tables.with_deletion().map(|(name, _)| remover(name)).collect()
    }
}

impl Remover {
    /// Tries some of the rows that are due, and returns whether more may be.
    pub async fn remove_some(&mut self) -> Result<bool, DbError> {
        // After an error the catalogue is read again, since the table may have changed.
        let catalogue = self.take_catalogue().await?;
        let table = &catalogue.tables[0];
        let mut has_more = false;
        if let Some(delay) = table.deletion.and_then(|deletion| deletion.remove_after) {
            let until = Timestamp::now() - delay;
            let mut session = self.store.session().await?;
            let new = session.due_marks(table, until, false, self.rows_at_once).await?;
            let tried = session.due_marks(table, until, true, RETRIES_AT_ONCE).await?;
            drop(session);
            let is_full = new.len() == self.rows_at_once as usize;

            // After an outage the next transaction takes one row again.
            let (most, started) = (std::mem::replace(&mut self.rows_at_once, 1), Instant::now());
            self.remove_parts(&catalogue, new.chunks(usize::MAX).collect(), until).await?;
            self.rows_at_once = match started.elapsed() {
                took if took > TRANSACTION_TIME => (most / 2).max(1),
                took if is_full && took < TRANSACTION_TIME / 2 => MAX_ROWS_AT_ONCE.min(most * 2),
                _ => most,
            };
            let failed = self.remove_parts(&catalogue, tried.chunks(1).collect(), until).await?;
            has_more = is_full || tried.len() == RETRIES_AT_ONCE as usize && failed == 0;
        }
        self.catalogue = Some(catalogue);
        Ok(has_more)
    }

    async fn take_catalogue(&mut self) -> Result<Catalogue, DbError> {
        let names = slice::from_ref(&self.name);
        if let Some(known) = self.catalogue.take().filter(|it| it.is_fresh_for(names)) {
            return Ok(known);
        }
        let mut session = self.store.session().await?;
        let catalogue = Catalogue::read(&mut *session, names, &self.store.tables).await;
        let catalogue = catalogue.map_err(CatalogueError::into_outage)?;
        let table = &catalogue.tables[0];
        session.set_marked_table(table, table.deletion.and_then(|it| it.remove_after)).await?;
        Ok(catalogue)
    }

    /// Removes each part in a transaction, the last first. A part that fails is halved, until the
    /// row that is the cause stands alone and is put off. Returns how many were put off.
    async fn remove_parts(
        &self,
        catalogue: &Catalogue,
        mut parts: Vec<&[MarkedRow]>,
        until: Timestamp,
    ) -> Result<usize, DbError> {
        let mut failed = 0;
        while let Some(rows) = parts.pop() {
            let mut session = self.store.session().await?;
            let Err(failure) = transact(&mut *session, catalogue, rows, until).await else {
                continue;
            };
            session.rollback().await;
            drop(session);
            match (failure, rows) {
                (RemovalError::Other(error), _) => return Err(error),
                (RemovalError::OfRows(error), [row]) => {
                    self.postpone(&catalogue.tables[0], row, until, error).await?;
                    failed += 1;
                }
                (RemovalError::OfRows(error), _) if is_outage(&error) => return Err(error),
                (RemovalError::OfRows(_), _) => parts.extend(rows.rchunks(rows.len().div_ceil(2))),
            }
        }
        Ok(failed)
    }

    /// Puts off a row that has failed. Returns the error if the next rows may well meet it too.
    async fn postpone(
        &self,
        table: &Table,
        row: &MarkedRow,
        until: Timestamp,
        error: DbError,
    ) -> Result<(), DbError> {
        let overdue = until.duration_since(row.marked_at).unsigned_abs();
        let retry_at = Timestamp::now() + overdue.clamp(RETRY_AFTER[0], RETRY_AFTER[1]);
        let is_locked = matches!(error.kind, DbErrorKind::Lock | DbErrorKind::Deadlock);
        let reason = (!is_locked).then_some(&error.message);
        self.store.session().await?.postpone_mark(table, row, retry_at, reason).await?;
        if is_outage(&error) {
            return Err(error);
        }
        if !is_locked && !row.was_refused {
            tracing::warn!(
                table = self.name,
                key = row.key_json(),
                "a marked row cannot be removed, and will be tried again: {}",
                one_line(error.message.full())
            );
        }
        Ok(())
    }
}

fn is_outage(error: &DbError) -> bool {
    matches!(error.kind, DbErrorKind::Outage | DbErrorKind::Setup)
}

/// Removes those of the rows that are still marked, and have been since `until`.
async fn transact(
    session: &mut dyn Session,
    catalogue: &Catalogue,
    rows: &[MarkedRow],
    until: Timestamp,
) -> Result<(), RemovalError> {
    // The exclusive lock keeps it to one host at a time.
    let lock_timeout = Some(LOCK_WAIT);
    let locks = BatchLocks { group: None, catalogue, written: &[0], lock_timeout, exclusive: true };
    let begun = session.begin_batch(&locks).await;
    begun.map_err(|(BeginError::TableLocked(error) | BeginError::Other(error))| {
        RemovalError::Other(error)
    })?;
    let table = &catalogue.tables[0];
    let fingerprint = session.fingerprint(slice::from_ref(&table.name), &catalogue.dependencies);
    if fingerprint.await.map_err(RemovalError::Other)? != catalogue.fingerprint {
        return Err(RemovalError::Other(DbError::outage(
            "the table's definition has just changed",
        )));
    }
    delete(session, table, rows, until).await.map_err(RemovalError::OfRows)
}

async fn delete(
    session: &mut dyn Session,
    table: &Table,
    rows: &[MarkedRow],
    until: Timestamp,
) -> Result<(), DbError> {
    let key = table.lasting_key();
    let changes = rows.iter().map(|row| named_by(table, &key, row)).collect::<Option<Vec<_>>>();
    let changes = changes.ok_or_else(|| {
        DbError::data("the table's key has changed since the row was marked. Delete the row, and its record in semel.marked_row")
    })?;
    let shape = &Shape::of_key(0, &key, true);
    session
        .lock_and_test_rows(&ChangeSet { table, shape, changes: changes.iter().collect() })
        .await?;

    let due = session.take_marks(table, rows, Some(until)).await?;
    let due = changes.iter().zip(rows).filter(|(_, row)| due.contains(&row.id));
    let set = ChangeSet { table, shape, changes: due.map(|(change, _)| change).collect() };
    set.delete(session).await?;
    session.commit().await
}

/// Returns a change that names the row, unless its record does not fit the table's `key`.
fn named_by<'r>(table: &Table, key: &[usize], row: &'r MarkedRow) -> Option<Change<'r>> {
    let columns = key.iter().map(|&column| &table.columns[column]);
    let cells = columns.map(|it| Cell::of_stored(row.key.get(&it.name)?, &it.kind).ok().map(Some));
    cells.collect::<Option<_>>().filter(|_| row.key.len() == key.len()).map(Change::of_cells)
}
