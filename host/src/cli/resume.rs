use anyhow::{Context, Result, bail, ensure};

use super::{groups::require_group, output::say};
use crate::{
    settings::Settings,
    source::kafka::Partition,
    store::{Store, StoredPosition},
};

#[derive(clap::Args)]
pub struct Args {
    group: String,
    /// Let this partition go on, which waits at a record whose guard row may have been pruned
    #[arg(long, value_name = "TOPIC/N", value_parser = parse_partition, requires = "from")]
    partition: Option<Partition>,
    /// The offset at which it goes on. The records before it are passed over
    #[arg(long, value_name = "OFFSET", requires = "partition")]
    from: Option<i64>,
    /// Apply its records even if they may have been applied before
    #[arg(long, requires = "partition")]
    force: bool,
}

pub async fn run(Args { group, partition, from, force }: Args, settings: &Settings) -> Result<()> {
    let store = Store::open_used(settings).await?;
    if let Some((partition, from)) = partition.zip(from) {
        require_group(&store, &group).await?;
        return resume_partition(&store, &group, &partition, from, force).await;
    }
    if store.resume(&group).await? {
        say(format!(
            "{group} goes on. Its dead letters stay until `semel dead retry --group {group} --all`."
        ))?;
    } else {
        require_group(&store, &group).await?;
        say(format!("{group} was not paused."))?;
    }
    for ((topic, number), stored) in store.positions(&group).await? {
        stored.stop_reason.map_or(Ok(()), |reason| say(format!("{topic}/{number}: {reason}")))?;
    }
    Ok(())
}

async fn resume_partition(
    store: &Store,
    group: &str,
    partition: &Partition,
    from: i64,
    force: bool,
) -> Result<()> {
    let stored =
        store.positions(group).await?.remove(&(partition.topic.to_string(), partition.number));
    let Some(stored) = stored.filter(|stored| stored.stop_reason.is_some()) else {
        bail!("{partition} of `{group}` does not wait for an operator. See `semel status`");
    };
    let waits_at = stored.next_offset;
    ensure!(
        from >= waits_at,
        "{partition} waits at offset {waits_at}, so --from cannot be lower. `semel replay` reads earlier records"
    );
    let passes_over = from > waits_at;
    let resumed = StoredPosition {
        next_offset: from,
        last: stored.last.filter(|_| !passes_over),
        // So that no reset and no replay reads them after all.
        pruned_to: if passes_over { Some(from) } else { stored.pruned_to },
        unproven_to: stored.unproven_to.filter(|_| !force),
        stop_reason: None,
        ..stored.clone()
    };
    let place = (&*partition.topic, partition.number);
    let was_set = store.set_position(group, place, Some(&stored), &resumed).await?;
    ensure!(was_set, "{partition} has moved meanwhile. See `semel status`");
    let how = if force { ", by force" } else { "" };
    let incident = format!("{partition}: an operator let it go on at {from}{how}");
    store.record_incident(group, &incident).await?;
    say(format!("{partition} goes on at offset {from}{how}."))
}

fn parse_partition(text: &str) -> Result<Partition> {
    let parts =
        text.rsplit_once('/').and_then(|(topic, number)| Some((topic, number.parse().ok()?)));
    let (topic, number) = parts.context("give a topic and a number, such as orders/0")?;
    Ok(Partition { topic: topic.into(), number })
}
