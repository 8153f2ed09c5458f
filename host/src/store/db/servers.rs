//! Finds the server to connect to, among the hosts that `database` names.

use std::{net::SocketAddr, sync::Mutex, time::Duration};

use anyhow::Result;
use sqlx::ConnectOptions;
use tokio::{net::lookup_host, time::timeout};

use super::{
    DbError, DbErrorKind,
    address::{Address, Host},
    postgres::Link,
};
use crate::{model::message, settings::Settings};

/// How long one of several hosts may take to connect, unless `connect_timeout` says otherwise.
const ONE_OF_SEVERAL: Duration = Duration::from_secs(3);

pub struct Servers {
    address: Address,
    statement_timeout: Duration,
    /// The last server that gave a connection: its place among the hosts, and its IP address. It is
    /// tried first, so that a former primary costs no time, and gets no writes if it comes back.
    current: Mutex<(usize, Option<SocketAddr>)>,
}

impl Servers {
    pub fn new(settings: &Settings) -> Result<Self> {
        let (address, statement_timeout) = (Address::of(settings)?, settings.database_timeout);
        Ok(Self { address, statement_timeout, current: Mutex::default() })
    }

    /// Names the database for a message, without its password.
    pub fn describe(&self) -> String {
        let hosts: Vec<_> = self.address.hosts.iter().map(Host::describe).collect();
        let options = &self.address.hosts[0].options;
        let name = options.get_database().unwrap_or(options.get_username());
        format!("PostgreSQL at {}/{name}", hosts.join(","))
    }

    /// Tries each address of each host. If none will do, the fault has the cause for each host.
    pub async fn connect(&self) -> Result<Link, DbError> {
        let (current, current_socket) = *self.current.lock().unwrap();
        let mut hosts: Vec<_> = self.address.hosts.iter().enumerate().collect();
        hosts.sort_by_key(|&(place, _)| place != current);
        let mut faults = Vec::new();
        for (place, host) in hosts {
            match self.connect_to_host(host, current_socket).await {
                Ok((link, socket)) => {
                    self.note_current(place, socket);
                    return Ok(link);
                }
                Err(fault) if self.address.hosts.len() == 1 => return Err(fault),
                Err(fault) => faults.push((host.describe(), fault)),
            }
        }
        let causes = faults.iter().map(|(host, fault)| message!("{host}: {}", fault.message));
        let all = causes.reduce(|all, next| message!("{}; {}", all, next)).unwrap_or_default();
        Err(match faults.iter().any(|(_, fault)| fault.kind == DbErrorKind::Setup) {
            true => DbError::new(DbErrorKind::Setup, all),
            false => DbError::new(DbErrorKind::Outage, all),
        })
    }

    fn note_current(&self, place: usize, socket: Option<SocketAddr>) {
        let (before, _) = std::mem::replace(&mut *self.current.lock().unwrap(), (place, socket));
        if before != place {
            tracing::info!("the primary is {}", self.address.hosts[place].describe());
        }
    }

    async fn connect_to_host(
        &self,
        host: &Host,
        preferred: Option<SocketAddr>,
    ) -> Result<(Link, Option<SocketAddr>), DbError> {
        let mut sockets: Vec<_> = match host.ip {
            Some(ip) => vec![Some(SocketAddr::new(ip, host.port))],
            None if host.is_socket() => vec![None],
            None => {
                let lookup = async { Ok(lookup_host((&*host.name, host.port)).await?) };
                self.in_time(1, lookup).await?.map(Some).collect()
            }
        };
        sockets.sort_by_key(|&socket| socket != preferred);
        let mut faults = Vec::new();
        for &socket in &sockets {
            match self.in_time(sockets.len(), self.open(host, socket)).await {
                Ok(link) if link.is_writable || !self.address.needs_primary => {
                    return Ok((link, socket));
                }
                Ok(_) => {
                    faults.push(DbError::outage("it is read-only, and semel needs the primary"))
                }
                Err(fault) => faults.push(fault),
            }
        }
        // A refusal by the server says more than that another of its addresses is closed.
        let telling = faults.into_iter().max_by_key(|fault| fault.kind == DbErrorKind::Setup);
        Err(telling.unwrap_or_else(|| DbError::outage("its name has no address")))
    }

    async fn open(&self, host: &Host, socket: Option<SocketAddr>) -> sqlx::Result<Link> {
        let options = host.options.clone();
        let (connection, tunnel) = match (socket, &self.address.tls) {
            (Some(socket), Some(tls)) => {
                let (connection, tunnel) = tls.connect(socket, options).await?;
                (connection, Some(tunnel))
            }
            (Some(socket), None) => (options.hostaddr(socket.ip()).connect().await?, None),
            (None, _) => (options.connect().await?, None),
        };
        Link::new(connection, tunnel, self.statement_timeout).await
    }

    /// Limits a step of connecting to a host that has this many addresses.
    async fn in_time<T>(
        &self,
        addresses: usize,
        step: impl Future<Output = sqlx::Result<T>>,
    ) -> Result<T, DbError> {
        let has_others =
            self.address.hosts.len() > 1 || (self.address.needs_primary && addresses > 1);
        let limit = self.address.connect_timeout.or(has_others.then_some(ONE_OF_SEVERAL));
        let Some(limit) = limit.filter(|&limit| limit < self.statement_timeout) else {
            let answer = timeout(self.statement_timeout, step).await;
            return Ok(answer.map_err(|_| DbError::silence(self.statement_timeout))??);
        };
        Ok(timeout(limit, step).await.map_err(|_| {
            DbError::outage(format!(
                "it did not answer within {limit:?}. If it is only slow, raise `connect_timeout` \
                 in `database`"
            ))
        })??)
    }
}
