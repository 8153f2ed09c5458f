//! Counts for `semel status`, the page and the metrics, of what all hosts and commands have stored.

use async_trait::async_trait;
use jiff::Timestamp;
use serde::Serialize;

use super::DbError;
use crate::{
    model::{Message, Outcome},
    store::sql::{Query, Sql},
};

/// How many waiting events and dead letters a group has now.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct FailedNow {
    pub waiting: usize,
    pub dead: usize,
    /// A count has stopped at [`Self::MOST`].
    pub capped: bool,
}

impl FailedNow {
    pub const MOST: usize = 10_000;
}

/// A dead letter as the page lists it, without its record.
pub struct DeadLetter {
    /// The number by which `semel dead` knows it.
    pub number: i64,
    pub claim_id: String,
    pub cause: String,
    /// The reason without any value from the record.
    pub reason: String,
    pub failed_at: Timestamp,
}

/// A group's exact totals, for the metrics.
#[derive(Debug)]
pub struct GroupTotals {
    pub group: String,
    pub waiting: u64,
    pub dead: u64,
    pub incidents: u64,
    pub last_incident: Option<Timestamp>,
    /// How many processed events forced replays have applied again.
    pub applied_again: u64,
    /// When the last replay that applied an event again ended, or began if it has not ended.
    pub last_applied_again: Option<Timestamp>,
    /// The outcomes of all replays, in the order of [`Outcome::NAMES`].
    pub replayed: [u64; Outcome::NAMES.len()],
}

/// The operations that sum up groups.
#[async_trait]
pub trait Reports: Sql {
    /// Returns every group that has ever been given a partition.
    async fn known_groups(&mut self) -> Result<Vec<String>, DbError> {
        let select = Query::host("SELECT DISTINCT consumer_group FROM semel.position ORDER BY 1");
        self.run(select).await?.map(|row| row.get(0))
    }

    /// Counts the failed events of every group that has any, or has a checkpoint. It takes no
    /// longer as the table grows.
    async fn failed_now(&mut self) -> Result<Vec<(String, FailedNow)>, DbError> {
        // This hops from group to group through an index, where `DISTINCT` would read every row.
        let groups = Query::host(
            "WITH RECURSIVE hop (name) AS (
                 SELECT (SELECT consumer_group FROM semel.failed_event ORDER BY 1 LIMIT 1)
                 UNION ALL
                 SELECT (SELECT consumer_group FROM semel.failed_event WHERE consumer_group > hop.name ORDER BY 1 LIMIT 1)
                 FROM hop WHERE name IS NOT NULL
             )
             SELECT name FROM hop WHERE name IS NOT NULL
             UNION SELECT consumer_group FROM semel.position ORDER BY 1",
        );
        let groups: Vec<String> = self.read_report(groups).await?.map(|row| row.get(0))?;
        let [waiting, dead] = ["waiting", "dead"].map(|status| {
            format!(
                "(SELECT count(*) FROM (SELECT 1 FROM semel.failed_event
                  WHERE consumer_group = v.name AND {}) counted)",
                newest(status, FailedNow::MOST + 1)
            )
        });
        let select = Query::host(format!("SELECT name, {waiting}, {dead} FROM v"));
        self.read_report(select.column("name", groups)).await?.map(|row| {
            let counts = [row.index(1)?, row.index(2)?];
            let [waiting, dead] = counts.map(|count| count.min(FailedNow::MOST));
            Ok((row.get(0)?, FailedNow { waiting, dead, capped: counts != [waiting, dead] }))
        })
    }

    /// Returns the group's latest dead letters, newest first.
    async fn dead_letters(
        &mut self,
        group: &str,
        limit: usize,
    ) -> Result<Vec<DeadLetter>, DbError> {
        let select = Query::host(format!(
            "SELECT claim_id, cause, substr(reason, 1, 400), failed_at, id, public_reason FROM semel.failed_event
             WHERE consumer_group = $1 AND {}",
            newest("dead", limit)
        ));
        self.read_report(select.bind(group)).await?.map(|row| {
            Ok(DeadLetter {
                number: row.get(4)?,
                claim_id: row.get(0)?,
                cause: row.get(1)?,
                reason: Message::stored(row.get(2)?, row.get(5)?).public().into(),
                failed_at: row.get(3)?,
            })
        })
    }

    /// Returns the totals of these groups, in the order of their names.
    async fn group_totals(&mut self, groups: &[&str]) -> Result<Vec<GroupTotals>, DbError> {
        let sum = |column| format!("CAST(coalesce(sum(r.{column}), 0) AS bigint)");
        let select = Query::host(format!(
            "SELECT v.name,
                 (SELECT count(*) FROM semel.failed_event WHERE consumer_group = v.name AND status = 'waiting'),
                 (SELECT count(*) FROM semel.failed_event WHERE consumer_group = v.name AND status = 'dead'),
                 (SELECT count(*) FROM semel.incident WHERE consumer_group = v.name),
                 {}, {},
                 (SELECT max(noticed_at) FROM semel.incident WHERE consumer_group = v.name),
                 max(CASE WHEN r.applied_again > 0 THEN coalesce(r.finished_at, r.started_at) END)
             FROM v LEFT JOIN semel.replay r ON r.consumer_group = v.name GROUP BY v.name ORDER BY v.name",
            sum("applied_again"),
            Outcome::NAMES.map(sum).join(", ")
        ));
        self.read_report(select.column("name", groups.iter().copied())).await?.map(|row| {
            let count = |column| row.get::<i64>(column).map(|count| count as u64);
            Ok(GroupTotals {
                group: row.get(0)?,
                waiting: count(1)?,
                dead: count(2)?,
                incidents: count(3)?,
                last_incident: row.get(10)?,
                applied_again: count(4)?,
                last_applied_again: row.get(11)?,
                replayed: [count(5)?, count(6)?, count(7)?, count(8)?, count(9)?],
            })
        })
    }
}

/// The end of a query for the newest events with this status, in an order that only the index on
/// the status provides. Given `status = …`, the planner may walk the table by id in the hope of
/// finding enough such rows, and read all of it for a group that has few.
fn newest(status: &str, limit: usize) -> String {
    format!("status BETWEEN '{status}' AND '{status}' ORDER BY status DESC, id DESC LIMIT {limit}")
}
