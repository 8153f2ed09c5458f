//! The host's budget of connections.
//!
//! sqlx's own pool reports a refused connection as a time-out, which hides the cause, and takes
//! back connections that were cancelled mid-transaction.

use std::{path::Path, sync::Mutex, time::Duration};

use anyhow::{Result, bail, ensure};
use sqlx::{
    ConnectOptions, SqliteConnection,
    sqlite::{SqliteConnectOptions, SqliteJournalMode},
};
use tokio::sync::Semaphore;

use super::{DbError, Session, postgres::Link, servers::Servers};
use crate::settings::Settings;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    Sqlite,
}

impl Dialect {
    /// `column {}` is true for the values of `v.id`, and in PostgreSQL always uses the column's index.
    pub fn among_ids(self) -> &'static str {
        match self {
            Self::Postgres => "= ANY (ARRAY(SELECT id FROM v))",
            Self::Sqlite => "IN (SELECT id FROM v)",
        }
    }
}

pub struct Pool {
    target: Target,
    /// Fair, so that no group starves.
    budget: Semaphore,
    /// The half of the budget that groups in trouble share, as each may sit out a whole time-out.
    pub retry_permits: Semaphore,
    pub(super) idle: Mutex<Vec<Connection>>,
    /// The longest that one statement may take.
    pub timeout: Duration,
    /// What stands before the name of each of the host's tables.
    pub host_prefix: String,
    /// The one connection is inside a transaction that is never committed, and savepoints stand in
    /// for transactions.
    pub rehearsing: bool,
}

enum Target {
    Postgres(Box<Servers>),
    Sqlite(Box<SqliteConnectOptions>),
}

pub enum Connection {
    Postgres(Link),
    Sqlite(SqliteConnection),
}

impl Pool {
    pub fn new(settings: &Settings) -> Result<Self> {
        let url = settings.database.expose();
        let (target, connections, host_prefix) = match url.split_once(':') {
            Some(("postgres" | "postgresql", _)) => {
                let servers = Servers::new(settings)?;
                (Target::Postgres(Box::new(servers)), settings.database_connections, "semel.")
            }
            Some(("sqlite", path)) => {
                let path = path.strip_prefix("//").unwrap_or(path);
                ensure!(
                    !path.is_empty() && path != ":memory:",
                    "`database` must name a file, as in sqlite:semel.db: a guard in memory guards nothing"
                );
                let options = SqliteConnectOptions::new()
                    .filename(path)
                    .create_if_missing(true)
                    .journal_mode(SqliteJournalMode::Wal)
                    .disable_statement_logging();
                (Target::Sqlite(Box::new(options)), 1, "semel_")
            }
            _ => bail!(
                "`database` must start with postgres:// or sqlite:, as in postgres://app@localhost/shop"
            ),
        };
        Ok(Self {
            target,
            budget: Semaphore::new(connections),
            retry_permits: Semaphore::new(connections.div_ceil(2)),
            idle: Mutex::default(),
            timeout: settings.database_timeout,
            host_prefix: host_prefix.to_owned(),
            rehearsing: false,
        })
    }

    pub fn dialect(&self) -> Dialect {
        match self.target {
            Target::Postgres(_) => Dialect::Postgres,
            Target::Sqlite(_) => Dialect::Sqlite,
        }
    }

    pub fn file(&self) -> Option<&Path> {
        match &self.target {
            Target::Postgres(_) => None,
            Target::Sqlite(options) => Some(options.get_filename()),
        }
    }

    /// Names the database for a message, without its password.
    pub fn describe(&self) -> String {
        match &self.target {
            Target::Postgres(servers) => servers.describe(),
            Target::Sqlite(options) => format!("SQLite at {}", options.get_filename().display()),
        }
    }

    pub async fn session(&self) -> Result<Session<'_>, DbError> {
        let permit = self.budget.acquire().await.expect("the budget is never closed");
        let idle = self.idle.lock().unwrap().pop();
        let connection = match idle {
            Some(connection) => connection,
            None if self.rehearsing => return Err(DbError::outage("the connection was lost")),
            None => self.connect().await?,
        };
        Ok(Session::new(self, connection, permit))
    }

    async fn connect(&self) -> Result<Connection, DbError> {
        Ok(match &self.target {
            Target::Postgres(servers) => Connection::Postgres(servers.connect().await?),
            Target::Sqlite(options) => {
                let opened = tokio::time::timeout(self.timeout, options.connect()).await;
                Connection::Sqlite(opened.map_err(|_| DbError::silence(self.timeout))??)
            }
        })
    }
}
