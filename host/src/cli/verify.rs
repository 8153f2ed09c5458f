//! Checks that every record of a range has an outcome. It runs no handler and writes nothing.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Serialize;
use tokio::task::block_in_place;

use super::{
    files::plugins_of,
    output::{progress_bar, say, say_json, table},
    range::RangeArgs,
};
use crate::{
    decode::claim_without_id,
    group::StoredGroup,
    model::{Cursor, Partition, Position},
    settings::Settings,
    source::{self, Opened},
    store::Store,
};

const RECORDS_AT_ONCE: usize = 5_000;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    group: String,
    #[command(flatten)]
    selection: RangeArgs,
    /// List at most this many of the events that have no outcome
    #[arg(long, default_value_t = 100, value_name = "N")]
    limit: usize,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Findings {
    records: usize,
    /// Records by what became of their events. `pruned` counts those that can no longer be checked.
    outcomes: BTreeMap<String, usize>,
    without_outcome: usize,
    missing: Vec<Missing>,
}

#[derive(Serialize)]
struct Missing {
    event_id: Option<String>,
    topic: String,
    partition: i32,
    #[serde(rename = "offset")]
    cursor: Cursor,
    /// The group has read past it, so it will not come by itself.
    passed: bool,
}

pub async fn run(args: Args, settings: &Settings) -> Result<()> {
    let (group, store) = (&args.group, Store::open_used(settings).await?);
    let plugin = plugins_of(std::slice::from_ref(group), settings)?[group].clone();
    let (selection, source) = (args.selection.parse(&plugin)?, source::from_settings(settings)?);
    let Opened { mut reader, ranges, warnings } =
        block_in_place(|| source.open(group, &selection))?;
    warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    let stored = StoredGroup::new(group, &store, settings);
    let is_unguarded = block_in_place(|| source.unguarded(&stored, &ranges))?;
    let (total, mut findings) = (reader.remaining(), Findings::default());
    let progress = progress_bar(total);
    while let records @ [_, ..] = &block_in_place(|| reader.next(RECORDS_AT_ONCE))?[..] {
        let ids: Vec<_> = records.iter().map(|record| stored.event_id(record)).collect();
        let claims = ids
            .iter()
            .zip(records)
            .map(|(id, record)| id.clone().unwrap_or_else(|| claim_without_id(record)));
        // Checkpoints first: a record that they have passed has its outcome by the time of the lookup.
        let checkpoints = store.checkpoints(group).await?;
        let outcomes = store.outcomes_of(group, &claims.collect::<Vec<_>>()).await?;
        for ((record, event_id), outcome) in records.iter().zip(ids).zip(outcomes) {
            let Position { ref topic, partition, cursor } = record.position;
            let checkpoint = checkpoints.get(&Partition::of(&record.position));
            let was_pruned = is_unguarded(record);
            if let Some(outcome) = outcome.or_else(|| was_pruned.then(|| "pruned".into())) {
                *findings.outcomes.entry(outcome).or_default() += 1;
                continue;
            }
            findings.without_outcome += 1;
            if findings.missing.len() < args.limit {
                let passed = checkpoint.is_some_and(|checkpoint| cursor < checkpoint.next);
                findings.missing.push(Missing {
                    event_id,
                    topic: topic.to_string(),
                    partition,
                    cursor,
                    passed,
                });
            }
        }
        findings.records += records.len();
        progress.set_position(total - reader.remaining());
    }
    drop(progress);

    if args.json { say_json(&findings) } else { print(&findings) }?;
    ensure!(
        findings.without_outcome == 0,
        "{} records have no outcome. `semel replay --group {group}{}` gives them one",
        findings.without_outcome,
        args.selection.describe()
    );
    Ok(())
}

fn print(findings: &Findings) -> Result<()> {
    let row = |missing: &Missing| {
        vec![
            missing.event_id.clone().unwrap_or_else(|| "(no id)".into()),
            format!("{}/{}/{}", missing.topic, missing.partition, missing.cursor),
            if missing.passed { "has passed it" } else { "has not reached it yet" }.into(),
        ]
    };
    if !findings.missing.is_empty() {
        say(table(
            &["without outcome", "position", "the group"],
            findings.missing.iter().map(row),
        ))?;
    }
    let counts = findings.outcomes.iter().map(|(outcome, count)| format!("{count} {outcome}, "));
    say(format!(
        "{} records: {}{} without outcome.",
        findings.records,
        counts.collect::<String>(),
        findings.without_outcome
    ))
}
