use std::sync::Arc;

use anyhow::Result;

use crate::{model::Record, pipeline::Delivery, source::kafka::Reader, store::Origin};

/// A file's batch ends once it holds this much, as one from Kafka does.
const BATCH_BYTES: usize = 8 << 20;

/// What a replay has still to run.
pub enum Source {
    Kafka(Box<Reader>),
    File(std::vec::IntoIter<Record>),
}

impl Source {
    pub fn remaining(&self) -> u64 {
        match self {
            Self::Kafka(reader) => reader.remaining(),
            Self::File(records) => records.len() as u64,
        }
    }

    /// None are left when it gives none.
    pub(super) fn next(&mut self, most: usize) -> Result<Vec<Delivery>> {
        let (records, origin) = match self {
            Self::Kafka(reader) => {
                (tokio::task::block_in_place(|| reader.next(most))?, Origin::Replay)
            }
            Self::File(records) => {
                let mut bytes = 0;
                let fit = records.as_slice().iter().take(most).take_while(|record| {
                    let has_room = bytes < BATCH_BYTES;
                    bytes += record.size();
                    has_room
                });
                let count = fit.count();
                (records.take(count).collect(), Origin::File)
            }
        };
        Ok(records
            .into_iter()
            .map(|record| Delivery { record: Arc::new(record), origin })
            .collect())
    }
}
