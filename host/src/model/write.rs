//! The writes that a handler records. `wit/handler.wit` says what each one does.
//!
//! A batch holds thousands of writes, and most differ only in their values. So a [`Write`] holds
//! only its values, and shares everything else with similar writes, as a [`Form`].

use std::sync::Arc;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Micros, ValueType};

/// The most columns of a PostgreSQL table, and so the most fields of a mirrored record.
pub const MAX_COLUMNS: usize = 1_600;

/// The writes of one event. Most events make just one, which needs no allocation.
pub type Writes = SmallVec<[Write; 1]>;

/// One upsert or update of one row.
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub form: Arc<Form>,
    /// The values of all the form's parts, in order. [`Purpose::width`] says how many each has.
    pub values: Box<[Value]>,
}

/// A write without its values: the table, the action, and the columns that it names.
#[derive(Debug, PartialEq)]
pub struct Form {
    pub contract: Contract,
    pub table: String,
    pub action: Action,
    /// The key, the values, the initial values and the conditions, in this order.
    pub parts: Vec<Part>,
    /// Set in the mirror's writes, whose parts name a record's fields and not yet columns.
    pub mirrored: Option<Mirrored>,
}

/// What the store needs to know in order to find a column for each of a record's fields.
///
/// The parts with [`Purpose::Key`] are the fields of the record's key. A key that has no fields is
/// one part with an empty name.
#[derive(Clone, Debug, PartialEq)]
pub struct Mirrored {
    pub key_type: Option<Arc<ValueType>>,
    pub row_type: Option<Arc<ValueType>>,
    /// Whether the record is a change event without a schema, whose values may be encoded.
    pub lacks_schema: bool,
    /// Whether the group creates the tables and columns that it needs.
    pub evolves: bool,
}

/// The version of the contract that a handler was built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contract {
    /// It has no rules, and an event may name each row only once.
    V0_1,
    V0_2,
}

/// What a write does, depending on whether its row exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Inserts the row, or updates it: the contract's `upsert` with `overwrite` or `overwrite-if`.
    Upsert,
    /// Inserts the row, and leaves an existing one alone: `upsert` with `keep`.
    Insert { if_exists: Fallback },
    /// Updates an existing row: `update-if`.
    Update { if_absent: Fallback },
    /// Removes the row, or marks it if the table has the setting `deleted`. The last part is an
    /// initial value, with the time for that mark. Only the mirror makes it: no contract offers it.
    Delete,
    /// Removes all rows. Only the mirror makes it.
    Truncate,
}

/// One use of a column in a write.
#[derive(Debug, PartialEq)]
pub struct Part {
    pub column: CompactString,
    pub purpose: Purpose,
}

/// What a write uses a column for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Key,
    Value(Rule),
    /// A value that is set only when the row is inserted.
    Initial,
    Condition(Condition),
}

/// How a value meets the stored one. In a new row, the stored value counts as null.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq, Hash)]
pub enum Rule {
    Set,
    Greatest,
    Least,
    First,
    Merge,
    Union,
}

/// A test of a column's stored value, and the fallback if the test fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition {
    pub test: Comparison,
    /// How many values the column is compared with: one, unless the comparison takes a list.
    pub operands: u32,
    pub otherwise: Fallback,
}

/// How the stored value must compare with a condition's operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    Equals,
    NotEquals,
    LessThan,
    AtMost,
    GreaterThan,
    AtLeast,
    OneOf,
    NoneOf,
}

/// What happens when a write does not apply: only it is left out, or its whole event is cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fallback {
    Ignore,
    SkipEvent,
    RetryEvent,
    RejectEvent,
}

/// A value as the handler gave it. The store converts it to its column's type.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Text(CompactString),
    Bytes(Box<[u8]>),
    Json(Box<str>),
    Time(Micros),
}

impl Write {
    /// Roughly the bytes of memory that the write holds, counting its form as unshared.
    pub fn size(&self) -> usize {
        let Form { table, parts, .. } = &*self.form;
        let names = parts.iter().map(|part| size_of::<Part>() + part.column.len());
        let contents = names.chain(self.values.iter().map(Value::size)).sum::<usize>();
        size_of::<Self>() + size_of::<Form>() + table.len() + contents
    }
}

impl Form {
    /// The conditions, each with the name of its column.
    pub fn conditions(&self) -> impl Iterator<Item = (&str, Condition)> {
        self.parts.iter().filter_map(|part| match part.purpose {
            Purpose::Condition(condition) => Some((&*part.column, condition)),
            _ => None,
        })
    }

    /// Whether one of its fallbacks makes a dead letter.
    pub fn may_reject(&self) -> bool {
        use {Action::*, Fallback::RejectEvent};
        matches!(self.action, Insert { if_exists: RejectEvent } | Update { if_absent: RejectEvent })
            || self.conditions().any(|(_, condition)| condition.otherwise == RejectEvent)
    }
}

impl Action {
    pub fn only_removes(self) -> bool {
        matches!(self, Self::Delete | Self::Truncate)
    }

    pub fn may_insert(self) -> bool {
        matches!(self, Self::Upsert | Self::Insert { .. })
    }
}

impl Purpose {
    /// How many of a write's values belong to a part with this purpose.
    pub fn width(self) -> usize {
        match self {
            Self::Condition(condition) => condition.operands as usize,
            _ => 1,
        }
    }
}

impl Rule {
    /// The rule's name in the contract.
    pub fn name(self) -> &'static str {
        match self {
            Self::Set => "set",
            Self::Greatest => "greatest",
            Self::Least => "least",
            Self::First => "first",
            Self::Merge => "merge",
            Self::Union => "union",
        }
    }
}

impl Comparison {
    pub fn takes_list(self) -> bool {
        matches!(self, Self::OneOf | Self::NoneOf)
    }

    /// The comparison's name in the contract.
    pub fn name(self) -> &'static str {
        match self {
            Self::Equals => "equals",
            Self::NotEquals => "not-equals",
            Self::LessThan => "less-than",
            Self::AtMost => "at-most",
            Self::GreaterThan => "greater-than",
            Self::AtLeast => "at-least",
            Self::OneOf => "one-of",
            Self::NoneOf => "none-of",
        }
    }
}

impl Value {
    fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Text(text) => text.len(),
                Self::Json(text) => text.len(),
                Self::Bytes(bytes) => bytes.len(),
                _ => 0,
            }
    }
}
