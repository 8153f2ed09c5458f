//! What hosts and operators tell each other through the database: pauses, requests to skip an
//! event, incidents, and each host's report on itself.

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use serde::Serialize;

use super::DbError;
use crate::{
    model::{Message, guess},
    store::sql::{Query, Row, Sql},
};

/// Something that an operator must learn of, such as events that were deleted before they were read.
#[derive(Clone, Debug, Serialize)]
pub struct Incident {
    pub group: String,
    pub message: String,
    pub noticed_at: Timestamp,
}

/// What is known of a group beyond the hosts' reports.
pub struct GroupRun {
    pub group: String,
    /// The file that last ran as the group.
    pub plugin: String,
    /// When a host last stopped it on purpose. A host that went silent earlier is not to blame.
    pub stopped_at: Option<Timestamp>,
}

/// The start of `plugin_version` in the pause of a mirror's replay. The replay's request follows it.
/// A real version is hexadecimal, and so never starts like this.
const REPLAY_PREFIX: &str = "replay";

/// The operations on pauses, skip requests, incidents and reports.
#[async_trait]
pub trait Control: Sql {
    /// Returns why this version of the group's plugin is paused, if it is. A mirror's replay pauses
    /// every version.
    async fn pause_reason(
        &mut self,
        group: &str,
        version: &str,
    ) -> Result<Option<Message>, DbError> {
        let select = Query::host(format!(
            "SELECT reason, public_reason FROM semel.pause WHERE consumer_group = $1
             AND (plugin_version = $2 OR plugin_version LIKE '{REPLAY_PREFIX}%') ORDER BY paused_at LIMIT 1",
        ));
        let Some(row) = self.run(select.bind(group).bind(version)).await?.pop() else {
            return Ok(None);
        };
        let full: String = row.get(0)?;
        let public = row
            .get::<Option<String>>(1)?
            .unwrap_or_else(|| guess::without_values_after_colon(&full));
        Ok(Some(Message::new(full, public)))
    }

    /// Pauses this version of the group's plugin on all hosts. The first reason is the one kept.
    async fn pause(&mut self, group: &str, version: &str, reason: &Message) -> Result<(), DbError> {
        let insert = Query::host(
            "INSERT INTO semel.pause (consumer_group, plugin_version, reason, public_reason)
             VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
        );
        let insert = insert.bind(group).bind(version).bind(reason.full()).bind(reason.public());
        self.run(insert).await.map(drop)
    }

    /// Pauses every version of a mirror for one replay, in a row of its own.
    async fn pause_for_replay(
        &mut self,
        group: &str,
        request: &str,
        reason: &Message,
    ) -> Result<(), DbError> {
        self.pause(group, &format!("{REPLAY_PREFIX}{request}"), reason).await
    }

    /// Ends the pause of this replay, and no other.
    async fn resume_after_replay(&mut self, group: &str, request: &str) -> Result<(), DbError> {
        let delete = Query::host(
            "DELETE FROM semel.pause WHERE consumer_group = $1 AND plugin_version = $2",
        );
        self.run(delete.bind(group).bind(format!("{REPLAY_PREFIX}{request}"))).await.map(drop)
    }

    /// Ends the group's pause, and returns whether there was one.
    async fn resume(&mut self, group: &str) -> Result<bool, DbError> {
        let delete = Query::host("DELETE FROM semel.pause WHERE consumer_group = $1 RETURNING 1");
        Ok(!self.run(delete.bind(group)).await?.is_empty())
    }

    /// Asks the host that is blocked at this event to make a dead letter of it.
    async fn request_skip(&mut self, group: &str, event_id: &str) -> Result<(), DbError> {
        let insert = Query::host(
            "INSERT INTO semel.skip_request (consumer_group, event_id) VALUES ($1, $2) ON CONFLICT DO NOTHING",
        );
        self.run(insert.bind(group).bind(event_id)).await.map(drop)
    }

    /// Returns the ids of the events that are to be skipped.
    async fn skip_requests(&mut self, group: &str) -> Result<Vec<String>, DbError> {
        let select =
            Query::host("SELECT event_id FROM semel.skip_request WHERE consumer_group = $1");
        self.run(select.bind(group)).await?.map(|row| row.get(0))
    }

