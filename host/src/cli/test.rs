//! `semel test`.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::{Map, Value, json};

use super::{
    files::{EventFileArgs, foreign_topic, load_plugin, read_schema, read_text},
    output::{outcome_counts, removal, say, say_json, say_tables, table, tables_json},
};
use crate::{
    model::{Duplicate, Outcome, text::one_line, topic::is_pattern},
    operate::trial::{Check, EventResult, Expectation, RunResult, Trial},
    settings::{BadSettings, Settings},
};

#[derive(clap::Args)]
pub struct Args {
    /// The component to run, or the name of a group that is a mirror
    plugin: PathBuf,
    #[command(flatten)]
    events: EventFileArgs,
    /// SQL that creates the plugin's tables; may be repeated. It runs on SQLite or, with
    /// --database, in a throwaway schema. Only a mirror with `evolve` needs none
    #[arg(long, value_name = "FILE")]
    schema: Vec<PathBuf>,
    /// Fail unless the rows are those in this file, which has the form that --json prints
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,
    /// Also try N other orders of the events, and fail if the rows differ [default: 10]
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true,
          default_missing_value = "10", value_parser = clap::value_parser!(u16).range(1..=10_000))]
    shuffle: Option<u16>,
    /// Chooses the orders of --shuffle
    #[arg(long, default_value_t = 0, requires = "shuffle")]
    seed: u64,
    /// Run as this group, with its settings
    #[arg(long)]
    group: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Runs the test. `use_database` says that --database was given, as a database in the settings is
/// not for tests.
pub async fn run(args: Args, settings: &Settings, use_database: bool) -> Result<()> {
    let schema = read_schema(&args.schema)?;
    let read = |path: PathBuf| Expectation::parse(path.display().to_string(), &read_text(&path)?);
    let expectation = args.expect.map(read).transpose()?;
    let plugin = Arc::new(load_plugin(&args.plugin, args.group.as_deref(), settings)?);
    if args.schema.is_empty() && !plugin.settings.evolve {
        let problem =
            anyhow!("the test has no tables. Name the SQL that creates them with --schema");
        return Err(BadSettings(problem).into());
    }
    let topics = &plugin.subscription.topics;
    let file =
        args.events.read(topics.iter().map(String::as_str).find(|topic| !is_pattern(topic)))?;
    if let Some((topic, at)) = foreign_topic(&file, topics) {
        let (plugin, topics) = (&plugin.file, topics.join(", "));
        bail!("{at} is for the topic {topic:?}, but {plugin} reads {topics}. Correct the topic");
    }

    let trial = Trial { plugin, schema, settings, use_database, file };
    let (result, checks) = trial.check(expectation, args.shuffle, args.seed).await?;
    if args.json { say_json(&as_json(&result, &checks)) } else { print(&result, &checks) }?;
    let failed = checks.iter().filter(|check| !check.differences.is_empty());
    let failed: Vec<&str> = failed.map(|check| check.failed.as_str()).collect();
    ensure!(failed.is_empty(), "{}", failed.join("; and "));
    Ok(())
}

fn as_json(result: &RunResult, checks: &[Check]) -> Value {
    let events = result.events.iter().map(|event| {
        json!({
            "line": event.line,
            "event_id": event.id,
            "outcome": event.outcome.name(),
            "waited": event.waited,
            "reason": event.outcome.failure().map(|failure| &failure.reason),
            "removals": Value::from_iter(event.removals.iter().map(|row| {
                json!({"table": row.table, "key": row.key, "after_seconds": row.removed_after_seconds})
            })),
        })
    });
    let differences = checks.iter().map(|check| (check.name, &check.differences));
    json!({
        "outcomes": Map::from_iter(Outcome::NAMES.map(|name| (name.into(), result.count(name).into()))),
        "tables": tables_json(&result.tables),
        "events": Value::from_iter(events),
        "differences": BTreeMap::from_iter(differences),
    })
}

fn print(result: &RunResult, checks: &[Check]) -> Result<()> {
    let events = result.events.iter().map(|event| {
        let (id, outcome) = (event.id.clone().unwrap_or_default(), event.outcome.name().into());
        vec![event.line.to_string(), id, outcome, note(event).into()]
    });
    say(table(&["line", "event", "outcome", ""], events))?;
    for event in &result.events {
        let Some(failure) = event.outcome.failure() else { continue };
        let reason: Vec<_> = failure.reason.lines().map(one_line).collect();
        say(format!("\nLine {} is {}: {}", event.line, event.outcome.name(), reason.join("\n  ")))?;
    }
    let removals = result.events.iter().flat_map(|event| {
        event.removals.iter().map(|row| {
            let when = removal(row.removed_after_seconds.unwrap_or_default());
            vec![event.line.to_string(), row.table.clone(), row.key.clone(), when]
        })
    });
    if removals.clone().next().is_some() {
        say(format!("\n{}", table(&["line", "table", "row", ""], removals)))?;
    }
    say_tables(&result.tables)?;
    say(format!("\n{}.", outcome_counts(Outcome::NAMES.map(|name| result.count(name)))))?;
    for check in checks {
        if check.differences.is_empty() {
            say(&check.passed)?;
        } else {
            say(format!("\nThe {} check failed:", check.name))?;
            check.differences.iter().try_for_each(|line| say(format!("  {}", one_line(line))))?;
        }
    }
    Ok(())
}

fn note(event: &EventResult) -> &'static str {
    match event.outcome {
        Outcome::Duplicate(Duplicate { conflicts: true, .. }) => {
            "the id was used before, with another payload"
        }
        Outcome::Waiting(_) => "",
        _ if event.waited => "after waiting",
        _ => "",
    }
}
