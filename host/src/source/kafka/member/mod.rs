//! One host's membership in a Kafka consumer group.
//!
//! Records go out to the group's [`Subscriber`], and its acknowledgements come back as offsets for
//! Kafka to commit. Read `poller.rs` first. It takes each partition that Kafka assigns through these
//! steps, and back to the first whenever the partition's [`Assignment`] ends:
//!
//! 1. `starter.rs` compares Kafka's state with the database's, and `start_position.rs` decides where
//!    to read from. That blocks, so `background.rs` runs it on another thread.
//! 2. `fetcher.rs` checks that each record continues the log that was read before.
//! 3. `fetch_schedule.rs` shares the fetching among the partitions, and `lag.rs` measures the backlog.
//!    `silence.rs` notices a backlog that the client does not fetch.
//!
//! Beside that, `topics.rs` follows the topics that the group's names and patterns stand for.

mod background;
mod fetch_schedule;
mod fetcher;
mod lag;
mod poller;
mod silence;
mod start_position;
mod starter;
mod topics;

use std::{ops::Deref, sync::Arc};

use tokio::runtime::Handle;

pub use poller::Poller;

use super::{Cluster, consumer::Consumer};
use crate::{
    model::Cursor,
    source::{Assignment, GroupStore, Subscriber},
};

/// What the polling thread shares with its background tasks.
struct Member {
    cluster: Cluster,
    consumer: Consumer,
    store: Arc<dyn GroupStore>,
    subscriber: Arc<dyn Subscriber>,
    runtime: Handle,
}

/// An [`Assignment`], with what only Kafka needs to know of it.
#[derive(Clone)]
struct KafkaAssignment {
    shared: Arc<Assignment>,
    /// The topic's id when the assignment began.
    topic_id: Option<Arc<str>>,
    /// The offset at which the group began to read, under this assignment or an earlier one.
    began: Cursor,
}

impl Deref for KafkaAssignment {
    type Target = Assignment;

    fn deref(&self) -> &Assignment {
        &self.shared
    }
}
