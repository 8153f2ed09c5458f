//! Finds the group that an operator named, in the database or in the plugins folder.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Result, anyhow};

use crate::{
    handler::{self, Plugin, Runtime},
    model::text::did_you_mean,
    settings::{BadSettings, GuardKind, Settings},
    store::Store,
};

/// Fails if the database does not know the group, and suggests the nearest name that it knows.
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

/// Whether the group's guard is in Redis, or was so lately that Redis still has some of its ids.
pub async fn has_ids_in_redis(store: &Store, settings: &Settings, group: &str) -> Result<bool> {
    let is_set = settings.groups.get(group).is_some_and(|it| it.guard == GuardKind::Redis);
    Ok(is_set || store.has_reservations(group).await?)
}

/// Loads the plugins that a host with these settings would run, by group. Fails if one of `groups`
/// has none.
pub fn plugins_of(groups: &[String], settings: &Settings) -> Result<BTreeMap<String, Arc<Plugin>>> {
    let deployment = tokio::task::block_in_place(|| {
        let runtime = Runtime::new(settings.cache.as_deref(), settings.shortcuts)?;
        handler::scan(&runtime, &settings.plugins, &settings.groups)
    })?;
    let Some(group) = groups.iter().find(|group| !deployment.plugins.contains_key(*group)) else {
        return Ok(deployment.plugins);
    };
    let refused =
        deployment.refused.iter().map(|(file, reason)| format!("\n{file} is refused: {reason}"));
    let problem = anyhow!(
        "no plugin in {} runs as `{group}`.{} Give this command the host's --plugins and --config{}",
        settings.plugins.display(),
        did_you_mean(group, deployment.plugins.keys().map(String::as_str)),
        refused.collect::<String>()
    );
    Err(BadSettings(problem).into())
}

/// Loads the plugin that runs as this group.
pub fn plugin_of(group: &str, settings: &Settings) -> Result<Arc<Plugin>> {
    Ok(plugins_of(&[group.into()], settings)?[group].clone())
}
