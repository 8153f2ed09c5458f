//! When writers may commit side by side, and when they must take turns.

use std::time::Duration;

use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::{
    Item,
    catalogue::Catalogue,
    db::{Fault, Query, Session},
};
use crate::patience::Caution;

/// How long writers take turns at their tables after a first deadlock.
const AFTER_DEADLOCK: Duration = Duration::from_mins(5);

/// Shared by the writers of one group in one host.
pub struct Turns {
    floor: RwLock<()>,
    pub deadlocked: Caution,
}

impl Default for Turns {
    fn default() -> Self {
        Self { floor: RwLock::default(), deadlocked: Caution::new(AFTER_DEADLOCK) }
    }
}

pub enum Turn<'a> {
    Shared { _held: RwLockReadGuard<'a, ()> },
    Alone { _held: RwLockWriteGuard<'a, ()> },
}

impl Turns {
    /// A trigger may read what another transaction is writing, and a stored event could miss being
    /// woken by one. Such transactions run alone, as do those whose tables are not known yet.
    pub async fn wait(&self, catalogue: Option<&Catalogue>, items: &[Item]) -> Turn<'_> {
        let is_plain = catalogue.is_some_and(|it| !it.tables.iter().any(|table| table.runs_code));
        if is_plain && items.iter().all(|item| item.stored().is_none()) {
            Turn::Shared { _held: self.floor.read().await }
        } else {
            Turn::Alone { _held: self.floor.write().await }
        }
    }

    /// After a deadlock, locks the tables against other writers that have had one, in any host.
    /// Large batches over shared rows would otherwise deadlock again and again.
    pub async fn lock(
        &self,
        session: &mut Session<'_>,
        catalogue: &Catalogue,
    ) -> Result<(), Fault> {
        if !self.deadlocked.lasts() {
            return Ok(());
        }
        let mut locks: Vec<i64> =
            catalogue.tables.iter().map(|table| Item::hash(table.sql.as_bytes())).collect();
        locks.sort_unstable();
        let lock = Query::new("SELECT pg_advisory_xact_lock(lock) FROM v").column("lock", locks);
        session.run(lock).await.map(drop)
    }
}
