//! Tests what an operator can find out: `semel trace`, `semel status` and the page.

mod advice;
pub mod browser;
mod page;
mod page_changes;
mod scale;
mod status;
mod trace;

use serde_json::json;

use crate::support::Message;

/// An event on which the puppet handler fails with this reason.
fn failing(id: &str, reason: &str) -> Message {
    Message::body(json!({ "fail": reason })).header("event_id", id)
}

/// An event that updates a row which does not exist, and so has this fallback.
fn missing_row(id: &str, fallback: &str) -> Message {
    let update = json!({ "update": "items", "key": { "id": 404 }, "values": { "n": 1 }, "absent": fallback });
    Message::writes(id, json!([update]))
}
