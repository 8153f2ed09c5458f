//! Produces the records of an event file to Kafka.

use anyhow::{Result, bail, ensure};

use crate::{
    model::Record,
    settings::{Secret, Settings},
    source::{
        EventFile, LiveSource,
        kafka::{Cluster, Producer},
    },
};

/// librdkafka's default for `message.max.bytes`.
const DEFAULT_RECORD_LIMIT: usize = 1_000_000;
/// An upper bound on the bytes that the protocol adds to a record.
const RECORD_OVERHEAD: usize = 128;
/// The most that is sent to the embedded broker, which silently drops old records past 5 MiB.
const EMBEDDED_MIB: usize = 4;

/// Sends the records, and returns how many there are. If one is too large, it sends none.
/// `embedded` says that the broker is that of `semel dev`.
pub async fn send(file: &EventFile, mut settings: Settings, embedded: bool) -> Result<usize> {
    let size = |record: &Record| record.size() + RECORD_OVERHEAD;
    let limit = settings.kafka.get("message.max.bytes").and_then(|set| set.expose().parse().ok());
    let limit = limit.unwrap_or(DEFAULT_RECORD_LIMIT);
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
    tokio::task::block_in_place(|| cluster.connect())?;
    let producer = Producer::new(&cluster)?;
    for run in records.chunk_by(|one, next| one.position.topic == next.position.topic) {
        producer.send(&run[0].position.topic, run).await?;
    }
    Ok(records.len())
}
