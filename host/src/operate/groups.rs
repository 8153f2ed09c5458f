//! Finds the group that an operator named, in the database or in the plugins folder.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Result, anyhow};

use super::status::Status;
use crate::{
    handler::{self, Plugin, Runtime},
    model::{Checkpoints, Cursor, text::did_you_mean, topic::is_pattern},
    settings::{BadSettings, Broker, GuardKind, Settings},
    store::Store,
};

/// Fails if the group has never been given a partition, and suggests the nearest name that has.
pub async fn require_group(store: &Store, group: &str) -> Result<()> {
    require_among(store, group, &store.known_groups().await?)
}

/// Like [`require_group`], but takes any group that `semel status` lists.
pub async fn require_listed(store: &Store, group: &str) -> Result<()> {
    let listed = Status::of_groups(store, None).await?.groups.into_iter().map(|it| it.group);
    require_among(store, group, &Vec::from_iter(listed))
}

fn require_among(store: &Store, group: &str, known: &[String]) -> Result<()> {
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

/// Where a group's topics are. For one that has left the settings, its checkpoints tell.
pub fn broker_of(settings: &Settings, group: &str, checkpoints: &Checkpoints) -> Broker {
    let mut read = checkpoints.values().map(|checkpoint| checkpoint.next.entry_id());
    let has_read_streams = !checkpoints.is_empty() && read.all(|id| id.is_some());
    if has_read_streams { Broker::Redis } else { settings.source_of(group) }
}

/// The topics in which a group with these checkpoints has read anything.
pub fn topics_read(checkpoints: &Checkpoints) -> Vec<String> {
    let read = checkpoints.iter().filter(|(_, it)| it.next > Cursor::MIN || it.is_reset);
    let mut topics = Vec::from_iter(read.map(|(partition, _)| partition.topic.to_string()));
    topics.dedup();
    topics.retain(|topic| !is_pattern(topic));
    topics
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
