//! Kafka as a source, and the producers of the relay and of `semel send`.
//!
//! This is the only folder that uses rdkafka, and the only one that knows offsets, watermarks, leader
//! epochs, topic ids and rebalances. Here a [`Cursor`] is an offset. Start with the trait
//! implementations below, which lead to:
//!
//! - `member/`, which feeds a running group through the client in `consumer.rs`;
//! - `reader.rs`, which reads ranges;
//! - `continuity.rs`, `horizon.rs` and `unguarded.rs`, which compare a partition with the guard.
//!
//! `sign_in/` gives each client its tokens, where the brokers ask for OAuth or for Amazon MSK's IAM.

mod changes;
mod consumer;
mod continuity;
mod embedded;
mod fetch_limit;
mod forget;
mod horizon;
mod matching;
mod member;
mod native;
mod producer;
mod properties;
mod publisher;
mod reach;
mod reader;
mod sign_in;
mod text_matches;
mod unguarded;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Result, anyhow};
use rdkafka::{
    ClientConfig, ClientContext,
    config::{FromClientConfigAndContext, RDKafkaLogLevel},
    consumer::ConsumerContext,
    error::{KafkaError, RDKafkaErrorCode},
    types::RDKafkaConfRes,
};

pub use embedded::EmbeddedBroker;
pub use producer::Producer;
pub use publisher::Publisher;

use super::{
    GroupStore, Horizon, LiveSource, Opened, PollLoop, RecordFilter, Selection, Source, Subscriber,
};
use crate::{
    model::{Checkpoints, Cursor, Range, text::did_you_mean},
    settings::{BadSettings, Settings},
};
use continuity::Inspector;
use member::Poller;
use properties::{RESERVED, USUAL, usual_name};
use reader::RangeReader;
use sign_in::{KafkaClient, SignedIn, Tokens};
use unguarded::Unguarded;

/// A Kafka cluster: the checked settings from which each client is made.
#[derive(Clone)]
pub struct Cluster {
    config: ClientConfig,
    startup_timeout: Duration,
    /// How the user spelt each property, by its usual name.
    given_names: BTreeMap<String, String>,
    tokens: Option<Arc<Tokens>>,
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
        let tokens = sign_in::configure(settings, &mut config).map_err(BadSettings)?;
        Ok(Self { config, startup_timeout: settings.startup_timeout, given_names, tokens })
    }

    /// Makes a client of this cluster. One that was made in another way would get no tokens.
    fn client<C: ClientContext, T: FromClientConfigAndContext<C> + KafkaClient>(
        &self,
        config: &ClientConfig,
        context: C,
    ) -> Result<SignedIn<T>, BadSettings> {
        let client = config.create_with_context(context).map_err(explain)?;
        Ok(SignedIn::new(client, self.tokens.as_ref()))
    }

    /// Why no client can sign in, if there is no valid token.
    fn token_problem(&self) -> Option<String> {
        Some(self.tokens.as_ref()?.error()?.message)
    }

    /// The user's settings, and these defaults for what they leave out.
    fn config(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let mut config = self.config.clone();
        for (name, value) in defaults.iter().filter(|(name, _)| self.config.get(name).is_none()) {
            config.set(*name, *value);
        }
        config
    }

    /// How often a group looks for topics that match its patterns.
    fn search_interval(&self) -> Duration {
        let given = self.config.get("topic.metadata.refresh.interval.ms");
        let millis = given.and_then(|millis| millis.parse().ok()).filter(|millis| *millis > 0);
        millis.map_or(consumer::SEARCH_INTERVAL, Duration::from_millis)
    }
}

impl Source for Cluster {
    fn open(&self, group: &str, selection: &Selection) -> Result<Opened> {
        self.reach()?;
        RangeReader::new(self, group)?.select(group, selection)
    }

    fn refuse_if_pruned(&self, store: &dyn GroupStore, ranges: &[Range]) -> Result<()> {
        Unguarded::find(self, store, ranges)?.refuse_any(ranges)
    }
}

impl LiveSource for Cluster {
    fn connect(&self) -> Result<usize> {
        self.reach()
    }

    fn subscribe(
        &self,
        store: Arc<dyn GroupStore>,
        subscriber: Arc<dyn Subscriber>,
    ) -> Result<PollLoop> {
        let poller = Poller::new(self.clone(), store, subscriber)?;
        Ok(Box::new(|| poller.run()))
    }

    fn horizon(
        &self,
        store: &dyn GroupStore,
        checkpoints: Checkpoints,
        age: Duration,
    ) -> Result<Horizon> {
        horizon::find(&mut Inspector::new(self, store)?, checkpoints, age)
    }

    fn unguarded(&self, store: &dyn GroupStore, ranges: &[Range]) -> Result<RecordFilter> {
        let unguarded = Unguarded::find(self, store, ranges)?;
        Ok(Box::new(move |record| unguarded.includes(record)))
    }

    fn forget(&self, group: &str, _: &[String]) -> Result<()> {
        self.reach()?;
        forget::delete_group(self, group)
    }
}

/// The arithmetic of offsets, which is private to this folder.
impl Cursor {
    fn plus(self, offsets: i64) -> Self {
        Self::from_raw(self.to_raw().saturating_add(offsets))
    }

    fn offsets_since(self, earlier: Self) -> i64 {
        self.to_raw() - earlier.to_raw()
    }
}

/// Says why a client could not be made. rdkafka's own message would repeat the value of a wrong
/// property, which may be a password.
fn explain(error: KafkaError) -> BadSettings {
    BadSettings(match error {
        KafkaError::ClientConfig(_, _, name, _) if name.starts_with("sasl.oauthbearer.") => {
            anyhow!("semel does not take `{name}` in [kafka]. Set up OAuth in [oauth]")
        }
        KafkaError::ClientConfig(kind, problem, name, _) => {
            let is_unknown = kind == RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN;
            let hint = if is_unknown { did_you_mean(&name, USUAL) } else { String::new() };
            anyhow!(
                "`{name}` in [kafka] is wrong: {problem}.{hint} librdkafka's CONFIGURATION.md lists what it takes"
            )
        }
        KafkaError::ClientCreation(problem) if text_matches::lacks_sasl_mechanism(&problem) => {
            anyhow!("set `sasl.mechanism` in [kafka] to SCRAM-SHA-512, SCRAM-SHA-256 or PLAIN")
        }
        KafkaError::ClientCreation(problem) if text_matches::is_unreadable_pem(&problem) => {
            anyhow!("in [kafka], {problem}. It must name a PEM file that semel may read")
        }
        other => anyhow!("the settings in [kafka] do not work together: {other}"),
    })
}

/// A client's context. It logs, and keeps the text of the last error, which rdkafka's errors lack.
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
        // "All brokers are down" would replace the more useful reason why one of them is.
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
        let manual = include_str!("../../../../docs/reference/settings.md");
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
