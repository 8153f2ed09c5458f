//! The settings of a group.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;

/// `[groups.NAME]`: what the operator decides for one consumer group.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GroupSettings {
    /// Runs this file of the plugins folder as the group, whatever group the file asks for.
    pub plugin: Option<String>,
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
    pub id_conflict: IdConflict,
    /// How long an event waits before it is dead.
    #[serde(deserialize_with = "super::duration")]
    pub wait_limit: Duration,
    /// The group pauses when most of this many events fail. Zero turns that off.
    pub pause_window: usize,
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
            id_conflict: IdConflict::Duplicate,
            wait_limit: Duration::from_hours(24),
            pause_window: 100,
        }
    }
}
