//! The commands on one stream and its consumer group.
//!
//! Beside the stream, a group has two keys. The *lease* names the only consumer that may change the
//! group, which each script checks in the same atomic step. The *progress* is described at
//! [`Progress`].

use std::{ops, sync::Arc};

use anyhow::Result;
use redis::Cmd;

use super::{
    Streams,
    entry::{Entry, EntryId, Layout},
};
use crate::{
    model::{Cursor, Digest, Partition},
    redis_client::{RedisConnection, own_key},
    settings::{Start, TopicSettings},
};

/// How the names of semel's consumers begin.
pub const CONSUMER_PREFIX: &str = "semel:";

macro_rules! script {
    ($name:literal) => {
        concat!(
            include_str!("scripts/prelude.lua"),
            include_str!(concat!("scripts/", $name, ".lua"))
        )
    };
}

/// One stream, as one consumer of one group uses it.
pub struct Stream {
    pub key: Arc<str>,
    pub layout: Layout,
    group: String,
    consumer: String,
    lease_millis: u64,
}

/// A stream and its group at one moment.
pub struct StreamState {
    /// How many entries were ever added.
    pub added: u64,
    /// How many of them are left.
    pub length: u64,
    pub first: Option<EntryId>,
    /// Every entry so far lies before this cursor, and no later one will.
    pub end: Cursor,
    /// The group has delivered the entries before this cursor.
    pub delivered: Cursor,
    /// No entry from this cursor on was deleted with `XDEL`.
    pub deleted_to: Cursor,
    pub pending: u64,
    /// The group's progress. It is None unless semel was the last to set the group's position.
    pub progress: Option<Progress>,
}

/// What semel notes in Redis of a group's way through a stream. When Redis goes back to an earlier
/// state, this goes back with the stream, and so says which of its entries were committed by then.
pub struct Progress {
    /// The [`LogIdentity::id`](crate::model::LogIdentity::id) of the checkpoint. Redis gives a
    /// stream no id, so semel draws a new one whenever the stream may have become another.
    pub log: String,
    /// Where the group began to read.
    pub began: Cursor,
    /// The entries before this cursor were committed, or passed over when the group began.
    pub acknowledged: Cursor,
}

impl Stream {
    /// Names a stream, without asking Redis. `consumer` may be empty for commands that take no lease.
    pub fn new(source: &Streams, group: &str, consumer: &str, key: &str) -> Self {
        Self {
            key: key.into(),
            layout: Layout::new(TopicSettings::of(key, &source.topics)),
            group: group.into(),
            consumer: consumer.into(),
            lease_millis: source.server.timeout.as_millis() as u64,
        }
    }

    pub fn partition(&self) -> Partition {
        Partition { topic: self.key.clone(), number: 0 }
    }

    fn script(&self, text: &str) -> Cmd {
        let Self { key, group, consumer, lease_millis, .. } = self;
        let mut command = redis::cmd("EVAL");
        command.arg(text).arg(3).arg(&**key);
        command.arg(&["lease", "progress"].map(|kind| own_key(group, &format!("{kind}:{key}"))));
        command.arg(group).arg(consumer).arg(CONSUMER_PREFIX).arg(lease_millis);
        command
    }

    /// Takes the lease, and creates the stream and the group if they are missing. Returns false if
    /// another consumer has the lease.
    pub async fn acquire(&self, redis: &mut RedisConnection, start: Start) -> Result<bool> {
        let after = if start == Start::Latest { "$" } else { "0" };
        Ok(redis.query(self.script(script!("acquire")).arg(after)).await?)
    }

    pub fn release(&self) -> Cmd {
        self.script(script!("release"))
    }

    /// Deletes the consumer group. Returns false if a consumer has the lease.
    pub async fn forget(&self, redis: &mut RedisConnection) -> Result<bool> {
        Ok(redis.query(&self.script(script!("forget"))).await?)
    }

    /// Reads the state of the stream and its group. Returns None if there is no such stream.
    pub async fn inspect(&self, redis: &mut RedisConnection) -> Result<Option<StreamState>> {
        type StoredProgress = Option<(String, EntryId, EntryId)>;
        type Answer = (u64, u64, Option<EntryId>, EntryId, EntryId, EntryId, u64, StoredProgress);
        let answer: Option<Answer> = redis.query(&self.script(script!("inspect"))).await?;
        Ok(answer.map(|(added, length, first, last, delivered, deleted, pending, stored)| {
            StreamState {
                added,
                length,
                first,
                end: last.next(),
                delivered: delivered.next(),
                deleted_to: deleted.next(),
                pending,
                progress: stored.map(|(log, began, acknowledged)| Progress {
                    log,
                    began: began.next(),
                    acknowledged: acknowledged.next(),
                }),
            }
        }))
    }

    /// Has the group deliver from `progress.acknowledged` on, to this consumer alone. `counted`
    /// entries were added before that. Returns false if the lease is lost.
    pub async fn begin(
        &self,
        redis: &mut RedisConnection,
        Progress { log, began, acknowledged }: &Progress,
        counted: u64,
    ) -> Result<bool> {
        let [after, began] = [acknowledged, began].map(|it| EntryId::before(*it).to_string());
        let mut command = self.script(script!("begin"));
        Ok(redis.query(command.arg(after).arg(counted).arg(log).arg(began)).await?)
    }

    /// The script that acknowledges and reads. Its caller adds the arguments that it lists.
    pub fn step(&self) -> Cmd {
        self.script(script!("step"))
    }

    /// The command that reads the first entries of a range, which must not be empty.
    pub fn range(&self, range: &ops::Range<Cursor>, most: usize) -> Cmd {
        let mut command = redis::cmd("XRANGE");
        command.arg(&*self.key).arg(format!("({}", EntryId::before(range.start)));
        command.arg(format!("({}", range.end)).arg("COUNT").arg(most);
        command
    }

    pub async fn first_within(
        &self,
        redis: &mut RedisConnection,
        range: ops::Range<Cursor>,
    ) -> Result<Option<EntryId>> {
        if range.is_empty() {
            return Ok(None);
        }
        let found: Vec<Entry> = redis.query(&self.range(&range, 1)).await?;
        Ok(found.first().map(|entry| entry.id))
    }

    /// The last entry that the stream has before this cursor.
    pub async fn last_before(
        &self,
        redis: &mut RedisConnection,
        next: Cursor,
    ) -> Result<Option<Digest>> {
        let mut command = redis::cmd("XREVRANGE");
        command.arg(&*self.key).arg(EntryId::before(next).to_string()).arg("-").arg("COUNT").arg(1);
        let mut found: Vec<Entry> = redis.query(&command).await?;
        found.pop().map(|entry| Ok(self.layout.record(&self.key, entry)?.digest())).transpose()
    }

    /// Counts the entries of a range. Redis has no command for that, so it takes a walk over them.
    pub async fn count(
        &self,
        redis: &mut RedisConnection,
        range: ops::Range<Cursor>,
    ) -> Result<u64> {
        let (mut after, last) = (EntryId::before(range.start), EntryId::before(range.end));
        let mut total = 0;
        while after < last {
            let mut command = self.script(script!("count"));
            command.arg(format!("({after}")).arg(last.to_string());
            let page: Option<(u64, EntryId)> = redis.query(&command).await?;
            let Some((count, reached)) = page else { break };
            (total, after) = (total + count, reached);
        }
        Ok(total)
    }
}
