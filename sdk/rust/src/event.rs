use serde::Deserialize;

use crate::{Error, Result, Timestamp, bindings};

/// One business event.
#[derive(Debug)]
pub struct Event(pub(crate) bindings::Event);

impl Event {
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// The event's type, where the producer gave one.
    pub fn kind(&self) -> Option<&str> {
        self.0.kind.as_deref()
    }

    pub fn topic(&self) -> &str {
        &self.0.topic
    }

    pub fn key(&self) -> Option<&[u8]> {
        self.0.key.as_deref()
    }

    /// The body with its envelope removed. None for a tombstone.
    pub fn payload(&self) -> Option<&[u8]> {
        self.0.payload.as_deref()
    }

    /// The time that the producer stated, or else the record's own.
    pub fn time(&self) -> Timestamp {
        Timestamp::from_micros(self.0.occurred_at)
    }

    pub fn headers(&self) -> impl DoubleEndedIterator<Item = (&str, Option<&[u8]>)> {
        self.0.headers.iter().map(|header| (header.name.as_str(), header.value.as_deref()))
    }

    /// The value of the last header with this name.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers().rfind(|header| header.0 == name)?.1
    }

    /// Something else that the envelope said, such as a CloudEvent's `subject`.
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.0.attributes.iter().find(|pair| pair.0 == name).map(|pair| pair.1.as_str())
    }

    /// Decodes the payload as JSON. The result may borrow from the event.
    #[track_caller]
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        let Some(payload) = self.payload() else {
            return Err(Error::new("the event is a tombstone: it has no payload to decode"));
        };
        Ok(serde_json::from_slice(payload)?)
    }
}
