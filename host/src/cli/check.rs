//! `semel check`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    files::{load_as_each_group, load_plugin, read_schema},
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
    /// Check it only as this group [default: every group that it runs as]
    #[arg(long)]
    group: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Checks the plugin. `use_database` says that --database was given, as for `semel test`.
pub async fn run(args: Args, settings: &Settings, use_database: bool) -> Result<()> {
    let plugins = match &args.group {
        Some(group) => vec![load_plugin(&args.plugin, Some(group), settings)],
        None => load_as_each_group(&args.plugin, settings).unwrap_or_else(|error| vec![Err(error)]),
    };
    let (mut answers, mut problems) = (Vec::new(), Vec::new());
    for plugin in plugins {
        let (mut answer, checked) = match plugin {
            Ok(plugin) => {
                let checked = match read_schema(&args.schema) {
                    Ok(schema) => tables::check(&plugin, &schema, settings, use_database).await,
                    Err(error) => Err(error),
                };
                if !args.json {
                    print(&plugin, checked.as_ref().ok(), answers.is_empty())?;
                }
                (describe(&plugin, checked.as_ref().ok()), checked)
            }
            Err(error) => (json!({}), Err(error)),
        };
        answer["problem"] = json!(checked.as_ref().err().map(|error| format!("{error:#}")));
        answers.push(answer);
        problems.extend(checked.err());
    }
    if args.json {
        // The top level describes the first group, and has the first problem of any.
        let mut answer = answers[0].clone();
        answer["problem"] = json!(problems.first().map(|error| format!("{error:#}")));
        answer["groups"] = answers.into();
        say_json(&answer)?;
    }
    let mut problems = problems.into_iter();
    let first = problems.next();
    problems.for_each(|error| eprintln!("error: {error:#}"));
    first.map_or(Ok(()), Err)
}

/// Returns the name of the way in which each event gets its fresh state, its words, and its reason.
fn path(plugin: &Plugin) -> (&'static str, &'static str, Option<String>) {
    match plugin.fresh_state() {
        FreshState::Restored => ("restore", "by restoring a snapshot from after start-up", None),
        FreshState::Restarted(why) => {
            ("restart", "by restoring a snapshot and repeating start-up", Some(why))
        }
        FreshState::NewInstance(why) => ("new-instance", "in a new instance", Some(why)),
        FreshState::BuiltIn => ("built-in", "in semel's own code", None),
    }
}

/// Describes the plugin as JSON. `checked` is None if the tables cannot be written, and else says
/// what they were checked against.
fn describe(plugin: &Plugin, checked: Option<&Option<String>>) -> Value {
    let Plugin { file, version, subscription: Subscription { group, topics, tables }, .. } = plugin;
    let (path, _, why) = path(plugin);
    json!({
        "plugin": file,
        "version": version,
        "group": group,
        "topics": topics,
        "tables": tables,
        "path": path,
        "path_reason": why,
        "checked_against": checked,
    })
}

fn print(plugin: &Plugin, checked: Option<&Option<String>>, is_first: bool) -> Result<()> {
    let Plugin { file, version, subscription: Subscription { group, topics, tables }, .. } = plugin;
    say(if is_first { format!("plugin   {file}\nversion  {version}") } else { String::new() })?;
    let shown = plugin.settings.mirror.clone().unwrap_or_else(|| tables.join(", "));
    say(format!("group    {group}\ntopics   {}\ntables   {shown}", topics.join(", ")))?;
    let each = match plugin.settings.isolation {
        Isolation::Event => "event",
        Isolation::Batch => "batch",
    };
    let (path, how, why) = path(plugin);
    let because = why.map(|why| format!(", because {why}")).unwrap_or_default();
    say(format!("path     {path}: each {each} starts {how}{because}\n"))?;
    match checked {
        Some(Some(against)) => say(format!("It can run on {against}.")),
        Some(None) => {
            say("It loads. To check its tables too, add --database URL or --schema FILE.")
        }
        None => Ok(()),
    }
}
