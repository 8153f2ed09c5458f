use anyhow::Result;

use super::{groups::require_group, output::say};
use crate::{settings::Settings, store::Store};

#[derive(clap::Args)]
pub struct Args {
    group: String,
}

pub async fn run(Args { group }: Args, settings: &Settings) -> Result<()> {
    let store = Store::open_used(settings).await?;
    if store.resume(&group).await? {
        return say(format!(
            "{group} goes on. Its dead letters stay until `semel dead retry --group {group} --all`."
        ));
    }
    require_group(&store, &group).await?;
    say(format!("{group} was not paused."))
}
