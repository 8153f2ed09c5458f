//! The flags of a command that destroys something, and the question that it asks first.

use std::io::{IsTerminal, stdin};

use anyhow::{Result, anyhow, ensure};
use serde::Serialize;

use super::output::{say, say_json};
use crate::settings::BadSettings;

#[derive(clap::Args)]
pub struct Consent {
    /// Say what would be done, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask. Without a terminal, this is needed
    #[arg(long)]
    yes: bool,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

impl Consent {
    /// Says what the command will do. That is the result of a dry run, unless it prints JSON.
    pub fn announce(&self, plan: &str) -> Result<()> {
        if self.dry_run && !self.json {
            return say(plan);
        }
        eprintln!("{plan}");
        Ok(())
    }

    /// Returns whether to go on, which is false for a dry run. Fails unless the operator agrees.
    pub fn ask(&self) -> Result<bool> {
        if self.dry_run || self.yes {
            return Ok(!self.dry_run);
        }
        if !stdin().is_terminal() {
            let problem =
                anyhow!("nothing is changed, as there is no terminal to ask on. Add --yes");
            return Err(BadSettings(problem).into());
        }
        eprint!("Go on? [y/N] ");
        let answer = stdin().lines().next().transpose()?.unwrap_or_default();
        ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "nothing is changed");
        Ok(true)
    }

    /// Prints the plan of a dry run or the result of a real one, as JSON or else as `text`.
    pub fn conclude(&self, result: &impl Serialize, text: &str) -> Result<()> {
        if self.json {
            let mut result = serde_json::to_value(result)?;
            result["dry_run"] = self.dry_run.into();
            return say_json(&result);
        }
        say(if self.dry_run { "This was a dry run, and nothing is changed." } else { text })
    }
}
