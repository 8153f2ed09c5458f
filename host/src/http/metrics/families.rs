//! Every metric. A label's values are a fixed list, or belong to a table or a running group.

use std::{fmt::Result, sync::Arc};

use jiff::Timestamp;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, NoLabelSet},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
};

use super::cache::Totals;
use crate::{
    model::{
        DuplicateCause, Outcome,
        report::{GroupReport, HostReport, RelayReport, RelayState, StallCause},
        timings::Histogram,
    },
    store::{GroupTotals, MarkedTable, OutboxStatus},
};

type Labels<'a> = Vec<(&'static str, &'a str)>;

/// All that one scrape shows.
#[derive(Debug)]
pub struct Scrape {
    pub report: HostReport,
    pub totals: Arc<Totals>,
    pub ready: bool,
    pub started: Timestamp,
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> Result {
        let (out, report) = (&mut Families(encoder), &self.report);
        let version = vec![("version", env!("CARGO_PKG_VERSION"))];
        out.add("build_info", "The version of semel.", [(version, gauge(1))])?;
        out.one("start_time_seconds", "When this host started.", time(Some(self.started)))?;
        out.one("ready", "Whether /readyz says so.", gauge(self.ready.into()))?;
        if report.has_plugins {
            let refused = gauge(report.refused.len() as u64);
            out.one("plugins_refused", "Files whose present content does not run.", refused)?;
        }
        let help = "1 while the settings file is refused.";
        out.one("settings_refused", help, gauge(report.settings.refused.is_some().into()))?;
        deliveries(out, &report.groups)?;
        states(out, &report.groups)?;
        totals(out, &self.totals.groups)?;
        marked_rows(out, &self.totals.marked_rows)?;
        report.relay.iter().try_for_each(|report| relay(out, report))?;
        self.totals.outbox.iter().try_for_each(|status| backlog(out, status))
    }
}

fn deliveries(out: &mut Families, groups: &[GroupReport]) -> Result {
    let each = || groups.iter().map(|group| (&*group.group, group));
    let help = "Deliveries from the source, each counted once, after its commit.";
    let count = |it: &GroupReport, at: usize| counter(it.count(Outcome::NAMES[at]));
    out.add("events", help, by(each(), "outcome", &Outcome::NAMES, count))?;
    let help = "Deliveries that were duplicates, by cause.";
    let count = |it: &GroupReport, at: usize| counter(it.duplicates[DuplicateCause::NAMES[at]]);
    out.add("duplicates", help, by(each(), "cause", &DuplicateCause::NAMES, count))?;
    let help = "Deliveries whose id was used before with another payload.";
    out.add("id_conflicts", help, per(each(), |it| counter(it.conflicts)))?;
    let help = "Applied deliveries for which the handler recorded no write.";
    out.add("events_without_writes", help, per(each(), |it| counter(it.without_writes)))?;
    let count = |it: &GroupReport, at: usize| counter(it.retries[at]);
    out.add("retries", "Runs of waiting events.", by(each(), "outcome", &Outcome::NAMES, count))?;
    let help = "Time to decode one event and run its handler.";
    out.add("handler_seconds", help, per(each(), |it| it.timings.handler))?;
    out.add("commit_seconds", "Time to commit one batch.", per(each(), |it| it.timings.commit))?;
    let help = "Time from a record's timestamp to the commit of its delivery.";
    out.add("delay_seconds", help, per(each(), |it| it.timings.delay))
}

fn states(out: &mut Families, groups: &[GroupReport]) -> Result {
    let each = || groups.iter().map(|group| (&*group.group, group));
    let help = "Offsets that have no outcome yet, in the partitions of this host.";
    let lags = each().filter_map(|(name, it)| Some((name, it.lag?)));
    out.add("lag_records", help, per(lags, gauge))?;
    let help = "Partitions that this host reads.";
    out.add("partitions", help, per(each(), |it| gauge(it.partitions as u64)))?;
    let help = "1 for the reason why the group does not go on.";
    let is_cause = |it: &GroupReport, at| it.stall_cause.is_some_and(|cause| cause as usize == at);
    let value = |it, at| gauge(is_cause(it, at).into());
    out.add("group_paused", help, by(each(), "reason", &StallCause::NAMES, value))?;
    let help = "1 while an operator's command has the group paused.";
    let paused = per(each(), |it| gauge(it.is_paused_by_operator.into()));
    out.add("group_paused_by_operator", help, paused)?;
    let help = "The plugin version that runs.";
    let labels = each().map(|(name, it)| vec![("group", name), ("version", &it.version)]);
    out.add("plugin_info", help, labels.map(|labels| (labels, gauge(1))))?;
    let help = "New versions that were swapped in.";
    out.add("plugin_reloads", help, per(each(), |it| counter(it.reloads)))
}

