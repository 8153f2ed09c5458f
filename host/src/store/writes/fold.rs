//! Events that overwrite the same columns of one row, one after the other, make a **chain**. It is
//! written once: with the conditions of its first event and the values of its last.
//!
//! That is invisible if each event's conditions follow from the values of the one before, if the
//! table would have taken each of the values in between, and if nothing watches the table.

use std::{cmp::Ordering, collections::hash_map::Entry};

use foldhash::HashMap;

use super::{Alike, Change, Halt, Order, Plan, Role, RowChange, Slot, Test, by_shape};
use crate::{
    model::Outcome,
    store::{
        db::{DbError, Session},
        values::{Cell, Kind},
    },
};

/// Places in a wave. Most chains are one event long.
#[derive(Clone, Copy)]
struct Chain {
    first: usize,
    last: usize,
}

impl Plan<'_> {
    /// Gives the outcome of each event of the wave that wrote nothing. The others are applied.
    pub async fn apply(
        &self,
        session: &mut Session<'_>,
        wave: &[usize],
        order: Order,
        mut seen: Option<&mut Vec<RowChange>>,
    ) -> Result<Vec<Option<Outcome>>, Halt> {
        let events: Vec<&[Change]> = wave.iter().map(|&event| self.changes_of(event)).collect();
        let (mut chains, next) = chains(&events);
        let superseded = events.iter().zip(&next).filter(|(_, next)| next.is_some());
        self.vet(session, superseded.map(|(changes, _)| &changes[0]).collect()).await?;

        let mut outcomes = vec![None; wave.len()];
        while !chains.is_empty() {
            let fold = |&Chain { first, last }: &Chain| {
                (first != last).then(|| [self.fold(&events[first][0], &events[last][0])])
            };
            let folded: Vec<_> = chains.iter().map(fold).collect();
            let heads = chains.iter().zip(&folded).map(|(chain, folded)| match folded {
                Some(folded) => folded,
                None => events[chain.first],
            });
            let unwritten =
                self.write_apart(session, heads.collect(), order, seen.as_deref_mut()).await?;
            // Where the first event wrote nothing, the second takes its place.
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
            let Role::Test(test) = slot.role else { return true };
            let written = slots.iter().position(|it| *it == Slot { role: Role::Value, ..*slot });
            let stored = written.and_then(|place| earlier.cells[place].as_ref());
            stored.zip(Option::as_ref(operand)).is_some_and(|(stored, operand)| {
                surely_holds(test, &table.columns[slot.column].kind, stored, operand)
            })
        };
        later.shape == earlier.shape
            // So only the first of a chain can insert.
            && later.form.action.may_insert() == earlier.form.action.may_insert()
            && slots.iter().zip(&later.cells).all(holds)
    }

    /// Refuses values that the table would refuse, although they are never written.
    async fn vet(
        &self,
        session: &mut Session<'_>,
        changes: Vec<&Change<'_>>,
    ) -> Result<(), DbError> {
        for Alike { shape, changes, .. } in by_shape(changes.into_iter().enumerate()) {
            if !session.run(self.statements(shape).first_unfit(&changes)).await?.is_empty() {
                return Err(DbError::data(
                    "a value that a later event overwrites breaks a constraint",
                ));
            }
        }
        Ok(())
    }

    fn fold<'c>(&self, first: &'c Change, last: &'c Change) -> Change<'c> {
        let cells = self.shapes[first.shape].slots.iter().enumerate().map(|(place, slot)| {
            let source = if slot.role == Role::Value { last } else { first };
            source.cells[place].as_ref().map(Cell::borrowed)
        });
        Change { form: first.form, shape: first.shape, cells: cells.collect(), row: first.row }
    }
}

/// Also gives each event's successor. In a wave, only the events of a chain share a row.
fn chains(events: &[&[Change]]) -> (Vec<Chain>, Vec<Option<usize>>) {
    let (mut chains, mut next) = (Vec::<Chain>::new(), vec![None; events.len()]);
    let mut by_row = HashMap::with_capacity_and_hasher(events.len(), Default::default());
    for (place, changes) in events.iter().enumerate() {
        if let [only] = changes {
            match by_row.entry(only.row) {
                Entry::Vacant(free) => drop(free.insert(chains.len())),
                Entry::Occupied(known) => {
                    let chain = &mut chains[*known.get()];
                    next[chain.last] = Some(place);
                    chain.last = place;
                    continue;
                }
            }
        }
        chains.push(Chain { first: place, last: place });
    }
    (chains, next)
}

/// False also where only the database can tell.
fn surely_holds(test: Test, kind: &Kind, stored: &Cell, operand: &Cell) -> bool {
    // The canonical texts of times have one length, and the larger unit first.
    if !matches!(kind, Kind::Integer { .. } | Kind::Date | Kind::Timestamp { .. }) {
        return false;
    }
    let order = stored.cmp(operand);
    match test {
        Test::Equals => order == Ordering::Equal,
        Test::NotEquals => order != Ordering::Equal,
        Test::LessThan => order == Ordering::Less,
        Test::AtMost => order != Ordering::Greater,
        Test::GreaterThan => order == Ordering::Greater,
        Test::AtLeast => order != Ordering::Less,
        Test::OneOf | Test::NoneOf => false,
    }
}
