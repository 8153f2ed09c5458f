use serde::Deserialize;

use crate::{Error, Result, Timestamp};

/// One business event.
#[derive(Clone, Debug)]
pub struct Event {
    pub(crate) id: String,
    pub(crate) kind: Option<String>,
    pub(crate) topic: String,
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) payload: Option<Vec<u8>>,
    pub(crate) headers: Vec<(String, Option<Vec<u8>>)>,
    pub(crate) attributes: Vec<(String, String)>,
    pub(crate) time: Timestamp,
}

impl Event {
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The event's type, where the producer gave one.
    pub fn kind(&self) -> Option<&str> {
        self.kind.as_deref()
    }

    pub fn topic(&self) -> &str {
        &self.topic
    }

    pub fn key(&self) -> Option<&[u8]> {
        self.key.as_deref()
    }

    /// The body with its envelope removed. None for a tombstone.
    pub fn payload(&self) -> Option<&[u8]> {
        self.payload.as_deref()
    }

    /// The time that the producer stated, or else the record's own.
    pub fn time(&self) -> Timestamp {
        self.time
    }

    pub fn headers(&self) -> impl DoubleEndedIterator<Item = (&str, Option<&[u8]>)> {
        self.headers.iter().map(|(name, value)| (name.as_str(), value.as_deref()))
    }

    /// The value of the last header with this name.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers().rfind(|header| header.0 == name)?.1
    }

    /// Something else that the envelope said, such as a CloudEvent's `subject`.
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|pair| pair.0 == name).map(|pair| pair.1.as_str())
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
