//! The relay's way out, to Kafka or to Redis. It sends runs of records, so that no record arrives
//! before an earlier one of its run.

use std::sync::{Arc, atomic::AtomicU64};

use anyhow::Result;

use super::{kafka, redis};
use crate::{
    model::Record,
    settings::{Broker, Settings},
};

/// Records of one key and topic, in order.
pub struct Run {
    pub topic: String,
    pub records: Vec<Record>,
    /// How many of the first records the broker has acknowledged.
    pub acknowledged: usize,
    /// How many of the first records may have left this process.
    pub attempted: usize,
    /// Why the next record was not acknowledged.
    pub error: Option<SendError>,
}

/// Why a record was not sent, with the message for the operator.
#[derive(Clone, Debug)]
pub enum SendError {
    /// The broker will never take this record.
    Record(String),
    /// The topic is missing, or closed to this user.
    Topic(String),
    Outage(String),
}

/// The producer that `[outbox]` asks for.
pub enum Publisher {
    Kafka(Box<kafka::Publisher>),
    Redis(Box<redis::Appender>),
}

impl Run {
    pub fn new(topic: String) -> Self {
        Self { topic, records: Vec::new(), acknowledged: 0, attempted: 0, error: None }
    }
}

impl Publisher {
    /// Makes the producer. `retries` counts the sends that Kafka's client repeats by itself.
    pub fn new(settings: &Settings, retries: Arc<AtomicU64>) -> Result<Self> {
        let timeout = settings.outbox.send_timeout;
        Ok(match settings.outbox.target {
            Broker::Kafka => {
                let cluster = kafka::Cluster::new(settings)?;
                Self::Kafka(Box::new(kafka::Publisher::new(&cluster, timeout, retries)?))
            }
            Broker::Redis => {
                let settings = Settings { redis_timeout: timeout, ..settings.clone() };
                Self::Redis(Box::new(redis::Appender::new(redis::Streams::new(&settings)?)))
            }
        })
    }

    /// Drops whatever has not been sent yet.
    pub fn reset(&mut self) {
        if let Self::Kafka(publisher) = self {
            publisher.reset();
        }
    }

    /// Returns why the topic cannot be written, if so. Call it before sending.
    pub async fn check_topic(&mut self, topic: &str) -> Result<Option<SendError>> {
        match self {
            Self::Kafka(publisher) => publisher.check_topic(topic).await,
            Self::Redis(appender) => Ok(appender.check(topic).await),
        }
    }

    /// Sends each run as far as it goes.
    pub async fn send(&mut self, runs: &mut [&mut Run]) -> Result<()> {
        match self {
            Self::Kafka(publisher) => publisher.send(runs).await?,
            Self::Redis(appender) => appender.send(runs).await,
        }
        Ok(())
    }

    /// Whether each partition had a leader when the topic was checked. It is empty for a topic that
    /// was not found, and for a stream, which has no leaders.
    pub fn has_leaders(&self, topic: &str) -> &[bool] {
        match self {
            Self::Kafka(publisher) => publisher.has_leaders(topic),
            Self::Redis(_) => &[],
        }
    }

    /// Makes the next check of the topic ask for its leaders again.
    pub fn forget_leaders(&mut self, topic: &str) {
        if let Self::Kafka(publisher) = self {
            publisher.forget_topic(topic);
        }
    }
}
