//! Turns the stored records of topics with a schema registry into JSON, for an operator to read.

use tokio::task::block_in_place;

use crate::{
    decode::schema::{Schemas, Side, to_json},
    registry::Registry,
    settings::{Settings, TopicSettings},
    store::FailedEvent,
};

/// Those of a record's key and value that have a schema, as text.
#[derive(Default)]
pub struct Decoded {
    pub key: Option<String>,
    pub value: Option<String>,
    /// Why one of them is missing.
    pub error: Option<String>,
}

/// Decodes each event's record. An outage is no error here, as the raw record is worth showing.
pub fn decoded(events: &[FailedEvent], settings: &Settings) -> Vec<Decoded> {
    let (registry, mut schemas) = (Registry::new(&settings.registry), Schemas::default());
    let decode = |FailedEvent { record, .. }: &FailedEvent| {
        let topic = TopicSettings::of(&record.position.topic, &settings.topics);
        if let Err(outage) = registry.fetch(record, topic, &mut schemas) {
            return Decoded { error: Some(outage.to_string()), ..Decoded::default() };
        }
        let mut error = None;
        let mut text = |side: Side| match to_json(record, side, topic, &schemas) {
            Ok((json, _)) => {
                let json = json.filter(|_| side.is_encoded(topic))?;
                Some(String::from_utf8_lossy(&json).into_owned())
            }
            Err(reason) => {
                error = Some(reason.full().to_owned());
                None
            }
        };
        Decoded { key: text(Side::Key), value: text(Side::Value), error }
    };
    block_in_place(|| events.iter().map(decode).collect())
}
