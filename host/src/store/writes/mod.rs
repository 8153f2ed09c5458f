//! Plans and applies the writes that handlers recorded. The writes of some events and a catalogue
//! go in, and an outcome for each event comes out. All SQL is behind [`super::database::Tables`].
//!
//! Read the steps in order. [`Plan::resolve`] checks each write (`layout.rs`, or `fields.rs` for
//! the mirror) and converts it to a [`Change`].
//! [`Plan::waves`] groups the events that cannot affect each other. [`Plan::apply`] in
//! `chains.rs` writes one wave: it merges the wave's chains, and `apply.rs` then decides each event.
//! `joins.rs` makes one of an event's writes to the same row, and `marks.rs` follows up on deletes.
//! `suspects.rs` finds the events that are likely to be refused, and writes each of them alone.
//! `row_write.rs` describes the changes for a repair.

mod apply;
mod chains;
pub mod fields;
mod joins;
mod layout;
mod marks;
mod preview;
mod resolve;
pub mod row_write;
mod steps;
mod suspects;
mod waves;

use std::{collections::BTreeMap, ops::Range};

pub use apply::{ApplyError, ExistingRow};
pub use marks::StoredMark;
pub use preview::{ColumnChange, RowChange};
pub use waves::Order;

use super::{
    catalogue::{Catalogue, Check, Column, Table},
    database::{DbError, Session},
    rows::Rows,
    values::Cell,
};
use crate::model::{Action, Comparison, Contract, Fallback, Form, Rule};

/// The checked and converted writes of some events. Its methods name an event by its index.
pub struct Plan<'a> {
    catalogue: &'a Catalogue,
    shapes: Vec<Shape>,
    changes: Vec<Change<'a>>,
    /// Each event's range of `changes`, which are in the order in which it recorded them.
    events: Vec<Range<usize>>,
}

/// What writes must have in common to go into one statement: the table, and the use of each column.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Shape {
    /// The table's index in the catalogue.
    table: usize,
    /// Whether an existing row must be locked. An insert neither tests nor changes one.
    pub locks: bool,
    /// The uses of columns. Those of the key come first, in the table's order.
    pub slots: Vec<Slot>,
}

/// One use of the column with this index.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Slot {
    pub column: usize,
    pub role: Role,
}

/// What a write does with the cell that it gives for a slot.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    Key,
    Value(Rule),
    /// A value that is set only on insert.
    Initial,
    /// The operand of a condition. A list is the canonical text of an array.
    Condition(Comparison),
}

impl Role {
    /// Whether an insert puts the cell into the row.
    pub fn is_stored(self) -> bool {
        !matches!(self, Self::Condition(_))
    }

    pub fn is_value(self) -> bool {
        matches!(self, Self::Value(_))
    }

    /// Whether the column's new value depends on its stored one.
    pub fn combines(self) -> bool {
        matches!(self, Self::Value(rule) if rule != Rule::Set)
    }

    pub fn is_key_or_value(self) -> bool {
        matches!(self, Self::Key | Self::Value(_))
    }

    pub fn is_list(self) -> bool {
        matches!(self, Self::Condition(comparison) if comparison.takes_list())
    }
}

impl Shape {
    /// Returns the shape that only names a row, by these columns of the table with this index.
    pub fn of_key(table: usize, columns: &[usize], locks: bool) -> Self {
        let slots = columns.iter().map(|&column| Slot { column, role: Role::Key }).collect();
        Self { table, locks, slots }
    }

    /// Returns the shape that also sets these columns.
    pub fn setting(mut self, columns: impl Iterator<Item = usize>) -> Self {
        self.slots.extend(columns.map(|column| Slot { column, role: Role::Value(Rule::Set) }));
        self
    }

