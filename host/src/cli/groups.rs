//! A group's name as a command was given it.

use anyhow::{Result, anyhow};

use crate::{model::text::did_you_mean, settings::BadSettings, store::Store};

/// Refuses a name that the database does not know, with the nearest that it does.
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
