//! `semel dead`. This file turns the flags into a filter for `operate::dead`, and `view.rs` prints
//! the events.

mod view;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::json;

use super::{
    erase::{Key, parse_key},
    output::{outcome_counts, progress, say, say_json},
    time::parse_time,
};
use crate::{
    model::{Outcome, text::one_line},
    operate::dead,
    settings::Settings,
    store::{Filter, Store},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List dead letters, oldest first
    List {
        #[command(flatten)]
        filter: FilterArgs,
        /// Show at most this many
        #[arg(long, default_value_t = 100, value_name = "N")]
        limit: usize,
        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
    /// Show a dead letter with its whole reason and its record
    #[command(mut_arg("id", |id| id.required(true)))]
    Show {
        #[command(flatten)]
        filter: FilterArgs,
        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
    /// Run dead letters again, through the plugins that are in the folder now
    Retry(Bulk),
    /// Drop dead letters for good; a redelivery of one is a duplicate
    Discard(Bulk),
}

#[derive(clap::Args)]
pub struct FilterArgs {
    /// An event's id, or a dead letter's number as `list` prints it, such as '#12'
    id: Option<String>,
    #[arg(long)]
    group: Option<String>,
    /// Only those whose record has this key, as text, or as \x and hex digits
    #[arg(long, value_parser = parse_key, allow_hyphen_values = true)]
    key: Option<Key>,
    /// Only those whose reason holds this text, in any letter case
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Only those that first failed at or after this time: 2026-03-02T09:00Z, a date, or 2h for two hours ago
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Only those that first failed before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
    /// Take waiting events in place of dead ones
    #[arg(long)]
    waiting: bool,
}

#[derive(clap::Args)]
pub struct Bulk {
    #[command(flatten)]
    filter: FilterArgs,
    /// Take all that the other flags select
    #[arg(long, required_unless_present = "id", conflicts_with = "id")]
    all: bool,
    /// Print the counts as one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(command: Command, settings: &Settings) -> Result<()> {
    let store = &Store::open_used(settings).await?;
    match command {
        Command::List { filter, limit, json } => {
            view::list(store, &filter.into_filter(), limit, json).await
        }
        Command::Show { filter, json } => {
            view::show(store, settings, &filter.into_filter(), json).await
        }
        Command::Retry(Bulk { filter, json, .. }) => {
            let retried = dead::retry(store, settings, &filter.into_filter(), progress()).await?;
            let outcomes = &retried.outcomes;
            let counts = outcome_counts(Outcome::NAMES.map(|name| outcomes[name]));
            if json { say_json(outcomes) } else { say(format!("Retried: {counts}.")) }?;
            let (dead, reason) = (outcomes["dead"], retried.last_reason.unwrap_or_default());
            ensure!(dead == 0, "{dead} failed again, the last with: {}", one_line(&reason));
            Ok(())
        }
        Command::Discard(Bulk { filter, json, .. }) => {
            let count = dead::discard(store, &filter.into_filter(), progress()).await?;
            match json {
                true => say_json(&json!({ "discarded": count })),
                false => say(format!("Discarded {count}.")),
            }
        }
    }
}

impl FilterArgs {
    fn into_filter(self) -> Filter {
        let Self { id, group, key, reason, since, until, waiting } = self;
        let number = id.as_deref().and_then(|id| id.strip_prefix('#')?.parse().ok());
        let event_id = id.filter(|_| number.is_none());
        let event_id =
            event_id.map(|id| uuid::Uuid::try_parse(&id).map_or(id, |uuid| uuid.to_string()));
        let status = Some(if waiting { "waiting" } else { "dead" });
        Filter { status, group, id: number, event_id, reason, since, until, up_to: None, key }
    }
}
