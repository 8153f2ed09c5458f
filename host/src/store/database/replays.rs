//! A replay's counts, checkpoint and postponed events, which commit together with its batches.
//!
//! A **postponed** event is a processed one that came too early when a forced replay ran it again.
//! It is no waiting event, since its claim stays processed and no host may run it. The replay keeps
//! it with its checkpoint, and runs it again itself.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use async_trait::async_trait;
use foldhash::HashSet;
use jiff::Timestamp;

use super::{
    DbError, Queue, Transactions, checkpoints::read_partition, records, retries::awaited_row,
};
use crate::{
    model::{Cursor, Outcome, Partition, Range, Record},
    store::{Committed, Item, Origin, sql::Query},
};

/// The index of `waiting` in [`Outcome::NAMES`].
const WAITING: usize = 3;

/// One run of a replay, and how far it has come.
#[derive(Clone, Debug)]
pub struct Replay {
    pub id: String,
    /// Events that have been processed run again.
    pub force: bool,
    /// Everything is rolled back, so there is no checkpoint.
    pub dry: bool,
    pub tally: Tally,
    /// In a mirror's replay of a range: how far the group had come in each partition when it began.
    pub passed: Option<Arc<BTreeMap<Partition, Cursor>>>,
}

/// The counts of a replay's records.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// How many had each outcome, in the order of [`Outcome::NAMES`].
    pub outcomes: [i64; Outcome::NAMES.len()],
    /// How many of the applied had been processed before.
    pub applied_again: i64,
    /// How many of the waiting and the dead had been processed before. They are not stored.
    pub failed_again: i64,
    /// How many are postponed. They have no outcome until they have run again.
    pub postponed: i64,
}

impl Tally {
    pub fn records(&self) -> i64 {
        self.outcomes.iter().sum::<i64>() + self.postponed
    }

    pub fn add(&mut self, committed: &Committed) {
        committed.outcomes.iter().for_each(|outcome| self.outcomes[outcome.index()] += 1);
        self.postponed -= committed.resumed as i64;
        for outcome in committed.forced.iter().map(|&index| &committed.outcomes[index]) {
            match outcome {
                Outcome::Applied => self.applied_again += 1,
                Outcome::Dead(_) => self.failed_again += 1,
                Outcome::Waiting(_) => {
                    self.outcomes[WAITING] -= 1;
                    self.postponed += 1;
                }
                Outcome::Duplicate(_) | Outcome::Skipped => {}
            }
        }
    }

    /// Counts the postponed events as failed, once nothing is left that could make them apply.
    pub fn give_up_postponed(&mut self) {
        self.outcomes[WAITING] += self.postponed;
        self.failed_again += std::mem::take(&mut self.postponed);
    }

    pub fn waiting(&self) -> i64 {
        self.outcomes[WAITING]
    }
}

impl Replay {
    pub fn new(force: bool, dry: bool) -> Self {
        Self {
            id: uuid::Uuid::new_v4().to_string(),
            force,
            dry,
            tally: Tally::default(),
            passed: None,
        }
    }

    pub fn is_of_mirror(&self) -> bool {
        self.passed.is_some()
    }

    /// Whether this is a mirror's replay, and its group has read past the record. Newer records of
    /// its key may then have applied, so it must never be stored for a retry.
    pub fn is_behind_mirror(&self, record: &Record) -> bool {
        let next = self.passed.as_ref().and_then(|it| it.get(&Partition::of(&record.position)));
        next.is_some_and(|next| record.position.cursor < *next)
    }
}

/// The operations on replays. A `request` is the text that tells one replay's input from another's.
#[async_trait]
pub trait Replays: Transactions {
    /// Records a new run with the ranges that it is to read, in one transaction.
    async fn start_replay(
        &mut self,
        id: &str,
        group: &str,
        request: &str,
        ranges: &[Range],
    ) -> Result<(), DbError> {
        self.begin().await?;
        // An earlier run with this request can never go on after this.
        let forget = Query::host(
            "DELETE FROM semel.replay_event
             WHERE run_id IN (SELECT id FROM semel.replay WHERE consumer_group = $1 AND request = $2)",
        );
        self.run(forget.bind(group).bind(request)).await?;
        let run = "INSERT INTO semel.replay (id, consumer_group, request) VALUES ($1, $2, $3)";
        self.run(Query::host(run).bind(id).bind(group).bind(request)).await?;
        let insert = Query::host(
            "INSERT INTO semel.replay_range (run_id, topic, record_partition, next_offset, end_offset)
             SELECT $1, name, part, start, upto FROM v",
        )
        .bind(id)
        .column("name", ranges.iter().map(|range| &*range.partition.topic))
        .column("part", ranges.iter().map(|range| range.partition.number))
        .column("start", ranges.iter().map(|range| range.start.to_raw()))
        .column("upto", ranges.iter().map(|range| range.end.to_raw()));
        self.run(insert).await?;
        self.commit().await
    }

