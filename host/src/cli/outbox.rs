use anyhow::{Result, ensure};
use serde_json::json;

use super::output::{say, say_json, table};
use crate::{
    settings::Settings,
    store::{FailedRow, Store},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create the outbox table and its indexes, if there is none
    Create {
        /// Print the SQL and run nothing
        #[arg(long)]
        print: bool,
    },
    /// List the FAILED rows and their reasons, oldest first
    Failed {
        #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=100_000))]
        limit: u32,
        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
    /// Have the relay send FAILED rows again
    Retry(Choice),
    /// Delete FAILED rows, so that the later rows of their aggregates go out
    Discard(Choice),
}

#[derive(clap::Args)]
pub struct Choice {
    /// The rows' ids, as `semel outbox failed` shows them
    #[arg(value_name = "ID", required_unless_present = "all", conflicts_with = "all")]
    ids: Vec<i64>,
    /// Every FAILED row
    #[arg(long)]
    all: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(command: Command, settings: &Settings) -> Result<()> {
    if let Command::Create { print: true } = command {
        return say(Store::unopened(settings)?.outbox_schema(&settings.outbox));
    }
    let store = Store::open(settings).await?;
    let outbox = store.outbox(&settings.outbox);
    match command {
        Command::Create { .. } => create(&store, settings).await,
        Command::Failed { limit, json } => list(&outbox.await?.failed(limit as usize).await?, json),
        Command::Retry(rows) => rows.report("retried", &outbox.await?.retry(rows.ids()).await?),
        Command::Discard(rows) => {
            rows.report("discarded", &outbox.await?.discard(rows.ids()).await?)
        }
    }
}

async fn create(store: &Store, settings: &Settings) -> Result<()> {
    let name = &settings.outbox.table;
    if store.create_outbox(&settings.outbox).await? {
        return say(format!("Created `{name}` in {}.", store.describe()));
    }
    say(format!("`{name}` is there already, and the relay can publish it."))?;
    match store.outbox(&settings.outbox).await?.missing_indexes().await? {
        Some(statements) => {
            say(format!("To keep polls from reading all of it, run:\n{statements}"))
        }
        None => Ok(()),
    }
}

fn list(rows: &[FailedRow], json: bool) -> Result<()> {
    if json {
        return say_json(&rows);
    }
    if rows.is_empty() {
        return say("No row is FAILED.");
    }
    let cells = |row: &FailedRow| {
        let about = [&row.event_id, &row.aggregate_type, &row.aggregate_id];
        let reason = row.reason.as_deref().unwrap_or("unknown: semel did not fail it");
        let about = about.map(|cell| cell.clone().unwrap_or_default());
        [row.id.to_string()].into_iter().chain(about).chain([reason.into()]).collect()
    };
    say(table(&["id", "event", "type", "aggregate", "reason"], rows.iter().map(cells)))
}

impl Choice {
    fn ids(&self) -> Option<&[i64]> {
        (!self.all).then_some(&self.ids)
    }

    fn report(&self, done: &str, found: &[i64]) -> Result<()> {
        if self.json {
            say_json(&json!({ done: found.len() }))?;
        } else {
            say(format!("{} {done}.", found.len()))?;
        }
        let missed: Vec<_> = self.ids.iter().filter(|id| !found.contains(id)).collect();
        ensure!(
            missed.is_empty(),
            "no FAILED row has an id in {missed:?}. See `semel outbox failed`"
        );
        Ok(())
    }
}
