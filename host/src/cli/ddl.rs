//! `semel ddl`.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Result, anyhow};

use super::{
    files::read_events_of,
    output::{progress, say, say_json},
    range::RangeArgs,
};
use crate::{
    handler::Plugin,
    model::text::did_you_mean,
    operate::{ddl::needs, replay::Input},
    settings::{BadSettings, Settings},
};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    group: String,
    #[command(flatten)]
    selection: RangeArgs,
    /// Take the records from this JSON Lines file, and not from Kafka
    #[arg(long, value_name = "EVENTS", conflicts_with_all = ["from", "to", "partition"])]
    file: Option<PathBuf>,
    /// Take each record's key from this field of the file's events
    #[arg(long, value_name = "FIELD", requires = "file")]
    key: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, settings: &Settings) -> Result<()> {
    let group = &args.group;
    if !settings.is_mirror(group) {
        let mirrors = settings.groups.keys().filter(|name| settings.is_mirror(name));
        let hint = did_you_mean(group, mirrors.map(String::as_str));
        let problem = anyhow!("`{group}` is no mirror.{hint} Set `mirror` in [groups.{group}]");
        return Err(BadSettings(problem).into());
    }
    let plugin = Arc::new(Plugin::mirror(group, &settings.groups[group]).map_err(BadSettings)?);
    let input = match &args.file {
        Some(path) => Input::File(read_events_of(&plugin, path, &args.selection.topic, &args.key)?),
        None => Input::Range(args.selection.parse(&plugin)?),
    };
    let needs = needs(settings, &plugin, input, progress()).await?;
    if args.json {
        return say_json(&needs);
    }
    needs.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    if needs.statements.is_empty() && needs.warnings.is_empty() {
        eprintln!("{} records were read, and there is nothing to add.", needs.records);
    }
    needs.statements.iter().try_for_each(|statement| say(format!("{statement};")))
}
