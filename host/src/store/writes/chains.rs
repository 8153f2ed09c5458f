//! Writes a wave, with a shortcut for a hot row. Events that overwrite the same columns of one row,
//! one after the other, make a **chain**, which is written once: with the conditions of its first
//! event and the values of its last. Any other event is a chain of its own.
//!
//! That gives the same result only if nothing can see the versions in between ([`Shape::can_chain`]),
//! if each event's conditions follow from the values of the one before ([`Plan::follows_from`]),
//! and if the table would have accepted every skipped value, which the database is asked.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::{ApplyError, Change, Order, Plan, Role, RowChange, Shape, Slot};
use crate::{
    model::{Comparison, Outcome, Rule},
    store::{
        catalogue::Table,
        database::{DbError, Session},
        values::{Cell, Kind},
    },
};

/// The indexes in a wave of a chain's first and last event. Most chains are one event long.
#[derive(Clone, Copy)]
struct Chain {
    first: usize,
    last: usize,
}

impl Shape {
    /// Whether writes of this shape may make a chain: nothing sees the row's versions, and a value
    /// replaces the stored one and can be checked without writing it or reading the rest of the row.
    pub(super) fn can_chain(&self, table: &Table) -> bool {
        let is_given =
            |name: &String| self.stored(table, name).is_some_and(|(_, role)| role != Role::Initial);
        table.allows_chains
            && self.can_update_directly(table)
            && self
                .columns(table)
                .all(|(column, role)| !role.is_value() || !column.needs_a_write && !role.combines())
            && self.checks_on_values(table).all(|check| check.columns.iter().all(is_given))
    }
}

impl Plan<'_> {
    /// Writes one wave. Returns the outcome of each of its events that wrote nothing, and `None`
    /// for the others, which are applied. A dry run passes `preview` to collect what changes.
    pub async fn apply(
        &self,
        session: &mut dyn Session,
        wave: &[usize],
        order: Order,
        mut preview: Option<&mut Vec<RowChange>>,
    ) -> Result<Vec<Option<Outcome>>, ApplyError> {
        let events: Vec<&[Change]> = wave.iter().map(|&event| self.changes_of(event)).collect();
        let (mut chains, next) = chains(&events);
        let skipped = events.iter().zip(&next).filter(|(_, next)| next.is_some());
        for (set, _) in self.by_shape(skipped.map(|(changes, _)| &changes[0]).enumerate()) {
            if !session.would_accept(&set).await? {
                let problem = "a value that a later event overwrites breaks a constraint";
                return Err(DbError::data(problem).into());
            }
        }

        let mut outcomes = vec![None; wave.len()];
        while !chains.is_empty() {
            let merge = |&Chain { first, last }: &Chain| {
                (first != last).then(|| [self.merge(&events[first][0], &events[last][0])])
            };
            let merged: Vec<_> = chains.iter().map(merge).collect();
            let heads = chains.iter().zip(&merged).map(|(chain, merged)| match merged {
                Some(merged) => merged,
                None => events[chain.first],
            });
            let unwritten = self
                .write_independent(session, heads.collect(), order, preview.as_deref_mut())
                .await?;
            // Where the first event wrote nothing, the chain starts again from the second.
            let rest = chains.iter().zip(unwritten).filter_map(|(chain, outcome)| {
                outcomes[chain.first] = Some(outcome?);
                Some(Chain { first: next[chain.first]?, ..*chain })
            });
            chains = rest.collect();
        }
        Ok(outcomes)
    }

    /// Whether the later of two changes of one row is sure to be written if the earlier is.
    pub(super) fn follows_from(&self, later: &Change, earlier: &Change) -> bool {
        let (slots, table) = (&self.shapes[later.shape].slots, self.table_of(later));
        let holds = |(slot, operand): (&Slot, &Option<_>)| {
            let Role::Condition(comparison) = slot.role else { return true };
            let written =
                slots.iter().position(|it| *it == Slot { role: Role::Value(Rule::Set), ..*slot });
            let stored = written.and_then(|index| earlier.cells[index].as_ref());
            stored.zip(Option::as_ref(operand)).is_some_and(|(stored, operand)| {
                surely_holds(comparison, &table.columns[slot.column].kind, stored, operand)
            })
        };
        later.shape == earlier.shape
            // This ensures that only the first event of a chain can insert.
            && later.form.action.may_insert() == earlier.form.action.may_insert()
            && !self.may_mark(earlier)
            && !self.may_mark(later)
            && slots.iter().zip(&later.cells).all(holds)
    }

    /// Returns a change with the values of `last`, and the key and conditions of `first`.
    fn merge<'c>(&self, first: &'c Change, last: &'c Change) -> Change<'c> {
        let cells = self.shapes[first.shape].slots.iter().enumerate().map(|(index, slot)| {
            let source = if slot.role.is_value() { last } else { first };
            source.cells[index].as_ref().map(Cell::borrowed)
        });
        Change::new(first.form, first.shape, cells.collect(), first.row)
    }
}

/// Returns the chains of a wave, and each event's successor. Only a chain's events share a row.
fn chains(events: &[&[Change]]) -> (Vec<Chain>, Vec<Option<usize>>) {
    let (mut chains, mut next) = (Vec::<Chain>::new(), vec![None; events.len()]);
    let mut by_row = HashMap::with_capacity_and_hasher(events.len(), Default::default());
    for (index, changes) in events.iter().enumerate() {
        if let [only] = changes {
            match by_row.entry(only.row) {
                Entry::Vacant(free) => drop(free.insert(chains.len())),
                Entry::Occupied(known) => {
                    let chain = &mut chains[*known.get()];
                    next[chain.last] = Some(index);
                    chain.last = index;
                    continue;
                }
            }
        }
        chains.push(Chain { first: index, last: index });
    }
    (chains, next)
}

/// Whether a condition is known to hold. It is not if only the database can compare the two.
fn surely_holds(comparison: Comparison, kind: &Kind, stored: &Cell, operand: &Cell) -> bool {
    // The canonical texts of times have one length, and the larger unit first.
    if !matches!(kind, Kind::Integer { .. } | Kind::Date | Kind::Timestamp { .. }) {
        return false;
    }
    let order = stored.cmp(operand);
    match comparison {
        Comparison::Equals => order.is_eq(),
        Comparison::NotEquals => order.is_ne(),
        Comparison::LessThan => order.is_lt(),
        Comparison::AtMost => order.is_le(),
        Comparison::GreaterThan => order.is_gt(),
        Comparison::AtLeast => order.is_ge(),
        Comparison::OneOf | Comparison::NoneOf => false,
    }
}
