//! `semel skip`.

use anyhow::{Result, bail};

use super::output::{say, say_json};
use crate::{
    model::text::{one_line, shell_word},
    operate::skip::skip,
    settings::Settings,
    store::Store,
};

#[derive(clap::Args)]
pub struct Args {
    /// The event that `semel status` names as blocked
    #[arg(value_name = "EVENT_ID")]
    id: String,
    #[arg(long)]
    group: String,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { id, group, json }: Args, settings: &Settings) -> Result<()> {
    let skipped = skip(&Store::open_used(settings).await?, settings, &group, &id).await?;
    if json {
        say_json(&skipped)?;
    }
    match &*skipped.outcome {
        "dead" if json => Ok(()),
        "dead" => say(one_line(&format!(
            "The event is a dead letter, and its partition goes on. Once the cause is fixed, run \
             `semel dead retry --group {} {}`.",
            shell_word(&group),
            shell_word(&skipped.event_id)
        ))),
        outcome => bail!("the event was not skipped, as it was {outcome} in the meantime"),
    }
}
