use std::borrow::Cow;

use super::{Headers, Message, Micros, Position};

/// A business event, as `wit/handler.wit` describes it. It borrows from its record where it can.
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
    /// For the log. A handler does not see it.
    pub position: Option<&'a Position>,
}

/// Why a record is no event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Undecodable {
    /// The id, if the record has one and the fault lies elsewhere.
    pub id: Option<String>,
    pub reason: Message,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subscription {
    pub group: String,
    pub topics: Vec<String>,
    pub tables: Vec<String>,
}
