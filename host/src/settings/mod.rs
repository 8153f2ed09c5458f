//! Every setting, with its default. `docs/reference/settings.md` is the reference for users.
//!
//! A TOML file, `SEMEL_*` variables and flags come in, and checked [`Settings`] go out. Start with
//! that type below; `load.rs` merges the three, `given.rs` compares two such merges, and the other
//! files define one section or type each.

mod given;
mod group;
mod listen;
mod load;
mod mirror;
mod outbox;
mod registry;
mod secret;
mod sign_in;
mod topic;

use std::{collections::BTreeMap, fmt, path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use jiff::{Span, SpanRelativeTo};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error},
};

pub use given::Given;
pub use group::{Broker, GroupSettings, GuardKind, IdConflict, Isolation, Start};
pub use listen::Listen;
pub use load::{Loader, Override};
pub use mirror::{KeyFrom, PLACEHOLDERS};
pub use outbox::{OutboxColumns, OutboxSettings};
pub use registry::{Encoding, RegistrySettings};
pub use secret::Secret;
pub use sign_in::{ClientAuth, MskSettings, OauthSettings};
pub use topic::{Format, IdRule, IdScope, Place, TimePlace, TimeUnit, TopicLookup, TopicSettings};

/// All the settings of one process.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub brokers: String,
    pub database: Secret,
    /// A password that replaces any in `database`.
    pub database_password: Option<Secret>,
    /// The URL of Redis, and a password that replaces any in it.
    pub redis: Secret,
    pub redis_password: Option<Secret>,
    /// How long Redis may take to answer, and how long a silent host keeps its streams.
    #[serde(deserialize_with = "duration")]
    pub redis_timeout: Duration,
    pub plugins: PathBuf,
    /// Where compiled plugins are kept.
    pub cache: Option<PathBuf>,
    /// The least severe level that is logged. Its default depends on the command.
    pub log: Option<String>,
    #[serde(deserialize_with = "choice")]
    pub log_format: LogFormat,
    pub listen: Listen,
    /// The domain names under which the web page may be requested, separated by commas.
    pub page_hosts: String,
    /// The most connections that the host opens, for all its groups together.
    pub database_connections: usize,
    /// The longest that one statement may take.
    #[serde(deserialize_with = "duration")]
    pub database_timeout: Duration,
    /// How long a command waits for the database, and for the broker, before it gives up.
    #[serde(deserialize_with = "duration")]
    pub startup_timeout: Duration,
    /// Whether the host may use its optimisations, none of which changes a result.
    pub shortcuts: bool,
    /// Properties that are passed on to librdkafka.
    pub kafka: BTreeMap<String, Secret>,
    pub oauth: OauthSettings,
    pub msk: MskSettings,
    pub registry: RegistrySettings,
    pub retention: Retention,
    pub topics: BTreeMap<String, TopicSettings>,
    pub tables: BTreeMap<String, TableSettings>,
    pub groups: BTreeMap<String, GroupSettings>,
    pub outbox: OutboxSettings,
}

/// How log lines are written.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

/// `[tables.NAME]`: what the database's catalogue cannot say about a table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TableSettings {
    /// A unique key that writes name in place of the primary key.
    pub key: Option<Vec<String>>,
    /// Declares that the table's triggers and policies read no other row, so writes may be batched.
    pub independent_triggers: bool,
    /// Declares the same of the functions in its defaults, checks, generated columns and indexes.
    pub independent_functions: bool,
    /// The column that marks a row as deleted, by a time that is not null or a boolean that is true.
    pub deleted: Option<String>,
    /// How long after a write has marked a row it is removed. Without this, marked rows stay.
    #[serde(deserialize_with = "some_duration")]
    pub remove_after: Option<Duration>,
}

/// `[retention]`: how long rows are kept. With nothing set, they are kept for ever.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    #[serde(deserialize_with = "some_duration")]
    pub guard_rows: Option<Duration>,
    #[serde(deserialize_with = "some_duration")]
    pub outbox_rows: Option<Duration>,
    /// The age at which hosts discard dead letters by themselves, whether or not `every` is set.
    #[serde(deserialize_with = "some_duration")]
    pub dead_letters: Option<Duration>,
    /// How often a running host prunes.
    #[serde(deserialize_with = "some_duration")]
    pub every: Option<Duration>,
}

/// An error in the settings or on the command line. It has an exit status of its own.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct BadSettings(pub anyhow::Error);

impl Default for Settings {
    fn default() -> Self {
        Self {
            brokers: "localhost:9092".into(),
            database: Secret::new("sqlite:semel.db"),
            database_password: None,
            redis: Secret::new("redis://localhost:6379"),
            redis_password: None,
            redis_timeout: Duration::from_secs(10),
            plugins: "plugins".into(),
            cache: dirs::cache_dir().map(|folder| folder.join("semel").join("compiled")),
            log: None,
            log_format: LogFormat::Text,
            listen: Listen::Usual,
            page_hosts: String::new(),
            database_connections: 10,
            database_timeout: Duration::from_secs(30),
            startup_timeout: Duration::from_secs(10),
            shortcuts: true,
            kafka: BTreeMap::new(),
            oauth: OauthSettings::default(),
            msk: MskSettings::default(),
            registry: RegistrySettings::default(),
            retention: Retention::default(),
            topics: BTreeMap::new(),
            tables: BTreeMap::new(),
            groups: BTreeMap::new(),
            outbox: OutboxSettings::default(),
        }
    }
}

