//! Checkpoints: how far a group has committed in each partition. They are in `semel.position`.

use std::collections::BTreeMap;

use async_trait::async_trait;

use super::DbError;
use crate::{
    model::{
        Checkpoint, Checkpoints, Cursor, Digest, LogIdentity, Micros, Partition, Range, Record,
    },
    store::{
        Item, Origin,
        sql::{Query, Row, Sql},
    },
};

const COLUMNS: &str = "topic, record_partition, next_offset, topic_id, last_offset, last_epoch, last_hash, \
    pruned_to, pruned_time, unproven_to, stop_reason, start_time";
const IS_RESET: &str = "is_reset IS NOT NULL";

/// Reads a row of [`COLUMNS`] and [`IS_RESET`].
fn read(row: &Row) -> Result<(Partition, Checkpoint), DbError> {
    let cursor = |column| row.get::<Option<i64>>(column).map(|raw| raw.map(Cursor::from_raw));
    let source_tag = row.get::<Option<i64>>(5)?.map(|tag| tag as i32);
    let last =
        cursor(4)?.zip(row.get(6)?).map(|(cursor, hash)| Digest { cursor, source_tag, hash });
    let checkpoint = Checkpoint {
        next: Cursor::from_raw(row.get(2)?),
        log: LogIdentity { id: row.get(3)?, last },
        pruned_to: cursor(7)?,
        pruned_time: row.get(8)?,
        unproven_to: cursor(9)?,
        stop_reason: row.get(10)?,
        start_time: row.get(11)?,
        is_reset: row.get(12)?,
    };
    Ok((read_partition(row)?, checkpoint))
}

/// Reads the partition whose topic and number are a row's first two columns.
pub(super) fn read_partition(row: &Row) -> Result<Partition, DbError> {
    Ok(Partition { topic: row.get::<&str>(0)?.into(), number: row.get::<i64>(1)? as i32 })
}

/// A batch's live records of one partition.
struct Span<'a> {
    follows: Cursor,
    first: Cursor,
    last: &'a Record,
    newest: Micros,
}

/// The query that moves checkpoints past the live items, and the number of rows that it must return.
/// A row is missing if a checkpoint lies before its items, as after a restore of the database, if it
/// was reset, or if their guard rows may have been pruned.
pub(super) fn advance<'a>(group: &'a str, items: &'a [Item]) -> (Query<'a>, usize) {
    let mut spans = BTreeMap::<(i32, &str), Span>::new();
    for Item { origin, record, .. } in items {
        if let Origin::Live { follows } = *origin {
            let Record { position, timestamp, .. } = &**record;
            let first = Span { follows, first: position.cursor, last: record, newest: *timestamp };
            let span = spans.entry((position.partition, &position.topic)).or_insert(first);
            (span.last, span.newest) = (record, span.newest.max(*timestamp));
        }
    }
    let lasts: Vec<Digest> = spans.values().map(|span| span.last.digest()).collect();
    // A host that has lost the partition without knowing it must not move the checkpoint back.
    let update = Query::host(
        "UPDATE semel.position AS p SET
             next_offset = CASE WHEN v.final < p.next_offset THEN p.next_offset ELSE v.upto END,
             last_offset = CASE WHEN v.final < p.next_offset THEN p.last_offset ELSE v.final END,
             last_epoch = CASE WHEN v.final < p.next_offset THEN p.last_epoch ELSE v.tag END,
             last_hash = CASE WHEN v.final < p.next_offset THEN p.last_hash ELSE v.hash END,
             newest_time = CASE WHEN v.newest < p.newest_time THEN p.newest_time ELSE v.newest END
         FROM v WHERE p.consumer_group = $1 AND p.topic = v.name AND p.record_partition = v.part
         AND p.next_offset >= v.follows AND coalesce(p.pruned_to, 0) <= v.head AND p.is_reset IS NULL
         RETURNING topic",
    )
    .bind(group)
    .column("name", spans.keys().map(|(_, topic)| *topic))
    .column("part", spans.keys().map(|(partition, _)| *partition))
    .column("follows", spans.values().map(|span| span.follows.to_raw()))
    .column("head", spans.values().map(|span| span.first.to_raw()))
    .column("newest", spans.values().map(|span| span.newest))
    .column("final", lasts.iter().map(|last| last.cursor.to_raw()))
    .column("upto", lasts.iter().map(|last| last.cursor.successor().to_raw()))
    .column("tag", lasts.iter().map(|last| last.source_tag))
    .column("hash", lasts.iter().map(|last| last.hash));
    (update, spans.len())
}

/// The operations on checkpoints, besides the move that [`advance`] makes in each batch.
#[async_trait]
pub trait Checkpointing: Sql {
    /// Returns the group's checkpoint in each partition that has one.
    async fn checkpoints(&mut self, group: &str) -> Result<Checkpoints, DbError> {
        let query = Query::host(format!(
            "SELECT {COLUMNS}, {IS_RESET} FROM semel.position WHERE consumer_group = $1"
        ));
        self.run(query.bind(group)).await?.map(read)
    }

