//! From the writes that handlers recorded to rows in the user's tables.
//!
//! [`resolve`] checks and converts them, [`waves`] groups the events that cannot affect each
//! other, and [`Plan::apply`] runs one such wave in a few set-based statements.

mod apply;
mod fold;
mod preview;
mod resolve;
mod statements;
mod suspects;
mod waves;

use std::borrow::Cow;

pub use apply::Halt;
pub use preview::RowChange;
pub use waves::Order;

use super::catalogue::Catalogue;
use crate::model::Write;

/// The checked writes of a run of events.
pub struct Plan<'a> {
    catalogue: &'a Catalogue,
    shapes: Vec<Shape>,
    /// The changes of each event, in the order in which it recorded them.
    events: Vec<Vec<Change<'a>>>,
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

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Role {
    Key,
    Value,
    Initial,
    Test(Test),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Test {
    Equals,
    NotEquals,
    LessThan,
    AtMost,
    GreaterThan,
    AtLeast,
    OneOf,
    NoneOf,
}

struct Change<'a> {
    write: &'a Write,
    shape: usize,
    /// The canonical text for each slot of the shape.
    cells: Vec<Option<Cow<'a, str>>>,
    row: RowId,
}

/// A hash that is equal for two changes exactly when they name the same row.
type RowId = u128;
