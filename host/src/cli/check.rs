//! `semel check`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::{
    files::{load_plugin, read_schema},
    output::{say, say_json},
};
use crate::{handler::Plugin, model::Subscription, operate::tables, settings::Settings};

#[derive(clap::Args)]
pub struct Args {
    /// The component to check
    plugin: PathBuf,
    /// Look for its tables in this SQL file, and not in the database; may be repeated
    #[arg(long, value_name = "FILE")]
    schema: Vec<PathBuf>,
    /// Check it as this group, with its settings
    #[arg(long)]
    group: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// `use_database` says that --database was given, as for `semel test`.
pub async fn run(args: Args, settings: &Settings, use_database: bool) -> Result<()> {
    let plugin = match load_plugin(&args.plugin, args.group.as_deref(), settings) {
        Err(error) if args.json => {
            return say_json(&json!({ "problem": format!("{error:#}") })).and(Err(error));
        }
        loaded => loaded?,
    };
    let checked = match read_schema(&args.schema) {
        Ok(schema) => tables::check(&plugin, &schema, settings, use_database).await,
        Err(error) => Err(error),
    };
    let Plugin { file, version, subscription: Subscription { group, topics, tables }, .. } =
        &plugin;
    if args.json {
        say_json(&json!({
            "plugin": file,
            "version": version,
            "group": group,
            "topics": topics,
            "tables": tables,
            "checked_against": checked.as_ref().ok(),
            "problem": checked.as_ref().err().map(|error| format!("{error:#}")),
        }))?;
        return checked.map(drop);
    }
    say(format!("plugin   {file}\nversion  {version}\ngroup    {group}"))?;
    say(format!("topics   {}\ntables   {}\n", topics.join(", "), tables.join(", ")))?;
    match checked? {
        Some(against) => say(format!("It can run on {against}.")),
        None => say("It loads. To check its tables too, add --database URL or --schema FILE."),
    }
}
