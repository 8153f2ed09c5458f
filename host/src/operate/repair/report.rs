//! What a repair has changed, and what it has not.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::store::{RowChange, repair::RowResult};

/// The result of a repair, or of its dry run.
#[derive(Default, Serialize)]
pub struct Repaired {
    /// How many records the source has, all of which were read.
    pub records: u64,
    /// The rows that the selected events write.
    pub rows_checked: usize,
    pub rows_changed: usize,
    /// The rows that have been deleted, and stay so.
    pub rows_removed: usize,
    /// How many values have changed, by table and column.
    pub columns: BTreeMap<String, BTreeMap<String, usize>>,
    /// The first of the changes.
    pub changes: Vec<RowChange>,
    pub not_repaired: usize,
    /// The first of those rows and events.
    pub problems: Vec<Problem>,
    pub warnings: Vec<String>,
    /// The most changes that are listed, and the most problems.
    #[serde(skip)]
    pub(super) limit: usize,
}

/// A row, an event or a partition that is not repaired.
#[derive(Default, Serialize)]
pub struct Problem {
    pub table: Option<String>,
    pub key: Option<String>,
    pub column: Option<String>,
    pub event_id: Option<String>,
    pub reason: String,
}

impl Repaired {
    pub(super) fn add_problem(&mut self, problem: Problem) {
        self.not_repaired += 1;
        self.list(problem);
    }

    pub(super) fn add_row(
        &mut self,
        RowResult { table, key, change, problems, is_removed }: RowResult,
    ) {
        self.rows_checked += 1;
        self.rows_removed += usize::from(is_removed);
        self.not_repaired += usize::from(!problems.is_empty());
        for (column, cause) in problems {
            let (table, key) = (Some(table.clone()), Some(key.clone()));
            self.list(Problem { table, key, column, event_id: None, reason: cause.explain() });
        }
        let Some(change) = change else { return };
        self.rows_changed += 1;
        let counts = self.columns.entry(table).or_default();
        change.columns.iter().for_each(|it| *counts.entry(it.column.clone()).or_default() += 1);
        if self.changes.len() < self.limit {
            self.changes.push(change);
        }
    }

    fn list(&mut self, problem: Problem) {
        if self.problems.len() < self.limit {
            self.problems.push(problem);
        }
    }
}
