//! How far each partition has come, committed with its events. Kafka's own offsets can run ahead
//! of a database that was restored; these cannot.

use std::collections::BTreeMap;

use super::{
    Item, Origin, Store,
    db::{DbError, Query, Row, Session},
};
use crate::model::{Digest, Micros, Record};

/// A group's positions, by topic and partition.
pub type Positions = BTreeMap<(String, i32), StoredPosition>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoredPosition {
    pub next_offset: i64,
    /// Kafka's id for the topic, which changes when it is recreated.
    pub topic_id: Option<String>,
    /// The last record that has an outcome.
    pub last: Option<Digest>,
    /// Guard rows of records before this offset may have been pruned. None if no row has been.
    pub pruned_to: Option<i64>,
    /// No record with a later timestamp has lost its guard row. None if no such time is known.
    pub pruned_time: Option<Micros>,
    /// Up to this offset, a record that is not later than `pruned_time` may be one whose guard row
    /// was pruned. It is set when the log has changed, so that `pruned_to` says nothing of it.
    pub unproven_to: Option<i64>,
    /// Why the partition waits for an operator.
    pub stop_reason: Option<String>,
    /// Set until a partition of a group with `start = "latest"` is first read. If it is above zero,
    /// the partition's end was not known when the group began, and this is when that was.
    pub start_time: Option<Micros>,
}

impl StoredPosition {
    /// Whether the topic has been given another id since.
    pub fn is_of_another_topic(&self, topic_id: Option<&str>) -> bool {
        self.topic_id.as_deref().zip(topic_id).is_some_and(|(then, now)| then != now)
    }

    /// The offsets whose records are still to prove that they are new.
    pub fn unproven(&self) -> std::ops::Range<i64> {
        self.next_offset..self.unproven_to.unwrap_or(0)
    }

    fn of(row: &Row) -> Result<Self, DbError> {
        let leader_epoch = row.get::<Option<i64>>(5)?.map(|epoch| epoch as i32);
        let last = row.get::<Option<i64>>(4)?.zip(row.get(6)?);
        Ok(Self {
            next_offset: row.get(2)?,
            topic_id: row.get(3)?,
            last: last.map(|(offset, hash)| Digest { offset, leader_epoch, hash }),
            pruned_to: row.get(7)?,
            pruned_time: row.get(8)?,
            unproven_to: row.get(9)?,
            stop_reason: row.get(10)?,
            start_time: row.get(11)?,
        })
    }
}

/// The columns of a [`StoredPosition`], after those of its key.
const COLUMNS: &str = "topic, record_partition, next_offset, topic_id, last_offset, last_epoch, last_hash, \
    pruned_to, pruned_time, unproven_to, stop_reason, start_time";

/// A batch's live records of one partition.
struct Span<'a> {
    follows: i64,
    first: i64,
    last: &'a Record,
    newest: Micros,
}

/// Moves positions past the live items, and gives a row for each that did not lie before them and
/// has not been pruned past them. With the query comes the number of positions.
pub fn advance<'a>(group: &'a str, items: &'a [Item]) -> (Query<'a>, usize) {
    let mut spans = BTreeMap::<(i32, &str), Span>::new();
    for Item { origin, record, .. } in items {
        if let Origin::Live { follows } = *origin {
            let Record { position, timestamp, .. } = &**record;
            let first = Span { follows, first: position.offset, last: record, newest: *timestamp };
            let span = spans.entry((position.partition, &position.topic)).or_insert(first);
            (span.last, span.newest) = (record, span.newest.max(*timestamp));
        }
    }
    let lasts: Vec<Digest> = spans.values().map(|span| span.last.digest()).collect();
    // A host that has lost the partition without knowing it must not move the position back.
    let update = Query::host(
        "UPDATE semel.position AS p SET
             next_offset = CASE WHEN v.final < p.next_offset THEN p.next_offset ELSE v.final + 1 END,
             last_offset = CASE WHEN v.final < p.next_offset THEN p.last_offset ELSE v.final END,
             last_epoch = CASE WHEN v.final < p.next_offset THEN p.last_epoch ELSE v.term END,
             last_hash = CASE WHEN v.final < p.next_offset THEN p.last_hash ELSE v.hash END,
             newest_time = CASE WHEN v.newest < p.newest_time THEN p.newest_time ELSE v.newest END
         FROM v WHERE p.consumer_group = $1 AND p.topic = v.name AND p.record_partition = v.part
         AND p.next_offset >= v.follows AND coalesce(p.pruned_to, 0) <= v.head RETURNING topic",
    )
    .bind(group)
    .column("name", spans.keys().map(|(_, topic)| *topic))
    .column("part", spans.keys().map(|(partition, _)| *partition))
    .column("follows", spans.values().map(|span| span.follows))
    .column("head", spans.values().map(|span| span.first))
    .column("newest", spans.values().map(|span| span.newest))
    .column("final", lasts.iter().map(|last| last.offset))
    .column("term", lasts.iter().map(|last| last.leader_epoch))
    .column("hash", lasts.iter().map(|last| last.hash));
    (update, spans.len())
}

