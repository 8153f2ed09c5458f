//! The id of a change: its place in the source's log, and a hash of what else tells it from others.
//!
//! A place alone is no id, as the rows of one COPY, both halves of a key change and the tables of
//! one TRUNCATE share theirs. The hash leaves out what differs when the connector sends a change
//! again, such as the envelope's `ts_ms` and the source's `sequence`. It can never change.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::object;
use crate::decode::json::{self, Object};

/// What identifies a change.
#[derive(Clone, Copy)]
pub(super) enum ChangeId {
    InLog {
        log: &'static str,
        at: u64,
        hash: u64,
    },
    /// It is in no log, like a row of a snapshot, so only the record's position does.
    Position,
    /// It comes from another kind of database.
    Unknown,
}

impl ChangeId {
    /// `key` is the record's key without its schema.
    pub(super) fn of(op: &str, envelope: &Object, source: &Object, key: Option<&[u8]>) -> Self {
        let text = |name| source.get(name).and_then(json::string);
        let is_snapshot =
            !matches!(source.get("snapshot"), None | Some("null" | "false" | "\"false\"" | "\"\""));
        if op == "r" || is_snapshot && op == "c" {
            return Self::Position;
        }
        let (log, place, names): (_, _, &[&str]) = match text("connector").as_deref() {
            Some("postgresql") => ("lsn", "lsn", &["name", "db", "schema", "table", "txId"]),
            Some("mysql" | "mariadb") => ("binlog", "pos", &["name", "db", "table", "file", "row"]),
            _ => return Self::Unknown,
        };
        let Some(at) = source.get(place).and_then(|number| number.parse().ok()) else {
            return Self::Unknown;
        };

        let mut hash = xxh3_64_with_seed(key.unwrap_or_default(), 0);
        let mut add = |json: Option<&str>| {
            hash = xxh3_64_with_seed(json.unwrap_or("null").as_bytes(), hash);
        };
        add(Some(op));
        names.iter().for_each(|name| add(source.get(name)));
        // A restored or rebuilt source uses its places again, but at a later time. A message that is
        // in no transaction has no time of its own.
        add(source.get("ts_ms").filter(|_| op != "m"));
        // PostgreSQL's rows count only if there is no key, since a resend fills their nulls in by
        // today's defaults. All changes of a compressed transaction of MySQL share one place.
        if key.is_none() || log == "binlog" {
            add(envelope.get("before"));
            add(envelope.get("after"));
        }
        // Equal rows of one COPY differ in nothing else.
        if key.is_none() && op == "c" {
            add(object(envelope, "transaction").and_then(|it| it.get("data_collection_order")));
        }
        Self::InLog { log, at, hash }
    }
}
