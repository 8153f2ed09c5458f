//! Makes a batch invisible: it sorts events into waves that run one after the other, such that
//! two events share a wave, or change places, only if neither can affect the other, or they make
//! a chain (see [`super::fold`]).
//!
//! The catalogue says what can: the same row, a foreign key, a sequence, and any code of the
//! user's. A second unique key can too, but only once an update frees a value, which
//! [`Plan::apply`] watches for.

use foldhash::HashMap;

use super::{Change, Plan, Role, RowId, resolve::row_id};
use crate::store::{
    catalogue::{Reference, Table},
    values::Kind,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Waves,
    /// Each event is a wave of its own.
    Serial,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Resource {
    Row(RowId),
    /// Some row of a table, for a foreign key whose row is not known.
    AnyRow(usize),
    Sequence(usize),
    Lane(i64),
}

#[derive(Clone, Copy)]
enum Access {
    /// After every other access.
    Write,
    /// After the writes.
    Read,
    /// After the reads. Two such writes are kept apart by their rows.
    WritePart,
    /// In the same wave as the last, or a later one.
    Append,
}

/// The last waves, counted from 1, that used a resource.
#[derive(Clone, Copy, Default)]
struct LastUse {
    write: usize,
    read: usize,
    /// The event that made the last write.
    writer: Option<usize>,
}

impl Plan<'_> {
    /// The events of each wave, in their order. Events with the same `lane` keep their order too,
    /// but only if there are no `chains`.
    pub fn waves(
        &self,
        order: Order,
        chains: bool,
        lane: impl Fn(usize) -> Option<i64>,
    ) -> Vec<Vec<usize>> {
        let can_fold = |shape| chains && self.statements(shape).can_fold();
        let can_fold: Vec<bool> = (0..self.shapes.len()).map(can_fold).collect();
        let mut waves: Vec<Vec<usize>> = Vec::new();
        let mut last_use = HashMap::<Resource, LastUse>::default();
        last_use.reserve(self.events.len());
        let mut last_barrier = 0;
        let mut accesses = Vec::new();
        for event in 0..self.events.len() {
            let changes = self.changes_of(event);
            // It changes no key and no reference, so only its own row can tell that it came early.
            if let [change] = changes
                && can_fold[change.shape]
                && let Some(last) = last_use.get_mut(&Resource::Row(change.row))
                && last.write > last_barrier
                && let Some([earlier]) = last.writer.map(|writer| self.changes_of(writer))
                && self.follows_from(change, earlier)
            {
                last.writer = Some(event);
                waves[last.write - 1].push(event);
                continue;
            }
            accesses.clear();
            accesses.extend(lane(event).map(|lane| (Resource::Lane(lane), Access::Write)));
            changes.iter().for_each(|change| self.accesses(change, &mut accesses));

            let earliest = accesses.iter().map(|(resource, access)| {
                let last = last_use.get(resource).copied().unwrap_or_default();
                match access {
                    Access::Write => last.write.max(last.read) + 1,
                    Access::Read => last.write + 1,
                    Access::WritePart => last.read + 1,
                    Access::Append => last.write,
                }
            });
            let mut wave = earliest.fold(last_barrier + 1, usize::max);
            if order == Order::Serial
                || changes.iter().any(|change| self.table_of(change).runs_code)
            {
                wave = waves.len() + 1;
                last_barrier = wave;
            }

            for &(resource, access) in &accesses {
                let last = last_use.entry(resource).or_default();
                match access {
                    Access::Read => last.read = wave.max(last.read),
                    _ => (last.write, last.writer) = (wave.max(last.write), Some(event)),
                }
            }
            waves.resize_with(waves.len().max(wave), Vec::new);
            waves[wave - 1].push(event);
        }
        waves
    }

    pub(super) fn table_of(&self, change: &Change) -> &Table {
        &self.catalogue.tables[self.shapes[change.shape].table]
    }

    fn accesses(&self, change: &Change, accesses: &mut Vec<(Resource, Access)>) {
        let (index, table) = (self.shapes[change.shape].table, self.table_of(change));
        accesses.push((Resource::Row(change.row), Access::Write));
        accesses.push((Resource::AnyRow(index), Access::WritePart));
        if let Some(numbering) = table.numbering
            && change.form.action.may_insert()
        {
            accesses.push((Resource::Sequence(numbering), Access::Append));
        }
        let parents =
            table.references.iter().filter_map(|reference| self.parent_row(change, reference));
        accesses.extend(parents.map(|parent| (parent, Access::Read)));
    }

    /// The row that must exist for this change to pass a foreign key, if a plugin can write it.
    fn parent_row(&self, change: &Change, reference: &Reference) -> Option<Resource> {
        let index = self.catalogue.tables.iter().position(|table| table.sql == reference.parent)?;
        let (child, parent) = (self.table_of(change), &self.catalogue.tables[index]);
        let given = |name: &String| {
            let mut slots = self.shapes[change.shape].slots.iter().zip(&change.cells);
            slots.find(|(slot, _)| slot.is_stored() && child.columns[slot.column].name == *name)
        };
        let may_be_set = |name: &String| {
            given(name).is_some()
                || child.column(name).is_some_and(|column| child.columns[column].has_default)
        };
        if !reference.columns.iter().any(may_be_set) {
            return None;
        }
        let mut key = Vec::new();
        for column in parent.key_columns() {
            let place = reference.parent_columns.iter().position(|name| *name == column.name);
            // An existing row does not take an initial value, but mixes its own with the others.
            let given = place.and_then(|place| given(&reference.columns[place]));
            match given
                .filter(|(slot, _)| slot.role != Role::Initial || reference.columns.len() == 1)
            {
                // A null is checked against nothing.
                Some((_, None)) => return None,
                Some((slot, Some(cell)))
                    if !column.opaque_equality
                        && spelt_alike(&child.columns[slot.column].kind, &column.kind) =>
                {
                    key.push((column, cell));
                }
                _ => return Some(Resource::AnyRow(index)),
            }
        }
        Some(Resource::Row(row_id(index, key.into_iter())))
    }
}

/// Whether a value has the same canonical text in columns of both kinds.
fn spelt_alike(one: &Kind, other: &Kind) -> bool {
    match (one, other) {
        (Kind::Integer { .. }, Kind::Integer { .. })
        | (Kind::Numeric { .. }, Kind::Numeric { .. }) => true,
        (Kind::Text { padded: one, .. }, Kind::Text { padded: other, .. }) => one == other,
        _ => one == other,
    }
}
