//! Rows sorted by aggregate into runs of records, and what became of each.

use foldhash::HashMap;

use crate::{
    model::{Record, excerpt},
    settings::OutboxSettings,
    source::kafka::{Obstacle, Run},
    store::{Outbox, OutboxRow, Settlement},
};

/// One aggregate's part of a batch.
pub struct Aggregate {
    pub kind: String,
    pub run: Run,
    /// The id and the event id of each record's row, and whether that was in doubt.
    rows: Vec<(i64, String, bool)>,
    /// The row after those, if no record can be made of it, and why.
    unfit: Option<(i64, String)>,
}

pub fn sort(rows: Vec<OutboxRow>, settings: &OutboxSettings) -> Vec<Aggregate> {
    let mut places = HashMap::default();
    let mut aggregates = Vec::new();
    for row in rows {
        let topic = settings.topic_for(&row.aggregate_type);
        let key = (row.aggregate_type.clone(), row.aggregate_id.clone().ok_or(row.id));
        let place = *places.entry(key).or_insert_with(|| {
            aggregates.push(Aggregate {
                kind: row.aggregate_type.clone(),
                run: Run::new(topic.clone().unwrap_or_default()),
                rows: Vec::new(),
                unfit: None,
            });
            aggregates.len() - 1
        });
        let aggregate = &mut aggregates[place];
        if aggregate.unfit.is_some() {
            continue;
        }
        let (id, in_doubt) = (row.id, row.in_doubt);
        let event_id = row.event_id.clone().unwrap_or_default();
        let topic = topic.map_err(|problem| {
            let kind = excerpt(&row.aggregate_type);
            format!("{problem}. Correct the aggregate type {kind}, or `topic` in [outbox]")
        });
        match topic.and_then(|_| record(row)) {
            Ok(record) => {
                aggregate.run.records.push(record);
                aggregate.rows.push((id, event_id, in_doubt));
            }
            Err(reason) => aggregate.unfit = Some((id, reason)),
        }
    }
    aggregates
}

fn record(row: OutboxRow) -> Result<Record, String> {
    if row.size > Outbox::BATCH_BYTES {
        return Err(format!(
            "its payload of {} bytes is too large for the relay, which sends up to {}. Shrink it",
            row.size,
            Outbox::BATCH_BYTES
        ));
    }
    let event_id = row.event_id.ok_or("its event id is null. Give it one")?;
    let key = row.aggregate_id.ok_or("its aggregate id is null. Give it one")?;
    let time = row.created_at.map(|time| time.to_string());
    let headers =
        [("event_id", Some(event_id)), ("event_type", row.event_type), ("event_time", time)];
    let headers = headers.into_iter().filter(|(_, value)| value.is_some()).collect();
    Ok(Record { key: Some(key.into()), value: row.payload, headers, ..Record::default() })
}

impl Aggregate {
    pub fn ids(&self) -> impl Iterator<Item = i64> {
        self.rows.iter().map(|(id, ..)| *id)
    }

    /// The id and the event id of each row.
    pub fn identities(&self) -> impl Iterator<Item = (i64, String)> {
        self.rows.iter().map(|(id, event_id, _)| (*id, event_id.clone()))
    }

    /// Adds what became of the rows, after the run was sent.
    pub fn settle(self, settlement: &mut Settlement) {
        let Run { acknowledged, attempted, obstacle, .. } = self.run;
        let refusal = match obstacle {
            None => self.unfit,
            Some(Obstacle::Record(reason)) => Some((self.rows[acknowledged].0, reason)),
            Some(_) => None,
        };
        settlement.is_partial |= refusal.is_some() || acknowledged < self.rows.len();
        for (place, (id, event_id, in_doubt)) in self.rows.into_iter().enumerate() {
            if place < acknowledged {
                settlement.published.push((id, event_id));
                settlement.republished += u64::from(in_doubt);
            } else if place < attempted && refusal.is_none() {
                // After a refused record, Kafka has taken nothing.
                settlement.in_doubt.push(id);
            }
        }
        settlement.failed.extend(refusal);
    }
}
