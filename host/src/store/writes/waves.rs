//! Sorts events into **waves**, which are written one after the other. This shortcut lets two events
//! share a wave, or swap their order, only if neither can affect the other or if they make a chain.
//!
//! Events affect each other through the same row, a foreign key, a counter, a delete, or any
//! code of the user's, all of which the catalogue shows. They can also do so through a second unique key, but
//! only once an update frees a value, which [`Plan::apply`] detects.

use foldhash::HashMap;

use super::{Change, Plan, Role, RowId, Shape, resolve::row_id};
use crate::store::{catalogue::ForeignKey, values::Kind};

/// Whether events may share a wave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Waves,
    /// Each event is a wave of its own.
    Serial,
}

/// Something through which two events can affect each other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Resource {
    Row(RowId),
    /// Some row of a table, for a foreign key whose row is not known.
    AnyRow(usize),
    Counter(usize),
    /// The hash of a record key whose events must keep their order.
    RecordKey(i64),
}

/// How an event uses a resource, which decides the earliest wave that it can be in.
#[derive(Clone, Copy)]
enum Access {
    /// It comes after every earlier access.
    Write,
    /// It comes after the earlier writes.
    Read,
    /// It comes after the earlier reads. Two such writes are kept apart by their rows.
    WritePart,
    /// It is in the same wave as the last such access, or in a later one.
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
    /// Returns the events of each wave, in their order. Events with the same `record_key` keep their
    /// order too, provided that `chains` is off. Each of the sorted `suspects` is a wave of its own,
    /// which comes after all earlier events.
    pub fn waves(
        &self,
        order: Order,
        chains: bool,
        suspects: &[usize],
        record_key: impl Fn(usize) -> Option<i64>,
    ) -> Vec<Vec<usize>> {
        let tables = &self.catalogue.tables;
        let can_chain = |shape: &Shape| chains && shape.can_chain(&tables[shape.table]);
        let can_chain: Vec<bool> = self.shapes.iter().map(can_chain).collect();
        let is_suspect = |event: &usize| suspects.binary_search(event).is_ok();
        let mut waves: Vec<Vec<usize>> = Vec::new();
        let mut last_use = HashMap::<Resource, LastUse>::default();
        last_use.reserve(self.events.len());
        let mut last_barrier = 0;
        let mut accesses = Vec::new();
        for event in 0..self.events.len() {
            let changes = self.changes_of(event);
            // An event that continues a chain joins the chain's wave. It changes no key and no
            // foreign key, so only its own row could show that it came early.
            if let [change] = changes
                && can_chain[change.shape]
                && let Some(last) = last_use.get_mut(&Resource::Row(change.row))
                && last.write > last_barrier
                && let Some([earlier]) = last.writer.map(|writer| self.changes_of(writer))
                && self.follows_from(change, earlier)
                && !is_suspect(&event)
                && !last.writer.as_ref().is_some_and(is_suspect)
            {
                last.writer = Some(event);
                waves[last.write - 1].push(event);
                continue;
            }
            accesses.clear();
            accesses.extend(record_key(event).map(|key| (Resource::RecordKey(key), Access::Write)));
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
            if is_suspect(&event) {
                wave = wave.max(waves.len());
            }
            if order == Order::Serial || changes.iter().any(|it| self.may_affect_any_row(it)) {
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
        if suspects.is_empty() {
            return waves;
        }
        // With its suspects last, the rest of a wave stays in one piece. A counter shows the order.
        if tables.iter().all(|table| table.counter_id.is_none()) {
            waves.iter_mut().for_each(|wave| wave.sort_by_key(is_suspect));
        }
        let pieces =
            waves.iter().flat_map(|it| it.chunk_by(|a, b| !is_suspect(a) && !is_suspect(b)));
        pieces.map(Vec::from).collect()
    }

    fn may_affect_any_row(&self, change: &Change) -> bool {
        self.table_of(change).runs_code || self.may_delete_other_rows(change)
    }

    /// Adds the resources that a change uses.
    fn accesses(&self, change: &Change, accesses: &mut Vec<(Resource, Access)>) {
        let (index, table) = (self.shapes[change.shape].table, self.table_of(change));
        accesses.push((Resource::Row(change.row), Access::Write));
        accesses.push((Resource::AnyRow(index), Access::WritePart));
        if let Some(counter) = table.counter_id
            && change.form.action.may_insert()
        {
            accesses.push((Resource::Counter(counter), Access::Append));
        }
        let parents = table.foreign_keys.iter().filter_map(|key| self.parent_row(change, key));
        accesses.extend(parents.map(|parent| (parent, Access::Read)));
    }

    /// Returns the row that a foreign key requires for this change, if the plugin can write it.
    pub(super) fn parent_row(&self, change: &Change, foreign_key: &ForeignKey) -> Option<Resource> {
        let index =
            self.catalogue.tables.iter().position(|table| table.sql == foreign_key.parent)?;
        let (child, parent) = (self.table_of(change), &self.catalogue.tables[index]);
        let given = |name: &String| {
            let mut slots = self.shapes[change.shape].slots.iter().zip(&change.cells);
            slots
                .find(|(slot, _)| slot.role.is_stored() && child.columns[slot.column].name == *name)
        };
        let may_be_set = |name: &String| {
            given(name).is_some()
                || child.column(name).is_some_and(|column| child.columns[column].has_default)
        };
        if !foreign_key.columns.iter().any(may_be_set) {
            return None;
        }
        let mut key = Vec::new();
        for column in parent.key_columns() {
            let at = foreign_key.parent_columns.iter().position(|name| *name == column.name);
            // An existing row may keep its own value, in place of an initial one or under a rule,
            // and mix that with the others.
            let given = at.and_then(|at| given(&foreign_key.columns[at]));
            let may_be_kept = |role: Role| role == Role::Initial || role.combines();
            match given
                .filter(|(slot, _)| !may_be_kept(slot.role) || foreign_key.columns.len() == 1)
            {
                // A null is checked against nothing.
                Some((_, None)) => return None,
                Some((slot, Some(cell)))
                    if !column.opaque_equality
                        && same_spelling(&child.columns[slot.column].kind, &column.kind) =>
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
fn same_spelling(one: &Kind, other: &Kind) -> bool {
    match (one, other) {
        (Kind::Integer { .. }, Kind::Integer { .. })
        | (Kind::Numeric { .. }, Kind::Numeric { .. }) => true,
        (Kind::Text { padded: one, .. }, Kind::Text { padded: other, .. }) => one == other,
        _ => one == other,
    }
}
