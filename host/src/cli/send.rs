use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::{
    event_file::EventFileArgs,
    output::{say, say_json},
};
use crate::{
    model::Record,
    settings::{Secret, Settings},
    source::kafka::{Cluster, Producer},
};

/// librdkafka's default for `message.max.bytes`.
const USUAL_RECORD_LIMIT: usize = 1_000_000;
/// More than the protocol adds to a record.
const RECORD_OVERHEAD: usize = 128;
/// The embedded broker silently drops the oldest records past 5 MiB.
const EMBEDDED_MIB: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    events: EventFileArgs,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// `embedded` says that the broker is that of `semel dev`.
pub async fn run(args: Args, mut settings: Settings, embedded: bool) -> Result<()> {
    let file = args.events.read(None)?;
    let size = |record: &Record| record.size() + RECORD_OVERHEAD;
    let limit = settings.kafka.get("message.max.bytes").and_then(|set| set.expose().parse().ok());
    let limit = limit.unwrap_or(USUAL_RECORD_LIMIT);
    if let Some((record, at)) = file.find(|record| size(record) > limit) {
        bail!(
            "{at} makes a record of {} bytes, and the limit is {limit}. Raise `message.max.bytes` \
             in [kafka] and on the topic. Nothing was sent",
            size(record)
        );
    }
    let records = file.reader().read_all()?;
    ensure!(
        !embedded || records.iter().map(|record| size(record)).sum::<usize>() <= EMBEDDED_MIB << 20,
        "the broker of `semel dev` takes {EMBEDDED_MIB} MiB at a time. Send the file in parts, or \
         run it with `semel test`. Nothing was sent"
    );

    // Records with no key then share a partition, and so keep the file's order.
    settings.kafka.entry("partitioner".into()).or_insert(Secret::new("murmur2"));
    let cluster = Cluster::new(&settings)?;
    tokio::task::block_in_place(|| cluster.reach())?;
    let producer = Producer::new(&cluster)?;
    for run in records.chunk_by(|one, next| one.position.topic == next.position.topic) {
        producer.send(&run[0].position.topic, run).await?;
    }
    if args.json {
        return say_json(&json!({ "sent": records.len(), "brokers": settings.brokers }));
    }
    let plural = if records.len() == 1 { "" } else { "s" };
    say(format!("Sent {} event{plural} to {}.", records.len(), settings.brokers))
}
