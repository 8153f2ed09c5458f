//! `semel send`.

use anyhow::Result;
use serde_json::json;

use super::{
    files::EventFileArgs,
    output::{say, say_json},
};
use crate::{operate::send::send, settings::Settings};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    events: EventFileArgs,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// `embedded` says that the broker is that of `semel dev`.
pub async fn run(args: Args, settings: Settings, embedded: bool) -> Result<()> {
    let brokers = settings.brokers.clone();
    let sent = send(&args.events.read(None)?, settings, embedded).await?;
    if args.json {
        return say_json(&json!({ "sent": sent, "brokers": brokers }));
    }
    say(format!("Sent {sent} event{} to {brokers}.", if sent == 1 { "" } else { "s" }))
}