/// Whether the guard row of a replayed item may have been pruned. Asked after the items' claims, it
/// sees any pruning that has freed one of them.
pub async fn is_pruned(
    session: &mut Session<'_>,
    group: &str,
    items: &[Item],
) -> Result<bool, DbError> {
    let replayed = items.iter().rev().filter(|item| matches!(item.origin, Origin::Replay));
    let mut firsts = BTreeMap::new();
    for position in replayed.map(|item| &item.record.position) {
        firsts.insert((&*position.topic, position.partition), position.offset);
    }
    let query = Query::host(
        "SELECT 1 FROM semel.position AS p, v WHERE p.consumer_group = $1 AND p.topic = v.name
         AND p.record_partition = v.part AND p.pruned_to > v.head",
    )
    .bind(group)
    .column("name", firsts.keys().map(|(topic, _)| *topic))
    .column("part", firsts.keys().map(|(_, partition)| *partition))
    .column("head", firsts.values().copied());
    Ok(!session.run(query).await?.is_empty())
}

impl Store {
    pub async fn positions(&self, group: &str) -> Result<Positions, DbError> {
        let query =
            Query::host(format!("SELECT {COLUMNS} FROM semel.position WHERE consumer_group = $1"));
        let entry =
            |row: &Row| Ok(((row.get(0)?, row.get::<i64>(1)? as i32), StoredPosition::of(row)?));
        self.run(query.bind(group)).await?.iter().map(entry).collect()
    }

    /// Records where a group takes up a partition. False if its position is no longer `previous`.
    pub async fn set_position(
        &self,
        group: &str,
        (topic, partition): (&str, i32),
        previous: Option<&StoredPosition>,
        position: &StoredPosition,
    ) -> Result<bool, DbError> {
        let upsert = Query::host(format!(
            "INSERT INTO semel.position AS p (consumer_group, {COLUMNS})
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)
             ON CONFLICT (consumer_group, topic, record_partition) DO UPDATE
             SET next_offset = $4, topic_id = $5, last_offset = $6, last_epoch = $7, last_hash = $8,
                 pruned_to = $9, pruned_time = $10, unproven_to = $11, stop_reason = $12, start_time = $13
             WHERE p.next_offset = $14 AND p.pruned_to IS NOT DISTINCT FROM $15
             AND p.pruned_time IS NOT DISTINCT FROM $16 RETURNING 1"
        ))
        .bind(group)
        .bind(topic)
        .bind(partition)
        .bind(position.next_offset)
        .bind(position.topic_id.as_deref())
        .bind(position.last.map(|last| last.offset))
        .bind(position.last.and_then(|last| last.leader_epoch))
        .bind(position.last.map(|last| last.hash))
        .bind(position.pruned_to)
        .bind(position.pruned_time)
        .bind(position.unproven_to)
        .bind(position.stop_reason.as_deref())
        .bind(position.start_time)
        .bind(previous.map(|previous| previous.next_offset))
        .bind(previous.and_then(|previous| previous.pruned_to))
        .bind(previous.and_then(|previous| previous.pruned_time));
        Ok(!self.run(upsert).await?.is_empty())
    }

    /// Records where each of a topic's partitions starts, as its number, offset and `start_time`,
    /// unless another host has been first.
    pub async fn start_positions(
        &self,
        group: &str,
        (topic, topic_id): (&str, Option<&str>),
        starts: &[(i32, i64, Micros)],
    ) -> Result<(), DbError> {
        let insert = Query::host(
            "INSERT INTO semel.position (consumer_group, topic, topic_id, record_partition, next_offset, start_time)
             SELECT $1, $2, $3, part, head, since FROM v WHERE true ON CONFLICT DO NOTHING",
        )
        .bind(group)
        .bind(topic)
        .bind(topic_id)
        .column("part", starts.iter().map(|(partition, ..)| *partition))
        .column("head", starts.iter().map(|(_, offset, _)| *offset))
        .column("since", starts.iter().map(|(.., time)| *time));
        self.run(insert).await.map(drop)
    }

    /// Moves a position past offsets that hold no record for the group. False if it lay before them.
    pub async fn pass_offsets(
        &self,
        group: &str,
        (topic, partition): (&str, i32),
        topic_id: Option<&str>,
        offsets: std::ops::Range<i64>,
    ) -> Result<bool, DbError> {
        let update = Query::host(
            "UPDATE semel.position SET next_offset = CASE WHEN $6 < next_offset THEN next_offset ELSE $6 END
             WHERE consumer_group = $1 AND topic = $2 AND record_partition = $3
             AND coalesce(topic_id = $4, true) AND next_offset >= $5 RETURNING 1",
        );
        let update = update.bind(group).bind(topic).bind(partition).bind(topic_id);
        Ok(!self.run(update.bind(offsets.start).bind(offsets.end)).await?.is_empty())
    }
}
