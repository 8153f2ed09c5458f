//! The relay's producer. It sends runs of records, each of one key, so that no record reaches Kafka
//! before an earlier one of its run.
//!
//! A run's first record goes alone, and the rest follow without waiting. From that first
//! acknowledgement on, the broker knows this producer's sequence on the partition and takes no
//! batch after one that it refused. Nor does the producer start a new sequence: it is gapless, and
//! its records never expire. A refusal therefore ends it, and names a whole batch. The runs are
//! then finished by a producer that puts each record in a batch of its own, and waits for each.

use std::{
    collections::HashMap,
    ptr::{null, null_mut},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, anyhow};
use futures_util::{StreamExt, stream::FuturesUnordered};
use rdkafka::{
    ClientContext, Statistics,
    bindings::rd_kafka_msg_partitioner_murmur2,
    config::RDKafkaLogLevel,
    error::{KafkaError, RDKafkaErrorCode as Code},
    metadata::MetadataTopic,
    producer::{FutureProducer, Producer as _},
};
use tokio::{task::spawn_blocking, time};

use super::{Cluster, Listener, producer::message, sign_in::SignedIn};
use crate::{
    model::Record,
    settings::BadSettings,
    source::{Run, SendError},
};

/// The properties that the order rests on, which the user may not change.
const FIXED: [(&str, &str); 5] = [
    ("enable.idempotence", "true"),
    ("acks", "all"),
    ("partitioner", "murmur2_random"),
    ("message.timeout.ms", "0"),
    ("retries", "2147483647"),
];
/// The properties that would undo [`FIXED`].
const BARRED: [&str; 2] = ["enable.gapless.guarantee", "transactional.id"];
const DEFAULTS: [(&str, &str); 3] =
    [("linger.ms", "1"), ("reconnect.backoff.max.ms", "2000"), ("statistics.interval.ms", "1000")];

/// The relay's producer.
pub struct Publisher {
    cluster: Cluster,
    timeout: Duration,
    pipelined: Option<Client>,
    /// The topics that were found, each with whether each of its partitions then had a leader.
    known_topics: HashMap<String, Vec<bool>>,
    retries: Arc<AtomicU64>,
}

/// Whether a client sends the rest of a run without waiting, or one record at a time.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pace {
    Pipelined,
    Singly,
}

struct Client {
    producer: SignedIn<FutureProducer<PublisherContext>>,
    state: Arc<ClientState>,
    pace: Pace,
    timeout: Duration,
}

struct PublisherContext(Arc<ClientState>);

/// What a client shares with its callbacks.
#[derive(Default)]
struct ClientState {
    listener: Listener,
    enqueued: AtomicU64,
    resent: AtomicU64,
    retries: Arc<AtomicU64>,
}

impl Publisher {
    /// Makes the producer. `timeout` limits the wait for each answer, and `retries` counts the sends
    /// that must be repeated.
    pub fn new(cluster: &Cluster, timeout: Duration, retries: Arc<AtomicU64>) -> Result<Self> {
        let given = |name: &str| cluster.config.get(name);
        let changed = FIXED.iter().find(|(name, value)| given(name).is_some_and(|it| it != *value));
        let barred = BARRED.iter().find(|name| given(name).is_some());
        if let Some(name) = changed.map(|(name, _)| name).or(barred) {
            let name = &cluster.given_names[*name];
            let problem = anyhow!("the relay's order rests on `{name}`. Remove it from [kafka]");
            return Err(BadSettings(problem).into());
        }
        let (cluster, known_topics) = (cluster.clone(), HashMap::new());
        let mut this = Self { cluster, timeout, pipelined: None, known_topics, retries };
        this.pipelined()?;
        Ok(this)
    }

    /// Drops whatever has not been sent yet.
    pub fn reset(&mut self) {
        self.pipelined = None;
        self.known_topics.clear();
    }

