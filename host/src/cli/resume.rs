use anyhow::{Result, anyhow};

use super::output::say;
use crate::{
    settings::{BadSettings, Settings},
    store::Store,
    text::did_you_mean,
};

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

pub async fn require_group(store: &Store, group: &str) -> Result<()> {
    let known = store.known_groups().await?;
    if known.iter().any(|known| known == group) {
        return Ok(());
    }
    let hint = did_you_mean(group, known.iter().map(String::as_str));
    Err(BadSettings(anyhow!(
        "{} knows no group `{group}`.{hint} `semel status` lists the groups",
        store.describe()
    ))
    .into())
}
