//! Decides whether a writer may commit beside the group's other writers, and how long it waits
//! for a lock in the database.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures_util::future::Either;
use tokio::sync::RwLock;

use super::transaction::Abort;
use crate::{
    backoff::Cooldown,
    store::{
        catalogue::Catalogue,
        database::{BatchLocks, BeginError, DbErrorKind, Session},
    },
};

/// For how long writers lock their tables exclusively after a first deadlock.
const AFTER_DEADLOCK: Duration = Duration::from_mins(5);
/// How many brief waits for a lock fit into `database_timeout`. The search for one blocked
/// event among 100,000 then ends within a fifth of that timeout.
const BRIEF_WAITS_IN_TIMEOUT: u32 = 100;

/// One writer's part in the locking of a group's tables.
pub struct TableLocks {
    shared: Arc<Shared>,
    /// The setting `database_timeout`, which is the usual wait for a lock.
    timeout: Duration,
    /// Whether every transaction waits only briefly.
    pub always_brief: bool,
    /// Whether the last transaction that was begun waits only briefly.
    is_brief: bool,
    /// Whether the last transaction met an outage or a lock. The next then needs one of the pool's
    /// retry permits.
    pub is_stalled: bool,
}

/// What the writers of one group in one host share.
struct Shared {
    in_host: Arc<RwLock<()>>,
    deadlocked: Cooldown,
    /// When a writer last waited the whole timeout for a lock, and did not get it.
    timed_out_at: Mutex<Option<Instant>>,
}

impl TableLocks {
    pub fn new(timeout: Duration) -> Self {
        let deadlocked = Cooldown::new(AFTER_DEADLOCK);
        let shared = Shared { in_host: Arc::default(), deadlocked, timed_out_at: Mutex::default() };
        Self {
            shared: Arc::new(shared),
            timeout,
            always_brief: false,
            is_brief: false,
            is_stalled: false,
        }
    }

    pub fn sibling(&self) -> Self {
        Self { shared: self.shared.clone(), ..Self::new(self.timeout) }
    }

    /// Waits for the group's other writers in this host, and returns a guard to hold until the
    /// commit. A writer must be `alone` if its tables run the user's code, which may read what
    /// another is writing, or if it retries stored events, which another could fail to wake.
    pub async fn lock_in_host(&self, alone: bool) -> impl Send + use<> {
        let lock = self.shared.in_host.clone();
        if alone {
            Either::Left(lock.write_owned().await)
        } else {
            Either::Right(lock.read_owned().await)
        }
    }

    /// Begins a transaction that locks the `written` tables against a change of definition.
    ///
    /// It also shuts out the writers of other hosts if the tables run the user's code, and for a
    /// while after a deadlock, since large batches over shared rows would deadlock again and again.
    pub async fn begin(
        &mut self,
        session: &mut dyn Session,
        group: &str,
        catalogue: &Catalogue,
        written: &[usize],
    ) -> Result<(), Abort> {
        let lock_timeout = self.choose_wait();
        let exclusive = catalogue.runs_code() || self.shared.deadlocked.is_active();
        let locks = BatchLocks { group: Some(group), catalogue, written, lock_timeout, exclusive };
        session.begin_batch(&locks).await.map_err(|error| match error {
            BeginError::TableLocked(error) => Abort::Blocked { error, likely: Vec::new() },
            BeginError::Other(error) => Abort::Unavailable(error),
        })
    }

    /// Returns the next transaction's wait for a lock, if that is to be brief. After one timeout
    /// all waits are, so that several locked rows do not each stall the group's other partitions.
    fn choose_wait(&mut self) -> Option<Duration> {
        let timed_out_at = *self.shared.timed_out_at.lock().unwrap();
        self.is_brief =
            self.always_brief || timed_out_at.is_some_and(|at| at.elapsed() < self.timeout);
        self.is_brief.then(|| self.timeout / BRIEF_WAITS_IN_TIMEOUT)
    }

    /// Takes note of how the transaction ended.
    pub fn observe(&mut self, abort: Option<&Abort>) {
        self.is_stalled = matches!(abort, Some(Abort::Unavailable(_) | Abort::Blocked { .. }));
        match abort {
            Some(Abort::Blocked { error, .. })
                if error.kind == DbErrorKind::Lock && !self.is_brief =>
            {
                *self.shared.timed_out_at.lock().unwrap() = Some(Instant::now());
            }
            Some(Abort::Unavailable(error)) if error.kind == DbErrorKind::Deadlock => {
                self.shared.deadlocked.start();
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::Message, store::DbError};

    #[test]
    fn one_writers_timeout_makes_the_others_wait_briefly_and_its_deadlock_makes_them_exclusive() {
        let mut one = TableLocks::new(Duration::from_secs(3_000));
        let mut other = one.sibling();
        for (kind, wait, exclusive) in [
            (DbErrorKind::Data, None, false),
            (DbErrorKind::Lock, Some(Duration::from_secs(30)), false),
            (DbErrorKind::Deadlock, Some(Duration::from_secs(30)), true),
        ] {
            one.observe(Some(&Abort::of_write(DbError::new(kind, Message::default()), None)));
            assert_eq!(
                (other.choose_wait(), other.shared.deadlocked.is_active()),
                (wait, exclusive)
            );
            assert_eq!((one.is_stalled, other.is_stalled), (kind != DbErrorKind::Data, false));
        }
    }
}
