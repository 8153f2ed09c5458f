//! `semel send`.

use anyhow::Result;
use serde_json::json;

use super::{
    files::EventFileArgs,
    output::{say, say_json},
};
use crate::{
    operate::send::{destination, send_to_kafka, send_to_streams},
    settings::{Broker, Settings},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    events: EventFileArgs,
    /// Where to send them [default: redis if groups read their topics as streams, and else kafka]
    #[arg(long, value_parser = ["kafka", "redis"])]
    to: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Sends the file. `embedded` says that the broker is that of `semel dev`.
pub async fn run(args: Args, settings: Settings, embedded: bool) -> Result<()> {
    let file = args.events.read(None)?;
    let broker = match args.to.as_deref() {
        Some("redis") => Broker::Redis,
        Some(_) => Broker::Kafka,
        None => destination(&file, &settings)?,
    };
    let (brokers, sent) = match broker {
        Broker::Kafka => {
            (settings.brokers.clone(), send_to_kafka(&file, settings, embedded).await?)
        }
        Broker::Redis => send_to_streams(&file, &settings).await?,
    };
    if args.json {
        return say_json(&json!({ "sent": sent, "brokers": brokers }));
    }
    say(format!("Sent {sent} event{} to {brokers}.", if sent == 1 { "" } else { "s" }))
}