    /// Stores the batch's postponed events, and moves the run's counts and ranges past the batch.
    /// Returns false if the run is not where this process left it.
    async fn checkpoint_replay(
        &mut self,
        replay: &Replay,
        items: &[Item],
        committed: &Committed,
    ) -> Result<bool, DbError> {
        self.run(insert_postponed(replay, items, committed)).await?;
        if replay.dry {
            return Ok(true);
        }
        let (before, mut after) = (replay.tally, replay.tally);
        after.add(committed);
        let count = Query::host(
            "UPDATE semel.replay SET records = $3, applied_again = $4, failed_again = $5,
                 applied = $6, duplicate = $7, skipped = $8, waiting = $9, dead = $10
             WHERE id = $1 AND records = $2 AND applied + duplicate + skipped + waiting + dead = $11 RETURNING 1",
        );
        let numbers = [before.records(), after.records(), after.applied_again, after.failed_again];
        let count =
            numbers.into_iter().chain(after.outcomes).fold(count.bind(&*replay.id), Query::bind);
        if self.run(count.bind(before.records() - before.postponed)).await?.is_empty() {
            return Ok(false);
        }
        let next: BTreeMap<_, _> = (items.iter())
            .filter(|item| matches!(item.origin, Origin::Replay))
            .map(|item| &item.record.position)
            .map(|position| {
                ((&*position.topic, position.partition), position.cursor.successor().to_raw())
            })
            .collect();
        let advance = Query::host(
            "UPDATE semel.replay_range AS r SET next_offset = v.upto FROM v
             WHERE r.run_id = $1 AND r.topic = v.name AND r.record_partition = v.part",
        )
        .bind(&*replay.id)
        .column("name", next.keys().map(|(topic, _)| *topic))
        .column("part", next.keys().map(|(_, partition)| *partition))
        .column("upto", next.values().copied());
        self.run(advance).await.map(|_| true)
    }

    /// Ends the run with its final counts and drops its postponed events, in one transaction.
    async fn finish_replay(&mut self, replay: &Replay) -> Result<(), DbError> {
        self.begin().await?;
        let finish = Query::host(
            "UPDATE semel.replay SET finished_at = $2, waiting = $3, failed_again = $4 WHERE id = $1",
        );
        let finish = finish.bind(&*replay.id).bind(Timestamp::now());
        self.run(finish.bind(replay.tally.waiting()).bind(replay.tally.failed_again)).await?;
        let delete = Query::host("DELETE FROM semel.replay_event WHERE run_id = $1");
        self.run(delete.bind(&*replay.id)).await?;
        self.commit().await
    }

    /// Returns how far each of the group's replays has come in each partition.
    async fn replayed_to(&mut self, group: &str) -> Result<Vec<(Partition, Cursor)>, DbError> {
        let select = Query::host(
            "SELECT DISTINCT topic, record_partition, next_offset FROM semel.replay_range
             WHERE run_id IN (SELECT id FROM semel.replay WHERE consumer_group = $1)",
        );
        self.run(select.bind(group))
            .await?
            .map(|row| Ok((read_partition(row)?, Cursor::from_raw(row.get(2)?))))
    }

    /// Returns the id, the counts and the remaining ranges of the last run with this request, if
    /// that did not finish.
    async fn unfinished_replay(
        &mut self,
        group: &str,
        request: &str,
    ) -> Result<Option<(String, Tally, Vec<Range>)>, DbError> {
        let last = Query::host(
            "SELECT id, finished_at IS NULL, applied_again, failed_again, applied, duplicate, skipped, waiting, dead, records
             FROM semel.replay WHERE consumer_group = $1 AND request = $2 ORDER BY started_at DESC LIMIT 1",
        );
        let run = match self.run(last.bind(group).bind(request)).await?.pop() {
            Some(run) if run.get::<bool>(1)? => run,
            _ => return Ok(None),
        };
        let mut tally =
            Tally { applied_again: run.get(2)?, failed_again: run.get(3)?, ..Tally::default() };
        for (count, column) in tally.outcomes.iter_mut().zip(4..) {
            *count = run.get(column)?;
        }
        tally.postponed = run.get::<i64>(9)? - tally.records();
        let left = Query::host(
            "SELECT topic, record_partition, next_offset, end_offset FROM semel.replay_range WHERE run_id = $1 ORDER BY 1, 2",
        );
        let ranges = self.run(left.bind(run.get::<&str>(0)?)).await?.map(|row| {
            let (start, end) = (Cursor::from_raw(row.get(2)?), Cursor::from_raw(row.get(3)?));
            Ok(Range { partition: read_partition(row)?, start, end })
        })?;
        Ok(Some((run.get(0)?, tally, ranges)))
    }

