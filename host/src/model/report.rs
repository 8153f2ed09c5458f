//! What a running host reports about itself. It stores the report in the database as JSON, where
//! `semel status` and the page read it, and serves its metrics from it.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Message, Outcome, guess, timings::Timings};

/// A running host renews its report at least this often.
pub const REPORT_EVERY: Duration = Duration::from_secs(5);
const LAST_ERROR_BYTES: usize = 500;

/// The state of one host: its groups, its refused plugins and its relay.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct HostReport {
    /// The id of the host's row in the database. It is empty while the host is starting.
    #[serde(skip)]
    pub id: String,
    pub host: String,
    pub pid: u32,
    pub groups: Vec<GroupReport>,
    /// Each file of the plugins folder that does not run, and why.
    pub refused: BTreeMap<String, String>,
    pub relay: Option<RelayReport>,
    /// The plugins folder. None for a relay alone, and for a host of an earlier release.
    #[serde(default)]
    pub plugins: Option<String>,
    #[serde(default)]
    pub settings: SettingsReport,
    /// Whether the host follows a plugins folder, which `semel relay` does not.
    #[serde(skip)]
    pub has_plugins: bool,
}

/// How the settings that a host runs with differ from those in its file.
#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
pub struct SettingsReport {
    /// Why the file is refused, so that the host keeps its earlier settings.
    pub refused: Option<String>,
    /// The changed settings that apply only after a restart.
    pub need_restart: Vec<String>,
}

/// The state of a host's outbox relay.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct RelayReport {
    pub state: RelayState,
    /// What the relay waits for.
    pub reason: Option<String>,
    /// The reason as the page shows it. A host of an earlier release gives none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub public_reason: Option<String>,
    /// The totals since this relay started.
    pub counts: OutboxCounts,
}

/// What a relay is doing. `Waiting` means that it waits out an outage.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum RelayState {
    Publishing,
    /// Another relay holds the lease.
    Standby,
    Waiting,
}

/// An event that cannot be written for a cause other than its data. Its partition waits for it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct BlockedEvent {
    /// None if its record has no usable id.
    pub event_id: Option<String>,
    /// Where its record is, such as `orders/3/1207`.
    pub position: String,
    /// The first line of the database's error.
    pub reason: String,
    pub since: Timestamp,
}

/// The state and the counters of one group on one host.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct GroupReport {
    pub group: String,
    pub plugin: String,
    pub version: String,
    pub state: GroupState,
    /// Why the group waits or is paused.
    pub reason: Option<String>,
    /// The reason as the page shows it. A host of an earlier release gives none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub public_reason: Option<String>,
    pub partitions: usize,
    /// How many records of its partitions have no outcome yet. None if the host holds no partition,
    /// or does not know where one stands.
    pub lag: Option<u64>,
    /// Deliveries by their first outcome, since the group started in this host.
    pub outcomes: BTreeMap<String, u64>,
    /// The duplicates among those, by their cause.
    pub duplicates: BTreeMap<String, u64>,
    /// Deliveries whose id was used before with another payload.
    pub conflicts: u64,
    /// Applied deliveries for which the handler recorded no write.
    #[serde(default)]
    pub without_writes: u64,
    /// The last outage or dead letter. It stays after the group has recovered.
    pub last_error: Option<LastError>,
    /// The oldest of the events that cannot be written for now.
    #[serde(default)]
    pub blocked: Vec<BlockedEvent>,
    /// Set once the group has held no partition in this host for a while.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unassigned: Option<Unassigned>,
    /// A hash of each setting that concerns the group. A host of an earlier release gives none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<BTreeMap<String, String>>,
    // The rest is for this host's metrics only.
    #[serde(skip)]
    pub is_paused_by_operator: bool,
    #[serde(skip)]
    pub stall_cause: Option<StallCause>,
    /// Retries of waiting events by their outcome, in the order of [`Outcome::NAMES`].
    #[serde(skip)]
    pub retries: [u64; Outcome::NAMES.len()],
    #[serde(skip)]
    pub reloads: u64,
    #[serde(skip)]
    pub timings: Timings,
}

/// Why a host holds none of a group's partitions.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Unassigned {
    /// The source has not shared them out since the host joined.
    Joining,
    /// The source has given it none.
    Spare,
}

/// A group's most recent error, and when it happened.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct LastError {
    pub message: String,
    /// The message as the page shows it. A host of an earlier release gives none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub public_message: Option<String>,
    pub at: Timestamp,
}

/// Why a group is waiting or paused.
#[derive(Clone, Copy, Debug)]
pub enum StallCause {
    /// Most of its recent events failed.
    Failures,
    Database,
    Source,
    Registry,
}

/// How a group is doing. A host reports one of the last three. Where hosts differ, the later wins.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "lowercase")]
pub enum GroupState {
    /// No host runs the group.
    #[default]
    Stopped,
    /// No host runs it, and one that did went silent without shutting down.
    Down,
    Running,
    /// It waits out an outage.
    #[serde(rename = "waiting")]
    Stalled,
    /// It stays stopped until someone intervenes.
    Paused,
}

impl LastError {
    /// An error that has just happened. Only its first line is kept, as later ones may quote a row.
    pub fn now(message: &Message) -> Self {
        let (mut message, public) = message.first_line().into_parts();
        message.truncate(message.floor_char_boundary(LAST_ERROR_BYTES));
        Self { message, public_message: Some(public), at: Timestamp::now() }
    }
}

impl StallCause {
    pub const NAMES: [&str; 4] = ["failures", "database", "kafka", "registry"];
}

impl HostReport {
    pub fn new(groups: Vec<GroupReport>, refused: BTreeMap<String, String>) -> Self {
        let host = whoami::hostname().unwrap_or_default();
        Self { host, pid: std::process::id(), groups, refused, ..Self::default() }
    }

    /// Replaces each last error from before an erasure by its public form, as it may quote a record.
    pub fn hide_errors_until(&mut self, erased_at: Timestamp) {
        let errors = self.groups.iter_mut().filter_map(|group| group.last_error.as_mut());
        for error in errors.filter(|error| error.at <= erased_at) {
            let guessed = || guess::without_values(&error.message);
            error.message = error.public_message.clone().unwrap_or_else(guessed);
        }
    }

    pub fn runs(&self, group: &str) -> bool {
        self.groups.iter().any(|it| it.group == group)
    }

    /// Names the process for a message.
    pub fn describe(&self) -> String {
        format!("process {} on {}", self.pid, self.host)
    }

    pub fn is_starting(&self) -> bool {
        self.id.is_empty()
    }
}

impl GroupReport {
    pub fn count(&self, outcome: &str) -> u64 {
        self.outcomes.get(outcome).copied().unwrap_or_default()
    }

    pub fn deliveries(&self) -> u64 {
        self.outcomes.values().sum()
    }

    /// The outcomes as text, such as "12 applied, 3 duplicate, …".
    pub fn tally(&self) -> String {
        Outcome::NAMES.map(|name| format!("{} {name}", self.count(name))).join(", ")
    }
}

/// What a relay has done with the outbox's rows.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct OutboxCounts {
    pub published: u64,
    /// Published rows that had been left `PROCESSING`, which Kafka may now hold twice.
    pub republished: u64,
    /// Sends that Kafka did not acknowledge, and that were due to be repeated.
    pub producer_retries: u64,
    pub failed: u64,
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

impl GroupState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stopped => "stopped",
            Self::Down => "down",
            Self::Running => "running",
            Self::Stalled => "waiting",
            Self::Paused => "paused",
        }
    }
}
