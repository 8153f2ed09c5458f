//! What follows a write to the column that marks a row as deleted. The row is removed at once, or
//! its mark is recorded for `store/removal.rs`, or the record goes because the row is back.

use super::{Change, ChangeSet, Plan, Role, RowChange, Shape, preview, steps::Step};
use crate::{
    model::Action,
    store::{
        catalogue::Table,
        database::{DbError, MarkedRow, Session},
        values::{Cell, Kind},
    },
};

/// Whether the row of the change with this index is marked, and which row that is.
pub struct StoredMark {
    pub change: usize,
    /// The stored text of each column of the table's [lasting key](Table::lasting_key). A write may
    /// spell the same key in another way.
    pub key: Vec<String>,
    pub is_marked: bool,
}

impl Shape {
    /// Whether an update of this shape sets the column of the mark.
    pub fn sets_mark_column(&self, table: &Table) -> bool {
        let is_mark = |column| table.deletion.is_some_and(|it| it.column == column);
        self.slots.iter().any(|slot| slot.role.is_value() && is_mark(slot.column))
    }

    /// Whether a change of this shape gives the mark when it inserts its row, or when it updates it.
    pub(super) fn gives_mark(&self, table: &Table, change: &Change, inserts: bool) -> bool {
        let Some(deletion) = table.deletion else { return false };
        let is_boolean = table.columns[deletion.column].kind == Kind::Boolean;
        let marks = |cell: &Cell| !is_boolean || cell.text() == "true";
        self.slots.iter().zip(&change.cells).any(|(slot, cell)| {
            slot.column == deletion.column
                && (slot.role.is_value() || inserts && slot.role == Role::Initial)
                && cell.as_ref().is_some_and(marks)
        })
    }
}

impl ChangeSet<'_> {
    /// Deletes the rows, but in a table with marks only those that are marked. It is a data error if
    /// the database silently keeps one.
    pub async fn delete(&self, session: &mut dyn Session) -> Result<(), DbError> {
        session.delete_rows(self).await?;
        let may_keep = self.table.has_triggers || self.table.has_delete_triggers;
        let is_kept = |row: &StoredMark| row.is_marked || self.table.deletion.is_none();
        if may_keep && session.read_marks(self).await?.iter().any(is_kept) {
            return Err(DbError::data(
                "a trigger, rule or policy keeps the row from being deleted. Let it allow that",
            ));
        }
        Ok(())
    }
}

impl Plan<'_> {
    /// Whether the change gives the mark, at least if it inserts its row.
    pub(super) fn may_mark(&self, change: &Change) -> bool {
        self.shape_of(change).gives_mark(self.table_of(change), change, true)
    }

    /// Whether the change may remove its row in its own transaction.
    pub(super) fn may_remove(&self, change: &Change) -> bool {
        let table = self.table_of(change);
        match table.deletion {
            Some(_) => table.removes_at_once() && self.may_mark(change),
            None => change.form.action == Action::Delete,
        }
    }

    /// Whether the change may make a delete that cascades, runs a trigger or frees a unique value.
    pub(super) fn may_delete_other_rows(&self, change: &Change) -> bool {
        !self.table_of(change).deletes_alone && self.may_remove(change)
    }

    /// Follows up on the steps of one statement, once all writes of their events have been made.
    pub(super) async fn follow_marks(
        &self,
        session: &mut dyn Session,
        mut steps: Vec<Step<'_>>,
        preview: Option<&mut Vec<RowChange>>,
    ) -> Result<(), DbError> {
        let table = self.table_of(&steps[0].change);
        let gives_mark = |step: &Step| step.shape.gives_mark(table, &step.change, step.inserts);
        steps.retain(|it| gives_mark(it) || it.was_marked && it.shape.sets_mark_column(table));
        let (Some(deletion), Some(first)) = (table.deletion, steps.first()) else { return Ok(()) };
        let set = self.set_of(&first.shape, steps.iter().map(|step| &*step.change).collect());

        // A rule or a trigger has the last word on the mark, so it is read back.
        let (mut marked, unmarked): (Vec<_>, _) =
            session.read_marks(&set).await?.into_iter().partition(|it| it.is_marked);
        marked.retain(|it| gives_mark(&steps[it.change]));
        let changes = marked.iter().map(|it| set.changes[it.change]).collect();
        let marking = ChangeSet { changes, ..set };
        preview.into_iter().for_each(|rows| rows.extend(preview::of_removals(&marking)));

        let rows = |marks: Vec<StoredMark>| -> Vec<_> {
            marks.into_iter().map(|mark| MarkedRow::new(table, mark.key)).collect()
        };
        session.take_marks(table, &rows(unmarked), None).await?;
        if table.removes_at_once() {
            marking.delete(session).await
        } else if marked.is_empty() {
            Ok(())
        } else {
            session.add_marked_table(table, deletion.remove_after).await?;
            session.record_marks(table, &rows(marked)).await
        }
    }
}
