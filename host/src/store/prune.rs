//! Finding and deleting old guard rows. They have no index on their age, which every event would
//! pay for, so a pass walks the primary key a page at a time.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{
    Store,
    db::{DbError, Moment, Query, Row},
};
use crate::model::Position;

const PAGE: usize = 5_000;

#[derive(Clone)]
pub struct GuardRow {
    pub id: String,
    pub group: String,
    pub processed_at: Timestamp,
    /// None if it was imported, or came from a file.
    pub position: Option<Position>,
    /// The group's own consumer read its record, so it was made in the partition's order.
    pub is_live: bool,
}

/// How far the guard rows of a partition's records are pruned.
pub struct PruneMark {
    pub offset: i64,
    /// The id of the topic that the offset belongs to.
    pub topic_id: Option<String>,
}

const COLUMNS: &str = "event_id, consumer_group, processed_at, source_position, source_type";

impl GuardRow {
    fn of(row: &Row) -> Result<Self, DbError> {
        Ok(Self {
            id: row.get(0)?,
            group: row.get(1)?,
            processed_at: row.get::<Moment>(2)?.0,
            position: row.get::<Option<&str>>(3)?.and_then(parse_position),
            is_live: row.get::<Option<&str>>(4)? == Some("kafka"),
        })
    }
}

impl Store {
    /// Takes the group's next pass for this host. False if any host began one less than `every` ago.
    pub async fn claim_pruning(&self, group: &str, every: Duration) -> Result<bool, DbError> {
        let update = Query::host(
            "UPDATE semel.position SET pruned_at = $2 WHERE consumer_group = $1 AND (topic, record_partition) =
                 (SELECT topic, record_partition FROM semel.position WHERE consumer_group = $1 ORDER BY 1, 2 LIMIT 1)
             AND (pruned_at IS NULL OR pruned_at <= $3) RETURNING 1",
        );
        let now = Timestamp::now();
        Ok(!self.run(update.bind(group).bind(now).bind(now - every)).await?.is_empty())
    }

    /// The guard rows that these ids have, by id.
    pub async fn guard_rows<'a>(
        &self,
        group: &'a str,
        ids: impl Iterator<Item = &'a str>,
    ) -> Result<BTreeMap<String, GuardRow>, DbError> {
        let mut session = self.pool.session().await?;
        let lookup = Query::host(format!(
            "SELECT {COLUMNS} FROM semel.claim WHERE consumer_group = $1 AND event_id {}",
            session.dialect().among_ids()
        ));
        let rows = session.run(lookup.bind(group).column("id", ids)).await?;
        rows.iter().map(|row| GuardRow::of(row).map(|row| (row.id.clone(), row))).collect()
    }

    /// The rows that are older than `before` on the page after this id and group, and that page's
    /// last id and group, if there may be another. The claims of waiting and dead events are never old.
    pub async fn old_guard_rows(
        &self,
        before: Timestamp,
        (id, group): &(String, String),
    ) -> Result<(Vec<GuardRow>, Option<(String, String)>), DbError> {
        let page = Query::host(format!(
            "SELECT {COLUMNS}, processed_at < $3 AND outcome <> 'failed'
             FROM semel.claim WHERE (event_id, consumer_group) > ($1, $2) ORDER BY 1, 2 LIMIT {PAGE}"
        ));
        let rows = self.run(page.bind(&**id).bind(&**group).bind(before)).await?;
        let mut old = Vec::new();
        for row in &rows {
            if row.get(5)? {
                old.push(GuardRow::of(row)?);
            }
        }
        let Some(last) = rows.get(PAGE - 1) else { return Ok((old, None)) };
        Ok((old, Some((last.get(0)?, last.get(1)?))))
    }

    /// Deletes the rows and, in the same transaction, records how far each partition is pruned.
    /// None, with nothing deleted, if the group has gone back behind a mark since it was worked out.
    pub async fn prune_guard_rows(
        &self,
        group: &str,
        before: Timestamp,
        rows: &[&GuardRow],
        marks: &BTreeMap<(String, i32), PruneMark>,
    ) -> Result<Option<usize>, DbError> {
        // Positions before claims, and both in the order of a batch.
        let mut marks = Vec::from_iter(marks);
        marks.sort_by_key(|((topic, partition), _)| (partition, topic));
        let mut session = self.pool.session().await?;
        session.begin().await?;
        let raise = Query::host(
            "UPDATE semel.position AS p SET
                 pruned_to = CASE WHEN v.upto < p.pruned_to THEN p.pruned_to ELSE v.upto END,
                 pruned_time = CASE WHEN coalesce(p.newest_time, $2) < p.pruned_time THEN p.pruned_time
                     ELSE coalesce(p.newest_time, $2) END,
                 unproven_to = CASE WHEN p.unproven_to > p.next_offset THEN p.unproven_to END
             FROM v WHERE p.consumer_group = $1 AND p.topic = v.name AND p.record_partition = v.part
             AND p.next_offset >= v.upto AND coalesce(p.topic_id = v.id, true) RETURNING 1",
        )
        .bind(group)
        .bind(Timestamp::now().as_microsecond())
        .column("name", marks.iter().map(|((topic, _), _)| &**topic))
        .column("part", marks.iter().map(|((_, partition), _)| *partition))
        .column("upto", marks.iter().map(|(_, mark)| mark.offset))
        .column("id", marks.iter().map(|(_, mark)| mark.topic_id.as_deref()));
        if session.run(raise).await?.len() < marks.len() {
            session.rollback().await;
            return Ok(None);
        }
        let delete = Query::host(format!(
            "DELETE FROM semel.claim WHERE consumer_group = $1 AND event_id {}
             AND processed_at < $2 AND outcome <> 'failed' RETURNING 1",
            session.dialect().among_ids()
        ));
        let deleted = session
            .run(delete.bind(group).bind(before).column("id", rows.iter().map(|row| &*row.id)))
            .await?;
        session.commit().await?;
        Ok(Some(deleted.len()))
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
