//! The commands that an operator needs next, after looking at failed events.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::{
    model::text::shell_word,
    operate::status::{SILENT_AFTER, reports},
    store::{FailedEvent, Store},
};

pub const FOR_ALL: &str =
    "With --all in place of a number, `retry` and `discard` take all that their flags select.";

/// The event's group, and the version of the plugin that it failed under.
pub fn plugin_of(event: &FailedEvent) -> (String, String) {
    (event.group.clone(), event.plugin_version.clone())
}

pub fn to_show(event: &FailedEvent) -> String {
    format!("To see one in full, run `{}`.", command("show", event))
}

pub fn to_settle(event: &FailedEvent) -> [String; 2] {
    let retry = match &*event.status {
        "waiting" => "A running host tries it again by itself. To try it at once",
        _ => "Once the cause is fixed",
    };
    [
        format!("{retry}, run `{}`.", command("retry", event)),
        format!("To drop it for good, run `{}`.", command("discard", event)),
    ]
}

/// A line for each of these plugins that is paused, unless another version has taken its place.
pub async fn to_resume(store: &Store, plugins: BTreeSet<(String, String)>) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for (group, version) in plugins {
        if store.pause_reason(&group, &version).await?.is_none() {
            continue;
        }
        let hosts = reports(store, SILENT_AFTER).await?;
        let running = || hosts.iter().flat_map(|it| &it.0.groups).filter(|it| it.group == group);
        if running().next().is_none() || running().any(|it| it.version == version) {
            lines.push(format!(
                "The group {group} is paused. Deploy a fixed plugin, or run `semel resume {}`.",
                shell_word(&group)
            ));
        }
    }
    Ok(lines)
}

fn command(verb: &str, event: &FailedEvent) -> String {
    let flag = if event.status == "waiting" { " --waiting" } else { "" };
    format!("semel dead {verb} '#{}'{flag}", event.stored.id)
}
