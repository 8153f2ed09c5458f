//! Rows whose partitions have no leader. Reads leave them out, so that the other rows go on.
//!
//! No row is sent while an earlier one of its aggregate is left out: an aggregate has one partition,
//! and what is known of a topic's leaders is only ever dropped together with the rows.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use tokio::time::Instant;

use super::batch::Aggregate;
use crate::source::{Publisher, kafka};

const RECHECK: Duration = Duration::from_secs(2);
/// The most rows that are deferred. Each read carries their list, so past this the aggregate's
/// whole type waits instead.
const MAX_ROWS: usize = 20_000;

pub struct Deferred {
    /// The topics that lack a leader, each with whether each of its partitions has one.
    topics: BTreeMap<String, Vec<bool>>,
    /// The id and the event id of each deferred row.
    pub rows: Vec<(i64, String)>,
    checked_at: Instant,
}

impl Deferred {
    pub fn new() -> Self {
        Self { topics: BTreeMap::new(), rows: Vec::new(), checked_at: Instant::now() }
    }

    /// Lets the rows be read again if the partitions without a leader have changed. It must not be
    /// called between a read and its send.
    pub async fn recheck(&mut self, publisher: &mut Publisher) -> Result<()> {
        if self.checked_at.elapsed() < RECHECK {
            return Ok(());
        }
        for (topic, known) in &self.topics {
            publisher.forget_leaders(topic);
            publisher.check_topic(topic).await?;
            if publisher.has_leaders(topic) != known {
                *self = Self::new();
                return Ok(());
            }
        }
        self.checked_at = Instant::now();
        Ok(())
    }

    /// Returns whether the aggregate must wait for a leader. If so, its rows are deferred if they
    /// fit.
    pub fn defer(&mut self, aggregate: &Aggregate, publisher: &Publisher) -> bool {
        let topic = &aggregate.run.topic;
        let found = publisher.has_leaders(topic);
        if found.contains(&false) && !self.topics.contains_key(topic) {
            self.topics.insert(topic.clone(), found.to_vec());
        }
        let key = aggregate.run.records.first().and_then(|record| record.key.as_deref());
        let Some((known, key)) = self.topics.get(topic).zip(key) else { return false };
        let waits = !known[kafka::Publisher::partition_of(key, known.len())];
        if waits && !self.is_full() {
            self.rows.extend(aggregate.identities());
        }
        waits
    }

    pub fn is_full(&self) -> bool {
        self.rows.len() >= MAX_ROWS
    }

    /// Returns why rows wait, if any do.
    pub fn reason(&self) -> Option<String> {
        let (topic, known) = self.topics.first_key_value().filter(|_| !self.rows.is_empty())?;
        let partitions: Vec<_> = (0..known.len()).filter(|&partition| !known[partition]).collect();
        Some(format!(
            "waiting for a leader of the partitions {partitions:?} of `{topic}`. Check that their \
             brokers are running"
        ))
    }
}
