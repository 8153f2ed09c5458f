//! The conditions by which `semel dead` and others pick failed events.

use jiff::Timestamp;

use crate::store::{Item, sql::Query};

/// Picks the failed events that match every field that is set.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub status: Option<&'static str>,
    pub group: Option<String>,
    pub id: Option<i64>,
    pub event_id: Option<String>,
    /// A part of the reason, in any letter case.
    pub reason: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// The highest id to pick.
    pub up_to: Option<i64>,
    /// The record's whole key.
    pub key: Option<Vec<u8>>,
}

impl Filter {
    /// The condition in SQL, with the parameters `$1` to `$10`. It leaves out the fields that are
    /// not set, so that any plan can use an index.
    pub(super) fn condition(&self) -> String {
        let parts = [
            (self.status.is_some(), "status = $1"),
            (self.group.is_some(), "consumer_group = $2"),
            (self.id.is_some(), "id = $3"),
            (self.event_id.is_some(), "event_id = $4"),
            (self.reason.is_some(), "replace(lower(reason), lower($5), '') <> lower(reason)"),
            (self.since.is_some(), "failed_at >= $6"),
            (self.until.is_some(), "failed_at < $7"),
            (self.up_to.is_some(), "id <= $8"),
            (self.key.is_some(), "key_hash = $9 AND record_key = $10"),
        ];
        parts
            .iter()
            .filter(|(used, _)| *used)
            .fold("true".to_owned(), |all, (_, part)| format!("{all} AND {part}"))
    }

    /// Makes a query of SQL that has [`Self::condition`] in it.
    pub(super) fn query(&self, sql: String) -> Query<'_> {
        Query::host(sql)
            .bind(self.status)
            .bind(self.group.as_deref())
            .bind(self.id)
            .bind(self.event_id.as_deref())
            .bind(self.reason.as_deref())
            .bind(self.since)
            .bind(self.until)
            .bind(self.up_to)
            .bind(self.key.as_deref().map(Item::hash))
            .bind(self.key.as_deref())
    }
}
