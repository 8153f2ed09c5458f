//! The broker. The only user of rdkafka.

mod consumer;
mod embedded;
mod native;
mod producer;
mod publisher;
mod reader;

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, bail};
use rdkafka::{
    ClientConfig, ClientContext,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, Consumer as _, ConsumerContext},
    error::{KafkaError, RDKafkaErrorCode},
};

pub use consumer::{Committed, Consumer, Partition, Polled};
pub use embedded::EmbeddedBroker;
pub use producer::Producer;
pub use publisher::{Obstacle, Publisher, Run};
pub use reader::{Bound, Reader};

use crate::{
    patience::Complaint,
    settings::{BadSettings, Settings},
};

/// What the guarantees rest on, and what the user sets instead.
const RESERVED: [(&str, &str); 8] = [
    ("bootstrap.servers", "Use `brokers`"),
    ("metadata.broker.list", "Use `brokers`"),
    ("group.id", "Each plugin names its own group"),
    ("auto.offset.reset", "Use `start` in [groups.NAME]"),
    ("enable.auto.commit", "Offsets are stored after the database has committed"),
    ("enable.auto.offset.store", "Offsets are stored after the database has committed"),
    ("enable.partition.eof", "Remove it"),
    ("isolation.level", "Aborted transactions are never read"),
];

/// How to reach the brokers.
#[derive(Clone)]
pub struct Cluster {
    config: ClientConfig,
}

impl Cluster {
    pub fn new(settings: &Settings) -> Result<Self, BadSettings> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &settings.brokers).set("client.id", "semel");
        for (name, value) in &settings.kafka {
            if let Some((_, fix)) = RESERVED.iter().find(|(reserved, _)| reserved == name) {
                return Err(BadSettings(anyhow!(
                    "semel sets `{name}` itself, so [kafka] cannot. {fix}"
                )));
            }
            config.set(name, value.expose());
        }
        config.create_native_config().map_err(explain)?;
        Ok(Self { config })
    }

    /// Blocks until a broker answers, or says why none did.
    pub fn reach(&self, patience: Duration) -> Result<()> {
        let brokers = self.config.get("bootstrap.servers").unwrap_or_default();
        let client: BaseConsumer<Listener> =
            self.config.create_with_context(Listener::default()).map_err(explain)?;
        let (deadline, complaint) = (Instant::now() + patience, Complaint::default());
        let mut cause = "no answer".to_owned();
        while client.fetch_metadata(None, Duration::from_secs(1).max(patience / 10)).is_err() {
            while client.poll(Duration::from_millis(10)).is_some() {}
            cause = client.context().take_error().unwrap_or(cause);
            if Instant::now() >= deadline {
                bail!(
                    "cannot reach Kafka at {brokers}: {cause}. Check that it is running, that `brokers` \
                     is right, and that [kafka] has the security settings that it asks for"
                );
            }
            complaint.raise(format!("waiting for Kafka at {brokers}"));
        }
        Ok(())
    }

    /// The user's settings over these defaults.
    fn config(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let mut config = self.config.clone();
        for (name, value) in defaults.iter().filter(|(name, _)| self.config.get(name).is_none()) {
            config.set(*name, *value);
        }
        config
    }
}

/// rdkafka's own message repeats the value, which may be a password.
fn explain(error: KafkaError) -> BadSettings {
    BadSettings(match error {
        KafkaError::ClientConfig(_, problem, name, _) => {
            anyhow!(
                "`{name}` in [kafka] is wrong: {problem}. librdkafka's CONFIGURATION.md lists what it takes"
            )
        }
        other => anyhow!("the settings in [kafka] do not work together: {other}"),
    })
}

/// Keeps the text of the last error, which rdkafka's error values lack.
#[derive(Default)]
struct Listener(Mutex<Option<String>>);

impl Listener {
    fn take_error(&self) -> Option<String> {
        self.0.lock().unwrap().take()
    }
}

impl ClientContext for Listener {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(target: "librdkafka", "{facility} {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let mut last = self.0.lock().unwrap();
        // That all brokers are down says less than why one is.
        if last.is_none() || error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *last = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for Listener {}
