//! What all hosts and commands together have left in the database, for the metrics.

use jiff::Timestamp;

use super::{
    Store,
    db::{DbError, Moment, Query, Row},
};
use crate::model::Outcome;

#[derive(Debug)]
pub struct GroupTotals {
    pub group: String,
    pub waiting: u64,
    pub dead: u64,
    pub incidents: u64,
    pub last_incident: Option<Timestamp>,
    pub applied_again: u64,
    /// When the last replay that applied an event again ended, or began if it has not.
    pub last_applied_again: Option<Timestamp>,
    /// The input of all replays, in the order of [`Outcome::NAMES`].
    pub replayed: [u64; Outcome::NAMES.len()],
}

impl Store {
    pub async fn group_totals(&self, groups: &[&str]) -> Result<Vec<GroupTotals>, DbError> {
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
        let totals = |row: &Row| {
            let count = |column| row.get::<i64>(column).map(|count| count as u64);
            let time = |column| row.get::<Option<Moment>>(column).map(|time| time.map(|it| it.0));
            Ok(GroupTotals {
                group: row.get(0)?,
                waiting: count(1)?,
                dead: count(2)?,
                incidents: count(3)?,
                last_incident: time(10)?,
                applied_again: count(4)?,
                last_applied_again: time(11)?,
                replayed: [count(5)?, count(6)?, count(7)?, count(8)?, count(9)?],
            })
        };
        self.look(select.column("name", groups.iter().copied())).await?.iter().map(totals).collect()
    }
}
