//! A plain producer, for `semel send` and `semel demo`. The relay uses `publisher.rs`.

use std::borrow::Borrow;

use anyhow::{Result, anyhow};
use futures_util::{StreamExt, TryStreamExt, stream};
use rdkafka::{
    message::{Header, OwnedHeaders},
    producer::{FutureProducer, FutureRecord},
    util::Timeout,
};

use super::{Cluster, Listener, sign_in::SignedIn};
use crate::model::Record;

const IN_FLIGHT: usize = 10_000;

/// The producer's defaults. `murmur2_random` puts a key on the same partition as Java's producer.
const DEFAULTS: [(&str, &str); 3] = [
    ("enable.idempotence", "true"),
    ("partitioner", "murmur2_random"),
    ("message.timeout.ms", "30000"),
];

/// An idempotent producer that gives up on a record after 30 seconds.
pub struct Producer(SignedIn<FutureProducer<Listener>>);

impl Producer {
    pub fn new(cluster: &Cluster) -> Result<Self> {
        Ok(Self(cluster.client(&cluster.config(&DEFAULTS), Listener::default())?))
    }

    /// Sends the records' keys, values and headers in order, and waits until all are acknowledged.
    pub async fn send(&self, topic: &str, records: &[impl Borrow<Record>]) -> Result<()> {
        let send = async |record: &Record| {
            let sent = self.0.send(message(topic, record), Timeout::Never).await;
            sent.map(drop).map_err(|(error, _)| anyhow!("cannot send to `{topic}`: {error}"))
        };
        stream::iter(records).map(Borrow::borrow).map(send).buffered(IN_FLIGHT).try_collect().await
    }
}

pub(super) fn message<'a>(topic: &'a str, record: &'a Record) -> FutureRecord<'a, [u8], [u8]> {
    let headers = record.headers.iter().fold(OwnedHeaders::new(), |headers, header| {
        headers.insert(Header { key: header.name, value: header.value })
    });
    let mut message = FutureRecord::<[u8], [u8]>::to(topic).headers(headers);
    (message.key, message.payload) = (record.key.as_deref(), record.value.as_deref());
    message
}
