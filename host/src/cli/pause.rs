//! `semel pause`.

use anyhow::{Result, ensure};
use serde_json::json;

use super::output::{say, say_json};
use crate::{model::text::shell_word, operate::pause::pause, settings::Settings, store::Store};

const MAX_REASON_BYTES: usize = 500;

#[derive(clap::Args)]
pub struct Args {
    group: String,
    /// Why, for `semel status` and the web page
    #[arg(long, value_name = "TEXT", value_parser = parse_reason)]
    reason: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { group, reason, json }: Args, settings: &Settings) -> Result<()> {
    let store = Store::open_used(settings).await?;
    let action =
        pause(&store, settings, &group, reason.as_deref(), |line| eprintln!("{line}")).await?;
    if json {
        let (actor, reason, at) = (action.actor, action.detail, action.started_at);
        return say_json(
            &json!({ "group": group, "actor": actor, "reason": reason, "paused_at": at }),
        );
    }
    let name = shell_word(&group);
    say(format!(
        "{group} is paused, and no host is writing for it. `semel resume {name}` ends that."
    ))
}

fn parse_reason(text: &str) -> Result<String> {
    ensure!(text.len() <= MAX_REASON_BYTES, "give at most {MAX_REASON_BYTES} bytes");
    Ok(text.split_whitespace().collect::<Vec<_>>().join(" "))
}
