//! Finds the server to connect to, among the hosts that `database` names.

use std::{net::SocketAddr, sync::Mutex, time::Duration};

use anyhow::Result;
use futures_util::TryFutureExt;
use sqlx::ConnectOptions;
use tokio::{net::lookup_host, time::timeout};

use super::{
    PgSession,
    address::{Address, Host},
    error::classify,
    tls::{self, Tls},
};
use crate::{
    model::message,
    settings::Settings,
    store::database::{DbError, DbErrorKind},
};

/// How long one of several hosts may take to connect, unless `connect_timeout` says otherwise.
const ONE_OF_SEVERAL: Duration = Duration::from_secs(3);

/// The servers that may hold the database, and which of them last did.
pub struct Servers {
    pub address: Address,
    pub max_connections: usize,
    statement_timeout: Duration,
    /// The last server that gave a connection: its index among the hosts, and its IP address. It is
    /// tried first, so that a former primary costs no time, and gets no writes if it comes back.
    current: Mutex<(usize, Option<SocketAddr>)>,
}

impl Servers {
    pub fn new(settings: &Settings) -> Result<Self> {
        let (address, statement_timeout) = (Address::of(settings)?, settings.database_timeout);
        let max_connections = settings.database_connections;
        Ok(Self { address, max_connections, statement_timeout, current: Mutex::default() })
    }

    /// Tries each address of each host. If none will do, the error has the cause for each host.
    pub async fn connect_to_any(&self) -> Result<PgSession, DbError> {
        let (current, current_socket) = *self.current.lock().unwrap();
        let mut hosts: Vec<_> = self.address.hosts.iter().enumerate().collect();
        hosts.sort_by_key(|&(index, _)| index != current);
        let mut errors = Vec::new();
        for (index, host) in hosts {
            match self.connect_to_host(host, current_socket).await {
                Ok((session, socket)) => {
                    self.note_current(index, socket);
                    return Ok(session);
                }
                Err(error) if self.address.hosts.len() == 1 => return Err(error),
                Err(error) => errors.push((host.describe(), error)),
            }
        }
        let causes = errors.iter().map(|(host, error)| message!("{host}: {}", error.message));
        let all = causes.reduce(|all, next| message!("{}; {}", all, next)).unwrap_or_default();
        let is_setup = errors.iter().any(|(_, error)| error.kind == DbErrorKind::Setup);
        Err(DbError::new(if is_setup { DbErrorKind::Setup } else { DbErrorKind::Outage }, all))
    }

    fn note_current(&self, index: usize, socket: Option<SocketAddr>) {
        let (before, _) = std::mem::replace(&mut *self.current.lock().unwrap(), (index, socket));
        if before != index {
            tracing::info!("the primary is {}", self.address.hosts[index].describe());
        }
    }

    async fn connect_to_host(
        &self,
        host: &Host,
        preferred: Option<SocketAddr>,
    ) -> Result<(PgSession, Option<SocketAddr>), DbError> {
        let mut sockets: Vec<_> = match host.ip {
            Some(ip) => vec![Some(SocketAddr::new(ip, host.port))],
            None if host.is_socket() => vec![None],
            None => {
                let lookup =
                    lookup_host((&*host.name, host.port)).map_err(|it| classify(it.into()));
                self.with_timeout(1, lookup).await?.map(Some).collect()
            }
        };
        sockets.sort_by_key(|&socket| socket != preferred);
        let mut errors = Vec::new();
        for &socket in &sockets {
            match self.with_timeout(sockets.len(), self.open(host, socket)).await {
                Ok(session) if session.is_writable || !self.address.needs_primary => {
                    return Ok((session, socket));
                }
                Ok(_) => {
                    errors.push(DbError::outage("it is read-only, and semel needs the primary"))
                }
                Err(error) => errors.push(error),
            }
        }
        // A refusal by the server says more than that another of its addresses is closed.
        let clearest = errors.into_iter().max_by_key(|error| error.kind == DbErrorKind::Setup);
        Err(clearest.unwrap_or_else(|| DbError::outage("its name has no address")))
    }

    async fn open(&self, host: &Host, socket: Option<SocketAddr>) -> Result<PgSession, DbError> {
        let options = host.options.clone();
        let (connection, tunnel) = match (socket, &self.address.tls) {
            (Some(socket), Some(tls)) => {
                let (connection, tunnel) = tls.connect(socket, options).await?;
                (connection, Some(tunnel))
            }
            (Some(socket), None) => match options.hostaddr(socket.ip()).connect().await {
                Err(sqlx::Error::Tls(cause)) => {
                    let known = Tls::diagnose(socket, &host.options).await;
                    return Err(known.unwrap_or_else(|| tls::failed(cause)));
                }
                connected => (connected.map_err(classify)?, None),
            },
            (None, _) => (options.connect().await.map_err(classify)?, None),
        };
        PgSession::new(connection, tunnel, self.statement_timeout).await.map_err(classify)
    }

    /// Runs one step of connecting to a host that has this many addresses, with a timeout.
    async fn with_timeout<T>(
        &self,
        addresses: usize,
        step: impl Future<Output = Result<T, DbError>>,
    ) -> Result<T, DbError> {
        let has_others =
            self.address.hosts.len() > 1 || (self.address.needs_primary && addresses > 1);
        let limit = self.address.connect_timeout.or(has_others.then_some(ONE_OF_SEVERAL));
        let Some(limit) = limit.filter(|&limit| limit < self.statement_timeout) else {
            let answer = timeout(self.statement_timeout, step).await;
            return answer.map_err(|_| DbError::timed_out(self.statement_timeout))?;
        };
        timeout(limit, step).await.map_err(|_| {
            DbError::outage(format!(
                "it did not answer within {limit:?}. If it is only slow, raise `connect_timeout` \
                 in `database`"
            ))
        })?
    }
}
