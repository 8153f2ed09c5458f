//! The guard in Redis, which keeps a group's ids for a time, and needs one row for each batch. A
//! batch's ids go in, and those that are duplicates come out. Start at [`Reservations::reserve`].
//!
//! A key in Redis cannot commit together with the writes, so alone it proves nothing. It is only a
//! *reservation* of an id, and names its batch by a random *token*:
//!
//! 1. The batch inserts a row for its token, in the transaction that will hold its writes.
//! 2. It reserves each id that is free, and that has no claim in the database.
//! 3. Where another token holds an id, it inserts that token's row as `aborted`. The unique key
//!    makes that wait while the other transaction is open, and do nothing if it has committed.
//! 4. The ids of a committed token are duplicates. Those of an aborted one are taken over, if they
//!    still name it.
//!
//! A crash, a rollback or a restored database removes the row, and so frees the ids. Losing a
//! reservation can repeat an event, but nothing can lose one. `model.rs` tries every order of these
//! steps, and `reservations.rs` takes them. Their SQL is in `database/batches.rs`.

#[cfg(test)]
mod model;
mod reservations;

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use tokio::{sync::Mutex, time::Instant};

pub use reservations::Reservations;

use super::{
    Store,
    database::{CommittedBatch, DbError, Session},
};
use crate::{
    model::Micros,
    redis_client::{RedisConnection, RedisFailure, RedisServer, own_key},
};

const CLEANUP_INTERVAL: Duration = Duration::from_mins(1);

/// One writer's way to the reservations. It connects only when it is first used.
pub struct RedisGuard {
    redis: Mutex<RedisConnection>,
    next_cleanup: Instant,
}

/// The value of a reservation.
#[derive(Clone, Copy)]
struct Holder {
    token: i64,
    payload_hash: i64,
}

impl Holder {
    fn parse(value: &[u8]) -> Result<Self, DbError> {
        let ([token, payload_hash], []) = value.as_chunks() else {
            return Err(DbError::outage(
                "a key of the guard in Redis has a value that semel did not write. Let no other \
                 program write keys that begin with `semel:`",
            ));
        };
        Ok(Self {
            token: i64::from_be_bytes(*token),
            payload_hash: i64::from_be_bytes(*payload_hash),
        })
    }
}

/// How the keys of a group's reservations begin. The id follows.
fn key_prefix(group: &str) -> String {
    own_key(group, "id:")
}

/// The key that says when the group's newest batch began. It never expires.
fn newest_key(group: &str) -> String {
    own_key(group, "guard")
}

/// Returns the error for a failure of Redis, which stops a batch as the database's outage does.
fn outage(failure: RedisFailure) -> DbError {
    DbError::outage(format!("the guard is in {failure}"))
}

impl RedisGuard {
    pub fn new(server: &RedisServer) -> Self {
        Self { redis: Mutex::new(server.connection()), next_cleanup: Instant::now() }
    }

    /// Returns for each id the committed batch that has reserved it, with the payload's hash. It
    /// changes nothing.
    async fn look_up(
        &self,
        session: &mut dyn Session,
        group: &str,
        ids: impl Iterator<Item = &str>,
    ) -> Result<Vec<Option<(CommittedBatch, i64)>>, DbError> {
        let prefix = key_prefix(group);
        let keys = Vec::from_iter(ids.map(|id| format!("{prefix}{id}")));
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let mut redis = self.redis.lock().await;
        let values: Vec<Option<Vec<u8>>> =
            redis.query(redis::cmd("MGET").arg(keys)).await.map_err(outage)?;
        let holders = values.iter().map(|value| value.as_deref().map(Holder::parse).transpose());
        let holders: Vec<_> = holders.collect::<Result<_, _>>()?;
        let tokens = BTreeSet::from_iter(holders.iter().flatten().map(|holder| holder.token));
        let committed = session.committed_batches(&tokens).await?;
        let found =
            |holder: Holder| Some((committed.get(&holder.token)?.clone(), holder.payload_hash));
        Ok(holders.into_iter().map(|holder| holder.and_then(found)).collect())
    }

    /// Stores the incident that Redis lacks the batch which began at `newest`, and lets batches go on.
    pub async fn report_loss(
        &self,
        store: &Store,
        group: &str,
        newest: Micros,
    ) -> Result<(), DbError> {
        let message = format!(
            "Redis has lost the guard's ids, or the latest of them, as after a flush, a restart or a \
             failover. An event that was processed by {:.3} applies again if its producer sends it again",
            Timestamp::from_microsecond(newest).unwrap_or_default()
        );
        store.record_incident(group, &message).await?;
        tracing::warn!("{message}");
        let mut raise = redis::cmd("EVAL");
        raise.arg("if tonumber(redis.call('GET', KEYS[1]) or 0) < tonumber(ARGV[1]) then redis.call('SET', KEYS[1], ARGV[1]) end");
        raise.arg(1).arg(newest_key(group)).arg(newest);
        self.redis.lock().await.query(&raise).await.map_err(outage)
    }

    /// Now and then, deletes the rows of batches whose reservations have expired.
    pub async fn clean_up(&mut self, session: &mut dyn Session, group: &str) {
        if Instant::now() >= self.next_cleanup {
            self.next_cleanup = Instant::now() + CLEANUP_INTERVAL;
            // The next batch reports an outage.
            session.delete_old_batches(group).await.ok();
        }
    }
}

impl Store {
    /// Returns for each id the committed batch that has reserved it in Redis.
    pub async fn reserved(
        &self,
        group: &str,
        ids: &[String],
    ) -> Result<Vec<Option<CommittedBatch>>, DbError> {
        let Some(server) = &self.redis else { return Ok(vec![None; ids.len()]) };
        let (guard, mut session) = (RedisGuard::new(server), self.session().await?);
        let found = guard.look_up(&mut *session, group, ids.iter().map(String::as_str)).await?;
        Ok(found.into_iter().map(|found| found.map(|(batch, _)| batch)).collect())
    }

    /// Waits for Redis as a host starts, and warns if it may drop reservations before their time.
    pub async fn reach_redis_guard(&self) -> Result<()> {
        let Some(server) = &self.redis else { return Ok(()) };
        let (info, address) = (server.reach().await?, server.address());
        match info.get("maxmemory_policy") {
            Some(policy) if policy == "noeviction" => {}
            Some(policy) => tracing::warn!(
                "Redis at {address} has the eviction policy {policy}, so it drops the guard's ids when \
                 it reaches `maxmemory`, and resent events then apply again. Set `maxmemory-policy noeviction`"
            ),
            None => tracing::warn!(
                "Redis at {address} does not tell its eviction policy. Check that it is `noeviction`, \
                 or it may drop the guard's ids"
            ),
        }
        Ok(())
    }
}
