use std::collections::BTreeMap;

use serde::Serialize;

use crate::store::{Item, RowChange, Settled};

const EXAMPLES: usize = 20;

/// What a replay has to show besides its counts.
#[derive(Default, Serialize)]
pub struct Effects {
    /// In a dry run: what it would do to each table.
    pub tables: BTreeMap<String, TableEffects>,
    /// In a dry run: the first of those changes.
    pub changes: Vec<RowChange>,
    /// The first events that failed.
    pub failures: Vec<Failed>,
}

#[derive(Default, Serialize)]
pub struct TableEffects {
    pub inserts: usize,
    /// Only those that change a value.
    pub updates: usize,
    /// How many of the updates change each column.
    pub columns: BTreeMap<String, usize>,
}

#[derive(Serialize)]
pub struct Failed {
    pub event_id: Option<String>,
    pub position: String,
    pub outcome: &'static str,
    pub reason: String,
}

impl Effects {
    pub(super) fn add(&mut self, items: &[Item], settled: Settled) {
        let failures = items.iter().zip(&settled.outcomes).filter_map(|(item, outcome)| {
            let reason = outcome.failure()?.reason.clone();
            Some(Failed {
                event_id: item.event_id.clone(),
                position: item.record.position.to_string(),
                outcome: outcome.name(),
                reason,
            })
        });
        self.failures.extend(failures.take(EXAMPLES - self.failures.len()));
        for change in settled.changes {
            let table = self.tables.entry(change.table.clone()).or_default();
            *(if change.inserted { &mut table.inserts } else { &mut table.updates }) += 1;
            change
                .columns
                .iter()
                .for_each(|changed| *table.columns.entry(changed.column.clone()).or_default() += 1);
            if self.changes.len() < EXAMPLES {
                self.changes.push(change);
            }
        }
    }
}
