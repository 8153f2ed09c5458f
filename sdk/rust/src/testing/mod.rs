//! Calls a handler in a plain `cargo test`, and returns its writes.
//!
//! ```ignore
//! let writes = TestEvent::new("OrderSaved").json(json!({"id": "order-1"})).run(handle)?;
//! assert_eq!(writes, [upsert("orders").key("id", "order-1").into()]);
//! ```

pub(crate) mod host;
mod id;
mod write;

use std::collections::BTreeMap;

pub use id::derive_id;
pub use write::Write;

pub use crate::write::{Action, Rule};
use crate::{Event, Result, Timestamp};

/// 2026-01-01T00:00:00Z.
const DEFAULT_TIME: Timestamp = Timestamp::from_micros(1_767_225_600_000_000);

/// An event, and the settings with which it is handled. The default one has the id `event-1`, the
/// topic `test`, the first instant of 2026 as its time, and neither a kind nor a payload.
#[derive(Clone, Debug)]
#[must_use = "no handler is called until `.run(handle)`"]
pub struct TestEvent {
    event: Event,
    settings: BTreeMap<String, String>,
}

impl Default for TestEvent {
    fn default() -> Self {
        let event = Event {
            id: "event-1".into(),
            kind: None,
            topic: "test".into(),
            key: None,
            payload: None,
            headers: Vec::new(),
            attributes: Vec::new(),
            time: DEFAULT_TIME,
        };
        Self { event, settings: BTreeMap::new() }
    }
}

impl TestEvent {
    /// An event of this kind. It is a tombstone until it is given a payload.
    pub fn new(kind: &str) -> Self {
        Self::default().with(|event| event.kind = Some(kind.into()))
    }

    pub fn json(self, payload: serde_json::Value) -> Self {
        self.payload(payload.to_string())
    }

    pub fn payload(self, payload: impl AsRef<[u8]>) -> Self {
        self.with(|event| event.payload = Some(payload.as_ref().into()))
    }

    pub fn id(self, id: &str) -> Self {
        self.with(|event| event.id = id.into())
    }

    pub fn topic(self, topic: &str) -> Self {
        self.with(|event| event.topic = topic.into())
    }

    pub fn key(self, key: impl AsRef<[u8]>) -> Self {
        self.with(|event| event.key = Some(key.as_ref().into()))
    }

    pub fn time(self, time: Timestamp) -> Self {
        self.with(|event| event.time = time)
    }

    pub fn header(self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.with(|event| event.headers.push((name.into(), Some(value.as_ref().into()))))
    }

    pub fn attribute(self, name: &str, value: &str) -> Self {
        self.with(|event| event.attributes.push((name.into(), value.into())))
    }

    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.settings.insert(name.into(), value.into());
        self
    }

    /// Calls the handler, and returns its writes in their order, or its error.
    pub fn run(&self, handle: impl FnOnce(&Event) -> Result) -> Result<Vec<Write>> {
        let (result, writes) = host::recording(self, || handle(&self.event));
        result.map(|()| writes)
    }

    fn with(mut self, change: impl FnOnce(&mut Event)) -> Self {
        change(&mut self.event);
        self
    }
}

/// Lets `handler!` check the type of a handler that may be a closure.
#[doc(hidden)]
pub fn call(handle: impl FnOnce(&Event) -> Result, event: &Event) -> Result {
    handle(event)
}
