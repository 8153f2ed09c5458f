//! Finding and deleting old guard rows. They have no index on their age, which every event would
//! pay for, so a pass walks the primary key a page at a time.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    Store,
    db::{Fault, Moment, Query},
};
use crate::model::Position;

const PAGE: usize = 5_000;

pub struct GuardRow {
    pub id: String,
    pub group: String,
    pub processed_at: Timestamp,
    /// None if it was imported, or came from a file.
    pub position: Option<Position>,
}

impl Store {
    /// The rows that are older than `before` on the page after this id and group, and that page's
    /// last id and group, if there may be another. The claims of waiting and dead events are never old.
    pub async fn old_guard_rows(
        &self,
        before: Timestamp,
        (id, group): &(String, String),
    ) -> Result<(Vec<GuardRow>, Option<(String, String)>), Fault> {
        let page = Query::host(format!(
            "SELECT event_id, consumer_group, processed_at, source_position, processed_at < $3 AND outcome <> 'failed'
             FROM semel.claim WHERE (event_id, consumer_group) > ($1, $2) ORDER BY 1, 2 LIMIT {PAGE}"
        ));
        let rows = self.run(page.bind(&**id).bind(&**group).bind(before)).await?;
        let mut old = Vec::new();
        for row in &rows {
            if row.get(4)? {
                old.push(GuardRow {
                    id: row.get(0)?,
                    group: row.get(1)?,
                    processed_at: row.get::<Moment>(2)?.0,
                    position: row.get::<Option<&str>>(3)?.and_then(parse_position),
                });
            }
        }
        let Some(last) = rows.get(PAGE - 1) else { return Ok((old, None)) };
        Ok((old, Some((last.get(0)?, last.get(1)?))))
    }

    /// Deletes the rows and, in the same transaction, raises each partition's `pruned_to`.
    pub async fn prune_guard_rows(
        &self,
        group: &str,
        before: Timestamp,
        rows: &[&GuardRow],
        pruned_to: &BTreeMap<(String, i32), i64>,
    ) -> Result<usize, Fault> {
        let mut session = self.pool.session().await?;
        session.begin().await?;
        // Positions before claims, as in a batch.
        let raise = Query::host(
            "UPDATE semel.position AS p SET pruned_to = v.upto FROM v WHERE p.consumer_group = $1
             AND p.topic = v.name AND p.record_partition = v.part AND coalesce(p.pruned_to, -1) < v.upto",
        )
        .bind(group)
        .column("name", pruned_to.keys().map(|(topic, _)| &**topic))
        .column("part", pruned_to.keys().map(|(_, partition)| *partition))
        .column("upto", pruned_to.values().copied());
        session.run(raise).await?;
        let delete = Query::host(format!(
            "DELETE FROM semel.claim WHERE consumer_group = $1 AND event_id {}
             AND processed_at < $2 AND outcome <> 'failed' RETURNING 1",
            session.dialect().among_ids()
        ));
        let deleted = session
            .run(delete.bind(group).bind(before).column("id", rows.iter().map(|row| &*row.id)))
            .await?;
        session.commit().await?;
        Ok(deleted.len())
    }
}

fn parse_position(text: &str) -> Option<Position> {
    let mut parts = text.split('/');
    let position = Position {
        topic: parts.next()?.into(),
        partition: parts.next()?.parse().ok()?,
        offset: parts.next()?.parse().ok()?,
    };
    (position.partition != Position::NO_PARTITION).then_some(position)
}
