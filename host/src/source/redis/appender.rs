//! Adds records to streams, for the relay and for `semel send`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::{Streams, entry::Layout};
use crate::{
    model::Record,
    redis_client::{RedisConnection, RedisFailure},
    settings::TopicSettings,
    source::{Run, SendError},
};

/// A producer of entries.
pub struct Appender {
    source: Streams,
    redis: RedisConnection,
    /// The keys that were found to be streams, or free.
    known: BTreeSet<String>,
}

impl Appender {
    pub fn new(source: Streams) -> Self {
        Self { redis: source.server.connection(), source, known: BTreeSet::new() }
    }

    /// Adds the records in one transaction, so that none arrives without those before it.
    pub async fn append(&mut self, key: &str, records: &[&Record]) -> Result<(), RedisFailure> {
        let layout = Layout::new(TopicSettings::of(key, &self.source.topics));
        let mut commands = redis::pipe();
        for record in records {
            commands.add_command(layout.add(key, record)).ignore();
        }
        self.redis.query_all(commands.atomic()).await
    }

    /// Returns why the stream cannot be written, if so.
    pub async fn check(&mut self, key: &str) -> Option<SendError> {
        if self.known.contains(key) {
            return None;
        }
        let error = self.redis.query::<u64>(redis::cmd("XLEN").arg(key)).await.err();
        self.known.extend(error.is_none().then(|| key.into()));
        error.map(|failure| classify(key, &failure))
    }

    /// Sends the runs of each stream together.
    pub async fn send(&mut self, runs: &mut [&mut Run]) {
        let mut by_stream = BTreeMap::<String, Vec<&mut Run>>::new();
        for run in runs.iter_mut().filter(|run| !run.records.is_empty()) {
            by_stream.entry(run.topic.clone()).or_default().push(run);
        }
        let mut outage = None;
        for (key, runs) in by_stream {
            // Each further stream would wait for the same timeout.
            if outage.is_some() {
                runs.into_iter().for_each(|run| run.error.clone_from(&outage));
                continue;
            }
            let records = Vec::from_iter(runs.iter().flat_map(|run| &run.records));
            let error = self.append(&key, &records).await.err().map(|it| classify(&key, &it));
            for run in runs {
                run.attempted = run.records.len();
                run.acknowledged = if error.is_none() { run.attempted } else { 0 };
                run.error.clone_from(&error);
            }
            if error.is_some() {
                self.known.remove(&key);
            }
            outage = error.filter(|error| matches!(error, SendError::Outage(_)));
        }
    }
}

fn classify(key: &str, failure: &RedisFailure) -> SendError {
    match failure.is_about_key() {
        true => SendError::Topic(format!(
            "waiting for the stream `{key}`: {failure}. Free that key and let this user write it, \
             or correct `topic` in [outbox]"
        )),
        false => SendError::Outage(format!("waiting for {failure}")),
    }
}
