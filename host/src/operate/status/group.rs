//! The state of one group, summed up over its hosts.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    handler::section_of,
    model::report::{BlockedEvent, GroupReport, GroupState, HostReport, LastError, Unassigned},
    store::{FailedNow, OperatorAction},
};

const UNASSIGNED: &str = "it waits for a rebalance, as not all its partitions have a host. After a \
    host was killed, that takes `session.timeout.ms` in Kafka, or `redis_timeout` in Redis";

/// The state of one group. Counts are sums over the hosts that run it, each since it started there.
#[derive(Clone, Default, Serialize)]
pub struct GroupStatus {
    pub group: String,
    pub state: GroupState,
    /// Why the group is not running.
    pub reason: Option<String>,
    #[serde(skip)]
    pub public_reason: Option<String>,
    pub plugin: Option<String>,
    /// The plugin versions that run. There are several while a deploy has reached only some hosts.
    pub versions: BTreeSet<String>,
    pub hosts: usize,
    pub partitions: usize,
    pub lag: Option<u64>,
    pub outcomes: BTreeMap<String, u64>,
    pub duplicates: BTreeMap<String, u64>,
    pub conflicts: u64,
    pub without_writes: u64,
    pub last_error: Option<LastError>,
    pub blocked: Vec<BlockedEvent>,
    /// The events that are waiting or dead now. None if the database was not asked.
    pub failed: Option<FailedNow>,
    /// The command by which an operator has paused the group.
    pub pause: Option<OperatorAction>,
    /// Whether it is stopped because a host refuses its plugin.
    pub is_refused: bool,
    pub differing_settings: Vec<DifferingSetting>,
}

/// A setting that the hosts of a group do not agree on.
#[derive(Clone, Serialize)]
pub struct DifferingSetting {
    pub setting: String,
    /// The hosts, in one list for each value.
    pub hosts: Vec<Vec<String>>,
}

impl GroupStatus {
    /// Sums up these hosts' reports, by group.
    pub fn of_hosts<'a>(hosts: impl IntoIterator<Item = &'a HostReport>) -> BTreeMap<String, Self> {
        let mut by_group = BTreeMap::<_, Vec<_>>::new();
        for host in hosts {
            for report in &host.groups {
                by_group.entry(&report.group).or_default().push((host, report));
            }
        }
        by_group.into_iter().map(|(name, found)| (name.clone(), Self::sum(&found))).collect()
    }

    /// Sums up one group's reports. The host that does worst gives the state.
    fn sum(by_host: &[(&HostReport, &GroupReport)]) -> Self {
        let reports: Vec<&GroupReport> = by_host.iter().map(|(_, report)| *report).collect();
        let worst = reports.iter().max_by_key(|report| report.state);
        let worst = worst.expect("a group is known by its reports");
        let add = |counts: fn(&GroupReport) -> &BTreeMap<String, u64>| {
            let mut sums = BTreeMap::new();
            for (name, count) in reports.iter().flat_map(|report| counts(report)) {
                *sums.entry(name.clone()).or_default() += count;
            }
            sums
        };
        let partitions = reports.iter().map(|report| report.partitions).sum();
        let lags = reports.iter().filter(|report| report.partitions > 0).map(|report| report.lag);
        let errors = reports.iter().filter_map(|report| report.last_error.clone());
        let is_unassigned = reports.iter().all(|report| report.unassigned.is_some())
            || reports.iter().any(|report| report.unassigned == Some(Unassigned::Joining));
        let waits =
            (is_unassigned && worst.state == GroupState::Running).then(|| UNASSIGNED.to_owned());
        Self {
            group: worst.group.clone(),
            state: if waits.is_some() { GroupState::Stalled } else { worst.state },
            reason: waits.clone().or(worst.reason.clone()),
            public_reason: waits.or(worst.public_reason.clone()),
            plugin: Some(worst.plugin.clone()),
            versions: reports.iter().map(|report| report.version.clone()).collect(),
            hosts: reports.len(),
            partitions,
            lag: lags.sum::<Option<u64>>().filter(|_| partitions > 0),
            outcomes: add(|report| &report.outcomes),
            duplicates: add(|report| &report.duplicates),
            conflicts: reports.iter().map(|report| report.conflicts).sum(),
            without_writes: reports.iter().map(|report| report.without_writes).sum(),
            last_error: errors.max_by_key(|error| error.at),
            blocked: reports.iter().flat_map(|report| report.blocked.clone()).collect(),
            differing_settings: differing_settings(by_host),
            ..Self::default()
        }
    }

    /// Shows an operator's pause, which the hosts may not have reported yet.
    pub(super) fn note_pause(&mut self, pause: OperatorAction) {
        if self.hosts > 0 {
            self.state = GroupState::Paused;
            self.reason = Some(pause.describe_pause());
            self.public_reason = self.reason.clone();
        }
        self.pause = Some(pause);
    }

    /// Says so if no host runs the group, and one refuses the file that last did.
    pub(super) fn note_refusal(&mut self, file: &str, hosts: &[HostReport]) {
        let names = [file.to_owned(), section_of(&self.group)];
        let is_refused = |name: &&String| hosts.iter().any(|it| it.refused.contains_key(*name));
        if let Some(name) = names.iter().find(is_refused).filter(|_| self.hosts == 0) {
            self.reason = Some(format!("no host runs it, as {name} is refused"));
            self.public_reason = self.reason.clone();
            (self.state, self.plugin, self.is_refused) =
                (GroupState::Stopped, Some(file.into()), true);
        }
    }

    pub(super) fn stopped(name: &str) -> Self {
        Self { group: name.to_owned(), reason: Some("no host runs it".into()), ..Self::default() }
    }

    /// Describes a group whose host went silent. The last counts and lag are left out, as they
    /// would pass for current ones.
    pub(super) fn down(report: &GroupReport, host: &HostReport, seen_at: Timestamp) -> Self {
        let lag = report.lag.map(|lag| format!(", when the lag was {lag}")).unwrap_or_default();
        Self {
            state: GroupState::Down,
            reason: Some(format!(
                "no host runs it. Process {} on {} did, and went silent at {seen_at:.0}{lag}",
                host.pid, host.host
            )),
            plugin: Some(report.plugin.clone()),
            versions: [report.version.clone()].into(),
            last_error: report.last_error.clone(),
            ..Self::stopped(&report.group)
        }
    }
}

fn differing_settings(reports: &[(&HostReport, &GroupReport)]) -> Vec<DifferingSetting> {
    let known = || reports.iter().filter_map(|(host, it)| Some((host, it.settings.as_ref()?)));
    let names = BTreeSet::from_iter(known().flat_map(|(_, settings)| settings.keys()));
    let differing = names.into_iter().filter_map(|name| {
        let mut by_value = BTreeMap::<_, Vec<_>>::new();
        for (host, settings) in known() {
            by_value.entry(settings.get(name)).or_default().push(host.describe());
        }
        let hosts = Vec::from_iter(by_value.into_values());
        (hosts.len() > 1).then(|| DifferingSetting { setting: name.clone(), hosts })
    });
    differing.collect()
}
