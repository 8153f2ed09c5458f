//! What a replay reports besides its counts: example failures, and the changes of a dry run.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::store::{Committed, Item, RowChange};

const EXAMPLES: usize = 20;

#[derive(Default)]
pub struct Effects {
    /// What a dry run would do to each table.
    pub tables: BTreeMap<String, TableEffects>,
    /// The first of those changes.
    pub changes: Vec<RowChange>,
    /// The first events that failed.
    pub failures: Vec<FailureExample>,
    /// How many events a forced replay stored as waiting, and then applied itself.
    pub applied_after_waiting: usize,
    /// The first events that were postponed, which are failures only if the run gives them up.
    pub(super) postponed: Vec<FailureExample>,
}

#[derive(Default, Serialize)]
pub struct TableEffects {
    pub inserts: usize,
    /// The updates that change a value.
    pub updates: usize,
    /// The rows that are removed, at once or after their table's delay.
    pub removals: usize,
    /// How many of the updates change each column.
    pub columns: BTreeMap<String, usize>,
}

#[derive(Serialize)]
pub struct FailureExample {
    pub event_id: Option<String>,
    pub position: String,
    pub outcome: &'static str,
    pub reason: String,
}

impl Effects {
    pub(super) fn give_up_postponed(&mut self) {
        self.failures.append(&mut self.postponed);
        self.failures.truncate(EXAMPLES);
    }

    pub(super) fn add(&mut self, items: &[Item], committed: Committed) {
        for (index, (item, outcome)) in items.iter().zip(&committed.outcomes).enumerate() {
            let Some(failure) = outcome.failure() else { continue };
            let is_postponed = committed.is_postponed(index);
            let examples = if is_postponed { &mut self.postponed } else { &mut self.failures };
            if examples.len() < EXAMPLES {
                examples.push(FailureExample {
                    event_id: item.event_id.clone(),
                    position: item.record.position.to_string(),
                    outcome: outcome.name(),
                    reason: failure.reason.clone(),
                });
            }
        }
        for change in committed.changes {
            let table = self.tables.entry(change.table.clone()).or_default();
            match change {
                RowChange { removed_after_seconds: Some(_), .. } => table.removals += 1,
                RowChange { inserted: true, .. } => table.inserts += 1,
                _ => table.updates += 1,
            }
            for changed in &change.columns {
                *table.columns.entry(changed.column.clone()).or_default() += 1;
            }
            if self.changes.len() < EXAMPLES {
                self.changes.push(change);
            }
        }
    }
}