fn totals(out: &mut Families, groups: &[GroupTotals]) -> Result {
    let each = || groups.iter().map(|group| (&*group.group, group));
    let help = "Database-wide: events that are waiting or dead now.";
    let count = |it: &GroupTotals, at: usize| gauge([it.waiting, it.dead][at]);
    out.add("failed_events", help, by(each(), "status", &["waiting", "dead"], count))?;
    let help = "Database-wide: jumps in the group's offsets.";
    out.add("incidents", help, per(each(), |it| counter(it.incidents)))?;
    let help = "Database-wide: when the last incident was recorded, or 0.";
    out.add("last_incident_time_seconds", help, per(each(), |it| time(it.last_incident)))?;
    let help = "Database-wide: when a forced replay last applied processed events again, or 0.";
    let times = per(each(), |it| time(it.last_applied_again));
    out.add("last_applied_again_time_seconds", help, times)?;
    let help = "Database-wide: the input of replays, by outcome.";
    let count = |it: &GroupTotals, at: usize| counter(it.replayed[at]);
    out.add("replay_events", help, by(each(), "outcome", &Outcome::NAMES, count))?;
    let help = "Database-wide: processed events whose writes a forced replay applied again.";
    out.add("replay_applied_again", help, per(each(), |it| counter(it.applied_again)))
}

fn marked_rows(out: &mut Families, tables: &[MarkedTable]) -> Result {
    let per_table = |count: fn(&MarkedTable) -> u64| {
        tables.iter().map(move |it| (vec![("table", &*it.table)], gauge(count(it))))
    };
    let help = "Database-wide: rows that a write has marked as deleted.";
    out.add("marked_rows", help, per_table(|it| it.marked))?;
    let help = "Database-wide: marked rows that are past `remove_after`.";
    out.add("overdue_rows", help, per_table(|it| it.overdue))?;
    let help = "Database-wide: marked rows that the database has refused to delete.";
    out.add("unremovable_rows", help, per_table(|it| it.refused))
}

fn relay(out: &mut Families, RelayReport { state, counts, .. }: &RelayReport) -> Result {
    let states = [
        ("publishing", RelayState::Publishing),
        ("standby", RelayState::Standby),
        ("waiting", RelayState::Waiting),
    ];
    let states = states.map(|(name, it)| (vec![("state", name)], gauge((it == *state).into())));
    out.add("relay_state", "1 for what this relay does.", states)?;
    out.one("outbox_published", "Rows that were published.", counter(counts.published))?;
    let help = "Published rows that may have been sent before.";
    out.one("outbox_republished", help, counter(counts.republished))?;
    out.one("outbox_failures", "Rows that were marked FAILED.", counter(counts.failed))?;
    let help = "Sends that had to be made again.";
    out.one("producer_retries", help, counter(counts.producer_retries))
}

fn backlog(out: &mut Families, status: &OutboxStatus) -> Result {
    out.one("outbox_backlog_rows", "Database-wide: rows to be published.", gauge(status.backlog))?;
    // Rows whose time cannot be read have no age.
    let age = status.backlog_age_seconds.or((status.backlog == 0).then_some(0.0));
    let help = "Database-wide: the age of the oldest row to be published.";
    out.add("outbox_backlog_age_seconds", help, age.map(|age| (Vec::new(), ConstGauge::new(age))))?;
    out.one("outbox_failed_rows", "Database-wide: rows that are FAILED.", gauge(status.failed_now))
}

struct Families<'a>(DescriptorEncoder<'a>);

impl Families<'_> {
    /// Encodes a metric, unless it has no series. A counter's name gets `_total`.
    fn add<'a>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels<'a>, impl EncodeMetric)>,
    ) -> Result {
        let mut series = series.into_iter().peekable();
        let Some((_, first)) = series.peek() else { return Ok(()) };
        let mut family = self.0.encode_descriptor(name, help, None, first.metric_type())?;
        series.try_for_each(|(labels, value)| value.encode(family.encode_family(&labels)?))
    }

    fn one(&mut self, name: &str, help: &str, value: impl EncodeMetric) -> Result {
        self.add(name, help, [(Vec::new(), value)])
    }
}

/// Makes a series for each group.
fn per<'a, T, M>(
    groups: impl Iterator<Item = (&'a str, T)>,
    value: impl Fn(T) -> M,
) -> Vec<(Labels<'a>, M)> {
    groups.map(|(name, group)| (vec![("group", name)], value(group))).collect()
}

/// Makes a series for each group and each of a label's `values`, whose index `value` is given.
fn by<'a, T: Copy, M>(
    groups: impl Iterator<Item = (&'a str, T)>,
    label: &'static str,
    values: &[&'static str],
    value: impl Fn(T, usize) -> M,
) -> Vec<(Labels<'a>, M)> {
    let pairs = groups.flat_map(|group| (0..values.len()).map(move |at| (group, at)));
    pairs
        .map(|((name, group), at)| (vec![("group", name), (label, values[at])], value(group, at)))
        .collect()
}

fn counter(value: u64) -> ConstCounter {
    ConstCounter::new(value)
}

fn gauge(value: u64) -> ConstGauge<u64> {
    ConstGauge::new(value)
}

/// Makes a gauge of the seconds since 1970, or of 0 for never.
fn time(time: Option<Timestamp>) -> ConstGauge<i64> {
    ConstGauge::new(time.map_or(0, Timestamp::as_second))
}

impl EncodeMetric for Histogram {
    fn encode(&self, mut encoder: MetricEncoder) -> Result {
        let buckets = self.buckets();
        let count = buckets.iter().map(|(_, count)| count).sum();
        encoder.encode_histogram::<NoLabelSet>(self.sum, count, &buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}
