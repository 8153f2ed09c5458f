//! An event, which is a decoded record, and what a group subscribes to.

use std::{borrow::Cow, sync::Arc};

use super::{Headers, Message, Micros, Position, ValueType};

/// A decoded record, as a handler gets it. `wit/handler.wit` describes the fields.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Event<'a> {
    pub id: String,
    pub kind: Option<String>,
    pub topic: &'a str,
    pub key: Option<Cow<'a, [u8]>>,
    pub payload: Option<Cow<'a, [u8]>>,
    pub headers: &'a Headers,
    pub attributes: Vec<(String, String)>,
    pub occurred_at: Micros,
    /// Whether it applies without a call of the handler, as a heartbeat of Debezium does.
    pub is_ignored: bool,
    /// Whether it says that its key has no value any more.
    pub is_tombstone: bool,
    /// The kind that Debezium has given it, if it is a change event, whatever `kind` is set to.
    pub change_kind: Option<&'static str>,
    /// Whether it is a waiting event or a dead letter that is run again. A handler does not see that.
    pub is_retry: bool,
    /// Where its record is. This is for the log, and a handler does not see it.
    pub position: Option<&'a Position>,
    /// What schemas say about the key and the payload, for the mirror. A key with a type is JSON.
    pub key_type: Option<Arc<ValueType>>,
    pub payload_type: Option<Arc<ValueType>>,
}

/// Why a record could not be decoded into an event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Undecodable {
    /// The event id, if it was found and something else is wrong with the record.
    pub id: Option<String>,
    pub reason: Message,
}

/// The group that a plugin runs as, the topics that it reads, and the tables that it may write.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subscription {
    pub group: String,
    /// Names and [patterns](super::topic).
    pub topics: Vec<String>,
    pub tables: Vec<String>,
}

impl Subscription {
    /// Whether the group reads this topic, by its name or through a pattern.
    pub fn reads(&self, topic: &str) -> bool {
        super::topic::any_matches(&self.topics, topic)
    }
}
