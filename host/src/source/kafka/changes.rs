//! Notices when a partition's log may have been replaced while a client fetches from it.
//!
//! librdkafka goes on at the same offset after a broker was restored or a topic was recreated, and
//! tells of either only in its debug log. Those lines reach the polling thread before any record
//! that was fetched after them.

use std::{
    collections::BTreeMap,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};

use super::text_matches::DebugLine;
use crate::model::Partition;

/// How long a broker may give old metadata. A leader epoch that stays low for longer has gone back.
const STALE_METADATA: Duration = Duration::from_secs(5);

/// The changes that one client has seen.
#[derive(Default)]
pub struct Changes {
    count: AtomicU64,
    topic_ids: Mutex<BTreeMap<String, String>>,
    epochs: Mutex<BTreeMap<Partition, Epoch>>,
}

#[derive(Default)]
struct Epoch {
    highest: i32,
    /// When the brokers began to give a lower one.
    lower_since: Option<Instant>,
    has_gone_back: bool,
}

impl Changes {
    /// Takes a line of the client's log.
    pub fn note(&self, facility: &str, message: &str) {
        match DebugLine::parse(facility, message) {
            Some(DebugLine::Connected) => _ = self.count.fetch_add(1, Relaxed),
            Some(DebugLine::TopicId { topic, base64 }) => self.note_id(topic, base64),
            Some(DebugLine::LeaderEpoch(partition, epoch)) => self.note_epoch(partition, epoch),
            None => {}
        }
    }

    /// A number that grows with each new connection, and whenever a topic gets another id.
    pub fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    /// The id under which the client fetches the topic.
    pub fn topic_id(&self, topic: &str) -> Option<String> {
        self.topic_ids.lock().unwrap().get(topic).cloned()
    }

    /// A partition whose leader epoch has gone back. librdkafka takes that for old metadata, and
    /// never fetches from the partition again.
    pub fn stuck_partition(&self) -> Option<Partition> {
        let epochs = self.epochs.lock().unwrap();
        epochs.iter().find(|(_, epoch)| epoch.has_gone_back).map(|(partition, _)| partition.clone())
    }

    fn note_id(&self, topic: &str, id: &str) {
        let id = BASE64_STANDARD_NO_PAD.decode(id).unwrap_or_default();
        if id.iter().any(|byte| *byte != 0) {
            self.topic_ids.lock().unwrap().insert(topic.into(), hex::encode(id));
            self.count.fetch_add(1, Relaxed);
        }
    }

    fn note_epoch(&self, partition: Partition, number: i32) {
        let mut epochs = self.epochs.lock().unwrap();
        let epoch = epochs.entry(partition).or_default();
        if number >= epoch.highest {
            *epoch = Epoch { highest: number, ..Epoch::default() };
        } else {
            let since = epoch.lower_since.get_or_insert_with(Instant::now);
            epoch.has_gone_back = since.elapsed() > STALE_METADATA;
        }
    }
}
