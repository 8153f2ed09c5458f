//! `semel replay`: works out what is to be run, and where an interrupted run goes on.

mod summary;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use tokio::task::block_in_place;

use super::{
    event_file::EventFileArgs,
    files::{load_plugin, plugins_of},
    output::progress_bar,
    range::RangeArgs,
};
use crate::{
    group::StoredGroup,
    handler::Plugin,
    operate::replay::{Effects, Job},
    settings::Settings,
    source::{self, EventFile, Opened, Selection, Source},
    store::{Replay, Store},
};

const FORCE_WARNING: &str = "warning: --force applies events that have been applied before. An old event overwrites \
    what newer ones wrote, unless its write has a condition on a version, and your triggers and cascades run again.";

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    group: String,
    #[command(flatten)]
    selection: RangeArgs,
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
    let (source, selection): (Arc<dyn Source>, _) = match &args.file {
        Some(path) => {
            let file = read_file(path, &args, &plugin)?;
            request += &format!(" --file {:016x}", file.fingerprint());
            (Arc::new(file), Selection::default())
        }
        None => {
            let selection = args.selection.parse(&plugin)?;
            (source::from_settings(settings)?, selection)
        }
    };
    let Opened { mut reader, mut ranges, warnings } =
        block_in_place(|| source.open(group, &selection))?;
    warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    let interrupted =
        store.unfinished_replay(group, &request).await?.filter(|_| !args.dry_run && !args.restart);
    let resumes = interrupted.is_some();
    if let Some(run) = interrupted {
        (replay.id, replay.tally, ranges) = run;
        reader.resume(replay.tally.records() as usize, &ranges);
        eprintln!(
            "Run {} was interrupted after {} records, and goes on.",
            replay.id,
            replay.tally.records()
        );
    }
    if !replay.force {
        let stored = StoredGroup::new(group, store, settings);
        block_in_place(|| source.refuse_if_pruned(&stored, &ranges))?;
    }
    if !resumes && !args.dry_run {
        store.start_replay(&replay.id, group, &request, &ranges).await?;
    }

    let total = reader.remaining();
    let progress = progress_bar(total);
    let mut job = Job {
        settings,
        store,
        plugin,
        reader,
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

fn read_file(path: &Path, args: &Args, plugin: &Plugin) -> Result<EventFile> {
    let topics = &plugin.subscription.topics;
    let (topic, key) = (args.selection.topic.clone(), args.key.clone());
    let only_topic = topics.first().filter(|_| topics.len() == 1).map(String::as_str);
    let mut file = EventFileArgs { path: path.into(), topic, key }.read(only_topic)?;
    if let Some((record, at)) =
        file.find(|record| !topics.iter().any(|topic| **topic == *record.position.topic))
    {
        bail!(
            "{at} is for `{}`, but the group reads: {}",
            record.position.topic,
            topics.join(", ")
        );
    }
    // An event that states no time then happened now, as it would have if it had been sent.
    file.set_timestamp(jiff::Timestamp::now().as_microsecond());
    Ok(file)
}