    /// Returns each slot as its column and its role.
    pub fn columns<'t>(&'t self, table: &'t Table) -> impl Iterator<Item = (&'t Column, Role)> {
        self.slots.iter().map(|slot| (&table.columns[slot.column], slot.role))
    }

    /// Returns the column with this name and its role, if the shape stores a value there.
    pub fn stored<'t>(&'t self, table: &'t Table, name: &str) -> Option<(&'t Column, Role)> {
        self.columns(table).find(|(column, role)| role.is_stored() && column.name == name)
    }

    /// Returns the `CHECK` constraints that an update of this shape could violate.
    pub fn checks_on_values<'t>(&'t self, table: &'t Table) -> impl Iterator<Item = &'t Check> {
        let is_updated =
            |name: &String| matches!(self.stored(table, name), Some((_, Role::Value(_))));
        table.checks().iter().filter(move |check| check.columns.iter().any(is_updated))
    }
}

/// A write that has been checked against its table, with its values converted.
#[derive(Clone)]
pub struct Change<'a> {
    form: &'a Form,
    /// The index of its shape in the plan.
    shape: usize,
    /// One cell for each slot of the shape, or `None` for null.
    pub cells: Box<[Option<Cell<'a>>]>,
    row: RowId,
    /// Whether another change of its event names the same row.
    shares_row: bool,
    /// On the first of several changes that all name one row: all of them as one.
    joined: Option<Box<Change<'a>>>,
}

impl<'a> Change<'a> {
    fn new(form: &'a Form, shape: usize, cells: Box<[Option<Cell<'a>>]>, row: RowId) -> Self {
        Self { form, shape, cells, row, shares_row: false, joined: None }
    }

    /// Returns an update without conditions that belongs to no plan.
    pub fn of_cells(cells: Box<[Option<Cell<'a>>]>) -> Self {
        static FORM: Form = Form {
            contract: Contract::V0_2,
            table: String::new(),
            action: Action::Update { if_absent: Fallback::Ignore },
            parts: Vec::new(),
            mirrored: None,
        };
        Self::new(&FORM, 0, cells, 0)
    }
}

/// A hash that is equal for two changes exactly when they name the same row.
type RowId = u128;

/// Changes of one shape, which a database handles in one operation.
pub struct ChangeSet<'p> {
    pub table: &'p Table,
    pub shape: &'p Shape,
    pub changes: Vec<&'p Change<'p>>,
}

impl<'a> Plan<'a> {
    /// Reads the existing rows that the changes name.
    pub async fn named_rows(&self, session: &mut dyn Session) -> Result<Vec<Rows>, DbError> {
        let mut rows = Vec::new();
        for (set, _) in self.all_sets() {
            rows.push(session.read_named_rows(&set).await?);
        }
        Ok(rows)
    }

    /// Whether an event may become a dead letter although the database refuses none of its writes.
    pub fn may_reject(&self) -> bool {
        self.changes.iter().any(|it| it.form.may_reject() || self.table_of(it).generates_key())
    }

    fn changes_of(&self, event: usize) -> &[Change<'a>] {
        &self.changes[self.events[event].clone()]
    }

    fn table_of(&self, change: &Change) -> &Table {
        &self.catalogue.tables[self.shapes[change.shape].table]
    }

    fn shape_of(&self, change: &Change) -> &Shape {
        &self.shapes[change.shape]
    }

    fn set_of<'p>(&'p self, shape: &'p Shape, changes: Vec<&'p Change<'p>>) -> ChangeSet<'p> {
        ChangeSet { table: &self.catalogue.tables[shape.table], shape, changes }
    }

    /// Groups all changes by shape. Each set comes with the event of each of its changes.
    fn all_sets(&self) -> Vec<(ChangeSet<'_>, Vec<usize>)> {
        let of_event = |event| self.changes_of(event).iter().map(move |change| (event, change));
        self.by_shape((0..self.events.len()).flat_map(of_event))
    }

    /// Groups numbered changes by shape, in their order. Each set comes with its changes' numbers.
    fn by_shape<'p>(
        &'p self,
        changes: impl Iterator<Item = (usize, &'p Change<'p>)>,
    ) -> Vec<(ChangeSet<'p>, Vec<usize>)> {
        let mut sets = BTreeMap::new();
        for (number, change) in changes {
            let empty = || (self.set_of(&self.shapes[change.shape], Vec::new()), Vec::new());
            let (set, numbers) = sets.entry(change.shape).or_insert_with(empty);
            set.changes.push(change);
            numbers.push(number);
        }
        sets.into_values().collect()
    }
}
