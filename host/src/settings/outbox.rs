//! The settings of the outbox relay.

use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::tz::TimeZone;
use serde::Deserialize;

use super::{Broker, within};
use crate::model::{
    excerpt,
    text::{is_stream_key, is_topic_name},
};

const PLACEHOLDER: &str = "{aggregate_type}";

/// `[outbox]`: the user's outbox table, and how it is published.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OutboxSettings {
    /// Whether `semel run` includes the relay.
    pub relay: bool,
    #[serde(deserialize_with = "super::choice")]
    pub target: Broker,
    /// The topic to publish to. `{aggregate_type}` in it stands for that column of the row.
    pub topic: String,
    pub table: String,
    pub columns: OutboxColumns,
    /// The status of a row that is yet to be published.
    pub pending_status: String,
    /// The zone of the table's timestamps that have none. If absent, it is UTC.
    #[serde(deserialize_with = "super::topic::time_zone")]
    pub time_zone: Option<TimeZone>,
    pub batch_size: usize,
    #[serde(deserialize_with = "super::duration")]
    pub poll_interval: Duration,
    /// How long a relay's lease lasts without renewal, before another relay may take over.
    #[serde(deserialize_with = "super::duration")]
    pub lease: Duration,
    /// How long Kafka may take to acknowledge a record before that counts as an outage.
    #[serde(deserialize_with = "super::duration")]
    pub send_timeout: Duration,
}

/// `[outbox.columns]`: what the user's table calls each column that the relay needs.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OutboxColumns {
    pub id: String,
    pub event_id: String,
    pub aggregate_type: String,
    pub aggregate_id: String,
    pub event_type: String,
    pub payload: String,
    pub status: String,
    pub created_at: String,
    pub published_at: String,
}

impl Default for OutboxSettings {
    fn default() -> Self {
        Self {
            relay: false,
            target: Broker::Kafka,
            topic: format!("outbox.event.{PLACEHOLDER}"),
            table: "outbox_event".into(),
            columns: OutboxColumns::default(),
            pending_status: "NEW".into(),
            time_zone: None,
            batch_size: 5_000,
            poll_interval: Duration::from_millis(25),
            lease: Duration::from_secs(10),
            send_timeout: Duration::from_secs(30),
        }
    }
}

impl Default for OutboxColumns {
    fn default() -> Self {
        Self {
            id: "id".into(),
            event_id: "event_id".into(),
            aggregate_type: "aggregate_type".into(),
            aggregate_id: "aggregate_id".into(),
            event_type: "event_type".into(),
            payload: "payload".into(),
            status: "status".into(),
            created_at: "created_at".into(),
            published_at: "published_at".into(),
        }
    }
}

impl OutboxSettings {
    pub fn zone(&self) -> TimeZone {
        self.time_zone.clone().unwrap_or(TimeZone::UTC)
    }

    /// The topic for rows of this aggregate type, or why that is no valid topic name.
    pub fn topic_for(&self, aggregate_type: &str) -> Result<String, String> {
        let topic = self.topic.replace(PLACEHOLDER, aggregate_type);
        if self.target == Broker::Redis && !is_stream_key(&topic) {
            let topic = excerpt(&topic);
            return Err(format!(
                "{topic} is no stream's key, which has 1 to 249 bytes and no space or `*`"
            ));
        }
        if self.target == Broker::Kafka && !is_topic_name(&topic) {
            return Err(format!(
                "{} is no topic name, which has 1 to 249 of a-z, A-Z, 0-9, `.`, `_` and `-`",
                excerpt(&topic)
            ));
        }
        Ok(topic)
    }

    pub fn validate(&self) -> Result<()> {
        let (second, hour) = (Duration::from_secs(1), Duration::from_hours(1));
        within("outbox.batch_size", self.batch_size, 1, 10_000)?;
        within("outbox.poll_interval", self.poll_interval, Duration::from_millis(1), hour)?;
        within("outbox.lease", self.lease, second, hour)?;
        within("outbox.send_timeout", self.send_timeout, second, hour)?;
        if let Err(problem) = self.topic_for("Order") {
            anyhow::bail!("`outbox.topic` is wrong: {problem}. It may also hold {PLACEHOLDER}");
        }
        let status = &*self.pending_status;
        ensure!(
            !matches!(status, "" | "PROCESSING" | "PUBLISHED" | "FAILED")
                && !status.contains(|c: char| c == '\\' || c.is_control()),
            "`outbox.pending_status` is {status:?}. Set it to the status that new rows have, such as NEW"
        );
        Ok(())
    }
}

impl OutboxColumns {
    /// Each column's setting, and its name in the table.
    pub fn all(&self) -> [(&'static str, &str); 9] {
        [
            ("id", &self.id),
            ("event_id", &self.event_id),
            ("aggregate_type", &self.aggregate_type),
            ("aggregate_id", &self.aggregate_id),
            ("event_type", &self.event_type),
            ("payload", &self.payload),
            ("status", &self.status),
            ("created_at", &self.created_at),
            ("published_at", &self.published_at),
        ]
    }
}
