//! `semel outbox`.

use anyhow::{Result, ensure};
use serde_json::json;

use super::output::{say, say_json, table};
use crate::{
    operate::outbox::{self, Ids},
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
        return say(outbox::schema(settings)?);
    }
    let (store, table) = (&Store::open(settings).await?, &settings.outbox);
    match command {
        Command::Create { .. } => {
            let name = &table.table;
            if outbox::create(store, table).await? {
                return say(format!("Created `{name}` in {}.", store.describe()));
            }
            say(format!("`{name}` is there already, and the relay can publish it."))?;
            let Some(sql) = outbox::missing_indexes(store, table).await? else { return Ok(()) };
            say(format!("To keep polls from reading all of it, run:\n{sql}"))
        }
        Command::Failed { limit, json } => {
            list(&outbox::failed(store, table, limit as usize).await?, json)
        }
        Command::Retry(it) => it.report("retried", &outbox::retry(store, table, it.ids()).await?),
        Command::Discard(it) => {
            it.report("discarded", &outbox::discard(store, table, it.ids()).await?)
        }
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
    fn ids(&self) -> Ids<'_> {
        (!self.all).then_some(&self.ids)
    }

    /// Prints how many rows were `found`, and fails if an id that was given is not among them.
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
