//! `semel dead`: looking at dead letters, and dealing with them.

mod act;
mod advice;
mod view;

use anyhow::Result;
use jiff::Timestamp;

use super::{groups::require_group, time::parse_time};
use crate::{
    settings::Settings,
    store::{Filter, Store},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List dead letters, oldest first
    List {
        #[command(flatten)]
        selection: Selection,
        /// Show at most this many
        #[arg(long, default_value_t = 100, value_name = "N")]
        limit: usize,
        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
    /// Show a dead letter with its whole reason and its raw record
    #[command(mut_arg("id", |id| id.required(true)))]
    Show {
        #[command(flatten)]
        selection: Selection,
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
pub struct Selection {
    /// An event's id, or a dead letter's number as `list` prints it, such as '#12'
    id: Option<String>,
    #[arg(long)]
    group: Option<String>,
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
    selection: Selection,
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
        Command::List { selection, limit, json } => {
            view::list(store, &selection.filter(store).await?, limit, json).await
        }
        Command::Show { selection, json } => {
            view::show(store, &selection.filter(store).await?, json).await
        }
        Command::Retry(bulk) => {
            act::retry(store, &bulk.selection.filter(store).await?, settings, bulk.json).await
        }
        Command::Discard(bulk) => {
            act::discard(store, &bulk.selection.filter(store).await?, bulk.json).await
        }
    }
}

impl Selection {
    async fn filter(self, store: &Store) -> Result<Filter> {
        let Self { id, group, reason, since, until, waiting } = self;
        let number = id.as_deref().and_then(|id| id.strip_prefix('#')?.parse().ok());
        let event_id = id.filter(|_| number.is_none());
        let event_id =
            event_id.map(|id| uuid::Uuid::try_parse(&id).map_or(id, |uuid| uuid.to_string()));
        let kind = if waiting { "waiting" } else { "dead" };
        let status = Some(kind);
        let filter =
            Filter { status, group, id: number, event_id, reason, since, until, up_to: None };
        if store.failed_events(&filter, 0, 1).await?.is_empty() {
            if let Some(group) = &filter.group {
                require_group(store, group).await?;
            }
            anyhow::ensure!(
                filter.id.is_none() && filter.event_id.is_none(),
                "no {kind} event matches that id. `semel dead list` shows those that there are"
            );
        }
        Ok(filter)
    }
}
