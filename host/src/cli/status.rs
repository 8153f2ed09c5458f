//! `semel status`.

use anyhow::Result;

use super::output::{delay, fields, say, say_json, table};
use crate::{
    model::{
        Outcome,
        report::{BlockedEvent, GroupReport, HostReport, SettingsReport},
        text::one_line,
    },
    operate::status::{GroupStatus, SILENT_AFTER, Status},
    settings::Settings,
    store::{FailedNow, Incident, MarkedTable, OperatorAction, OutboxStatus, Store},
};

const UNKNOWN: &str = "-";

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, settings: &Settings) -> Result<()> {
    let store = Store::open_used(settings).await?;
    let status = Status::read(&store, &settings.outbox, None).await?;
    if args.json { say_json(&status.without_public_forms()) } else { print(&status, &store) }
}

fn print(status: &Status, store: &Store) -> Result<()> {
    if !status.groups.is_empty() {
        let header =
            [&["group", "state", "plugin", "version", "lag"][..], &Outcome::NAMES].concat();
        say(table(&header, status.groups.iter().map(row)))?;
        say("Outcomes are counted since each host started.\n")?;
        status.groups.iter().try_for_each(print_remarks)?;
    }
    status.marked_rows.iter().try_for_each(print_marked)?;
    status.outbox.iter().try_for_each(print_outbox)?;
    if let Some(failed) = &status.outbox_failure {
        let reason = one_line(failed.reason.as_deref().unwrap_or("no reason is stored"));
        say(format!("Row {} is FAILED: {reason}\nSee `semel outbox failed`.\n", failed.id))?;
    }
    if let Some(error) = &status.outbox_error {
        say(format!("The outbox cannot be read: {}\n", one_line(error)))?;
    }
    if status.hosts.is_empty() {
        say(format!("No host has reported to {} in the last {SILENT_AFTER:?}.", store.describe()))?;
    }
    status.hosts.iter().try_for_each(print_host)?;
    if !status.incidents.is_empty() {
        let row = |it: &Incident| {
            vec![format!("{:.0}", it.noticed_at), it.group.clone(), it.message.clone()]
        };
        let incidents = table(&["noticed", "group", "incident"], status.incidents.iter().map(row));
        say(format!("\n{incidents}"))?;
    }
    if !status.actions.is_empty() {
        let header = ["started", "by", "command", "result"];
        say(format!("\n{}", table(&header, status.actions.iter().map(action_row))))?;
    }
    Ok(())
}

fn action_row(action: &OperatorAction) -> Vec<String> {
    let OperatorAction { command, group, actor, detail, started_at, result, .. } = action;
    let mut words = Vec::from_iter([command].into_iter().chain(group).cloned());
    words.extend(detail.iter().map(|detail| format!("({detail})")));
    let result = result.as_deref().unwrap_or("it is running, or was interrupted");
    vec![format!("{started_at:.0}"), actor.clone(), words.join(" "), result.into()]
}

fn row(group: &GroupStatus) -> Vec<String> {
    let about = [
        Some(group.group.clone()),
        Some(group.state.name().into()),
        group.plugin.clone(),
        group.versions.iter().cloned().reduce(|all, version| format!("{all}, {version}")),
        group.lag.map(|lag| lag.to_string()),
    ];
    let counts = Outcome::NAMES.map(|name| group.outcomes.get(name).map(u64::to_string));
    about.into_iter().chain(counts).map(|cell| cell.unwrap_or_else(|| UNKNOWN.into())).collect()
}

