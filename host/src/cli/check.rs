//! `semel check`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::{
    files::{load_plugin, read_schema},
    output::{say, say_json},
};
use crate::{
    handler::{FreshState, Plugin},
    model::Subscription,
    operate::tables,
    settings::{Isolation, Settings},
};

#[derive(clap::Args)]
pub struct Args {
    /// The component to check, or the name of a group that is a mirror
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
    let (path, how, why) = match plugin.fresh_state() {
        FreshState::Restored => ("restore", "by restoring a snapshot from after start-up", None),
        FreshState::Restarted(why) => {
            ("restart", "by restoring a snapshot and repeating start-up", Some(why))
        }
        FreshState::NewInstance(why) => ("new-instance", "in a new instance", Some(why)),
        FreshState::BuiltIn => ("built-in", "in semel's own code", None),
    };
    if args.json {
        say_json(&json!({
            "plugin": file,
            "version": version,
            "group": group,
            "topics": topics,
            "tables": tables,
            "path": path,
            "path_reason": why,
            "checked_against": checked.as_ref().ok(),
            "problem": checked.as_ref().err().map(|error| format!("{error:#}")),
        }))?;
        return checked.map(drop);
    }
    say(format!("plugin   {file}\nversion  {version}\ngroup    {group}"))?;
    let shown = plugin.settings.mirror.clone().unwrap_or_else(|| tables.join(", "));
    say(format!("topics   {}\ntables   {shown}", topics.join(", ")))?;
    let each = match plugin.settings.isolation {
        Isolation::Event => "event",
        Isolation::Batch => "batch",
    };
    let because = why.map(|why| format!(", because {why}")).unwrap_or_default();
    say(format!("path     {path}: each {each} starts {how}{because}\n"))?;
    match checked? {
        Some(against) => say(format!("It can run on {against}.")),
        None => say("It loads. To check its tables too, add --database URL or --schema FILE."),
    }
}
