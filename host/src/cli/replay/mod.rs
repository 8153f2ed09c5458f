//! `semel replay`: works out what is to be run, and where an interrupted run goes on.

mod summary;

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use tokio::task::block_in_place;

use super::{
    event_file::{EventFile, at},
    files::{load_plugin, plugins_of},
    output::progress_bar,
    range::Selection,
};
use crate::{
    handler::Plugin,
    model::Record,
    operate::replay::{Effects, Job, Source},
    settings::Settings,
    source::kafka::unguarded::refuse_if_pruned,
    store::{Item, Replay, Store},
};

const FORCE_WARNING: &str = "warning: --force applies events that have been applied before. An old event overwrites \
    what newer ones wrote, unless its write has a condition on a version, and your triggers and cascades run again.";

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    group: String,
    #[command(flatten)]
    selection: Selection,
    /// Take the events from this JSON Lines file, and not from Kafka
    #[arg(long, value_name = "EVENTS", conflicts_with_all = ["from", "to", "partition"])]
    file: Option<PathBuf>,
    /// Take each record's key from this field of the file's events
    #[arg(long, value_name = "FIELD", requires = "file")]
    key: Option<String>,
    /// The most events a second
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Say what would change, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// With --dry-run: try this version on the events, also on those that have been processed
    #[arg(long, value_name = "FILE", requires = "dry_run")]
    plugin: Option<PathBuf>,
    /// Run events again that have been processed, or whose guard rows were pruned
    #[arg(long)]
    force: bool,
    /// Start afresh, even if the same replay was interrupted
    #[arg(long)]
    restart: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, settings: &Settings) -> Result<()> {
    let (group, store) = (&args.group, &Store::open(settings).await?);
    let plugin = match &args.plugin {
        Some(file) => Arc::new(load_plugin(file, Some(group), settings)?),
        None => plugins_of(std::slice::from_ref(group), settings)?[group].clone(),
    };
    store.check_tables(&plugin.subscription.tables).await?;
    let mut replay = Replay::new(args.force || args.plugin.is_some(), args.dry_run);
    if args.force && !args.dry_run {
        eprintln!("{FORCE_WARNING}");
    }

    let mut request = args.selection.describe() + if replay.force { " --force" } else { "" };
    let (mut source, mut ranges) = match &args.file {
        Some(path) => {
            let records = read_file(path, &args, &plugin)?;
            request += &format!(" --file {:016x}", fingerprint(&records));
            (Source::File(records.into_iter()), Vec::new())
        }
        None => {
            let (reader, ranges) = block_in_place(|| args.selection.open(&plugin, settings))?;
            (Source::Kafka(Box::new(reader)), ranges)
        }
    };
    let interrupted =
        store.unfinished_replay(group, &request).await?.filter(|_| !args.dry_run && !args.restart);
    let resumes = interrupted.is_some();
    if let Some(run) = interrupted {
        (replay.id, replay.tally, ranges) = run;
        eprintln!(
            "Run {} was interrupted after {} records, and goes on.",
            replay.id,
            replay.tally.records()
        );
    }
    if !replay.force {
        refuse_if_pruned(store, settings, group, args.file.is_none().then_some(&ranges)).await?;
    }
    if !resumes && !args.dry_run {
        store.start_replay(&replay.id, group, &request, &ranges).await?;
    }
    match &mut source {
        Source::Kafka(reader) => reader.read(&ranges),
        Source::File(records) => records.take(replay.tally.records() as usize).for_each(drop),
    }

    let total = source.remaining();
    let progress = progress_bar(total);
    let mut job = Job {
        settings,
        store,
        plugin,
        source,
        replay,
        rate: args.rate,
        effects: Effects::default(),
    };
    let result = job.run(|remaining| progress.set_position(total - remaining)).await;
    drop(progress);
    if args.dry_run {
        result?;
    } else {
        result.with_context(|| {
            format!("run {} is interrupted, and the same command makes it go on", job.replay.id)
        })?;
        store.finish_replay(&job.replay).await?;
    }
    summary::print(&job.replay, &job.effects, args.json)?;
    let failed = job.replay.tally.failed_again;
    ensure!(
        args.dry_run || failed == 0,
        "{failed} processed events failed when run again, or still came too early. They stay processed, and are no dead letters"
    );
    Ok(())
}

fn read_file(path: &std::path::Path, args: &Args, plugin: &Plugin) -> Result<Vec<Record>> {
    let topics = &plugin.subscription.topics;
    let file =
        EventFile { path: path.into(), topic: args.selection.topic.clone(), key: args.key.clone() };
    let lines = file.read(topics.first().filter(|_| topics.len() == 1).map(String::as_str))?;
    if let Some(line) =
        lines.iter().find(|line| !topics.iter().any(|topic| **topic == *line.record.position.topic))
    {
        bail!(
            "{} is for `{}`, but the group reads: {}",
            at(line.number, path),
            line.record.position.topic,
            topics.join(", ")
        );
    }
    // An event that states no time then happened now, as it would have if it had been sent.
    let timestamp = jiff::Timestamp::now().as_microsecond();
    Ok(lines.into_iter().map(|line| Record { timestamp, ..line.record }).collect())
}

/// Tells a file from one that has been edited since, whose lines a checkpoint would miscount.
fn fingerprint(records: &[Record]) -> i64 {
    let parts = records.iter().flat_map(|record| {
        let headers = record.headers.iter().map(|header| header.value);
        [record.key.as_deref(), record.value.as_deref()].into_iter().chain(headers)
    });
    parts.fold(0, |hash: i64, part| {
        hash.rotate_left(1).wrapping_add(Item::hash(part.unwrap_or_default()))
    })
}
