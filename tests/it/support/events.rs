//! Records for tests to send, most of them for the puppet handler.

use serde_json::{Value, json};

/// The table that [`Message::put`] writes.
pub const ITEMS: &str = "CREATE TABLE items (id bigint PRIMARY KEY, n bigint CHECK (n >= 0));";

/// A record to send.
#[derive(Clone, Debug, Default)]
pub struct Message {
    pub partition: Option<i32>,
    /// Milliseconds since the epoch. None is now.
    pub timestamp: Option<i64>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Message {
    pub fn body(body: impl ToString) -> Self {
        Self { value: Some(body.to_string().into()), ..Self::default() }
    }

    /// An event that has the puppet handler record these writes.
    pub fn writes(id: impl ToString, writes: Value) -> Self {
        Self::body(json!({ "writes": writes })).header("event_id", id.to_string())
    }

    /// An event that has the puppet handler set `n` in a row of [`ITEMS`], keyed by that row.
    pub fn put(id: impl ToString, row: i64, n: i64) -> Self {
        Self::writes(id, json!([{ "upsert": "items", "key": { "id": row }, "values": { "n": n } }]))
            .key(row.to_string())
    }

    pub fn header(mut self, name: &str, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push((name.into(), Some(value.into())));
        self
    }

    /// Puts a schema's id in front of the value, as Confluent's wire format does.
    pub fn framed(self, schema: u32) -> Self {
        let value = self.value.map(|value| [&[0], &schema.to_be_bytes()[..], &value].concat());
        Self { value, ..self }
    }

    pub fn key(self, key: impl Into<Vec<u8>>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    pub fn partition(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }
}
