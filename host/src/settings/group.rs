//! The settings of a group.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;

use super::mirror::KeyFrom;

/// `[groups.NAME]`: what the operator decides for one consumer group.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GroupSettings {
    /// Runs this file of the plugins folder as the group, whatever group the file asks for.
    pub plugin: Option<String>,
    /// Where the group's topics are.
    #[serde(deserialize_with = "super::choice")]
    pub source: Broker,
    /// Replaces the topics that the plugin asks for.
    pub topics: Option<Vec<String>>,
    /// The tables that the plugin may ask for. If absent, it may ask for any.
    pub tables: Option<Vec<String>>,
    /// What the handler reads with `setting`.
    pub settings: BTreeMap<String, String>,
    #[serde(deserialize_with = "super::choice")]
    pub isolation: Isolation,
    /// The most processor time that the handler may use for one event.
    #[serde(deserialize_with = "super::duration")]
    pub time_limit: Duration,
    pub memory_limit_mib: usize,
    /// The most writes that one event may make.
    pub write_limit: usize,
    #[serde(deserialize_with = "super::choice")]
    pub start: Start,
    pub batch_size: usize,
    /// How many batches, of different partitions, are handled and committed side by side.
    pub lanes: usize,
    /// Whether a dead letter makes later events with its record key wait.
    pub hold_key: bool,
    #[serde(deserialize_with = "super::choice")]
    pub guard: GuardKind,
    /// How long the guard in Redis keeps an id.
    #[serde(deserialize_with = "super::duration")]
    pub guard_ttl: Duration,
    /// Whether a guard row shows its record's key.
    pub guard_keys: bool,
    #[serde(deserialize_with = "super::choice")]
    pub id_conflict: IdConflict,
    /// How long an event waits before it is dead.
    #[serde(deserialize_with = "super::duration")]
    pub wait_limit: Duration,
    /// How many recent events are watched. The group pauses when most fail. Zero turns that off.
    pub pause_window: usize,

    /// The table, or a template of tables, into which the group copies its topics without a plugin.
    /// The settings from here on are the mirror's.
    pub mirror: Option<String>,
    #[serde(deserialize_with = "super::choice")]
    pub key_from: KeyFrom,
    /// The field by which a record that is older than its row is skipped.
    pub version: Option<String>,
    /// The column of each field that is not to go to the column of its own name.
    pub rename: BTreeMap<String, String>,
    /// The fields that go to no column.
    pub exclude: Vec<String>,
    /// Whether to create missing tables and add missing columns.
    pub evolve: bool,
    /// The most columns that `evolve` gives a table.
    pub max_columns: usize,
    /// The number of tables in the database at which `evolve` creates no more.
    pub max_tables: usize,
    pub allow_truncate: bool,
}

/// A kind of server that holds records.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "kebab-case")]
pub enum Broker {
    Kafka,
    /// Redis Streams. A topic is the key of a stream.
    Redis,
}

/// Where the ids of a group's processed events are kept.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum GuardKind {
    Database,
    Redis,
}

/// Whether each event starts from the state of a fresh instance, or only each batch does.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum Isolation {
    Event,
    Batch,
}

/// Where a group begins in a partition that it has never read.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum Start {
    Earliest,
    Latest,
}

/// What becomes of a record that reuses an id with another payload.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum IdConflict {
    Duplicate,
    Dead,
}

impl Default for GroupSettings {
    fn default() -> Self {
        Self {
            plugin: None,
            source: Broker::Kafka,
            topics: None,
            tables: None,
            settings: BTreeMap::new(),
            isolation: Isolation::Event,
            time_limit: Duration::from_secs(2),
            memory_limit_mib: 256,
            write_limit: 10_000,
            start: Start::Earliest,
            batch_size: 8_000,
            lanes: 2,
            hold_key: false,
            guard: GuardKind::Database,
            guard_ttl: Duration::from_hours(24),
            guard_keys: true,
            id_conflict: IdConflict::Duplicate,
            wait_limit: Duration::from_hours(24),
            pause_window: 100,
            mirror: None,
            key_from: KeyFrom::Record,
            version: None,
            rename: BTreeMap::new(),
            exclude: Vec::new(),
            evolve: false,
            max_columns: 200,
            max_tables: 1_000,
            allow_truncate: false,
        }
    }
}
