//! How far each partition has come, committed with its events. Kafka's own offsets can run ahead
//! of a database that was restored; these cannot.

use std::collections::BTreeMap;

use super::{
    Item, Origin, Store,
    db::{Fault, Query},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredPosition {
    pub next_offset: i64,
    /// Kafka's id for the topic, which changes when it is recreated.
    pub topic_id: Option<String>,
    /// Guard rows of records before this offset may have been pruned.
    pub pruned_to: Option<i64>,
}

/// Moves positions past the live items, and gives a row for each that did not lie before them.
/// With the query comes the number of positions.
pub fn advance<'a>(group: &'a str, items: &'a [Item]) -> (Query<'a>, usize) {
    let mut spans = BTreeMap::<(i32, &str), (i64, i64)>::new();
    for item in items {
        if let Origin::Live { follows } = item.origin {
            let position = &item.record.position;
            spans.entry((position.partition, &position.topic)).or_insert((follows, 0)).1 =
                position.offset + 1;
        }
    }
    // A host that has lost the partition without knowing it must not move the position back.
    let update = Query::host(
        "UPDATE semel.position AS p SET next_offset = CASE WHEN v.upto > p.next_offset THEN v.upto ELSE p.next_offset END
         FROM v WHERE p.consumer_group = $1 AND p.topic = v.name AND p.record_partition = v.part
         AND p.next_offset >= v.follows RETURNING topic",
    )
    .bind(group)
    .column("name", spans.keys().map(|(_, topic)| *topic))
    .column("part", spans.keys().map(|(partition, _)| *partition))
    .column("follows", spans.values().map(|(follows, _)| *follows))
    .column("upto", spans.values().map(|(_, upto)| *upto));
    (update, spans.len())
}

impl Store {
    pub async fn positions(
        &self,
        group: &str,
    ) -> Result<BTreeMap<(String, i32), StoredPosition>, Fault> {
        let query = Query::host(
            "SELECT topic, record_partition, next_offset, topic_id, pruned_to FROM semel.position WHERE consumer_group = $1",
        );
        let rows = self.run(query.bind(group)).await?;
        let entry = |row: &super::db::Row| {
            let position = StoredPosition {
                next_offset: row.get(2)?,
                topic_id: row.get(3)?,
                pruned_to: row.get(4)?,
            };
            Ok(((row.get(0)?, row.get::<i64>(1)? as i32), position))
        };
        rows.iter().map(entry).collect()
    }

    /// Records where a group takes up a partition. False if its position is no longer `previous`.
    pub async fn set_position(
        &self,
        group: &str,
        (topic, partition): (&str, i32),
        previous: Option<&StoredPosition>,
        (next_offset, topic_id): (i64, Option<&str>),
    ) -> Result<bool, Fault> {
        let upsert = Query::host(
            "INSERT INTO semel.position AS p (consumer_group, topic, record_partition, next_offset, topic_id)
             VALUES ($1, $2, $3, $4, $5) ON CONFLICT (consumer_group, topic, record_partition)
             DO UPDATE SET next_offset = excluded.next_offset, topic_id = excluded.topic_id,
                 pruned_to = CASE WHEN p.topic_id <> excluded.topic_id THEN NULL ELSE p.pruned_to END
             WHERE p.next_offset = $6 RETURNING 1",
        );
        let upsert = upsert.bind(group).bind(topic).bind(partition).bind(next_offset);
        let upsert = upsert.bind(topic_id).bind(previous.map(|previous| previous.next_offset));
        Ok(!self.run(upsert).await?.is_empty())
    }
}
