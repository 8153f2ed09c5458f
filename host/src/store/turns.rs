//! When writers may commit side by side, and when they must take turns.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::{
    Item,
    catalogue::Catalogue,
    db::{DbError, Dialect, Session},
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
    /// of that. The inner error is one of those locks', and the outer one any other.
    ///
    /// Writers of all hosts first take turns at the plugin's tables if these run the user's code,
    /// and after a deadlock, as large batches over shared rows would deadlock again and again.
    pub async fn begin(
        &self,
        session: &mut Session<'_>,
        catalogue: &Catalogue,
        written: &[usize],
        timeout: Option<Duration>,
    ) -> Result<Result<(), DbError>, DbError> {
        if session.dialect() == Dialect::Sqlite {
            return session.begin().await.map(Ok);
        }
        let brief = timeout.map(|timeout| (timeout / BRIEF_WAITS_IN_TIMEOUT).as_millis());
        let brief = brief.map(|millis| format!("SET LOCAL lock_timeout = {millis}"));
        let locks = written.iter().map(|&table| catalogue.tables[table].lock_sql.clone());
        let locks = brief.into_iter().chain(locks).collect::<Vec<_>>().join("; ");
        // A dry run would keep its turn for thousands of events, and it commits nothing.
        if session.is_rehearsing() || !(catalogue.runs_code() || self.deadlocked.is_active()) {
            return Ok(session.begin_with(&locks).await);
        }
        let mut keys: Vec<i64> =
            catalogue.tables.iter().map(|table| Item::hash(table.sql.as_bytes())).collect();
        keys.sort_unstable();
        let turn = keys.iter().map(|key| format!("SELECT pg_advisory_xact_lock('{key}'::int8);"));
        session.begin_with(&turn.collect::<String>()).await?;
        Ok(session.script(&locks).await)
    }
}