    /// Returns why the topic cannot be written, if so. Call it before sending, as a record for a
    /// missing topic would keep the others waiting.
    pub async fn check_topic(&mut self, topic: &str) -> Result<Option<SendError>> {
        if self.known_topics.contains_key(topic) {
            return Ok(None);
        }
        let (name, timeout, client) = (topic.to_owned(), self.timeout, self.pipelined()?);
        let producer = client.producer.clone();
        let answer = spawn_blocking(move || {
            let metadata = producer.client().fetch_metadata(Some(&name), timeout);
            let describe = |topic: &MetadataTopic| (topic.error(), has_leaders(topic));
            metadata.map(|metadata| metadata.topics().first().map(describe).unwrap_or_default())
        });
        Ok(match answer.await? {
            Err(error) => Some(client.outage(error)),
            Ok((Some(code), _)) => Some(topic_error(topic, code.into())),
            Ok((None, has_leaders)) => {
                self.known_topics.insert(topic.into(), has_leaders);
                None
            }
        })
    }

    /// Whether each partition had a leader when the topic was checked. Empty if it was not found.
    pub fn has_leaders(&self, topic: &str) -> &[bool] {
        self.known_topics.get(topic).map_or(&[], Vec::as_slice)
    }

    /// Makes the next check of the topic ask the brokers.
    pub fn forget_topic(&mut self, topic: &str) {
        self.known_topics.remove(topic);
    }

    /// The partition that records with this key go to, in a topic that has this many.
    pub fn partition_of(key: &[u8], partitions: usize) -> usize {
        let (bytes, count) = (key.as_ptr().cast(), partitions.max(1) as i32);
        // SAFETY: this partitioner reads only the key, and divides by a count that is not 0.
        let partition = unsafe {
            rd_kafka_msg_partitioner_murmur2(
                null(),
                bytes,
                key.len(),
                count,
                null_mut(),
                null_mut(),
            )
        };
        partition as usize
    }

    /// Sends each run as far as it goes, all at the same time.
    pub async fn send(&mut self, runs: &mut [&mut Run]) -> Result<()> {
        let client = self.pipelined()?;
        client.send_all(runs).await;
        let is_cut_off = |run: &&mut Run| matches!(run.error, Some(SendError::Outage(_)));
        if client.producer.client().fatal_error().is_some() {
            self.reset();
            self.client(Pace::Singly)?.send_all(runs).await;
        } else if runs.iter().any(is_cut_off) {
            self.reset();
        }
        for run in runs.iter().filter(|run| matches!(run.error, Some(SendError::Topic(_)))) {
            self.known_topics.remove(&run.topic);
        }
        Ok(())
    }

    fn pipelined(&mut self) -> Result<&Client> {
        let client = self.pipelined.take().map_or_else(|| self.client(Pace::Pipelined), Ok)?;
        Ok(self.pipelined.insert(client))
    }

    fn client(&self, pace: Pace) -> Result<Client> {
        let mut config = self.cluster.config(&DEFAULTS);
        config.extend(FIXED.map(|(name, value)| (name.to_owned(), value.to_owned())));
        match pace {
            Pace::Pipelined => config.set("enable.gapless.guarantee", "true"),
            Pace::Singly => config.set("batch.num.messages", "1"),
        };
        let state =
            Arc::new(ClientState { retries: self.retries.clone(), ..ClientState::default() });
        let producer = self.cluster.client(&config, PublisherContext(state.clone()))?;
        Ok(Client { producer, state, pace, timeout: self.timeout })
    }
}

impl Client {
    async fn send_all(&self, runs: &mut [&mut Run]) {
        let mut sending = FuturesUnordered::new();
        for run in runs {
            sending.push(self.send(run));
        }
        while sending.next().await.is_some() {}
    }

    async fn send(&self, run: &mut Run) {
        run.error = None;
        let mut stride = 1;
        while run.error.is_none() && run.acknowledged < run.records.len() {
            run.error = self.send_next(run, stride).await.err();
            stride = if self.pace == Pace::Pipelined { usize::MAX } else { 1 };
        }
    }

