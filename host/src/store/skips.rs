//! Requests from `semel skip`, which the host that is blocked at the event carries out.

use super::{
    Store,
    db::{DbError, Query},
};

impl Store {
    pub async fn request_skip(&self, group: &str, event_id: &str) -> Result<(), DbError> {
        let insert = Query::host(
            "INSERT INTO semel.skip_request (consumer_group, event_id) VALUES ($1, $2) ON CONFLICT DO NOTHING",
        );
        self.run(insert.bind(group).bind(event_id)).await.map(drop)
    }

    /// The ids of the events that are to be skipped.
    pub async fn skip_requests(&self, group: &str) -> Result<Vec<String>, DbError> {
        let select =
            Query::host("SELECT event_id FROM semel.skip_request WHERE consumer_group = $1");
        self.run(select.bind(group)).await?.iter().map(|row| row.get(0)).collect()
    }

    pub async fn withdraw_skip(&self, group: &str, event_id: &str) -> Result<(), DbError> {
        let delete = Query::host(
            "DELETE FROM semel.skip_request WHERE consumer_group = $1 AND event_id = $2",
        );
        self.run(delete.bind(group).bind(event_id)).await.map(drop)
    }
}
