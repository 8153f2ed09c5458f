//! `semel replay`. This file turns the flags into a call of `operate::replay`, and `summary.rs`
//! prints the result.

mod summary;

use std::{path::PathBuf, sync::Arc};

use anyhow::{Result, ensure};

use super::{files::load_plugin, input::InputArgs, output::progress};
use crate::{
    model::Outcome,
    operate::{
        groups::plugin_of,
        replay::{Input, Options, Replayer},
    },
    settings::Settings,
    store::Store,
};

const FORCE_WARNING: &str = "warning: --force applies events that have been applied before. An old event overwrites \
    what newer ones wrote, unless its write has a condition on a version, and your triggers and cascades run again.";

const SKIPPED_ADVICE: &str = "Skipped events wrote nothing, as their rows already have their versions. To correct \
    what they wrote, or to fill a new column, use `semel repair`.";

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    group: String,
    #[command(flatten)]
    input: InputArgs,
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
        None => plugin_of(group, settings)?,
    };
    let force = args.force || args.plugin.is_some();
    let options = Options { force, dry_run: args.dry_run, restart: args.restart, rate: args.rate };
    let replayer = Replayer::new(store, settings, &plugin, options).await?;
    if args.force && !args.dry_run && !plugin.is_mirror() {
        eprintln!("{FORCE_WARNING}");
    }

    // This text is stored, and is how the same command finds its interrupted run.
    let mut request = args.input.range.describe() + if force { " --force" } else { "" };
    let input = args.input.read(&plugin)?;
    if let Input::File(file) = &input {
        request += &format!(" --file {:016x}", file.fingerprint());
    }
    let notify = |line| eprintln!("{line}");
    let (replay, effects) = replayer.run(input, &request, notify, progress()).await?;
    summary::print(&replay, &effects, args.json)?;
    if args.force && !plugin.is_mirror() && replay.tally.outcomes[Outcome::Skipped.index()] > 0 {
        eprintln!("{SKIPPED_ADVICE}");
    }
    let failed = replay.tally.failed_again;
    ensure!(
        args.dry_run || failed == 0 || !plugin.is_mirror(),
        "{failed} records that the group had passed have failed, so their rows may be out of date. They are no dead letters. Fix the cause, and replay again"
    );
    ensure!(
        args.dry_run || failed == 0,
        "{failed} processed events failed when run again, or still came too early. They stay processed, and are no dead letters"
    );
    Ok(())
}
