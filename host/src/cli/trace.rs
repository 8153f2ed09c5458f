//! `semel trace`.

use anyhow::Result;

use super::output::{fields, say, say_json};
use crate::{
    decode::IdSearch,
    model::text::one_line,
    operate::trace::{MOST_PER_GROUP, Trace, Traced},
    settings::{BadSettings, Settings},
    store::{OutboxEntry, Store},
};

#[derive(clap::Args)]
pub struct Args {
    /// The id as its producer sent it, or as semel shows it
    #[arg(allow_negative_numbers = true)]
    event_id: String,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, settings: &Settings) -> Result<()> {
    let search = IdSearch::new(&args.event_id).map_err(BadSettings)?;
    let store = Store::open_used(settings).await?;
    let trace = Trace::read(&store, &settings.outbox, search).await?;
    if args.json { say_json(&trace) } else { print(&trace) }
}

fn print(trace: &Trace) -> Result<()> {
    trace.events.iter().try_for_each(print_event)?;
    trace.outbox.iter().flatten().try_for_each(print_outbox_row)?;
    if trace.more {
        say(format!(
            "Only {MOST_PER_GROUP} matches are shown for a group. Give an id with all its parts."
        ))?;
    }
    if trace.events.is_empty() {
        say(format!(
            "No group has an outcome for {}. It may be on its way: `semel status` shows the lag.",
            one_line(&trace.id)
        ))?;
    }
    for absence in &trace.absent {
        let group = one_line(&absence.group);
        if let Some(note) = &absence.note {
            say(format!("{group} has no record of it, but {}.", one_line(note)))?;
        } else if absence.pruned {
            say(format!("{group} has no record of it, but its old guard rows have been pruned."))?;
        } else if !trace.events.is_empty() {
            say(format!("{group} has no record of it."))?;
        }
    }
    match (&trace.outbox, &trace.outbox_error) {
        (_, Some(error)) => say(format!("The outbox cannot be read: {}", one_line(error))),
        (Some(rows), _) if rows.is_empty() => say("The outbox has no row for it."),
        _ => Ok(()),
    }
}

fn print_event(Traced { event, conflict }: &Traced) -> Result<()> {
    let mut lines = vec![("event", event.event_id.clone())];
    lines.extend(conflict.then(|| ("conflict", "it reuses the id with another payload".into())));
    lines.extend(
        event.without_writes.then(|| ("writes", "none: the handler recorded no write".into())),
    );
    if event.outcome == "processed" {
        lines.push(("outcome", "applied or skipped. The guard in Redis keeps no more".into()));
    }
    let has_failed = !matches!(&*event.outcome, "applied" | "skipped" | "processed");
    lines.push((if has_failed { "failed" } else { "when" }, format!("{:.3}", event.at)));
    let from = [event.source.as_deref(), event.position.as_deref()].into_iter().flatten();
    lines.push(("from", from.collect::<Vec<_>>().join(" ")));
    if let Some(replay) = &event.replay {
        let started = replay.started_at.map(|at| format!(", started {at:.0}")).unwrap_or_default();
        lines.push(match replay.forced {
            true => ("run again", format!("by the forced replay {}{started}", replay.id)),
            false => ("replay", format!("{}{started}", replay.id)),
        });
    }
    lines.extend(event.plugin_version.clone().map(|version| ("version", version)));
    if let Some(repair) = &event.repair {
        lines.push((
            "repaired",
            format!("{:.3}, with version {}", repair.at, repair.plugin_version),
        ));
    }
    lines.extend(event.erased.then(|| ("erased", "`semel erase` has removed its key".into())));
    if let Some(failure) = &event.failure {
        let since = format!("{} since {:.0}", failure.attempts, failure.first_failed_at);
        lines.push(("attempts", since));
        lines.extend(failure.retry_at.map(|at| ("next try", format!("{at:.0}"))));
        lines.push(("cause", failure.cause.clone()));
        lines.extend(failure.reason.lines().map(|line| ("reason", line.to_owned())));
        let flag = if event.outcome == "waiting" { " --waiting" } else { "" };
        lines.push(("see", format!("semel dead show '#{}'{flag}", failure.number)));
    }
    say(format!("{}: {}\n{}", one_line(&event.group), event.outcome, fields(&lines)))
}

fn print_outbox_row(row: &OutboxEntry) -> Result<()> {
    let lines = [
        ("event", Some(row.event_id.clone())),
        ("aggregate", row.aggregate_type.clone()),
        ("type", row.event_type.clone()),
        ("created", row.created_at.map(|at| format!("{at:.3}"))),
        ("published", row.published_at.map(|at| format!("{at:.3}"))),
        ("reason", row.reason.clone()),
    ];
    let lines = lines.map(|(name, value)| (name, value.unwrap_or_default()));
    let status = row.status.as_deref().unwrap_or("no status");
    let title = format!("Outbox {}, row {}: {status}", row.table, row.id);
    say(format!("{}\n{}", one_line(&title), fields(&lines)))
}
