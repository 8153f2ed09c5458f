//! Redis Streams as a source, and as the destination of the relay and of `semel send`.
//!
//! A stream is a topic with one partition, and a [`Cursor`](crate::model::Cursor) is an entry's id.
//! The database's checkpoint decides where a stream is read from, and the consumer group is set to
//! match it. Whatever looks wrong in Redis therefore has one remedy: to start the stream again.
//!
//! - `member.rs` feeds a running group, so start there. It takes leases on some streams, starts each
//!   (`starter.rs`, `start_position.rs`), and then reads it (`fetcher.rs`).
//! - `stream.rs` has the commands on one stream, most of which are the Lua of `scripts/`.
//! - `entry.rs` turns entries into records, and back.
//! - `reader.rs` reads ranges, `pruning.rs` says which guard rows can go, and `appender.rs` writes.

mod appender;
mod entry;
mod fetcher;
mod member;
mod pruning;
mod reader;
mod start_position;
mod starter;
mod stream;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use tokio::runtime::Handle;

pub use appender::Appender;

use super::{
    GroupStore, Horizon, LiveSource, Opened, PollLoop, RecordFilter, Selection, Source, Subscriber,
    block_on,
};
use crate::{
    model::{Checkpoints, Range},
    redis_client::RedisServer,
    settings::{BadSettings, Settings, TopicSettings},
};
use member::Member;
use stream::Stream;

/// The streams of one Redis server.
#[derive(Clone)]
pub struct Streams {
    server: RedisServer,
    topics: Arc<BTreeMap<String, TopicSettings>>,
}

impl Streams {
    pub fn new(settings: &Settings) -> Result<Self, BadSettings> {
        Ok(Self { server: RedisServer::new(settings)?, topics: Arc::new(settings.topics.clone()) })
    }

    /// The server's host and port.
    pub fn address(&self) -> String {
        self.server.address()
    }
}

impl Source for Streams {
    fn open(&self, group: &str, selection: &Selection) -> Result<Opened> {
        block_on(self.server.reach())?;
        block_on(reader::open(self, group, selection))
    }

    fn refuse_if_pruned(&self, store: &dyn GroupStore, ranges: &[Range]) -> Result<()> {
        pruning::refuse_unguarded(&block_on(store.checkpoints())?, ranges)
    }
}

impl LiveSource for Streams {
    fn connect(&self) -> Result<usize> {
        block_on(self.server.reach()).map(|_| 1)
    }

    fn subscribe(
        &self,
        store: Arc<dyn GroupStore>,
        subscriber: Arc<dyn Subscriber>,
    ) -> Result<PollLoop> {
        let (member, runtime) = (Member::new(self.clone(), store, subscriber), Handle::current());
        Ok(Box::new(move || {
            runtime.block_on(member.run());
            Ok(())
        }))
    }

    fn horizon(
        &self,
        store: &dyn GroupStore,
        checkpoints: Checkpoints,
        age: Duration,
    ) -> Result<Horizon> {
        block_on(pruning::horizon(self, store.group(), checkpoints, age))
    }

    fn unguarded(&self, store: &dyn GroupStore, _: &[Range]) -> Result<RecordFilter> {
        Ok(pruning::unguarded(block_on(store.checkpoints())?))
    }

    fn forget(&self, group: &str, topics: &[String]) -> Result<()> {
        block_on(self.server.reach())?;
        let mut redis = self.server.connection();
        for key in topics {
            ensure!(
                block_on(Stream::new(self, group, "", key).forget(&mut redis))?,
                "a host still holds the stream `{key}`. Stop it. One that was killed keeps it for \
                 `redis_timeout`"
            );
        }
        Ok(())
    }
}
