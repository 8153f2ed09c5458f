//! The broker. The only user of rdkafka.

mod changes;
mod consumer;
pub mod continuity;
mod embedded;
mod fetch_limit;
pub mod horizon;
mod native;
mod producer;
mod properties;
mod publisher;
mod reach;
mod reader;
pub mod unguarded;

use std::{collections::BTreeMap, sync::Mutex};

use anyhow::{Result, anyhow};
use rdkafka::{
    ClientConfig, ClientContext,
    config::RDKafkaLogLevel,
    consumer::ConsumerContext,
    error::{KafkaError, RDKafkaErrorCode},
    types::RDKafkaConfRes,
};

pub use consumer::{CommittedOffset, Consumer, Partition, Polled};
pub use embedded::EmbeddedBroker;
pub use native::Topic;
pub use producer::Producer;
pub use publisher::{Obstacle, Publisher, Run};
pub use reader::{Bound, Reader};

use crate::{
    model::text::did_you_mean,
    settings::{BadSettings, Settings},
};
use properties::{RESERVED, usual_name};

/// What a misspelt name is compared with, as librdkafka has no list of its own to give.
const USUAL: [&str; 18] = [
    "security.protocol",
    "sasl.mechanism",
    "sasl.username",
    "sasl.password",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.key.password",
    "ssl.endpoint.identification.algorithm",
    "client.id",
    "client.rack",
    "group.instance.id",
    "session.timeout.ms",
    "heartbeat.interval.ms",
    "max.poll.interval.ms",
    "message.max.bytes",
    "compression.type",
    "linger.ms",
];

/// How to reach the brokers.
#[derive(Clone)]
pub struct Cluster {
    config: ClientConfig,
    /// How the user spelt each property, by its usual name.
    given_names: BTreeMap<String, String>,
}

impl Cluster {
    pub fn new(settings: &Settings) -> Result<Self, BadSettings> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &settings.brokers).set("client.id", "semel");
        let mut given_names = BTreeMap::new();
        for (name, value) in &settings.kafka {
            let usual = usual_name(name);
            if let Some((_, fix)) = RESERVED.iter().find(|(reserved, _)| *reserved == usual) {
                return Err(BadSettings(anyhow!(
                    "semel sets `{name}` itself, so [kafka] cannot. {fix}"
                )));
            }
            config.set(usual, value.expose());
            given_names.insert(usual.to_owned(), name.clone());
        }
        config.create_native_config().map_err(explain)?;
        Ok(Self { config, given_names })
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
        KafkaError::ClientConfig(kind, problem, name, _) => {
            let is_unknown = kind == RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN;
            let hint = if is_unknown { did_you_mean(&name, USUAL) } else { String::new() };
            anyhow!(
                "`{name}` in [kafka] is wrong: {problem}.{hint} librdkafka's CONFIGURATION.md lists what it takes"
            )
        }
        // GSSAPI is librdkafka's default, and its advice is to recompile.
        KafkaError::ClientCreation(problem) if problem.contains("SASL mechanism GSSAPI") => {
            anyhow!("set `sasl.mechanism` in [kafka] to SCRAM-SHA-512, SCRAM-SHA-256 or PLAIN")
        }
        KafkaError::ClientCreation(problem) if problem.contains(".location failed") => {
            anyhow!("in [kafka], {problem}. It must name a PEM file that semel may read")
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn manual_has_each_reserved_property_and_each_default() {
        let manual = include_str!("../../../../docs/settings.md");
        let is_reserved = |name| RESERVED.iter().any(|(reserved, _)| *reserved == name);
        for (name, _) in RESERVED {
            assert!(manual.contains(&format!("`{name}`")), "{name}");
        }
        for (name, value) in consumer::DEFAULTS.into_iter().filter(|(name, _)| !is_reserved(*name))
        {
            assert!(manual.contains(&format!("| `{name}` | {value} |")), "{name}");
        }
    }
}
