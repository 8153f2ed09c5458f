//! A replay's run id, counts and checkpoint, which commit together with its events.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    Committed, Item, Origin, Store,
    db::{DbError, Query, Row, Session},
    postponed,
};
use crate::model::{Outcome, Range};

/// The place of `waiting` in [`Outcome::NAMES`].
const WAITING: usize = 3;

#[derive(Clone, Debug)]
pub struct Replay {
    pub id: String,
    /// Events that have been processed run again.
    pub force: bool,
    /// Everything is rolled back, so there is no checkpoint.
    pub dry: bool,
    pub tally: Tally,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// In the order of [`Outcome::NAMES`].
    pub outcomes: [i64; Outcome::NAMES.len()],
    /// Of the applied, those that had been processed before.
    pub applied_again: i64,
    /// Of the waiting and the dead, those that had been processed before. They are not stored.
    pub failed_again: i64,
    /// Processed events that came too early, and have no outcome until they have run again.
    pub postponed: i64,
}

impl Tally {
    pub fn records(&self) -> i64 {
        self.outcomes.iter().sum::<i64>() + self.postponed
    }

    pub fn add(&mut self, settled: &Committed) {
        settled.outcomes.iter().for_each(|outcome| self.outcomes[outcome.index()] += 1);
        self.postponed -= settled.resumed as i64;
        for outcome in settled.forced.iter().map(|&place| &settled.outcomes[place]) {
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
        Self { id: uuid::Uuid::new_v4().to_string(), force, dry, tally: Tally::default() }
    }

    /// Keeps the events that are postponed, and moves the counts and the ranges on. False if the
    /// run is not where this process left it.
    pub(super) async fn checkpoint(
        &self,
        session: &mut Session<'_>,
        items: &[Item],
        settled: &Committed,
    ) -> Result<bool, DbError> {
        let early = settled.forced.iter().filter(|&&place| settled.is_postponed(place));
        let numbered = early.map(|&place| {
            let id = match items[place].origin {
                Origin::Postponed(id) => id,
                _ => self.tally.records() + place as i64 + 1,
            };
            (id, &items[place], &settled.outcomes[place])
        });
        postponed::insert(session, &self.id, &numbered.collect::<Vec<_>>()).await?;
        if self.dry {
            return Ok(true);
        }
        let mut tally = self.tally;
        tally.add(settled);
        let count = Query::host(
            "UPDATE semel.replay SET records = $3, applied_again = $4, failed_again = $5,
                 applied = $6, duplicate = $7, skipped = $8, waiting = $9, dead = $10
             WHERE id = $1 AND records = $2 AND applied + duplicate + skipped + waiting + dead = $11 RETURNING 1",
        );
        let numbers =
            [self.tally.records(), tally.records(), tally.applied_again, tally.failed_again];
        let count =
            numbers.into_iter().chain(tally.outcomes).fold(count.bind(&*self.id), Query::bind);
        let count = count.bind(self.tally.records() - self.tally.postponed);
        if session.run(count).await?.is_empty() {
            return Ok(false);
        }
        let read = items
            .iter()
            .filter(|item| matches!(item.origin, Origin::Replay))
            .map(|item| &item.record.position);
        let next: BTreeMap<_, _> = read
            .map(|position| ((&*position.topic, position.partition), position.offset + 1))
            .collect();
        let advance = Query::host(
            "UPDATE semel.replay_range AS r SET next_offset = v.upto FROM v
             WHERE r.run_id = $1 AND r.topic = v.name AND r.record_partition = v.part",
        )
        .bind(&*self.id)
        .column("name", next.keys().map(|(topic, _)| *topic))
        .column("part", next.keys().map(|(_, partition)| *partition))
        .column("upto", next.values().copied());
        session.run(advance).await.map(|_| true)
    }
}

impl Store {
    /// The id, the counts and what is left of the last run with this request, if it did not finish.
    pub async fn unfinished_replay(
        &self,
        group: &str,
        request: &str,
    ) -> Result<Option<(String, Tally, Vec<Range>)>, DbError> {
        let last = Query::host(
            "SELECT id, finished_at IS NULL, applied_again, failed_again, applied, duplicate, skipped, waiting, dead, records
             FROM semel.replay WHERE consumer_group = $1 AND request = $2 ORDER BY started_at DESC LIMIT 1",
        );
        let Some(run) = self.run(last.bind(group).bind(request)).await?.pop() else {
            return Ok(None);
        };
        if !run.get::<bool>(1)? {
            return Ok(None);
        }
        let mut tally =
            Tally { applied_again: run.get(2)?, failed_again: run.get(3)?, ..Tally::default() };
        for (count, column) in tally.outcomes.iter_mut().zip(4..) {
            *count = run.get(column)?;
        }
        tally.postponed = run.get::<i64>(9)? - tally.records();
        let left = Query::host(
            "SELECT topic, record_partition, next_offset, end_offset FROM semel.replay_range WHERE run_id = $1 ORDER BY 1, 2",
        );
        let range = |row: &Row| {
            Ok(Range {
                topic: row.get(0)?,
                partition: row.get::<i64>(1)? as i32,
                start: row.get(2)?,
                end: row.get(3)?,
            })
        };
        let ranges = self
            .run(left.bind(run.get::<&str>(0)?))
            .await?
            .iter()
            .map(range)
            .collect::<Result<_, DbError>>()?;
        Ok(Some((run.get(0)?, tally, ranges)))
    }

