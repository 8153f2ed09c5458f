//! How every group is doing, whichever hosts run it, for `semel status` and the page. The
//! hosts' reports and the database's counts come in. Start with [`Status::read`].

mod group;

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Serialize;

pub use group::GroupStatus;

use super::dead::{self, Reason};
use crate::{
    model::{
        Message,
        report::{GroupReport, HostReport, REPORT_EVERY},
    },
    settings::OutboxSettings,
    store::{FailedNow, Incident, MarkedTable, OperatorAction, OutboxStatus, Store, explain},
};

/// A host that has not reported for this long counts as gone.
pub const SILENT_AFTER: Duration = REPORT_EVERY.saturating_mul(3);
/// For how long the groups of a host that went silent count as down. After that they are stopped.
pub const DOWN_FOR: Duration = Duration::from_hours(24);
/// How many incidents are shown, and how many actions.
const LATEST_SHOWN: i64 = 10;

/// The state of all groups and hosts that share a database, and of its outbox.
#[derive(Clone, Default, Serialize)]
pub struct Status {
    pub groups: Vec<GroupStatus>,
    /// The hosts that are running.
    pub hosts: Vec<HostReport>,
    pub incidents: Vec<Incident>,
    /// What operators have done lately, the newest first.
    pub actions: Vec<OperatorAction>,
    /// The tables whose rows can be marked as deleted.
    pub marked_rows: Vec<MarkedTable>,
    pub outbox: Option<OutboxStatus>,
    /// The oldest of the outbox's `FAILED` rows.
    pub outbox_failure: Option<OutboxFailure>,
    pub outbox_error: Option<String>,
    #[serde(skip)]
    pub public_outbox_error: Option<String>,
}

/// An outbox row that cannot be published.
#[derive(Clone, Serialize)]
pub struct OutboxFailure {
    pub id: i64,
    pub reason: Option<String>,
}

impl Status {
    /// Reads the status from the database. A host that asks passes its `own` report, which replaces
    /// the stored one, since the host may be unable to write it.
    pub async fn read(
        store: &Store,
        outbox: &OutboxSettings,
        own: Option<HostReport>,
    ) -> Result<Self> {
        let mut status = Self::of_groups(store, own).await?;
        status.incidents = store.incidents(LATEST_SHOWN).await?;
        status.actions = store.actions(LATEST_SHOWN).await?;
        status.marked_rows = store.marked_tables(FailedNow::MOST as i64).await?;
        // A host that only consumes may have no right to read the outbox.
        match store.outbox_status(outbox).await {
            Ok(outbox) => status.outbox = outbox,
            Err(error) => {
                let (full, public) = error.message.into_parts();
                (status.outbox_error, status.public_outbox_error) = (Some(full), Some(public));
            }
        }
        if status.outbox.as_ref().is_some_and(|outbox| outbox.failed_now > 0) {
            let oldest = store.outbox(outbox).await?.failed_rows(1).await?.pop();
            status.outbox_failure =
                oldest.map(|row| OutboxFailure { id: row.id, reason: row.reason });
        }
        Ok(status)
    }

    /// Reads only the groups and the hosts.
    pub async fn of_groups(store: &Store, own: Option<HostReport>) -> Result<Self> {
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
        let runs = store.group_runs().await?;
        let stops = BTreeMap::from_iter(runs.iter().map(|run| (&run.group, run.stopped_at)));
        for (host, seen_at) in &silent {
            for report in &host.groups {
                let was_stopped_since =
                    stops.get(&report.group).is_some_and(|at| *at > Some(*seen_at));
                groups.entry(report.group.clone()).or_insert_with(|| match was_stopped_since {
                    true => GroupStatus::stopped(&report.group),
                    false => GroupStatus::down(report, host, *seen_at),
                });
            }
        }
        for pause in store.pauses(None).await? {
            listed(&mut groups, pause.group.as_deref().unwrap_or_default()).note_pause(pause);
        }
        groups.values_mut().for_each(|group| group.failed = Some(FailedNow::default()));
        for (name, failed) in store.failed_now().await? {
            listed(&mut groups, &name).failed = Some(failed);
        }
        for run in &runs {
            if let Some(group) = groups.get_mut(&run.group) {
                group.note_refusal(&run.plugin, &hosts);
            }
        }
        Ok(Self { groups: groups.into_values().collect(), hosts, ..Self::default() })
    }

    /// Drops the public form of each message, which only the page needs, and the settings' hashes.
    pub fn without_public_forms(mut self) -> Self {
        for host in &mut self.hosts {
            host.relay.iter_mut().for_each(|relay| relay.public_reason = None);
            for group in &mut host.groups {
                (group.public_reason, group.settings) = (None, None);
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

/// Returns the group with this name, which is added as stopped if no host has reported it.
fn listed<'a>(groups: &'a mut BTreeMap<String, GroupStatus>, name: &str) -> &'a mut GroupStatus {
    groups.entry(name.into()).or_insert_with(|| GroupStatus::stopped(name))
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

/// Reads the reports of the hosts that are running, the newest first.
pub(super) async fn running_hosts(store: &Store) -> Result<Vec<HostReport>> {
    Ok(reports(store, SILENT_AFTER).await?.into_iter().map(|(host, _)| host).collect())
}

/// Reads what each running host reports of this group.
pub(super) async fn group_reports(store: &Store, group: &str) -> Result<Vec<GroupReport>> {
    let reports = running_hosts(store).await?.into_iter().flat_map(|host| host.groups);
    Ok(reports.filter(|report| report.group == group).collect())
}

/// Changes each stored report, however old. A running host soon replaces its own.
pub async fn amend_reports(store: &Store, amend: impl Fn(&mut HostReport)) -> Result<()> {
    for (id, old, _) in store.reports(Timestamp::now().as_duration().unsigned_abs()).await? {
        let mut report: HostReport = serde_json::from_str(&old)?;
        let before = serde_json::json!(report);
        amend(&mut report);
        let after = serde_json::json!(report);
        if after != before {
            store.amend_report(&id, &old, &after.to_string()).await?;
        }
    }
    Ok(())
}
