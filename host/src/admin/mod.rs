//! What hosts tell operators about themselves.

pub mod trace;

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{model::Outcome, store::OutboxCounts};

/// A running host renews its report at least this often.
pub const REPORT_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct HostReport {
    pub host: String,
    pub pid: u32,
    pub groups: Vec<GroupReport>,
    /// Each file of the plugins folder that does not run, and why.
    pub refused: BTreeMap<String, String>,
    pub relay: Option<RelayReport>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct RelayReport {
    pub state: RelayState,
    /// What the relay waits for.
    pub reason: Option<String>,
    /// Since this relay started.
    pub counts: OutboxCounts,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum RelayState {
    Publishing,
    /// Another relay holds the lease.
    Standby,
    Waiting,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct GroupReport {
    pub group: String,
    pub plugin: String,
    pub version: String,
    pub state: State,
    /// Why the group waits or is paused.
    pub reason: Option<String>,
    pub partitions: usize,
    /// Deliveries by their first outcome, since the group started in this host.
    pub outcomes: BTreeMap<String, u64>,
    /// Duplicates whose payload differed.
    pub conflicts: u64,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Running,
    Waiting,
    Paused,
}

impl HostReport {
    pub fn new(groups: Vec<GroupReport>, refused: BTreeMap<String, String>) -> Self {
        let host = whoami::hostname().unwrap_or_default();
        Self { host, pid: std::process::id(), groups, refused, relay: None }
    }
}

impl GroupReport {
    pub fn count(&self, outcome: &str) -> u64 {
        self.outcomes.get(outcome).copied().unwrap_or_default()
    }

    pub fn deliveries(&self) -> u64 {
        self.outcomes.values().sum()
    }

    /// "12 applied, 3 duplicate, …"
    pub fn tally(&self) -> String {
        Outcome::NAMES.map(|name| format!("{} {name}", self.count(name))).join(", ")
    }
}

impl OutboxCounts {
    pub fn tally(&self) -> String {
        let Self { published, republished, producer_retries, failed } = self;
        format!(
            "{published} published, {republished} republished, {producer_retries} producer retries, \
             {failed} failed"
        )
    }
}

impl RelayState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Publishing => "publishing",
            Self::Standby => "on standby",
            Self::Waiting => "waiting",
        }
    }
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Paused => "paused",
        }
    }
}
