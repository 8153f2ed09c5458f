//! The pool of a host's connections.
//!
//! sqlx's own pool is not used. It reports a refused connection as a timeout, which hides the
//! cause, and it takes back connections that were cancelled in the middle of a transaction.

use std::{
    ops::{Deref, DerefMut},
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::sync::{Semaphore, SemaphorePermit};

use super::{Database, DbError, DbErrorKind, Session};
use crate::settings::Settings;

/// Added to the client's timeout so that the server's, which has the better message, comes first.
const GRACE: Duration = Duration::from_secs(2);

/// Lends out the sessions of one database, at most [`Database::max_connections`] at once.
pub struct Pool {
    pub database: Arc<dyn Database>,
    /// The longest that one statement may take.
    pub timeout: Duration,
    /// Limits the groups whose last attempt failed to half of the connections, because each of
    /// them may hold one for a whole timeout.
    pub retry_permits: Semaphore,
    /// A permit for each connection. The semaphore is fair, so no group starves.
    permits: Semaphore,
    idle: Mutex<Idle>,
    may_connect: bool,
}

/// The sessions that nobody has borrowed, and the database with the credentials that opened them.
struct Idle {
    sessions: Vec<Box<dyn Session>>,
    opened_by: Arc<dyn Database>,
}

impl Pool {
    pub fn new(settings: &Settings) -> anyhow::Result<Self> {
        let database: Arc<dyn Database> = super::open(settings)?.into();
        let connections = database.max_connections();
        Ok(Self {
            idle: Mutex::new(Idle { sessions: Vec::new(), opened_by: database.clone() }),
            database,
            timeout: settings.database_timeout,
            retry_permits: Semaphore::new(connections.div_ceil(2)),
            permits: Semaphore::new(connections),
            may_connect: true,
        })
    }

    /// Keeps the pool to the session that it has. A dry run needs that, as a new connection would
    /// be outside its transaction and would really commit.
    pub fn forbid_new_connections(&mut self) {
        self.may_connect = false;
    }

    /// Opens all further sessions as `other` does, which is a pool of the same database.
    pub fn connect_like(&self, other: &Self) {
        *self.idle.lock().unwrap() =
            Idle { sessions: Vec::new(), opened_by: other.database.clone() };
    }

    /// Borrows an idle session or opens a new one. It waits while all connections are in use.
    pub async fn session(&self) -> Result<PooledSession<'_>, DbError> {
        let permit = self.permits.acquire().await.expect("the semaphore is never closed");
        let (idle, opened_by) = {
            let mut idle = self.idle.lock().unwrap();
            (idle.sessions.pop(), idle.opened_by.clone())
        };
        let session = match idle {
            Some(session) => session,
            None if self.may_connect => opened_by.connect().await?,
            None => return Err(DbError::outage("the connection was lost")),
        };
        Ok(PooledSession { pool: self, session: Some(session), opened_by, _permit: permit })
    }
}

/// A borrowed session. It goes back to the pool only from between two transactions. One that was
/// cancelled or that failed is closed instead, and the database rolls its transaction back.
pub struct PooledSession<'a> {
    pool: &'a Pool,
    session: Option<Box<dyn Session>>,
    opened_by: Arc<dyn Database>,
    _permit: SemaphorePermit<'a>,
}

impl Deref for PooledSession<'_> {
    type Target = dyn Session;

    fn deref(&self) -> &Self::Target {
        self.session.as_deref().expect("it is taken only on drop")
    }
}

impl DerefMut for PooledSession<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.session.as_deref_mut().expect("it is taken only on drop")
    }
}

impl Drop for PooledSession<'_> {
    fn drop(&mut self) {
        let &mut SessionState { last_call, in_transaction, .. } = self.state();
        let mut idle = self.pool.idle.lock().unwrap();
        match last_call {
            _ if !Arc::ptr_eq(&idle.opened_by, &self.opened_by) => {}
            LastCall::Answered if !in_transaction => idle.sessions.extend(self.session.take()),
            // After a restart or a failover the idle connections are as stale as this one.
            LastCall::Outage => idle.sessions.clear(),
            _ => {}
        }
    }
}

/// What a session records about its connection, so that the pool can tell whether to reuse it.
pub struct SessionState {
    pub in_transaction: bool,
    /// The connection is in a transaction that is never committed. Savepoints take the place of
    /// transactions, and `in_transaction` is about those.
    pub is_dry_run: bool,
    last_call: LastCall,
    timeout: Duration,
}

#[derive(Clone, Copy, PartialEq)]
enum LastCall {
    Answered,
    Unfinished,
    Outage,
}

impl SessionState {
    pub fn new(timeout: Duration) -> Self {
        Self { in_transaction: false, is_dry_run: false, last_call: LastCall::Answered, timeout }
    }

    /// Runs one call to the database, and records how it ended. There is no TCP keepalive, so only
    /// this timeout notices a server that has gone silent.
    pub async fn call<T>(
        &mut self,
        call: impl Future<Output = Result<T, DbError>>,
    ) -> Result<T, DbError> {
        self.last_call = LastCall::Unfinished;
        let answer = tokio::time::timeout(self.timeout + GRACE, call).await;
        let result = answer.unwrap_or_else(|_| Err(DbError::timed_out(self.timeout)));
        self.last_call = match &result {
            Err(error) if error.kind == DbErrorKind::Outage => LastCall::Outage,
            _ => LastCall::Answered,
        };
        result
    }

    pub(super) fn is_usable(&self) -> bool {
        self.last_call == LastCall::Answered
    }
}
