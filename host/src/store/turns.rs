//! When writers may commit side by side, and when they must take turns.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::{
    Item,
    catalogue::Catalogue,
    database::{BatchLocks, BeginError, Session},
};
use crate::backoff::Cooldown;

/// How long writers take turns at their tables after a first deadlock.
const AFTER_DEADLOCK: Duration = Duration::from_mins(5);
/// The share of `database_timeout` that a brief wait for a lock lasts. The search for one event
/// among 100,000 then ends within a fifth of it.
const BRIEF_WAITS_IN_TIMEOUT: u32 = 100;

/// Shared by the writers of one group in one host.
pub struct Turns {
    floor: RwLock<()>,
    pub deadlocked: Cooldown,
    /// When a writer last waited for a lock as long as it may, and in vain.
    lock_timed_out: Mutex<Option<Instant>>,
}

impl Default for Turns {
    fn default() -> Self {
        Self {
            floor: RwLock::default(),
            deadlocked: Cooldown::new(AFTER_DEADLOCK),
            lock_timed_out: Mutex::default(),
        }
    }
}

pub enum Turn<'a> {
    Shared { _held: RwLockReadGuard<'a, ()> },
    Alone { _held: RwLockWriteGuard<'a, ()> },
}

impl Turns {
    /// Waits for the group's other writers in this host, where that is needed. A trigger may read
    /// what another transaction is writing, and a stored event could miss being woken by one.
    pub async fn wait(&self, catalogue: &Catalogue, items: &[Item]) -> Turn<'_> {
        if !catalogue.runs_code() && items.iter().all(|item| item.stored().is_none()) {
            Turn::Shared { _held: self.floor.read().await }
        } else {
            Turn::Alone { _held: self.floor.write().await }
        }
    }

    pub fn note_lock_timeout(&self) {
        *self.lock_timed_out.lock().unwrap() = Some(Instant::now());
    }

    /// Whether a lock has timed out within `timeout`. Writers then wait only briefly, so that several
    /// locked rows do not each cost the group's other partitions a whole wait.
    pub fn lock_timed_out_within(&self, timeout: Duration) -> bool {
        self.lock_timed_out.lock().unwrap().is_some_and(|time| time.elapsed() < timeout)
    }

    /// Begins a transaction that holds the locks of the `written` tables, so that their definition
    /// stays as it is until the commit. With a `timeout`, it waits for each lock only a small part
    /// of that.
    ///
    /// Writers of all hosts first take turns at the plugin's tables if these run the user's code,
    /// and after a deadlock, as large batches over shared rows would deadlock again and again.
    pub async fn begin(
        &self,
        session: &mut dyn Session,
        catalogue: &Catalogue,
        written: &[usize],
        timeout: Option<Duration>,
    ) -> Result<(), BeginError> {
        let lock_timeout = timeout.map(|timeout| timeout / BRIEF_WAITS_IN_TIMEOUT);
        let exclusive = catalogue.runs_code() || self.deadlocked.is_active();
        session.begin_batch(&BatchLocks { catalogue, written, lock_timeout, exclusive }).await
    }
}
