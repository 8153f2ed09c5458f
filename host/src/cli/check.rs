use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;

use super::{
    files::{Schema, load_plugin},
    output::{say, say_json},
};
use crate::{handler::Plugin, model::Subscription, settings::Settings, store::Store};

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

/// `borrow` says that --database was given, as for `semel test`.
pub async fn run(args: Args, settings: &Settings, borrow: bool) -> Result<()> {
    let loaded = load_plugin(&args.plugin, args.group.as_deref(), settings);
    let plugin = match loaded {
        Err(error) if args.json => {
            return say_json(&json!({ "problem": format!("{error:#}") })).and(Err(error));
        }
        loaded => loaded?,
    };
    let checked = check_tables(&plugin, &args.schema, settings, borrow).await;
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
        Some(place) => say(format!("It can run on {place}.")),
        None => say("It loads. To check its tables too, add --database URL or --schema FILE."),
    }
}

/// Gives what the tables were checked against, if there is anything. Changes nothing.
async fn check_tables(
    plugin: &Plugin,
    schema: &[PathBuf],
    settings: &Settings,
    borrow: bool,
) -> Result<Option<String>> {
    if !schema.is_empty() {
        let schema = Schema::read(schema)?;
        schema.scratch(plugin, settings, borrow).await?;
        return Ok(Some(Vec::from_iter(schema.0.into_iter().map(|(file, _)| file)).join(" and ")));
    }
    let is_default = settings.database.expose() == Settings::default().database.expose();
    let store = match Store::existing(settings) {
        Err(_) if is_default && !borrow => return Ok(None),
        store => store?,
    };
    let checked = store.check_tables(&plugin.subscription.tables).await;
    checked.with_context(|| format!("{} cannot run on {}", plugin.file, store.describe()))?;
    Ok(Some(store.describe()))
}
