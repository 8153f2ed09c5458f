//! Checks that every record of a range has an outcome. It runs no handler and writes nothing.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use tokio::task::block_in_place;

use super::{Progress, groups::has_ids_in_redis};
use crate::{
    decode::{claim_without_id, schema::Schemas},
    group::StoredGroup,
    model::{Cursor, Partition, Position},
    settings::Settings,
    source::{Opened, Selection, Sources},
    store::Store,
};

const RECORDS_AT_ONCE: usize = 5_000;

/// The outcomes of the records in a range.
#[derive(Default, Serialize)]
pub struct Findings {
    pub records: usize,
    /// How many records have each outcome. `pruned` counts those that can no longer be checked,
    /// and `processed` those that the guard in Redis knows, which are applied or skipped.
    pub outcomes: BTreeMap<String, usize>,
    pub without_outcome: usize,
    /// The first of the records without an outcome.
    pub missing: Vec<Missing>,
}

/// A record that has no outcome.
#[derive(Serialize)]
pub struct Missing {
    pub event_id: Option<String>,
    pub topic: String,
    pub partition: i32,
    #[serde(rename = "offset")]
    pub cursor: Cursor,
    /// Whether the group has read past the record, which then will not come by itself.
    pub passed: bool,
}

/// Looks up each selected record in the guard, and lists up to `limit` that have no outcome. `warn`
/// hears of each part of the selection that the source has deleted.
pub async fn verify(
    store: &Store,
    settings: &Settings,
    group: &str,
    selection: &Selection,
    limit: usize,
    warn: impl Fn(String),
    progress: impl Progress,
) -> Result<Findings> {
    let source = Sources::new(settings)?.get(settings.source_of(group));
    let Opened { mut reader, ranges, warnings, .. } =
        block_in_place(|| source.open(group, selection))?;
    warnings.into_iter().for_each(&warn);
    let asks_redis = has_ids_in_redis(store, settings, group).await?;
    if asks_redis {
        warn(format!(
            "`{group}` has ids in Redis, which cannot tell applied from skipped, and forgets. A record \
             that the group has passed counts as `processed` if Redis has its id, and else as `pruned`"
        ));
    }
    let stored = StoredGroup::new(group, store, settings);
    let is_unguarded = block_in_place(|| source.unguarded(&stored, &ranges))?;
    let (total, mut findings) = (reader.remaining(), Findings::default());
    while let records @ [_, ..] = &block_in_place(|| reader.next(RECORDS_AT_ONCE))?[..] {
        let mut schemas = Schemas::default();
        let ids = records.iter().map(|record| stored.event_id(record, &mut schemas));
        let ids = block_in_place(|| ids.collect::<Result<Vec<_>>>())?;
        let mut claims = Vec::new();
        for (id, record) in ids.iter().zip(records) {
            claims.push(id.clone().unwrap_or_else(|| claim_without_id(record)));
        }
        // Read the checkpoints first: a record that they have passed has its outcome by the lookup.
        let checkpoints = store.checkpoints(group).await?;
        let mut outcomes = store.outcomes_of(group, &claims).await?;
        if asks_redis {
            for (outcome, batch) in outcomes.iter_mut().zip(store.reserved(group, &claims).await?) {
                *outcome = outcome.take().or(batch.map(|_| "processed".into()));
            }
        }
        for ((record, event_id), outcome) in records.iter().zip(ids).zip(outcomes) {
            let Position { ref topic, partition, cursor } = record.position;
            let checkpoint = checkpoints.get(&Partition::of(&record.position));
            let was_pruned = is_unguarded(record);
            if let Some(outcome) = outcome.or_else(|| was_pruned.then(|| "pruned".into())) {
                *findings.outcomes.entry(outcome).or_default() += 1;
                continue;
            }
            findings.without_outcome += 1;
            if findings.missing.len() < limit {
                let passed = checkpoint.is_some_and(|checkpoint| cursor < checkpoint.next);
                let topic = topic.to_string();
                findings.missing.push(Missing { event_id, topic, partition, cursor, passed });
            }
        }
        findings.records += records.len();
        progress(total - reader.remaining(), total);
    }
    Ok(findings)
}
