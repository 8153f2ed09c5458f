//! Describes a plan's changes in a form that outlasts the plan, for `store/repair/`.

use serde::{Deserialize, Serialize};

use super::{Change, Plan, Role, resolve::row_id};
use crate::model::{Action, Comparison, Fallback, Rule};

/// What one write does to one row. Columns and tables are indexes into the catalogue, and values
/// are canonical texts.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct RowWrite {
    pub table: usize,
    pub key: Vec<String>,
    /// A hash of the table and the key. A key that only the database can compare may have several.
    pub row: u128,
    pub kind: WriteKind,
    pub columns: Vec<ColumnWrite>,
    pub version: Option<Version>,
    /// Whether a condition on something other than its version may have left it out unnoticed.
    pub may_be_ignored: bool,
    /// Whether it marks the row as deleted.
    pub marks: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq)]
pub enum WriteKind {
    Upsert,
    Insert,
    Update,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ColumnWrite {
    pub column: usize,
    /// How the value combines with the stored one. None for an initial value.
    pub rule: Option<Rule>,
    pub text: Option<String>,
}

/// A column that the write sets to a value, on the condition that the stored one is not greater.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Version {
    pub column: usize,
    /// Whether the stored one must be less.
    pub is_strict: bool,
    /// Whether the event applies even if the write is stale, or finds no row.
    pub may_be_stale: bool,
}

impl RowWrite {
    pub fn column(&self, column: usize) -> Option<&ColumnWrite> {
        self.columns.iter().find(|it| it.column == column)
    }

    /// Whether the write can change this column in a row that exists.
    pub fn updates(&self, column: usize) -> bool {
        self.kind != WriteKind::Insert && self.column(column).is_some_and(|it| it.rule.is_some())
    }
}

impl Plan<'_> {
    /// Describes the event's writes, except those to the outbox.
    pub fn row_writes(&self, event: usize) -> Vec<RowWrite> {
        let changes = self.changes_of(event).iter();
        changes
            .filter(|it| self.table_of(it).outbox.is_none())
            .map(|it| self.row_write(it))
            .collect()
    }

    fn row_write(&self, change: &Change) -> RowWrite {
        let (shape, table) = (self.shape_of(change), self.table_of(change));
        let slots = || shape.slots.iter().zip(&change.cells);
        let is_set_to = |column, operand: &_| {
            slots().any(|(slot, cell)| {
                (slot.column, slot.role) == (column, Role::Value(Rule::Set)) && cell == operand
            })
        };
        let (mut version, mut may_be_ignored) = (None, false);
        let conditions = slots().filter(|(slot, _)| !slot.role.is_stored());
        for ((slot, operand), (_, condition)) in conditions.zip(change.form.conditions()) {
            let is_strict = condition.test == Comparison::LessThan;
            let is_ignored = condition.otherwise == Fallback::Ignore;
            if version.is_none()
                && (is_strict || condition.test == Comparison::AtMost)
                && operand.is_some()
                && is_set_to(slot.column, operand)
            {
                version = Some(Version {
                    column: slot.column,
                    is_strict,
                    may_be_stale: is_ignored
                        || change.form.action == (Action::Update { if_absent: Fallback::Ignore }),
                });
            } else {
                may_be_ignored |= is_ignored;
            }
        }
        let columns = slots().filter_map(|(slot, cell)| {
            let rule = match slot.role {
                Role::Value(rule) => Some(rule),
                Role::Initial => None,
                Role::Key | Role::Condition(_) => return None,
            };
            let text = cell.as_ref().map(|cell| cell.text().into_owned());
            Some(ColumnWrite { column: slot.column, rule, text })
        });
        let key = || change.cells[..table.key.len()].iter().flatten();
        RowWrite {
            table: shape.table,
            key: key().map(|cell| cell.text().into_owned()).collect(),
            row: row_id(shape.table, table.key_columns().zip(key())),
            kind: match change.form.action {
                Action::Upsert => WriteKind::Upsert,
                Action::Insert { .. } => WriteKind::Insert,
                Action::Update { .. } | Action::Delete | Action::Truncate => WriteKind::Update,
            },
            columns: columns.collect(),
            version,
            may_be_ignored,
            marks: self.may_mark(change),
        }
    }
}
