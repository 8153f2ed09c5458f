//! Reports what a set of changes is about to do to its rows, for a dry run or a test.

use std::time::Duration;

use serde::Serialize;

use super::{Change, ChangeSet};
use crate::store::database::{DbError, Session};

/// What a write does to one row.
#[derive(Debug, Default, Serialize)]
pub struct RowChange {
    pub table: String,
    pub key: String,
    /// Whether the row is new. Otherwise `columns` lists those whose value changes.
    pub inserted: bool,
    pub columns: Vec<ColumnChange>,
    /// Set if the write has marked the row for removal: the setting `remove_after`, in seconds.
    pub removed_after_seconds: Option<u64>,
}

/// The text of a column's value before and after an update.
#[derive(Clone, Debug, Serialize)]
pub struct ColumnChange {
    pub column: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

/// Describes the removal, now or later, of the rows that a set deletes or has marked.
pub fn of_removals(set: &ChangeSet) -> Vec<RowChange> {
    let delay = set.table.deletion.map_or(Some(Duration::ZERO), |it| it.remove_after);
    let Some(delay) = delay else { return Vec::new() };
    let describe = |change: &&Change| RowChange {
        table: set.table.name.clone(),
        key: change.describe_key(set.table),
        removed_after_seconds: Some(delay.as_secs_f64().ceil() as u64),
        ..RowChange::default()
    };
    set.changes.iter().map(describe).collect()
}

/// Describes the inserts or the updates of a set, and leaves out the updates that change nothing.
pub async fn of(
    session: &mut dyn Session,
    set: &ChangeSet<'_>,
    inserted: bool,
) -> Result<Vec<RowChange>, DbError> {
    let rows = match inserted {
        true => (0..set.changes.len()).map(|index| (index, Vec::new())).collect(),
        false => session.compare_rows(set).await?,
    };
    let changed = rows.into_iter().filter(|(_, columns)| inserted || !columns.is_empty());
    let describe = |(index, columns): (usize, _)| RowChange {
        table: set.table.name.clone(),
        key: set.changes[index].describe_key(set.table),
        inserted,
        columns,
        removed_after_seconds: None,
    };
    Ok(changed.map(describe).collect())
}
