//! `semel verify`.

use anyhow::{Result, ensure};

use super::{
    output::{progress, say, say_json, table},
    range::RangeArgs,
};
use crate::{
    operate::{
        groups::plugin_of,
        verify::{Findings, Missing, verify},
    },
    settings::Settings,
    store::Store,
};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    group: String,
    #[command(flatten)]
    range: RangeArgs,
    /// List at most this many of the events that have no outcome
    #[arg(long, default_value_t = 100, value_name = "N")]
    limit: usize,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, settings: &Settings) -> Result<()> {
    let (group, store) = (&args.group, &Store::open_used(settings).await?);
    let selection = args.range.parse(&*plugin_of(group, settings)?)?;
    let warn = |warning| eprintln!("warning: {warning}");
    let findings = verify(store, settings, group, &selection, args.limit, warn, progress()).await?;
    if args.json { say_json(&findings) } else { print(&findings) }?;
    ensure!(
        findings.without_outcome == 0,
        "{} records have no outcome. `semel replay --group {group}{}` gives them one",
        findings.without_outcome,
        args.range.describe()
    );
    Ok(())
}

fn print(findings: &Findings) -> Result<()> {
    let Findings { records, outcomes, without_outcome, missing } = findings;
    let row = |missing: &Missing| {
        vec![
            missing.event_id.clone().unwrap_or_else(|| "(no id)".into()),
            format!("{}/{}/{}", missing.topic, missing.partition, missing.cursor),
            if missing.passed { "has passed it" } else { "has not reached it yet" }.into(),
        ]
    };
    if !missing.is_empty() {
        say(table(&["without outcome", "position", "the group"], missing.iter().map(row)))?;
    }
    let counts: String = outcomes.iter().map(|(name, count)| format!("{count} {name}, ")).collect();
    say(format!("{records} records: {counts}{without_outcome} without outcome."))
}
