//! `semel ddl`.

use std::sync::Arc;

use anyhow::{Result, anyhow};

use super::{
    input::InputArgs,
    output::{progress, say, say_json},
};
use crate::{
    handler::Plugin,
    model::text::did_you_mean,
    operate::ddl::needs,
    settings::{BadSettings, Settings},
};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    group: String,
    #[command(flatten)]
    input: InputArgs,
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
    let input = args.input.read(&plugin)?;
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
