//! Fetches the schemas that records name. `docs/reference/registry.md` is the reference for users.
//!
//! A record comes in, and the [`Schemas`] that `decode/` needs for it go out. Start with
//! [`Registry::fetch`]. `client.rs` makes the requests, and tells an [`Outage`] from a schema that
//! the registry does not have.

mod client;

use std::sync::{Arc, Mutex};

use foldhash::HashMap;

use crate::{
    decode::schema::{Schema, SchemaId, Schemas, needed_by},
    model::{Message, Record, message},
    settings::{RegistrySettings, TopicSettings},
};
pub use client::Outage;
use client::{Client, FetchError};

/// The most schemas that are kept. Past that, all are dropped, and fetched again as records need them.
const MOST_KEPT: usize = 1_000;

/// A schema registry, with the schemas that it has served so far. Its calls block.
pub struct Registry {
    client: Client,
    /// The schemas by their ids. An id never changes its schema, so they need no expiry.
    kept: Mutex<HashMap<SchemaId, Arc<Schema>>>,
}

impl Registry {
    pub fn new(settings: &RegistrySettings) -> Self {
        Self { client: Client::new(settings), kept: Mutex::default() }
    }

    /// Adds to `schemas` what decoding this record needs. That a schema is unknown or unusable is
    /// noted only there, so use one [`Schemas`] for no more than a batch.
    pub fn fetch(
        &self,
        record: &Record,
        topic: &TopicSettings,
        schemas: &mut Schemas,
    ) -> Result<(), Outage> {
        for id in needed_by(record, topic) {
            if !schemas.contains(id) {
                schemas.insert(id, self.schema(id)?);
            }
        }
        Ok(())
    }

    /// Returns a schema, or the reason why the records that name it fail.
    fn schema(&self, id: SchemaId) -> Result<Result<Arc<Schema>, Message>, Outage> {
        if let Some(schema) = self.kept.lock().unwrap().get(&id) {
            return Ok(Ok(schema.clone()));
        }
        let prepared = self.client.definition(id).and_then(|definition| {
            Schema::prepare(&definition).map_err(|error| FetchError::Unusable(format!("{error:#}")))
        });
        Ok(match prepared {
            Ok(schema) => Ok(self.keep(id, schema)),
            Err(FetchError::Outage(outage)) => return Err(outage),
            Err(FetchError::Unknown) => Err(message!(
                "The registry has no schema {}. Check that `url` in [registry] names the \
                 producer's registry, or restore the schema there.",
                Message::value(id)
            )),
            Err(FetchError::Unusable(why)) => Err(message!(
                "The schema {} cannot be used: {why}. Correct it in the registry.",
                Message::value(id)
            )),
        })
    }

    fn keep(&self, id: SchemaId, schema: Schema) -> Arc<Schema> {
        let mut kept = self.kept.lock().unwrap();
        if kept.len() >= MOST_KEPT {
            kept.clear();
        }
        kept.entry(id).or_insert(Arc::new(schema)).clone()
    }
}
