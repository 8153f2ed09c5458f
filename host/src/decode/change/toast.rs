//! Unchanged TOAST values. PostgreSQL stores a large value apart from its row, and leaves it out of
//! its log when an update does not change it. Debezium then sends a placeholder.

use std::sync::LazyLock;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use crate::{
    decode::json::Object,
    model::{Message, message},
};

const PLACEHOLDER: &str = "__debezium_unavailable_value";
/// The placeholder in an array of UUIDs, which Debezium derives from the text.
const UUID_PLACEHOLDER: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";
/// No spelling of the placeholder is longer, even with indents.
const MAX_PLACEHOLDER_BYTES: usize = 1_024;
/// A shorter value in `before` was hardly stored apart. It is the default or the empty value that
/// Debezium fills in for a column outside the replica identity.
const MIN_TOAST_BYTES: usize = 256;

/// A row's columns, split by whether the change carries their values.
pub(super) struct Row<'a> {
    pub present: Vec<(&'a str, &'a str)>,
    pub unchanged: Vec<&'a str>,
}

impl<'a> Row<'a> {
    /// Splits a row. An unchanged value that the row `before` has counts as present.
    pub fn of(row: &'a Object<'a>, before: Option<&Object<'a>>) -> Self {
        let (mut present, mut unchanged) = (Vec::with_capacity(16), Vec::new());
        for (name, json) in row.members() {
            let is_real = |old: &&str| old.len() >= MIN_TOAST_BYTES && !is_placeholder(old);
            if !is_placeholder(json) {
                present.push((name, json));
            } else if let Some(old) = before.and_then(|before| before.get(name)).filter(is_real) {
                present.push((name, old));
            } else {
                unchanged.push(name);
            }
        }
        Self { present, unchanged }
    }
}

/// Whether the JSON is the placeholder, as Debezium writes it for any type of column.
fn is_placeholder(json: &str) -> bool {
    static SPELLINGS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let texts =
            [PLACEHOLDER.into(), BASE64_STANDARD.encode(PLACEHOLDER), hex::encode(PLACEHOLDER)];
        let hstore = json!({ PLACEHOLDER: PLACEHOLDER });
        let others = [
            json!([UUID_PLACEHOLDER]),
            json!(PLACEHOLDER.as_bytes()),
            json!(hstore.to_string()),
            hstore,
        ];
        let texts = texts.iter().flat_map(|text| [json!(text), json!([text])]);
        texts.chain(others).map(|json| json.to_string()).collect()
    });
    if !(PLACEHOLDER.len()..MAX_PLACEHOLDER_BYTES).contains(&json.len()) {
        return false;
    }
    let is_text = json.starts_with('"');
    let compact = || json.bytes().filter(move |byte| is_text || !byte.is_ascii_whitespace());
    SPELLINGS.iter().any(|spelling| compact().eq(spelling.bytes()))
}

/// The message for a new row that lacks a value.
pub(super) fn lost(column: &str) -> Message {
    message!(
        "The new row lacks the large value of its column {}, as it does after a change of its key. \
         Run `ALTER TABLE … REPLICA IDENTITY FULL` in the source database. Then update the row there, \
         so that it is sent whole, and discard this event.",
        Message::name(column)
    )
}
