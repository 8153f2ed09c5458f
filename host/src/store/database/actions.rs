//! What operators have done, and the pauses that their commands hold.

use async_trait::async_trait;
use jiff::Timestamp;
use serde::Serialize;

use super::{DbError, Transactions};
use crate::store::sql::{Query, Row};

const COLUMNS: &str =
    "a.id, a.command, a.consumer_group, a.actor, a.detail, a.started_at, a.finished_at, a.result";

/// One run of a command that changes something. It holds nothing from a record.
#[derive(Clone, Debug, Serialize)]
pub struct OperatorAction {
    pub id: String,
    /// The command's name, such as `pause`.
    pub command: String,
    /// None if it concerns every group.
    pub group: Option<String>,
    /// Who ran it, as `USER@MACHINE`.
    pub actor: String,
    /// The reason for a pause, or the flags of another command.
    pub detail: Option<String>,
    pub started_at: Timestamp,
    /// None while it runs, and if it was interrupted.
    pub finished_at: Option<Timestamp>,
    pub result: Option<String>,
}

impl OperatorAction {
    /// The command whose pause only `semel resume` ends. It lets other commands write.
    pub const PAUSE: &str = "pause";
    pub const ERASE: &str = "erase";

    pub fn is_plain_pause(&self) -> bool {
        self.command == Self::PAUSE
    }

    /// Whether this command's pause stops a writer. That of `semel pause` stops only those that obey it.
    pub fn stops_writer(command: &str, obeys_pause: bool) -> bool {
        obeys_pause || command != Self::PAUSE
    }

    /// Says why the group is paused, for an action that holds a pause.
    pub fn describe_pause(&self) -> String {
        let Self { command, actor, started_at, .. } = self;
        let ran = format!("{actor} ran `semel {command}` at {started_at:.0}");
        match &self.detail {
            _ if !self.is_plain_pause() => {
                format!("{ran}, which has not finished. If it was interrupted, run it again")
            }
            Some(reason) => format!("{ran}: {reason}"),
            None => ran,
        }
    }
}

fn read(row: &Row) -> Result<OperatorAction, DbError> {
    Ok(OperatorAction {
        id: row.get(0)?,
        command: row.get(1)?,
        group: row.get(2)?,
        actor: row.get(3)?,
        detail: row.get(4)?,
        started_at: row.get(5)?,
        finished_at: row.get(6)?,
        result: row.get(7)?,
    })
}

/// A query that returns the name of each command that has the group paused.
pub(super) fn pausing_commands(group: &str) -> Query<'_> {
    Query::host("SELECT command FROM semel.operator_pause WHERE consumer_group = $1").bind(group)
}

/// The operations on operators' actions and pauses.
#[async_trait]
pub trait Actions: Transactions {
    /// Records that an action has begun.
    async fn record_action(&mut self, action: &OperatorAction) -> Result<(), DbError> {
        let insert = Query::host(
            "INSERT INTO semel.operator_action (id, command, consumer_group, actor, detail, started_at)
             VALUES ($1, $2, $3, $4, $5, $6)",
        );
        let insert = insert.bind(&*action.id).bind(&*action.command).bind(action.group.as_deref());
        let insert = insert.bind(&*action.actor).bind(action.detail.as_deref());
        self.run(insert.bind(action.started_at)).await.map(drop)
    }

    /// Records that the action with this id has ended, and its result.
    async fn finish_action(&mut self, id: &str, result: &str) -> Result<(), DbError> {
        let update = Query::host(
            "UPDATE semel.operator_action SET finished_at = $2, result = $3 WHERE id = $1",
        );
        self.run(update.bind(id).bind(Timestamp::now()).bind(result)).await.map(drop)
    }

    /// Returns the latest actions, newest first.
    async fn actions(&mut self, limit: i64) -> Result<Vec<OperatorAction>, DbError> {
        let select = Query::host(format!(
            "SELECT {COLUMNS} FROM semel.operator_action a ORDER BY started_at DESC LIMIT $1"
        ));
        self.run(select.bind(limit)).await?.map(read)
    }

    /// Returns when `semel erase` last began, with these flags or with any.
    async fn last_erasure(
        &mut self,
        with_flags: Option<&str>,
    ) -> Result<Option<Timestamp>, DbError> {
        let select = Query::host(
            "SELECT max(started_at) FROM semel.operator_action WHERE command = $1 AND coalesce(detail = $2, $2 IS NULL)",
        );
        self.one(select.bind(OperatorAction::ERASE).bind(with_flags)).await?.get(0)
    }

    /// Pauses the action's group. It takes over the pause of an earlier run of the same command.
    async fn hold_pause(&mut self, action: &OperatorAction) -> Result<(), DbError> {
        let upsert = Query::host(
            "INSERT INTO semel.operator_pause (consumer_group, command, action_id) VALUES ($1, $2, $3)
             ON CONFLICT (consumer_group, command) DO UPDATE SET action_id = excluded.action_id",
        );
        let upsert = upsert.bind(action.group.as_deref()).bind(&*action.command);
        self.run(upsert.bind(&*action.id)).await.map(drop)
    }

    /// Begins a transaction during which the action keeps its pause. Fails if another run of the
    /// command has taken that over, as the group may then be running again.
    async fn begin_paused(&mut self, action: &OperatorAction) -> Result<(), DbError> {
        self.begin().await?;
        let lock =
            Query::host("UPDATE semel.operator_pause SET action_id = $1 WHERE action_id = $1");
        match self.change(lock.bind(&*action.id)).await? {
            0 => {
                Err(DbError::setup("another command has taken over the group. See `semel status`"))
            }
            _ => Ok(()),
        }
    }

    /// Ends the pause of this command, and returns whether there was one.
    async fn end_pause(&mut self, group: &str, command: &str) -> Result<bool, DbError> {
        let delete = Query::host(
            "DELETE FROM semel.operator_pause WHERE consumer_group = $1 AND command = $2",
        );
        Ok(self.change(delete.bind(group).bind(command)).await? > 0)
    }

    /// Returns the actions that have this group paused, or any group. A plain pause comes first.
    async fn pauses(&mut self, group: Option<&str>) -> Result<Vec<OperatorAction>, DbError> {
        let select = Query::host(format!(
            "SELECT {COLUMNS} FROM semel.operator_pause p JOIN semel.operator_action a ON a.id = p.action_id
             WHERE p.consumer_group = coalesce($1, p.consumer_group) ORDER BY p.command"
        ));
        self.run(select.bind(group)).await?.map(read)
    }

    /// Waits until each batch of the group that is open now has ended. Later ones see any pause.
    async fn wait_for_batches(&mut self, group: &str) -> Result<(), DbError> {
        self.begin_alone(group).await?;
        self.commit().await
    }
}
