//! Gives a source its view of the database.

use std::collections::BTreeMap;

use anyhow::Result;
use async_trait::async_trait;

use crate::{
    decode::{claim_without_id, decode, schema::Schemas},
    model::{Checkpoint, Checkpoints, GuardRow, Partition, Range, Record},
    registry::Registry,
    settings::{Settings, TopicSettings},
    source::GroupStore,
    store::Store,
};

/// One group's part of the [`Store`]. The group need not be running.
pub struct StoredGroup {
    name: String,
    store: Store,
    topics: BTreeMap<String, TopicSettings>,
    registry: Registry,
}

impl StoredGroup {
    pub fn new(name: &str, store: &Store, settings: &Settings) -> Self {
        Self {
            name: name.into(),
            store: store.clone(),
            topics: settings.topics_for(settings.is_mirror(name)),
            registry: Registry::new(&settings.registry),
        }
    }

    /// The id of the record's event, or None if it has no usable one. It blocks while it fetches a
    /// schema that is not among `schemas`.
    pub fn event_id(&self, record: &Record, schemas: &mut Schemas) -> Result<Option<String>> {
        let topic = TopicSettings::of(&record.position.topic, &self.topics);
        self.registry.fetch(record, topic, schemas)?;
        Ok(decode(record, topic, schemas).map_or_else(|error| error.id, |event| Some(event.id)))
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

    async fn checkpoint(&self, partition: &Partition) -> Result<Option<Checkpoint>> {
        Ok(self.store.checkpoint(&self.name, partition).await?)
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

    fn claim_id(&self, record: &Record) -> Result<String> {
        let id = self.event_id(record, &mut Schemas::default())?;
        Ok(id.unwrap_or_else(|| claim_without_id(record)))
    }

    async fn guard_rows(&self, ids: &[String]) -> Result<BTreeMap<String, GuardRow>> {
        Ok(self.store.guard_rows(&self.name, ids).await?)
    }

    async fn record_incident(&self, message: &str) -> Result<()> {
        Ok(self.store.record_incident(&self.name, message).await?)
    }
}
