use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::output::{say, say_json, table};
use crate::{
    admin::{HostReport, REPORT_EVERY},
    model::Outcome,
    settings::Settings,
    store::{Filter, Incident, OutboxStatus, Store},
    text::one_line,
};

const INCIDENTS_SHOWN: i64 = 10;

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Status {
    hosts: Vec<HostReport>,
    /// For each group, the events that are waiting or dead now.
    failed: BTreeMap<String, Failed>,
    incidents: Vec<Incident>,
    outbox: Option<OutboxStatus>,
}

#[derive(Default, Serialize)]
struct Failed {
    waiting: usize,
    dead: usize,
}

pub async fn run(args: Args, settings: &Settings) -> Result<()> {
    let store = Store::open_used(settings).await?;
    let reports = store.reports(3 * REPORT_EVERY).await?;
    let mut status = Status {
        hosts: reports
            .iter()
            .map(|report| serde_json::from_str(report))
            .collect::<Result<_, _>>()?,
        failed: store
            .known_groups()
            .await?
            .into_iter()
            .map(|group| (group, Failed::default()))
            .collect(),
        incidents: store.incidents(INCIDENTS_SHOWN).await?,
        // A host that only consumes may have no right to read it.
        outbox: store.outbox_status(&settings.outbox).await.unwrap_or_else(|fault| {
            tracing::error!("cannot read the outbox: {}", one_line(&fault.to_string()));
            None
        }),
    };
    for (group, kind, count) in store.count_failed(&Filter::default()).await? {
        let failed = status.failed.entry(group).or_default();
        *(if kind == "dead" { &mut failed.dead } else { &mut failed.waiting }) = count;
    }
    if args.json { say_json(&status) } else { print(&status, &store) }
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

fn print(status: &Status, store: &Store) -> Result<()> {
    if status.hosts.is_empty() {
        say(format!(
            "No host has reported to {} in the last {:?}.",
            store.describe(),
            3 * REPORT_EVERY
        ))?;
    }
    for host in &status.hosts {
        say(format!(
            "Host {}, process {}. Outcomes are counted since it started.\n",
            one_line(&host.host),
            host.pid
        ))?;
        let header =
            [&["group", "state", "plugin", "version", "partitions"][..], &Outcome::NAMES].concat();
        let rows = host.groups.iter().map(|group| {
            let about = [
                &*group.group,
                group.state.name(),
                &group.plugin,
                &group.version,
                &group.partitions.to_string(),
            ];
            about
                .map(String::from)
                .into_iter()
                .chain(Outcome::NAMES.map(|name| group.count(name).to_string()))
                .collect()
        });
        if !host.groups.is_empty() || host.relay.is_none() {
            say(table(&header, rows))?;
        }
        if let Some(relay) = &host.relay {
            say(format!("The relay is {}: {}.", relay.state.name(), relay.counts.tally()))?;
            relay.reason.iter().try_for_each(|why| say(format!("relay: {}", one_line(why))))?;
        }
        for (group, reason) in
            host.groups.iter().filter_map(|group| Some((&group.group, group.reason.as_ref()?)))
        {
            say(format!("{group}: {}", one_line(reason)))?;
        }
        for (file, reason) in &host.refused {
            say(format!("{} is refused: {}", one_line(file), one_line(reason)))?;
        }
        say("")?;
    }
    status.outbox.iter().try_for_each(print_outbox)?;
    if !status.failed.is_empty() {
        let rows = status
            .failed
            .iter()
            .map(|(group, now)| vec![group.clone(), now.waiting.to_string(), now.dead.to_string()]);
        say(table(&["group", "waiting now", "dead now"], rows))?;
    }
    if !status.incidents.is_empty() {
        let row = |it: &Incident| {
            vec![format!("{:.0}", it.noticed_at), it.group.clone(), it.message.clone()]
        };
        say(format!(
            "\n{}",
            table(&["noticed", "group", "incident"], status.incidents.iter().map(row))
        ))?;
    }
    Ok(())
}
