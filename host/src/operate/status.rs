//! How every group is doing, whichever hosts run it, for `semel status` and the page.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Serialize;

use super::dead::{self, Reason};
use crate::{
    model::{
        Message,
        report::{BlockedEvent, GroupReport, GroupState, HostReport, LastError, REPORT_EVERY},
    },
    settings::OutboxSettings,
    store::{FailedNow, Incident, MarkedTable, OutboxStatus, Store, explain},
};

/// A host that has not reported for this long counts as gone.
pub const SILENT_AFTER: Duration = REPORT_EVERY.saturating_mul(3);
/// For how long the groups of a host that went silent count as down. After that they are stopped.
const DOWN_FOR: Duration = Duration::from_hours(24);
const INCIDENTS_SHOWN: i64 = 10;

/// The state of all groups and hosts that share a database, and of its outbox.
#[derive(Clone, Default, Serialize)]
pub struct Status {
    pub groups: Vec<GroupStatus>,
    /// The hosts that are running.
    pub hosts: Vec<HostReport>,
    pub incidents: Vec<Incident>,
    /// The tables whose rows can be marked as deleted.
    pub marked_rows: Vec<MarkedTable>,
    pub outbox: Option<OutboxStatus>,
    pub outbox_error: Option<String>,
    #[serde(skip)]
    pub public_outbox_error: Option<String>,
}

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
}

impl Status {
    /// Reads the status from the database. A host that asks passes its `own` report, which replaces
    /// the stored one, since the host may be unable to write it.
    pub async fn read(
        store: &Store,
        outbox: &OutboxSettings,
        own: Option<HostReport>,
    ) -> Result<Self> {
        let mut reports = reports(store, DOWN_FOR).await?;
        let now = Timestamp::now();
        if let Some(own) = own {
            reports.retain(|(report, _)| report.id != own.id);
            reports.push((own, now));
        }
        let (live, silent): (Vec<_>, Vec<_>) =
            reports.into_iter().partition(|(_, seen_at)| *seen_at >= now - SILENT_AFTER);
        let mut hosts: Vec<_> = live.into_iter().map(|(report, _)| report).collect();
        hosts.sort_by(|one, other| (&one.host, one.pid).cmp(&(&other.host, other.pid)));

        let mut groups = GroupStatus::of_hosts(&hosts);
        for (host, seen_at) in &silent {
            for report in &host.groups {
                let down = || GroupStatus::down(report, host, *seen_at);
                groups.entry(report.group.clone()).or_insert_with(down);
            }
        }
        groups.values_mut().for_each(|group| group.failed = Some(FailedNow::default()));
        for (name, failed) in store.failed_now().await? {
            groups.entry(name).or_insert_with_key(|name| GroupStatus::stopped(name)).failed =
                Some(failed);
        }
        let incidents = store.incidents(INCIDENTS_SHOWN).await?;
        let marked_rows = store.marked_tables(FailedNow::MOST as i64).await?;
        // A host that only consumes may have no right to read the outbox.
        let (outbox, outbox_error) = match store.outbox_status(outbox).await {
            Ok(outbox) => (outbox, None),
            Err(error) => (None, Some(error.message.into_parts())),
        };
        let (outbox_error, public_outbox_error) = outbox_error.unzip();
        let groups = groups.into_values().collect();
        Ok(Self {
            groups,
            hosts,
            incidents,
            marked_rows,
            outbox,
            outbox_error,
            public_outbox_error,
        })
    }

    /// Drops the public form of each message, which only the page needs.
    pub fn without_public_forms(mut self) -> Self {
        for host in &mut self.hosts {
            host.relay.iter_mut().for_each(|relay| relay.public_reason = None);
            for group in &mut host.groups {
                group.public_reason = None;
                group.last_error.iter_mut().for_each(|error| error.public_message = None);
            }
        }
        let errors = self.groups.iter_mut().filter_map(|group| group.last_error.as_mut());
        errors.for_each(|error| error.public_message = None);
        self
    }

    /// Returns what a host knows without the database.
    pub fn of_host(own: HostReport) -> Self {
        let groups = GroupStatus::of_hosts([&own]).into_values().collect();
        Self { groups, hosts: vec![own], ..Self::default() }
    }
}

/// Reads the status, and the dead letters by reason, for the page of the host that reported `own`.
pub async fn overview(
    store: &Store,
    outbox: &OutboxSettings,
    own: HostReport,
) -> Result<(Status, Vec<Reason>), Message> {
    let status = Status::read(store, outbox, Some(own)).await.map_err(|error| explain(&error))?;
    let reasons = dead::by_reason(store, &status.groups).await.map_err(|error| error.message)?;
    Ok((status, reasons))
}

/// Reads the hosts' reports that are at most `age` old, each with its time, the newest first.
pub async fn reports(store: &Store, age: Duration) -> Result<Vec<(HostReport, Timestamp)>> {
    let parse = |(id, report, seen_at): (String, String, Timestamp)| {
        let report = serde_json::from_str(&report)
            .with_context(|| format!("the report of the host {id} is damaged"))?;
        Ok((HostReport { id, ..report }, seen_at))
    };
    store.reports(age).await?.into_iter().map(parse).collect()
}

impl GroupStatus {
    /// Sums up these hosts' reports, by group.
    pub fn of_hosts<'a>(hosts: impl IntoIterator<Item = &'a HostReport>) -> BTreeMap<String, Self> {
        let mut by_group = BTreeMap::<_, Vec<_>>::new();
        for report in hosts.into_iter().flat_map(|host| &host.groups) {
            by_group.entry(&report.group).or_default().push(report);
        }
        by_group.into_iter().map(|(name, reports)| (name.clone(), Self::sum(&reports))).collect()
    }

    /// Sums up one group's reports. The host that does worst gives the state.
    fn sum(reports: &[&GroupReport]) -> Self {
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
        Self {
            group: worst.group.clone(),
            state: worst.state,
            reason: worst.reason.clone(),
            public_reason: worst.public_reason.clone(),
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
            failed: None,
        }
    }

    fn stopped(name: &str) -> Self {
        Self { group: name.to_owned(), reason: Some("no host runs it".into()), ..Self::default() }
    }

    /// Describes a group whose host went silent. The last counts and lag are left out, as they
    /// would pass for current ones.
    fn down(report: &GroupReport, host: &HostReport, seen_at: Timestamp) -> Self {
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
