//! Gives a source its view of the database.

use std::collections::BTreeMap;

use anyhow::Result;
use async_trait::async_trait;

use crate::{
    decode::{claim_without_id, decode},
    model::{Checkpoint, Checkpoints, GuardRow, Partition, Range, Record},
    settings::{Settings, TopicSettings},
    source::GroupStore,
    store::Store,
};

/// One group's part of the [`Store`]. The group need not be running.
pub struct StoredGroup {
    name: String,
    store: Store,
    topics: BTreeMap<String, TopicSettings>,
}

impl StoredGroup {
    pub fn new(name: &str, store: &Store, settings: &Settings) -> Self {
        Self { name: name.into(), store: store.clone(), topics: settings.topics.clone() }
    }

    /// The id of the record's event. None if it has no usable one.
    pub fn event_id(&self, record: &Record) -> Option<String> {
        let topic = TopicSettings::of(&record.position.topic, &self.topics);
        decode(record, topic).map_or_else(|error| error.id, |event| Some(event.id))
    }
}

#[async_trait]
impl GroupStore for StoredGroup {
    fn group(&self) -> &str {
        &self.name
    }

    async fn checkpoints(&self) -> Result<Checkpoints> {
        Ok(self.store.checkpoints(&self.name).await?)
    }

    async fn start_checkpoints(&self, new: &Checkpoints) -> Result<()> {
        Ok(self.store.start_checkpoints(&self.name, new).await?)
    }

    async fn replace_checkpoint(
        &self,
        partition: &Partition,
        previous: Option<&Checkpoint>,
        new: &Checkpoint,
    ) -> Result<bool> {
        Ok(self.store.replace_checkpoint(&self.name, partition, previous, new).await?)
    }

    async fn advance_checkpoint(&self, range: &Range, log_id: Option<&str>) -> Result<bool> {
        Ok(self.store.advance_checkpoint(&self.name, range, log_id).await?)
    }

    fn claim_id(&self, record: &Record) -> String {
        self.event_id(record).unwrap_or_else(|| claim_without_id(record))
    }

    async fn guard_rows(&self, ids: &[String]) -> Result<BTreeMap<String, GuardRow>> {
        Ok(self.store.guard_rows(&self.name, ids).await?)
    }

    async fn record_incident(&self, message: &str) -> Result<()> {
        Ok(self.store.record_incident(&self.name, message).await?)
    }
}
