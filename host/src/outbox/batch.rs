//! Turns a batch of rows into the records of each aggregate, and Kafka's answers into row results.

use foldhash::HashMap;

use crate::{
    model::{Record, excerpt},
    settings::OutboxSettings,
    source::{Run, SendError},
    store::{Outbox, OutboxRow, SendResults},
};

/// One aggregate's part of a batch.
pub struct Aggregate {
    /// The aggregate type.
    pub kind: String,
    pub run: Run,
    /// For each record: the id of its row, its event id, and whether it may have been sent before.
    rows: Vec<(i64, String, bool)>,
    /// The id of the row after those, if no record can be made of it, and why.
    invalid: Option<(i64, String)>,
}

/// Groups the rows by aggregate, in their order. An aggregate's rows end at the first invalid one.
pub fn by_aggregate(rows: Vec<OutboxRow>, settings: &OutboxSettings) -> Vec<Aggregate> {
    let mut indexes = HashMap::default();
    let mut aggregates = Vec::new();
    for row in rows {
        let topic = settings.topic_for(&row.aggregate_type);
        let key = (row.aggregate_type.clone(), row.aggregate_id.clone().ok_or(row.id));
        let index = *indexes.entry(key).or_insert_with(|| {
            aggregates.push(Aggregate {
                kind: row.aggregate_type.clone(),
                run: Run::new(topic.clone().unwrap_or_default()),
                rows: Vec::new(),
                invalid: None,
            });
            aggregates.len() - 1
        });
        let aggregate = &mut aggregates[index];
        if aggregate.invalid.is_some() {
            continue;
        }
        let (id, unconfirmed) = (row.id, row.unconfirmed);
        let event_id = row.event_id.clone().unwrap_or_default();
        let topic = topic.map_err(|problem| {
            let kind = excerpt(&row.aggregate_type);
            format!("{problem}. Correct the aggregate type {kind}, or `topic` in [outbox]")
        });
        match topic.and_then(|_| record(row)) {
            Ok(record) => {
                aggregate.run.records.push(record);
                aggregate.rows.push((id, event_id, unconfirmed));
            }
            Err(reason) => aggregate.invalid = Some((id, reason)),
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

    /// Returns the id and the event id of each row.
    pub fn identities(&self) -> impl Iterator<Item = (i64, String)> {
        self.rows.iter().map(|(id, event_id, _)| (*id, event_id.clone()))
    }

    /// Adds what became of the rows to `results`. Call it after the records were sent.
    pub fn add_results(self, results: &mut SendResults) {
        let Run { acknowledged, attempted, error, .. } = self.run;
        let refusal = match error {
            None => self.invalid,
            Some(SendError::Record(reason)) => Some((self.rows[acknowledged].0, reason)),
            Some(_) => None,
        };
        results.is_partial |= refusal.is_some() || acknowledged < self.rows.len();
        for (index, (id, event_id, unconfirmed)) in self.rows.into_iter().enumerate() {
            if index < acknowledged {
                results.published.push((id, event_id));
                results.republished += u64::from(unconfirmed);
            } else if index < attempted && refusal.is_none() {
                // After a refused record, Kafka has taken nothing.
                results.unconfirmed.push(id);
            }
        }
        results.failed.extend(refusal);
    }
}