/// Prints what the group's row in the table has no room for, if there is anything.
fn print_remarks(group: &GroupStatus) -> Result<()> {
    let failed = group.failed.unwrap_or_default();
    let stored = [("waiting", failed.waiting), ("dead", failed.dead)].map(|(name, count)| {
        let over = if failed.capped && count == FailedNow::MOST { "over " } else { "" };
        (count > 0).then(|| format!("{over}{count} {name}"))
    });
    let causes = group.duplicates.iter().filter(|(_, count)| **count > 0);
    let causes: Vec<_> = causes.map(|(cause, count)| format!("{count} by {cause}")).collect();
    let reused = (group.conflicts > 0)
        .then(|| format!("{} came with a used id and another payload", group.conflicts));
    let unwritten = (group.without_writes > 0).then(|| {
        format!("the handler recorded no write for {} of the applied", group.without_writes)
    });
    let error = group.last_error.as_ref().map(|it| format!("{:.0}  {}", it.at, it.message));
    let mut remarks = vec![
        (group.state.name(), group.reason.clone().unwrap_or_default()),
        ("stored now", stored.into_iter().flatten().collect::<Vec<_>>().join(", ")),
        ("duplicates", causes.join(", ")),
        ("conflicts", reused.unwrap_or_default()),
        ("no writes", unwritten.unwrap_or_default()),
        ("last error", error.unwrap_or_default()),
    ];
    if let Some(pause) = group.pause.as_ref().filter(|_| group.hosts == 0) {
        remarks.push(("paused", pause.describe_pause()));
    }
    for differing in &group.differing_settings {
        let hosts = Vec::from_iter(differing.hosts.iter().map(|hosts| hosts.join(", ")));
        remarks
            .push(("differs", format!("`{}`, between {}", differing.setting, hosts.join(" and "))));
    }
    for BlockedEvent { event_id, position, reason, since } in &group.blocked {
        let id = event_id.as_deref().unwrap_or("a record");
        remarks.push(("blocked", format!("{id} at {position}, since {since:.0}: {reason}")));
    }
    let remarks = fields(&remarks);
    if remarks.is_empty() { Ok(()) } else { say(format!("{}\n{remarks}", one_line(&group.group))) }
}

fn print_marked(table: &MarkedTable) -> Result<()> {
    let (name, MarkedTable { marked, overdue, refused, .. }) = (one_line(&table.table), table);
    let over = if table.capped { "over " } else { "" };
    let removal = match table.remove_after_seconds {
        Some(seconds) => format!("{overdue} overdue. They are removed after {}", delay(seconds)),
        None => "which stay, as `remove_after` is not set".into(),
    };
    say(format!("Table {name}: {over}{marked} rows marked as deleted, {removal}."))?;
    if let Some(refusal) = &table.refusal {
        let (key, reason) = (refusal.key.as_deref().unwrap_or_default(), &refusal.reason);
        say(one_line(&format!("  {refused} cannot be removed, such as {key}: {reason}")))?;
    }
    say("")
}

fn print_outbox(outbox: &OutboxStatus) -> Result<()> {
    let age = outbox.backlog_age_seconds.map(|age| format!(", the oldest for {age:.0}s"));
    say(format!(
        "Outbox {}: {} rows wait{}, and {} are FAILED.{}\nSo far: {}.\n",
        one_line(&outbox.table),
        outbox.backlog,
        age.unwrap_or_default(),
        outbox.failed_now,
        if outbox.leased { "" } else { " No relay is publishing it." },
        outbox.counts.tally()
    ))
}

fn print_host(host: &HostReport) -> Result<()> {
    let mut lines = Vec::new();
    for GroupReport { group, state, partitions, version, .. } in &host.groups {
        let (state, unit) =
            (state.name(), if *partitions == 1 { "partition" } else { "partitions" });
        lines.push(format!("{group} is {state} with {partitions} {unit}, version {version}"));
    }
    if let Some(relay) = &host.relay {
        lines.push(format!("The relay is {}: {}.", relay.state.name(), relay.counts.tally()));
        lines.extend(relay.reason.iter().map(|why| format!("relay: {why}")));
    }
    lines.extend(host.refused.iter().map(|(file, reason)| format!("{file} is refused: {reason}")));
    let SettingsReport { refused, need_restart } = &host.settings;
    lines.extend(refused.iter().map(|why| format!("Its new settings are refused: {why}")));
    lines.extend(
        need_restart.iter().map(|name| format!("`{name}` has changed, which takes a restart")),
    );
    say(format!("Host {}, process {}", one_line(&host.host), host.pid))?;
    lines.iter().try_for_each(|line| say(format!("  {}", one_line(line))))
}
