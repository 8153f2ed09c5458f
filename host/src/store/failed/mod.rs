//! Waiting and dead events, kept with their raw records.

mod holds;
mod lifecycle;
mod queries;

use jiff::Timestamp;

pub(super) use holds::Holds;
pub(super) use lifecycle::{Failed, any_waiting, insert, take, wake};
pub use queries::{FailedEvent, Filter};

use crate::model::Headers;

/// Which row an event was read from, and what its next row inherits.
#[derive(Clone, Copy, Debug)]
pub struct Stored {
    pub id: i64,
    pub attempts: i64,
    pub failed_at: Timestamp,
    pub expires_at: Option<Timestamp>,
}

/// `[["name", "hex"], ["name", null]]`
fn headers_to_json(headers: &Headers) -> String {
    let pairs = headers.iter().map(|header| (header.name, header.value.map(hex::encode)));
    serde_json::json!(pairs.collect::<Vec<_>>()).to_string()
}

fn headers_from_json(json: &str) -> anyhow::Result<Headers> {
    let pairs: Vec<(String, Option<String>)> = serde_json::from_str(json)?;
    pairs.into_iter().map(|(name, value)| Ok((name, value.map(hex::decode).transpose()?))).collect()
}