    /// Removes the postponed events among the items. False if another process has run one of them.
    async fn take_postponed(&mut self, run_id: &str, items: &[Item]) -> Result<bool, DbError> {
        let ids: Vec<_> = items.iter().filter_map(postponed_id).collect();
        let delete =
            "DELETE FROM semel.replay_event WHERE run_id = $1 AND id IN (SELECT id FROM v)";
        let delete = Query::host(delete).bind(run_id).column("id", ids.iter().copied());
        Ok(self.change(delete).await? == ids.len())
    }

    /// Returns the first `limit` ids of the run's postponed events that come after `after`.
    async fn postponed_ids(
        &mut self,
        run_id: &str,
        after: i64,
        limit: usize,
    ) -> Result<Vec<i64>, DbError> {
        let select = Query::host(format!(
            "SELECT id FROM semel.replay_event WHERE run_id = $1 AND id > $2 ORDER BY id LIMIT {limit}"
        ));
        self.run(select.bind(run_id).bind(after)).await?.map(|row| row.get(0))
    }

    /// Returns the first `limit` ids of the run's postponed events that are in one of these queues.
    async fn postponed_in(
        &mut self,
        run_id: &str,
        queues: &HashSet<Queue>,
        limit: usize,
    ) -> Result<Vec<i64>, DbError> {
        let select = Query::host(format!(
            "SELECT id FROM semel.replay_event WHERE run_id = $1 AND key_hash IN (SELECT id FROM v)
             UNION SELECT id FROM semel.replay_event WHERE run_id = $1 AND row_hash IN (SELECT id FROM v) ORDER BY 1 LIMIT {limit}"
        ));
        let hashes = queues.iter().map(|(Queue::Key(hash) | Queue::Row(hash))| *hash);
        let select = select.bind(run_id).column("id", hashes);
        // A database may run the query once for each slice of the hashes.
        let ids: BTreeSet<i64> = self.run(select).await?.map(|row| row.get(0))?;
        Ok(ids.into_iter().take(limit).collect())
    }

    /// Returns one page of the records of these postponed events, each with its id. Give at most
    /// [`FailedEvent::MOST_BY_ID`](super::FailedEvent::MOST_BY_ID).
    async fn postponed_records(
        &mut self,
        run_id: &str,
        ids: &[i64],
    ) -> Result<Vec<(i64, Arc<Record>)>, DbError> {
        let rows =
            "SELECT * FROM semel.replay_event WHERE run_id = $1 AND id IN (SELECT id FROM v)";
        let select = Query::host(records::page("id", rows)).bind(run_id);
        let rows = self.run(select.column("id", ids.iter().copied())).await?;
        rows.map(|row| Ok((row.get(records::OTHERS)?, Arc::new(records::read(row)?))))
    }
}

fn postponed_id(item: &Item) -> Option<i64> {
    if let Origin::Postponed(id) = item.origin { Some(id) } else { None }
}

/// Stores each of the batch's postponed events under its number in the run.
fn insert_postponed<'a>(replay: &'a Replay, items: &'a [Item], committed: &Committed) -> Query<'a> {
    let indexes = || committed.forced.iter().copied().filter(|&it| committed.is_postponed(it));
    let id = |it: usize| postponed_id(&items[it]).unwrap_or(replay.tally.records() + it as i64 + 1);
    let columns = format!("id, key_hash, row_hash, {}", records::COLUMNS);
    let insert = Query::host(format!(
        "INSERT INTO semel.replay_event (run_id, {columns}) SELECT $1, {columns} FROM v"
    ))
    .bind(&*replay.id)
    .column("id", indexes().map(id))
    .column("key_hash", indexes().map(|it| items[it].key_hash()))
    .column("row_hash", indexes().map(|it| awaited_row(&items[it], &committed.outcomes[it])));
    records::with_columns(insert, indexes().map(|it| &*items[it].record))
}