impl Settings {
    /// Points at brokers that ask for no sign-in, and drops what was meant for the usual ones.
    /// They also take the place of Redis.
    pub fn use_plain_brokers(&mut self, brokers: String) {
        (self.brokers, self.kafka, self.oauth, self.msk) =
            (brokers, BTreeMap::new(), OauthSettings::default(), MskSettings::default());
        self.outbox.target = Broker::Kafka;
        for group in self.groups.values_mut() {
            (group.source, group.guard) = (Broker::Kafka, GuardKind::Database);
        }
    }

    /// Where the topics of this group are.
    pub fn source_of(&self, group: &str) -> Broker {
        self.groups.get(group).map_or(Broker::Kafka, |group| group.source)
    }

    /// Whether any group reads Redis streams.
    pub fn reads_streams(&self) -> bool {
        self.groups.values().any(|group| group.source == Broker::Redis)
    }

    /// Whether any group keeps its guard in Redis.
    pub fn guards_in_redis(&self) -> bool {
        self.groups.values().any(|group| group.guard == GuardKind::Redis)
    }

    fn validate(&self) -> Result<()> {
        let (second, hour) = (Duration::from_secs(1), Duration::from_hours(1));
        ensure!(
            !self.brokers.trim().is_empty(),
            "`brokers` is empty. Write it as HOST:PORT, with commas between several"
        );
        ensure!(
            matches!(self.redis.expose().trim().split_once("://"), Some(("redis" | "rediss", _))),
            "`redis` must start with redis://, or with rediss:// for TLS, as in redis://localhost:6379"
        );
        within("redis_timeout", self.redis_timeout, second, hour)?;
        within("database_connections", self.database_connections, 1, 1_000)?;
        within("database_timeout", self.database_timeout, second, hour)?;
        within("startup_timeout", self.startup_timeout, second, 24 * hour)?;
        sign_in::validate(&self.oauth, &self.msk)?;
        let Retention { guard_rows, outbox_rows, dead_letters, every } = self.retention;
        let ages = [
            ("guard_rows", guard_rows),
            ("outbox_rows", outbox_rows),
            ("dead_letters", dead_letters),
            ("every", every),
        ];
        for (key, age) in ages {
            let Some(age) = age else { continue };
            within(&format!("retention.{key}"), age, second, 36_500 * 24 * hour)?;
        }
        ensure!(
            every.is_none() || guard_rows.or(outbox_rows).or(dead_letters).is_some(),
            "`retention.every` is set, but nothing is to be pruned. Set `guard_rows` or `outbox_rows` too"
        );
        registry::validate(self)?;
        self.outbox.validate()?;
        for (name, table) in &self.tables {
            let Some(delay) = table.remove_after else { continue };
            let key = format!("tables.{name}.remove_after");
            within(&key, delay, Duration::ZERO, 36_500 * 24 * hour)?;
            ensure!(
                table.deleted.is_some(),
                "`{key}` is set, but nothing marks a row. Name the column that does in `deleted`"
            );
        }
        for (name, group) in &self.groups {
            let key = |key: &str| format!("groups.{name}.{key}");
            within(&key("batch_size"), group.batch_size, 1, 100_000)?;
            within(&key("lanes"), group.lanes, 1, 64)?;
            within(&key("pause_window"), group.pause_window, 0, 1_000_000)?;
            within(&key("time_limit"), group.time_limit, Duration::from_millis(10), hour)?;
            within(&key("wait_limit"), group.wait_limit, Duration::ZERO, 3_650 * 24 * hour)?;
            within(&key("guard_ttl"), group.guard_ttl, second, 3_650 * 24 * hour)?;
            within(&key("memory_limit_mib"), group.memory_limit_mib, 1, 4_096)?;
            within(&key("write_limit"), group.write_limit, 1, 1_000_000)?;
        }
        Ok(())
    }
}

/// Reads an enum's word in any letter case. The config crate's error would not list the choices.
fn choice<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<T, D::Error> {
    let word = String::deserialize(deserializer)?.to_lowercase().replace('_', "-");
    serde_json::from_value(word.into()).map_err(D::Error::custom)
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let text = String::deserialize(deserializer)?;
    parse_duration(&text).ok_or_else(|| {
        D::Error::custom(format!(
            "{text:?} is no duration. Give a number and a unit, such as \"30s\", \"5m\" or \"7d\""
        ))
    })
}

fn some_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    duration(deserializer).map(Some)
}

/// Parses a duration such as `500ms`, `1h 30m`, `7 days` or `PT30S`.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let span: Span = text.trim().to_lowercase().parse().ok()?;
    span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
}

/// Fails if the value of the setting `key` is outside these bounds.
fn within<T: PartialOrd + fmt::Debug>(key: &str, value: T, least: T, most: T) -> Result<()> {
    ensure!(
        least <= value && value <= most,
        "`{key}` is {value:?}. Set it to between {least:?} and {most:?}"
    );
    Ok(())
}
