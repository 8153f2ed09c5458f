//! The connection to Redis, which the source, the guard and the relay all make in the same way.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, anyhow, bail, ensure};
use redis::{
    AsyncConnectionConfig, Client, Cmd, ErrorKind, FromRedisValue, IntoConnectionInfo, Pipeline,
    ProtocolVersion, RedisError, aio::MultiplexedConnection,
};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{
    backoff::backoff,
    logging::OngoingError,
    settings::{BadSettings, Settings},
};

/// The first major version that counts the entries which were added to a stream.
const OLDEST_VERSION: u32 = 7;

/// A Redis or Valkey server: the checked settings from which each connection is made.
#[derive(Clone)]
pub struct RedisServer {
    client: Client,
    /// How long an answer may take.
    pub timeout: Duration,
    startup_timeout: Duration,
}

/// A connection that is opened when it is first used, and again after a failure.
pub struct RedisConnection {
    server: RedisServer,
    open: Option<MultiplexedConnection>,
}

/// A failed call to Redis.
#[derive(Debug, thiserror::Error)]
#[error("Redis at {address}: {error}")]
pub struct RedisFailure {
    address: String,
    error: RedisError,
}

/// What a server says of itself, by the names that `INFO` uses. It is empty if `INFO` is forbidden.
pub type ServerInfo = BTreeMap<String, String>;

impl RedisServer {
    pub fn new(settings: &Settings) -> Result<Self, BadSettings> {
        let open = || {
            let info = settings.redis.expose().trim().into_connection_info()?;
            // The answers are read as RESP2 gives them, whatever the URL asks for.
            let mut session = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP2);
            if let Some(password) = &settings.redis_password {
                session = session.set_password(password.expose());
            }
            Client::open(info.set_redis_settings(session))
        };
        // The library's own message may repeat a part of the URL, and so of a password.
        let client = open().map_err(|_| {
            BadSettings(anyhow!(
                "`redis` is no valid URL. Write it as redis://USER@HOST:PORT/NUMBER, of which only \
                 the host is needed, and put a password in `redis_password`"
            ))
        })?;
        let Settings { redis_timeout: timeout, startup_timeout, .. } = *settings;
        Ok(Self { client, timeout, startup_timeout })
    }

    /// The host and the port, for a message.
    pub fn address(&self) -> String {
        self.client.get_connection_info().addr().to_string()
    }

    /// Whether the two are the same database of the same server.
    pub fn is_same(&self, other: &Self) -> bool {
        let number = |it: &Self| it.client.get_connection_info().redis_settings().db();
        (self.address(), number(self)) == (other.address(), number(other))
    }

    pub fn connection(&self) -> RedisConnection {
        RedisConnection { server: self.clone(), open: None }
    }

    /// Waits for a first answer, for at most `startup_timeout`, and refuses a server that semel
    /// cannot work with.
    pub async fn reach(&self) -> Result<ServerInfo> {
        let (address, deadline) = (self.address(), Instant::now() + self.startup_timeout);
        let (mut redis, mut delays, waiting) =
            (self.connection(), backoff(), OngoingError::default());
        let mut cause = "no answer".to_owned();
        while let Ok(answer) = timeout_at(deadline, redis.info()).await {
            match answer {
                Ok(info) if info.get("role").is_some_and(|role| role == "slave") => {
                    (cause, redis) = ("it is a replica".into(), self.connection());
                }
                Ok(info) => {
                    refuse_unsuitable(&address, &info)?;
                    tracing::info!(
                        "using Redis at {address}. After a failover that address must lead to the \
                         new primary, as semel asks no Sentinel and supports no Cluster"
                    );
                    return Ok(info);
                }
                Err(failure) if failure.is_about_password() => {
                    bail!("cannot use {failure}. Check `redis_password`, and the user in `redis`")
                }
                Err(failure) => cause = failure.error.to_string(),
            }
            waiting.report(format!("waiting for Redis at {address}: {cause}"));
            if timeout_at(deadline, sleep(delays.next().unwrap_or_default())).await.is_err() {
                break;
            }
        }
        bail!(
            "cannot reach Redis at {address}: {cause}. Check that it is running, and that `redis` \
             names the primary. For TLS, use rediss://, and name a private authority's PEM file in \
             the variable SSL_CERT_FILE"
        )
    }
}

