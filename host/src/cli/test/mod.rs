//! Runs a file of events through the real pipeline, into tables that are thrown away.

mod compare;
mod shuffle;
mod trial;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::{Result, ensure};
use serde_json::{Map, Value, json};

use super::{
    event_file::{EventFile, at},
    files::{Schema, load_plugin},
    output::{rows_table, say, say_json, table},
};
use crate::{
    model::{Outcome, text::one_line},
    settings::Settings,
};
use compare::Expectation;
use trial::{Bench, Trial};

#[derive(clap::Args)]
pub struct Args {
    /// The component to run
    plugin: PathBuf,
    #[command(flatten)]
    events: EventFile,
    /// SQL that creates the plugin's tables; may be repeated. It runs on SQLite or, with
    /// --database, in a throwaway schema
    #[arg(long, value_name = "FILE", required = true)]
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

/// One question that the test asked. It passes if there are no differences.
struct Check {
    name: &'static str,
    passed: String,
    failed: String,
    differences: Vec<String>,
}

/// `borrow` says that --database was given. A database in the settings is not for tests.
pub async fn run(args: Args, settings: &Settings, borrow: bool) -> Result<()> {
    let schema = Schema::read(&args.schema)?;
    let expectation = args.expect.as_deref().map(Expectation::read).transpose()?;
    let plugin = Arc::new(load_plugin(&args.plugin, args.group.as_deref(), settings)?);
    let topics = &plugin.subscription.topics;
    let lines = args.events.read(topics.first().map(String::as_str))?;
    for line in &lines {
        let topic = &line.record.position.topic;
        ensure!(
            topics.iter().any(|read| **read == **topic),
            "{} is for the topic {topic:?}, but {} reads {}. Correct the topic",
            at(line.number, &args.events.path),
            plugin.file,
            topics.join(", ")
        );
    }

    let bench = Bench::new(plugin, schema, settings, borrow, lines);
    let mut trial = bench.run_with_repeats().await?;
    let mut checks = vec![Check {
        name: "repeat",
        passed: "Applying each event again, without the guard, changed no row.".into(),
        failed: "applying an event again changed a row. A handler must keep no state between \
                 events, and no trigger may change the row each time"
            .into(),
        differences: std::mem::take(&mut trial.changed_by_repeats),
    }];
    if let Some(expectation) = expectation {
        checks.push(expectation.check(&trial)?);
    }
    if let Some(orders) = args.shuffle {
        checks.push(shuffle::check(&bench, &trial, orders, args.seed).await?);
    }

    if args.json { say_json(&as_json(&trial, &checks)) } else { print(&trial, &checks) }?;
    let failed = checks.iter().filter(|check| !check.differences.is_empty());
    let failed: Vec<&str> = failed.map(|check| check.failed.as_str()).collect();
    ensure!(failed.is_empty(), "{}", failed.join("; and "));
    Ok(())
}

fn as_json(trial: &Trial, checks: &[Check]) -> Value {
    let events = trial.events.iter().map(|event| {
        json!({
            "line": event.line,
            "event_id": event.id,
            "outcome": event.outcome.name(),
            "waited": event.waited,
            "reason": event.outcome.failure().map(|failure| &failure.reason),
        })
    });
    let tables = trial.tables.iter().map(|rows| (rows.table.clone(), json!(rows)));
    let differences = checks.iter().map(|check| (check.name, &check.differences));
    json!({
        "outcomes": Map::from_iter(Outcome::NAMES.map(|name| (name.into(), trial.count(name).into()))),
        "tables": Map::from_iter(tables),
        "events": Value::from_iter(events),
        "differences": BTreeMap::from_iter(differences),
    })
}

fn print(trial: &Trial, checks: &[Check]) -> Result<()> {
    let events = trial.events.iter().map(|event| {
        let (id, outcome) = (event.id.clone().unwrap_or_default(), event.outcome.name().into());
        vec![event.line.to_string(), id, outcome, event.note().into()]
    });
    say(table(&["line", "event", "outcome", ""], events))?;
    for event in &trial.events {
        let Some(failure) = event.outcome.failure() else { continue };
        let reason: Vec<_> = failure.reason.lines().map(one_line).collect();
        say(format!("\nLine {} is {}: {}", event.line, event.outcome.name(), reason.join("\n  ")))?;
    }
    for rows in &trial.tables {
        say(format!("\n{}\n{}", one_line(&rows.table), rows_table(rows, &rows.rows)))?;
    }
    let counts = Outcome::NAMES.map(|name| format!("{} {name}", trial.count(name)));
    say(format!("\n{}.", counts.join(", ")))?;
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
