//! `semel retire`.

use anyhow::Result;

use super::{consent::Consent, output::progress};
use crate::{operate::retire::Retirement, settings::Settings, store::Store};

#[derive(clap::Args)]
pub struct Args {
    group: String,
    /// Leave the consumer group in Kafka or Redis, which then need not be reached
    #[arg(long = "keep-offsets")]
    keeps_consumer_group: bool,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(
    Args { group, keeps_consumer_group, consent }: Args,
    settings: &Settings,
) -> Result<()> {
    let store = Store::open_used(settings).await?;
    let mut retirement =
        Retirement::plan(&store, &group, !keeps_consumer_group, progress()).await?;
    let also = if keeps_consumer_group { "checkpoints" } else { "checkpoints and offsets" };
    consent.announce(&format!(
        "{group} will lose its {also}, {}. If it ever runs again, it applies old events anew.\n\
         Your tables are left alone.",
        retirement.deleted.describe()
    ))?;
    if consent.ask()? {
        retirement =
            retirement.run(&store, settings, |line| eprintln!("{line}"), progress()).await?;
    }
    let deleted = retirement.deleted.describe();
    consent.conclude(&retirement, &format!("{group} is retired. Deleted its {also}, {deleted}."))
}
