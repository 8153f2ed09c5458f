//! What hosts and operators tell each other through the database: pauses, incidents and reports.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::{
    Store,
    db::{DbError, Moment, Query, Row},
};
use crate::model::{Message, guess};

#[derive(Clone, Debug, Serialize)]
pub struct Incident {
    pub group: String,
    pub message: String,
    pub noticed_at: Timestamp,
}

impl Store {
    /// Why this version may not run for this group, if it is paused.
    pub async fn pause_reason(
        &self,
        group: &str,
        version: &str,
    ) -> Result<Option<Message>, DbError> {
        let query = Query::host(
            "SELECT reason, public_reason FROM semel.pause WHERE consumer_group = $1 AND plugin_version = $2",
        );
        let read = |row: &Row| {
            let full: String = row.get(0)?;
            let public = row.get::<Option<String>>(1)?.unwrap_or_else(|| guess::complaint(&full));
            Ok(Message::of_forms(full, public))
        };
        self.run(query.bind(group).bind(version)).await?.first().map(read).transpose()
    }

    pub async fn pause(&self, group: &str, version: &str, reason: &Message) -> Result<(), DbError> {
        let insert = Query::host(
            "INSERT INTO semel.pause (consumer_group, plugin_version, reason, public_reason)
             VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
        );
        let insert = insert.bind(group).bind(version).bind(reason.full()).bind(reason.public());
        self.run(insert).await.map(drop)
    }

    /// Says whether the group was paused.
    pub async fn resume(&self, group: &str) -> Result<bool, DbError> {
        let delete = Query::host("DELETE FROM semel.pause WHERE consumer_group = $1 RETURNING 1");
        Ok(!self.run(delete.bind(group)).await?.is_empty())
    }

    /// Every group that has ever been given a partition.
    pub async fn known_groups(&self) -> Result<Vec<String>, DbError> {
        let rows = self
            .run(Query::host("SELECT DISTINCT consumer_group FROM semel.position ORDER BY 1"))
            .await?;
        rows.iter().map(|row| row.get(0)).collect()
    }

    pub async fn record_incident(&self, group: &str, message: &str) -> Result<(), DbError> {
        let insert =
            Query::host("INSERT INTO semel.incident (consumer_group, message) VALUES ($1, $2)");
        self.run(insert.bind(group).bind(message)).await.map(drop)
    }

    /// The newest first.
    pub async fn incidents(&self, limit: i64) -> Result<Vec<Incident>, DbError> {
        let query = Query::host(
            "SELECT consumer_group, message, noticed_at FROM semel.incident ORDER BY id DESC LIMIT $1",
        );
        let incident = |row: &Row| {
            Ok(Incident {
                group: row.get(0)?,
                message: row.get(1)?,
                noticed_at: row.get::<Moment>(2)?.0,
            })
        };
        self.run(query.bind(limit)).await?.iter().map(incident).collect()
    }

    pub async fn publish_report(&self, host: &str, report: &str) -> Result<(), DbError> {
        let upsert = Query::host(
            "INSERT INTO semel.host (id, report, seen_at) VALUES ($1, $2, $3)
             ON CONFLICT (id) DO UPDATE SET report = excluded.report, seen_at = excluded.seen_at",
        );
        self.run(upsert.bind(host).bind(report).bind(Timestamp::now())).await.map(drop)
    }

    /// Removes this host's report, and those of hosts that were killed over a day ago.
    pub async fn withdraw_report(&self, host: &str) -> Result<(), DbError> {
        let delete = Query::host("DELETE FROM semel.host WHERE id = $1 OR seen_at < $2");
        self.run(delete.bind(host).bind(Timestamp::now() - Duration::from_hours(24)))
            .await
            .map(drop)
    }

    /// The id, report and time of the hosts that reported within `age`, the newest first. There is a
    /// limit, as a host that crashes over and over leaves a report each time.
    pub async fn reports(
        &self,
        age: Duration,
    ) -> Result<Vec<(String, String, Timestamp)>, DbError> {
        let query = Query::host(
            "SELECT id, report, seen_at FROM semel.host WHERE seen_at >= $1 ORDER BY seen_at DESC LIMIT 1000",
        );
        let read = |row: &Row| Ok((row.get(0)?, row.get(1)?, row.get::<Moment>(2)?.0));
        self.look(query.bind(Timestamp::now() - age)).await?.iter().map(read).collect()
    }
}
