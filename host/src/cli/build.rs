//! `semel build`.

use std::path::PathBuf;

use anyhow::Result;
use indicatif::HumanBytes;

use super::output::say;
use crate::{
    project::Project,
    settings::{BadSettings, Settings},
};

#[derive(clap::Args)]
pub struct Args {
    /// The project's folder
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Only write the SDK into the project's .semel folder, which unit tests and editors need
    #[arg(long)]
    sdk_only: bool,
}

pub fn run(Args { dir, sdk_only }: Args, settings: &Settings) -> Result<()> {
    let project = Project::open(&dir).map_err(BadSettings)?;
    if sdk_only {
        project.write_sdk()?;
        return say(format!("The SDK in {} is up to date.", dir.join(".semel").display()));
    }
    let destination = settings.plugins.join(project.plugin_file());
    let size = project.build(&destination)?;
    say(format!("Built {} ({}).", destination.display(), HumanBytes(size as u64)))
}