fn refuse_unsuitable(address: &str, info: &ServerInfo) -> Result<()> {
    // Valkey has renamed the field.
    match info.get("redis_mode").or(info.get("server_mode")).map(String::as_str) {
        Some("cluster") => bail!(
            "Redis at {address} is part of a Cluster, which semel does not support. Name a server \
             without cluster mode in `redis`"
        ),
        Some("sentinel") => bail!(
            "Redis at {address} is a Sentinel, and semel does not ask Sentinels for the primary. \
             Give `redis` an address that always leads to the primary, such as a proxy's"
        ),
        _ => {}
    }
    let Some(version) = info.get("redis_version") else { return Ok(()) };
    let major = version.split('.').next().and_then(|major| major.parse::<u32>().ok());
    ensure!(
        major.is_none_or(|major| major >= OLDEST_VERSION),
        "Redis at {address} has the version {version}. Upgrade it to {OLDEST_VERSION}.0 or later"
    );
    Ok(())
}

/// The name of one of semel's own keys for a group. No two groups can share one.
pub fn own_key(group: &str, name: &str) -> String {
    format!("semel:{}:{name}", group.replace('%', "%25").replace(':', "%3A"))
}

impl RedisConnection {
    pub async fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, RedisFailure> {
        let answer = async { command.query_async(self.opened().await?).await }.await;
        answer.map_err(|error| self.fail(error))
    }

    /// Sends all the commands in one round trip.
    pub async fn query_all<T: FromRedisValue>(
        &mut self,
        commands: &Pipeline,
    ) -> Result<T, RedisFailure> {
        let answer = async { commands.query_async(self.opened().await?).await }.await;
        answer.map_err(|error| self.fail(error))
    }

    async fn info(&mut self) -> Result<ServerInfo, RedisFailure> {
        let text: String = match self.query(&redis::cmd("INFO")).await {
            Err(failure) if failure.code() == Some("NOPERM") => String::new(),
            answer => answer?,
        };
        let fields = text.lines().filter_map(|line| line.split_once(':'));
        Ok(fields.map(|(name, value)| (name.into(), value.into())).collect())
    }

    async fn opened(&mut self) -> Result<&mut MultiplexedConnection, RedisError> {
        let RedisServer { client, timeout, .. } = &self.server;
        let connection = match self.open.take() {
            Some(connection) => connection,
            None => {
                // The library's default of half a second would take a slow answer for an outage.
                let config = AsyncConnectionConfig::new()
                    .set_connection_timeout(Some(*timeout))
                    .set_response_timeout(Some(*timeout));
                client.get_multiplexed_async_connection_with_config(&config).await?
            }
        };
        Ok(self.open.insert(connection))
    }

    /// Closes the connection unless the error concerns one key. After a failover, a new connection
    /// may lead to the new primary.
    fn fail(&mut self, error: RedisError) -> RedisFailure {
        let failure = RedisFailure { address: self.server.address(), error };
        self.open.take_if(|_| !failure.is_about_key());
        failure
    }
}

impl RedisFailure {
    /// The first word of the server's error, such as `WRONGTYPE`.
    pub fn code(&self) -> Option<&str> {
        self.error.code()
    }

    /// Whether the server is sound, and has refused a command because of the key that it names.
    pub fn is_about_key(&self) -> bool {
        matches!(self.code(), Some("WRONGTYPE" | "NOPERM" | "NOGROUP" | "BUSYGROUP"))
    }

    fn is_about_password(&self) -> bool {
        self.error.kind() == ErrorKind::AuthenticationFailed
            || matches!(self.code(), Some("NOAUTH" | "WRONGPASS"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_version_is_refused() {
        let refusal = |version: &str| {
            refuse_unsuitable("here", &[("redis_version".into(), version.into())].into()).err()
        };
        assert!(refusal("6.2.14").is_some_and(|it| it.to_string().contains("Upgrade it to 7.0")));
        assert!(refusal("7.0.0").or(refusal("10.1.0")).is_none());
    }

    #[test]
    fn groups_share_no_key() {
        assert_ne!(own_key("a", "id:id:1"), own_key("a:id", "id:1"));
        assert_ne!(own_key("a%3Ab", "guard"), own_key("a:b", "guard"));
    }
}
