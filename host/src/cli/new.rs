//! `semel new`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{ValueEnum, builder::PossibleValue};

use super::output::say;
use crate::{
    project::{Language, Project},
    settings::{BadSettings, Settings},
};

#[derive(clap::Args)]
pub struct Args {
    /// The folder to create. Its name is also the consumer group's
    name: PathBuf,
    #[arg(long, value_name = "LANGUAGE", ignore_case = true)]
    lang: Language,
}

pub fn run(Args { name, lang }: Args, settings: &Settings) -> Result<()> {
    let project = Project::create(&name, lang).map_err(BadSettings)?;
    let plugin = settings.plugins.join(project.plugin_file());
    let (events, schema) = (name.join("events.jsonl"), name.join("schema.sql"));
    let [name, plugin, events, schema] =
        [&name, &plugin, &events, &schema].map(|path| path.display());
    say(format!(
        "Created {name}. Build it, and run its events through it:\n\n    \
         semel build {name}\n    \
         semel test {plugin} {events} --schema {schema}"
    ))
}

impl ValueEnum for Language {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let alias = match self {
            Self::Python => Some("py"),
            Self::Javascript => Some("js"),
            _ => None,
        };
        Some(PossibleValue::new(self.name()).aliases(alias))
    }
}
