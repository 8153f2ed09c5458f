//! `semel completions`.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, output::say};

#[derive(clap::Args)]
pub struct Args {
    /// The shell that is to load the script
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run(args: &Args) -> Result<()> {
    // clap_complete would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "semel", &mut script);
    say(String::from_utf8(script)?.trim_end())
}
