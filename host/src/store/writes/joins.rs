//! An event's several writes to one row: the rules that keep them idempotent, and how they become
//! one insert or update.

use foldhash::HashMap;

use super::{Change, Plan, Role, RowId, Shape, Slot, layout::MAX_CONDITIONS};
use crate::model::{Action, Contract, Message, message};

impl<'a> Plan<'a> {
    /// Finds the event's changes that share a row, or returns the rule that they break.
    pub(super) fn join_rows(
        &mut self,
        event: usize,
        known: &mut HashMap<Shape, usize>,
    ) -> Result<(), Message> {
        let own = self.events[event].clone();
        if own.len() < 2 {
            return Ok(());
        }
        let mut by_row: Vec<(RowId, usize)> =
            own.clone().map(|index| (self.changes[index].row, index)).collect();
        by_row.sort_unstable();
        for same in by_row.chunk_by(|one, other| one.0 == other.0).filter(|it| it.len() > 1) {
            let changes: Vec<_> = same.iter().map(|&(_, index)| &self.changes[index]).collect();
            self.check_shared_row(&changes).map_err(|rule| {
                let row = changes[0].describe_row(self.table_of(changes[0]));
                message!("{}\n{}", rule, Message::value(&row))
            })?;
            let conditions = changes.iter().flat_map(|it| it.form.conditions());
            if same.len() == own.len() && conditions.count() <= MAX_CONDITIONS {
                let (shape, joined) = self.join(&changes, |_| true);
                let shape = self.index_of(shape, known);
                self.changes[own.start].joined = Some(Box::new(Change { shape, ..joined }));
            }
            same.iter().for_each(|&(_, index)| self.changes[index].shares_row = true);
        }
        Ok(())
    }

    fn check_shared_row(&self, changes: &[&Change]) -> Result<(), Message> {
        if changes.iter().any(|it| it.form.contract == Contract::V0_1) {
            return Err(message!(
                "a handler names each row at most once per event; merge the two writes, or build \
                 the handler again, for contract 0.2"
            ));
        }
        let all = |is: fn(Action) -> bool| changes.iter().all(|it| is(it.form.action));
        // Otherwise a second application would find a row that the first did not.
        if !all(|action| action == Action::Upsert) && !all(|action| !action.may_insert()) {
            return Err(message!(
                "an event's writes to one row must all be updates, or all be upserts, and none \
                 may be an insert (`keep`). Use one kind of write"
            ));
        }
        let table = self.table_of(changes[0]);
        let name = |slot: &Slot| {
            Message::own(format!("{}.{}", table.name, table.columns[slot.column].name))
        };
        let slots = || {
            let of =
                |(write, change)| self.shape_of(change).slots.iter().map(move |it| (write, it));
            changes.iter().copied().enumerate().flat_map(of).filter(|it| it.1.role != Role::Key)
        };
        let mut setters = HashMap::default();
        for (write, slot) in slots().filter(|(_, slot)| slot.role.is_stored()) {
            if setters.insert(slot.column, write).is_some() {
                return Err(message!(
                    "{}: no two writes to one row may set the same column. Set it in one of them",
                    name(slot)
                ));
            }
        }
        match slots().find(|(write, slot)| setters.get(&slot.column).is_some_and(|it| it != write))
        {
            None => Ok(()),
            Some((_, slot)) => Err(message!(
                "{}: no write may have a condition on a column that another write to its row \
                 sets. Test the column in the write that sets it",
                name(slot)
            )),
        }
    }

    /// Returns one change with the key of these, and with their slots that have a wanted role. Its
    /// form and its index of a shape are still those of the first.
    pub(super) fn join<'c>(
        &self,
        changes: &[&Change<'c>],
        wanted: fn(Role) -> bool,
    ) -> (Shape, Change<'c>) {
        let (mut slots, mut cells) = (Vec::new(), Vec::new());
        for (index, change) in changes.iter().enumerate() {
            for (slot, cell) in self.shape_of(change).slots.iter().zip(&change.cells) {
                let is_wanted = if slot.role == Role::Key { index == 0 } else { wanted(slot.role) };
                if is_wanted {
                    slots.push(*slot);
                    cells.push(cell.clone());
                }
            }
        }
        let &Change { form, shape, row, .. } = changes[0];
        (Shape { slots, ..self.shapes[shape] }, Change::new(form, shape, cells.into(), row))
    }
}