    /// Removes the request to skip this event.
    async fn withdraw_skip(&mut self, group: &str, event_id: &str) -> Result<(), DbError> {
        let delete = Query::host(
            "DELETE FROM semel.skip_request WHERE consumer_group = $1 AND event_id = $2",
        );
        self.run(delete.bind(group).bind(event_id)).await.map(drop)
    }

    /// Stores an incident of the group.
    async fn record_incident(&mut self, group: &str, message: &str) -> Result<(), DbError> {
        let insert =
            Query::host("INSERT INTO semel.incident (consumer_group, message) VALUES ($1, $2)");
        self.run(insert.bind(group).bind(message)).await.map(drop)
    }

    /// Returns the latest incidents, newest first.
    async fn incidents(&mut self, limit: i64) -> Result<Vec<Incident>, DbError> {
        let select = Query::host(
            "SELECT consumer_group, message, noticed_at FROM semel.incident ORDER BY id DESC LIMIT $1",
        );
        self.run(select.bind(limit)).await?.map(|row| {
            Ok(Incident { group: row.get(0)?, message: row.get(1)?, noticed_at: row.get(2)? })
        })
    }

    /// Stores a host's report on itself, in place of its last one.
    async fn publish_report(&mut self, host: &str, report: &str) -> Result<(), DbError> {
        let upsert = Query::host(
            "INSERT INTO semel.host (id, report, seen_at) VALUES ($1, $2, $3)
             ON CONFLICT (id) DO UPDATE SET report = excluded.report, seen_at = excluded.seen_at",
        );
        self.run(upsert.bind(host).bind(report).bind(Timestamp::now())).await.map(drop)
    }

    /// Replaces a host's report, unless the host has renewed it since it was read as `old`.
    async fn amend_report(&mut self, host: &str, old: &str, new: &str) -> Result<(), DbError> {
        let update = Query::host("UPDATE semel.host SET report = $3 WHERE id = $1 AND report = $2");
        self.run(update.bind(host).bind(old).bind(new)).await.map(drop)
    }

    /// Notes that a host has started these groups, or has `stopped` them. Each comes with its file.
    async fn note_runs(&mut self, groups: &[(&str, &str)], stopped: bool) -> Result<(), DbError> {
        let upsert = Query::host(
            "INSERT INTO semel.group_run AS r (consumer_group, plugin, stopped_at) SELECT name, file, $1 FROM v WHERE true
             ON CONFLICT (consumer_group) DO UPDATE
             SET plugin = excluded.plugin, stopped_at = coalesce(excluded.stopped_at, r.stopped_at)",
        )
        .bind(stopped.then(Timestamp::now))
        .column("name", groups.iter().map(|(name, _)| *name))
        .column("file", groups.iter().map(|(_, file)| *file));
        self.run(upsert).await.map(drop)
    }

    /// Returns what [`Self::note_runs`] has noted of each group.
    async fn group_runs(&mut self) -> Result<Vec<GroupRun>, DbError> {
        let select = Query::host("SELECT consumer_group, plugin, stopped_at FROM semel.group_run");
        self.read_report(select).await?.map(|row| {
            Ok(GroupRun { group: row.get(0)?, plugin: row.get(1)?, stopped_at: row.get(2)? })
        })
    }

    /// Removes this host's report, and those of hosts that were killed over a day ago.
    async fn withdraw_report(&mut self, host: &str) -> Result<(), DbError> {
        let delete = Query::host("DELETE FROM semel.host WHERE id = $1 OR seen_at < $2");
        let yesterday = Timestamp::now() - Duration::from_hours(24);
        self.run(delete.bind(host).bind(yesterday)).await.map(drop)
    }

    /// Returns the id, report and time of each host that reported within `age`, newest first. There
    /// is a limit, because a host that crashes over and over leaves a report each time.
    async fn reports(
        &mut self,
        age: Duration,
    ) -> Result<Vec<(String, String, Timestamp)>, DbError> {
        let select = Query::host(
            "SELECT id, report, seen_at FROM semel.host WHERE seen_at >= $1 ORDER BY seen_at DESC LIMIT 1000",
        );
        let read = |row: &Row| Ok((row.get(0)?, row.get(1)?, row.get(2)?));
        self.read_report(select.bind(Timestamp::now() - age)).await?.map(read)
    }
}