    pub async fn start_replay(
        &self,
        id: &str,
        group: &str,
        request: &str,
        ranges: &[Range],
    ) -> Result<(), DbError> {
        let mut session = self.pool.session().await?;
        session.begin().await?;
        // An earlier run with this request can never go on after this.
        let forget = Query::host(
            "DELETE FROM semel.replay_event
             WHERE run_id IN (SELECT id FROM semel.replay WHERE consumer_group = $1 AND request = $2)",
        );
        session.run(forget.bind(group).bind(request)).await?;
        let run = Query::host(
            "INSERT INTO semel.replay (id, consumer_group, request) VALUES ($1, $2, $3)",
        );
        session.run(run.bind(id).bind(group).bind(request)).await?;
        let insert = Query::host(
            "INSERT INTO semel.replay_range (run_id, topic, record_partition, next_offset, end_offset)
             SELECT $1, name, part, start, upto FROM v",
        )
        .bind(id)
        .column("name", ranges.iter().map(|range| &*range.topic))
        .column("part", ranges.iter().map(|range| range.partition))
        .column("start", ranges.iter().map(|range| range.start))
        .column("upto", ranges.iter().map(|range| range.end));
        session.run(insert).await?;
        session.commit().await
    }

    /// Ends the run with these counts, and drops the events that it has given up.
    pub async fn finish_replay(&self, Replay { id, tally, .. }: &Replay) -> Result<(), DbError> {
        let mut session = self.pool.session().await?;
        session.begin().await?;
        let finish = Query::host(
            "UPDATE semel.replay SET finished_at = $2, waiting = $3, failed_again = $4 WHERE id = $1",
        );
        let finish = finish.bind(&**id).bind(Timestamp::now());
        session.run(finish.bind(tally.waiting()).bind(tally.failed_again)).await?;
        session
            .run(Query::host("DELETE FROM semel.replay_event WHERE run_id = $1").bind(&**id))
            .await?;
        session.commit().await
    }

    /// For each id, what became of it: applied, skipped, waiting, dead, discarded, or None.
    pub async fn outcomes_of(
        &self,
        group: &str,
        claim_ids: &[String],
    ) -> Result<Vec<Option<String>>, DbError> {
        let lookup = Query::host(
            "SELECT v.n, (SELECT CASE outcome WHEN 'failed' THEN coalesce(
                     (SELECT min(status) FROM semel.failed_event WHERE consumer_group = $1 AND claim_id = v.id),
                     'discarded') ELSE outcome END
                 FROM semel.claim WHERE consumer_group = $1 AND event_id = v.id) FROM v ORDER BY v.n",
        );
        let lookup = lookup.bind(group).column("id", claim_ids.iter().map(String::as_str));
        self.run(lookup.column("n", 0..claim_ids.len() as i64))
            .await?
            .iter()
            .map(|row| row.get(1))
            .collect()
    }
}