    async fn send_next(&self, run: &mut Run, stride: usize) -> Result<(), SendError> {
        let (mut deliveries, mut rest) = (Vec::new(), Ok(()));
        for record in run.records[run.acknowledged..].iter().take(stride) {
            match self.producer.send_result(message(&run.topic, record)) {
                Ok(delivery) => deliveries.push(delivery),
                Err((error, _)) => {
                    rest = Err(self.classify(error, &run.topic, record, true));
                    break;
                }
            }
            self.state.enqueued.fetch_add(1, Relaxed);
        }
        let end = run.acknowledged + deliveries.len();
        run.attempted = run.attempted.max(end);
        for delivery in deliveries {
            let record = &run.records[run.acknowledged];
            let error = match time::timeout(self.timeout, delivery).await {
                Ok(Ok(Ok(_))) => {
                    run.acknowledged += 1;
                    continue;
                }
                Ok(Ok(Err((error, _)))) => {
                    self.classify(error, &run.topic, record, self.pace == Pace::Singly)
                }
                _ => self.outage(format!("no acknowledgement within {:?}", self.timeout)),
            };
            if !matches!(error, SendError::Record(_)) {
                self.state.retries.fetch_add((end - run.acknowledged) as u64, Relaxed);
            }
            return Err(error);
        }
        rest
    }

    /// Sorts an error by its code. It is the record's own only if the record was refused `alone`,
    /// and not as part of a batch.
    fn classify(&self, error: KafkaError, topic: &str, record: &Record, alone: bool) -> SendError {
        match error.rdkafka_error_code() {
            Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge) if alone => {
                SendError::Record(format!(
                    "its payload of {} bytes is too large for `{topic}`. Shrink it, or raise \
                     `message.max.bytes` in [kafka] and the topic's `max.message.bytes`",
                    record.value.as_ref().map_or(0, Vec::len)
                ))
            }
            Some(code @ (Code::InvalidRecord | Code::InvalidTopic)) if alone => {
                SendError::Record(format!("Kafka does not take it on `{topic}`: {code}"))
            }
            Some(
                code @ (Code::UnknownTopic
                | Code::UnknownPartition
                | Code::UnknownTopicOrPartition
                | Code::TopicAuthorizationFailed),
            ) => topic_error(topic, code),
            _ => self.outage(error),
        }
    }

    fn outage(&self, error: impl std::fmt::Display) -> SendError {
        if let Some(error) = self.producer.token_error() {
            return SendError::Outage(format!("waiting for a token for Kafka: {}", error.message));
        }
        let cause = self.state.listener.0.lock().unwrap().clone();
        let cause = cause.map(|cause| format!(" (last error: {cause})")).unwrap_or_default();
        SendError::Outage(format!("waiting for Kafka: {error}{cause}. Check that it is running"))
    }
}

fn has_leaders(topic: &MetadataTopic) -> Vec<bool> {
    let mut partitions: Vec<_> = topic.partitions().iter().collect();
    partitions.sort_by_key(|partition| partition.id());
    partitions.iter().map(|partition| partition.leader() >= 0).collect()
}

fn topic_error(topic: &str, code: Code) -> SendError {
    SendError::Topic(format!(
        "waiting for the topic `{topic}`: {code}. Create it and let this user write it, or correct \
         `topic` in [outbox]"
    ))
}

impl ClientContext for PublisherContext {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.0.listener.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.0.listener.error(error, reason);
    }

    /// Counts repeated sends. librdkafka only counts all transmissions, so this takes their excess
    /// over the records enqueued. That is a lower bound, which is exact when nothing waits.
    fn stats(&self, statistics: Statistics) {
        let resent = (statistics.txmsgs as u64).saturating_sub(self.0.enqueued.load(Relaxed));
        let counted = self.0.resent.fetch_max(resent, Relaxed);
        self.0.retries.fetch_add(resent.saturating_sub(counted), Relaxed);
    }
}
