//! `semel resume`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::json;

use super::output::{say, say_json};
use crate::{
    model::{Cursor, Partition},
    operate::resume,
    settings::Settings,
    store::Store,
};

#[derive(clap::Args)]
pub struct Args {
    group: String,
    /// Let this partition go on, which waits at a record whose guard row may have been pruned
    #[arg(long, value_name = "TOPIC/N", value_parser = parse_partition, requires = "from")]
    partition: Option<Partition>,
    /// The offset or entry id at which it goes on. The records before it are passed over
    #[arg(long, value_name = "OFFSET", requires = "partition")]
    from: Option<Cursor>,
    /// Apply its records even if they may have been applied before
    #[arg(long, requires = "partition")]
    force: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(
    Args { group, partition, from, force, json }: Args,
    settings: &Settings,
) -> Result<()> {
    let store = Store::open_used(settings).await?;
    if let Some((partition, from)) = partition.zip(from) {
        resume::partition(&store, settings, &group, &partition, from, force).await?;
        if json {
            let partition = partition.to_string();
            return say_json(
                &json!({ "group": group, "partition": partition, "from": from, "forced": force }),
            );
        }
        let how = if force { ", by force" } else { "" };
        return say(format!("{partition} goes on at offset {from}{how}."));
    }
    let resumed = resume::group(&store, &group).await?;
    if json {
        let stopped = resumed.stopped.iter().map(|(partition, why)| (partition.to_string(), why));
        let (was_paused, stopped) = (resumed.was_paused, BTreeMap::from_iter(stopped));
        return say_json(
            &json!({ "group": group, "was_paused": was_paused, "stopped_partitions": stopped }),
        );
    }
    if resumed.had_failed {
        say(format!(
            "{group} goes on. Its dead letters stay until `semel dead retry --group {group} --all`."
        ))?;
    } else if resumed.was_paused {
        say(format!("{group} goes on."))?;
    } else {
        say(format!("{group} was not paused."))?;
    }
    resumed.stopped.iter().try_for_each(|(partition, reason)| say(format!("{partition}: {reason}")))
}

fn parse_partition(text: &str) -> Result<Partition> {
    let parts =
        text.rsplit_once('/').and_then(|(topic, number)| Some((topic, number.parse().ok()?)));
    let (topic, number) = parts.context("give a topic and a number, such as orders/0")?;
    Ok(Partition { topic: topic.into(), number })
}
