//! Produces the records of an event file to Kafka, or adds them to Redis streams.

use anyhow::{Result, bail, ensure};

use super::groups::plugins_of;
use crate::{
    model::{Record, excerpt, text::is_stream_key},
    settings::{Broker, Secret, Settings},
    source::{
        EventFile, LiveSource,
        kafka::{Cluster, Producer},
        redis::{Appender, Streams},
    },
};

/// librdkafka's default for `message.max.bytes`.
const DEFAULT_RECORD_LIMIT: usize = 1_000_000;
/// An upper bound on the bytes that the protocol adds to a record.
const RECORD_OVERHEAD: usize = 128;
/// The most that is sent to the embedded broker, which silently drops old records past 5 MiB.
const EMBEDDED_MIB: usize = 4;
/// How many entries are added in one of Redis's transactions.
const ENTRIES_AT_ONCE: usize = 500;

/// Where the groups that read the file's topics look for them.
pub fn destination(file: &EventFile, settings: &Settings) -> Result<Broker> {
    if !settings.reads_streams() {
        return Ok(Broker::Kafka);
    }
    let plugins = plugins_of(&[], settings)?;
    let find = |source| {
        let groups = || plugins.values().filter(move |plugin| plugin.settings.source == source);
        file.find(|record| groups().any(|it| it.subscription.reads(&record.position.topic)))
    };
    match (find(Broker::Kafka), find(Broker::Redis)) {
        (Some(_), None) => Ok(Broker::Kafka),
        (None, Some(_)) => Ok(Broker::Redis),
        (None, None) => bail!("no group reads the file's topics. Add --to kafka or --to redis"),
        (Some((_, in_kafka)), Some((_, in_redis))) => bail!(
            "a group reads the topic of {in_kafka} in Kafka, and another that of {in_redis} in \
             Redis. Add --to kafka or --to redis. Nothing was sent"
        ),
    }
}

/// Adds the records to their streams. Returns the address of Redis, and how many there are.
pub async fn send_to_streams(file: &EventFile, settings: &Settings) -> Result<(String, usize)> {
    if let Some((record, at)) = file.find(|record| !is_stream_key(&record.position.topic)) {
        bail!(
            "{at} has the topic {}. Use a stream's key of 1 to 249 bytes, without spaces. Nothing \
             was sent",
            excerpt(&record.position.topic)
        );
    }
    let (records, streams) = (file.reader().read_all()?, Streams::new(settings)?);
    tokio::task::block_in_place(|| streams.connect())?;
    let mut appender = Appender::new(streams.clone());
    let runs = records.chunk_by(|one, next| one.position.topic == next.position.topic);
    for part in runs.flat_map(|run| run.chunks(ENTRIES_AT_ONCE)) {
        let entries = Vec::from_iter(part.iter().map(|it| &**it));
        appender.append(&part[0].position.topic, &entries).await?;
    }
    Ok((streams.address(), records.len()))
}

/// Sends the records to Kafka, and returns how many there are. If one is too large, it sends none.
/// `embedded` says that the broker is that of `semel dev`.
pub async fn send_to_kafka(
    file: &EventFile,
    mut settings: Settings,
    embedded: bool,
) -> Result<usize> {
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
