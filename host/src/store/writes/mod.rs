//! From the writes that handlers recorded to rows in the user's tables.
//!
//! [`layout`] checks them, [`resolve`] converts them, [`waves`] groups the events that cannot affect each
//! other, and [`Plan::apply`] runs one such wave in a few set-based statements.

mod apply;
mod fold;
mod inputs;
mod layout;
mod preview;
mod resolve;
mod statements;
mod suspects;
mod waves;

use std::{collections::BTreeMap, ops::Range};

pub use apply::Halt;
pub use preview::RowChange;
pub use waves::Order;

use super::{catalogue::Catalogue, values::Cell};
use crate::model::{Form, Test};

/// The checked writes of a run of events.
pub struct Plan<'a> {
    catalogue: &'a Catalogue,
    shapes: Vec<Shape>,
    changes: Vec<Change<'a>>,
    /// Where each event's changes are, in the order in which it recorded them.
    events: Vec<Range<usize>>,
}

impl<'a> Plan<'a> {
    fn changes_of(&self, event: usize) -> &[Change<'a>] {
        &self.changes[self.events[event].clone()]
    }

    /// Each change that is to be made, with its event.
    fn all_changes(&self) -> impl Iterator<Item = (usize, &Change<'a>)> {
        let events = 0..self.events.len();
        events.flat_map(|event| self.changes_of(event).iter().map(move |change| (event, change)))
    }
}

/// What writes must share to go into one statement.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Shape {
    table: usize,
    /// False where an existing row is neither tested nor changed.
    locks: bool,
    /// The key's columns come first, in the table's order.
    slots: Vec<Slot>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Slot {
    column: usize,
    role: Role,
}

impl Slot {
    /// Whether an insert puts its cell into the row.
    fn is_stored(&self) -> bool {
        !matches!(self.role, Role::Test(_))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Role {
    Key,
    Value,
    Initial,
    Test(Test),
}

struct Change<'a> {
    form: &'a Form,
    shape: usize,
    /// One for each slot of the shape.
    cells: Box<[Option<Cell<'a>>]>,
    row: RowId,
}

/// A hash that is equal for two changes exactly when they name the same row.
type RowId = u128;

/// Changes of one shape, and the place that each was given with.
struct Alike<'p> {
    shape: usize,
    places: Vec<usize>,
    changes: Vec<&'p Change<'p>>,
}

/// Keeps the order within each shape.
fn by_shape<'p>(changes: impl Iterator<Item = (usize, &'p Change<'p>)>) -> Vec<Alike<'p>> {
    let mut sets = BTreeMap::new();
    for (place, change @ &Change { shape, .. }) in changes {
        let empty = || Alike { shape, places: Vec::new(), changes: Vec::new() };
        let alike = sets.entry(shape).or_insert_with(empty);
        alike.places.push(place);
        alike.changes.push(change);
    }
    sets.into_values().collect()
}
