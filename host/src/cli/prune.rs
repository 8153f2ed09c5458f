//! `semel prune`.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::output::{say, say_json};
use crate::{
    operate::prune::prune,
    settings::{BadSettings, Retention, Settings, parse_duration},
};

#[derive(clap::Args)]
pub struct Args {
    /// Delete guard rows and published outbox rows of this age, such as 30d [default: as in [retention]]
    #[arg(long, value_name = "AGE", value_parser = parse_age)]
    older_than: Option<Duration>,
    /// Only this group's guard rows and dead letters, and nothing of the outbox
    #[arg(long)]
    group: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { older_than, group, json }: Args, settings: &Settings) -> Result<()> {
    let retention = Retention {
        guard_rows: older_than.or(settings.retention.guard_rows),
        outbox_rows: older_than.or(settings.retention.outbox_rows).filter(|_| group.is_none()),
        dead_letters: settings.retention.dead_letters,
        every: None,
    };
    if retention.guard_rows.or(retention.outbox_rows).or(retention.dead_letters).is_none() {
        let problem = anyhow!(
            "nothing says how old a row must be. Add --older-than 30d, or set `guard_rows` in [retention]"
        );
        return Err(BadSettings(problem).into());
    }
    let pruned = prune(settings, &retention, group.as_deref()).await?;
    if json {
        say_json(&pruned)?;
        return pruned.check();
    }
    for (name, group) in &pruned.groups {
        say(format!(
            "{name}: deleted {} guard rows from before {:.0}, and kept {} whose records may come again.",
            group.guard_rows, group.before, group.kept
        ))?;
    }
    if retention.outbox_rows.is_some() {
        say(format!("Deleted {} published outbox rows.", pruned.outbox_rows))?;
    }
    if retention.dead_letters.is_some() {
        say(format!("Discarded {} old dead letters.", pruned.dead_letters))?;
    }
    pruned.check()
}

fn parse_age(text: &str) -> Result<Duration> {
    parse_duration(text).context("give a number and a unit, such as 12h or 30d")
}
