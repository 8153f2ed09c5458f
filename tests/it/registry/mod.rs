//! The schema registry: a real Apicurio Registry, with records from Confluent's own serializers.

mod access;
mod groups;
mod mapping;
mod mirror;
pub mod stand_in;

use std::{
    process::Command,
    sync::{Arc, Mutex, Weak},
};

use semel::{
    decode::{decode, schema::Schemas},
    model::{Event, Record, Undecodable},
    registry::{Outage, Registry},
    settings::{RegistrySettings, TopicSettings},
};
use serde_json::Value;

use crate::support::{Message, Ran, repository, services::Server};

/// A running registry, which holds the schemas of `tests/fixtures/registry/records.py`.
pub struct Apicurio {
    pub url: String,
    records: Value,
    _server: Server,
}

impl Apicurio {
    /// The one that the running tests share. The last of them to end stops it.
    pub fn shared() -> Arc<Self> {
        static RUNNING: Mutex<Weak<Apicurio>> = Mutex::new(Weak::new());
        let mut running = RUNNING.lock().unwrap();
        running.upgrade().unwrap_or_else(|| {
            let server = Server::new("apicurio").started();
            let url = format!("http://127.0.0.1:{}/apis/ccompat/v7", server.ports[0]);
            let mut python = Command::new(repository("tests/services/serializers"));
            python.arg(repository("tests/fixtures/registry/records.py")).arg(&url);
            let started =
                Arc::new(Self { records: Ran::of(&mut python).json(), url, _server: server });
            *running = Arc::downgrade(&started);
            started
        })
    }

    /// The record that the script has under this name.
    fn message(&self, name: &str) -> Message {
        let bytes = |text: &Value| text.as_str().map(|text| hex::decode(text).unwrap());
        let record = &self.records[name];
        let headers = record["headers"].as_object().unwrap().iter();
        let headers = headers.map(|(name, value)| (name.clone(), bytes(value))).collect();
        let (key, value) = (bytes(&record["key"]), bytes(&record["value"]));
        Message { key, value, headers, ..Message::default() }
    }
}

fn at(url: &str) -> RegistrySettings {
    RegistrySettings { url: Some(url.into()), ..RegistrySettings::default() }
}

fn record(Message { key, value, headers, .. }: Message) -> Record {
    Record { key, value, headers: headers.into_iter().collect(), ..Record::default() }
}

/// Fetches the schemas of a record's key and value, and decodes it.
fn event<'a>(
    registry: &RegistrySettings,
    record: &'a Record,
) -> Result<Result<Event<'a>, Undecodable>, Outage> {
    let topic: TopicSettings =
        toml::from_str("encoding = 'registry'\nkey_encoding = 'registry'").unwrap();
    let mut schemas = Schemas::default();
    Registry::new(registry).fetch(record, &topic, &mut schemas)?;
    Ok(decode(record, &topic, &schemas))
}