    /// Returns the group's checkpoint in one partition.
    async fn checkpoint(
        &mut self,
        group: &str,
        partition: &Partition,
    ) -> Result<Option<Checkpoint>, DbError> {
        let query = Query::host(format!(
            "SELECT {COLUMNS}, {IS_RESET} FROM semel.position WHERE consumer_group = $1 AND topic = $2 AND record_partition = $3"
        ));
        let query = query.bind(group).bind(&*partition.topic).bind(partition.number);
        let Some(row) = self.run(query).await?.pop() else { return Ok(None) };
        Ok(Some(read(&*row)?.1))
    }

    /// Returns how far the group or one of its replays has come in each partition of a topic, and
    /// keeps the group there until the transaction ends.
    async fn lock_checkpoints(&mut self, group: &str, topic: &str) -> Result<Vec<Cursor>, DbError> {
        let update = Query::host(
            "UPDATE semel.position SET next_offset = next_offset
             WHERE consumer_group = $1 AND topic = $2",
        );
        self.run(update.bind(group).bind(topic)).await?;
        let select = Query::host(
            "SELECT max(next_offset) FROM (
                 SELECT record_partition, next_offset FROM semel.position WHERE consumer_group = $1 AND topic = $2
                 UNION ALL SELECT record_partition, next_offset FROM semel.replay_range
                 WHERE topic = $2 AND run_id IN (SELECT id FROM semel.replay WHERE consumer_group = $1)
             ) known GROUP BY record_partition",
        );
        self.run(select.bind(group).bind(topic)).await?.map(|row| row.get(0).map(Cursor::from_raw))
    }

    /// Sets a checkpoint. Returns false, and sets nothing, if it has moved or been pruned or reset
    /// since it was read as `previous`.
    async fn replace_checkpoint(
        &mut self,
        group: &str,
        partition: &Partition,
        previous: Option<&Checkpoint>,
        new: &Checkpoint,
    ) -> Result<bool, DbError> {
        let upsert = Query::host(format!(
            "INSERT INTO semel.position AS p (consumer_group, {COLUMNS})
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)
             ON CONFLICT (consumer_group, topic, record_partition) DO UPDATE
             SET next_offset = $4, topic_id = $5, last_offset = $6, last_epoch = $7, last_hash = $8,
                 pruned_to = $9, pruned_time = $10, unproven_to = $11, stop_reason = $12, start_time = $13,
                 is_reset = NULL
             WHERE p.next_offset = $14 AND p.pruned_to IS NOT DISTINCT FROM $15
             AND p.pruned_time IS NOT DISTINCT FROM $16 AND (p.is_reset IS NULL OR $17 = 1) RETURNING 1"
        ))
        .bind(group)
        .bind(&*partition.topic)
        .bind(partition.number)
        .bind(new.next.to_raw())
        .bind(new.log.id.as_deref())
        .bind(new.log.last.map(|last| last.cursor.to_raw()))
        .bind(new.log.last.and_then(|last| last.source_tag))
        .bind(new.log.last.map(|last| last.hash))
        .bind(new.pruned_to.map(Cursor::to_raw))
        .bind(new.pruned_time)
        .bind(new.unproven_to.map(Cursor::to_raw))
        .bind(new.stop_reason.as_deref())
        .bind(new.start_time)
        .bind(previous.map(|previous| previous.next.to_raw()))
        .bind(previous.and_then(|previous| previous.pruned_to).map(Cursor::to_raw))
        .bind(previous.and_then(|previous| previous.pruned_time))
        .bind(i64::from(previous.is_some_and(|previous| previous.is_reset)));
        Ok(!self.run(upsert).await?.is_empty())
    }

    /// Adds the checkpoints of partitions that have not been read yet. One that another host has
    /// added first stays as it is.
    async fn start_checkpoints(&mut self, group: &str, new: &Checkpoints) -> Result<(), DbError> {
        let insert = Query::host(
            "INSERT INTO semel.position (consumer_group, topic, record_partition, topic_id, next_offset, start_time)
             SELECT $1, name, part, id, head, since FROM v WHERE true ON CONFLICT DO NOTHING",
        )
        .bind(group)
        .column("name", new.keys().map(|partition| &*partition.topic))
        .column("part", new.keys().map(|partition| partition.number))
        .column("id", new.values().map(|checkpoint| checkpoint.log.id.as_deref()))
        .column("head", new.values().map(|checkpoint| checkpoint.next.to_raw()))
        .column("since", new.values().map(|checkpoint| checkpoint.start_time));
        self.run(insert).await.map(drop)
    }

    /// Moves a checkpoint past a range that holds no record for the group. Returns false if the
    /// checkpoint lies before the range, or belongs to another log.
    async fn advance_checkpoint(
        &mut self,
        group: &str,
        Range { partition, start, end }: &Range,
        log_id: Option<&str>,
    ) -> Result<bool, DbError> {
        let update = Query::host(
            "UPDATE semel.position SET next_offset = CASE WHEN $6 < next_offset THEN next_offset ELSE $6 END
             WHERE consumer_group = $1 AND topic = $2 AND record_partition = $3
             AND coalesce(topic_id = $4, true) AND next_offset >= $5 RETURNING 1",
        );
        let update = update.bind(group).bind(&*partition.topic).bind(partition.number).bind(log_id);
        Ok(!self.run(update.bind(start.to_raw()).bind(end.to_raw())).await?.is_empty())
    }
}
