//! `semel relay`.

use anyhow::Result;

use super::run::serve;
use crate::{
    host::Host,
    settings::{BadSettings, Settings},
};

#[derive(clap::Args)]
pub struct Args {
    /// The topic, in which {aggregate_type} stands for the row's [default: outbox.event.{aggregate_type}]
    #[arg(long)]
    topic: Option<String>,
}

pub async fn run(args: Args, mut settings: Settings) -> Result<()> {
    settings.outbox.topic = args.topic.unwrap_or(settings.outbox.topic);
    settings.outbox.validate().map_err(BadSettings)?;
    serve("the relay", Host::relay_alone(settings)).await
}
