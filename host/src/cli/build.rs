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
}

pub fn run(Args { dir }: Args, settings: &Settings) -> Result<()> {
    let project = Project::open(&dir).map_err(BadSettings)?;
    let destination = settings.plugins.join(project.plugin_file());
    let size = project.build(&destination)?;
    say(format!("Built {} ({}).", destination.display(), HumanBytes(size as u64)))
}
