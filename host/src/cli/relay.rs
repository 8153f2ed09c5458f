//! `semel relay`.

use anyhow::Result;

use super::run::{reload_on_signal, serve};
use crate::{
    host::{Host, SettingsSource},
    settings::{BadSettings, Settings},
};

#[derive(clap::Args)]
pub struct Args {
    /// The topic, in which {aggregate_type} stands for the row's [default: outbox.event.{aggregate_type}]
    #[arg(long)]
    topic: Option<String>,
}

pub async fn run(args: Args, mut settings: Settings, mut source: SettingsSource) -> Result<()> {
    source.adjust = Box::new(move |Settings { outbox, .. }| {
        outbox.relay = true;
        args.topic.iter().for_each(|topic| outbox.topic.clone_from(topic));
    });
    (source.adjust)(&mut settings);
    settings.outbox.validate().map_err(BadSettings)?;
    serve("the relay", Host::without_plugins(settings, reload_on_signal(source)?)).await
}
