//! What a set of changes is about to do to its rows, for a dry run.

use serde::Serialize;

use super::{Change, Plan, Role};
use crate::store::db::{DbError, Session};

#[derive(Debug, Serialize)]
pub struct RowChange {
    pub table: String,
    pub key: String,
    /// The row is new. Otherwise `columns` has those whose value changes.
    pub inserted: bool,
    pub columns: Vec<ColumnChange>,
}

#[derive(Debug, Serialize)]
pub struct ColumnChange {
    pub column: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl Plan<'_> {
    /// Leaves out the updates that change nothing. The changes have one shape.
    pub(super) async fn preview(
        &self,
        session: &mut Session<'_>,
        changes: &[&Change<'_>],
        inserted: bool,
    ) -> Result<Vec<RowChange>, DbError> {
        let statements = self.statements(changes[0].shape);
        let table = statements.table;
        let of_row = |change: &Change, columns| RowChange {
            table: table.name.clone(),
            key: change.describe_key(table),
            inserted,
            columns,
        };
        if inserted {
            return Ok(changes.iter().map(|change| of_row(change, Vec::new())).collect());
        }
        let mut changed = Vec::new();
        for row in session.run(statements.differences(changes)).await?.iter() {
            let (change, mut columns) = (changes[row.index(0)?], Vec::new());
            let values = statements
                .shape
                .slots
                .iter()
                .zip(&change.cells)
                .filter(|(slot, _)| slot.role == Role::Value);
            for (place, (slot, cell)) in (1..).step_by(2).zip(values) {
                if row.get(place)? {
                    let column = table.columns[slot.column].name.clone();
                    columns.push(ColumnChange {
                        column,
                        before: row.get(place + 1)?,
                        after: cell.as_ref().map(|cell| cell.text().into()),
                    });
                }
            }
            changed.extend((!columns.is_empty()).then(|| of_row(change, columns)));
        }
        Ok(changed)
    }
}
