//! What a handler records. `wit/handler.wit` says what each part means.
//!
//! A batch holds thousands of writes, and most differ only in their values. The rest is their
//! **form**, which they share.

use std::sync::Arc;

use compact_str::CompactString;
use smallvec::SmallVec;

use super::Micros;

/// Those of one event. Most make just one.
pub type Writes = SmallVec<[Write; 1]>;

#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub form: Arc<Form>,
    /// Those of each part in turn.
    pub values: Box<[Value]>,
}

#[derive(Debug, PartialEq)]
pub struct Form {
    pub table: String,
    pub action: Action,
    /// The key, the values, the initial values and the conditions, in this order.
    pub parts: Vec<Part>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// The contract's `upsert` with `overwrite` or `overwrite-if`.
    Upsert,
    /// Its `upsert` with `keep`.
    Insert { if_exists: Fallback },
    /// Its `update-if`.
    Update { if_absent: Fallback },
}

#[derive(Debug, PartialEq)]
pub struct Part {
    pub column: CompactString,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Key,
    Value,
    /// Set only on insert.
    Initial,
    Condition(Condition),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition {
    pub test: Test,
    /// One, unless the test takes a list.
    pub operands: u32,
    pub otherwise: Fallback,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Test {
    Equals,
    NotEquals,
    LessThan,
    AtMost,
    GreaterThan,
    AtLeast,
    OneOf,
    NoneOf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fallback {
    Ignore,
    SkipEvent,
    RetryEvent,
    RejectEvent,
}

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
    /// Roughly the memory that the write holds, if it shares its form with no other.
    pub fn size(&self) -> usize {
        let Form { table, parts, .. } = &*self.form;
        let names = parts.iter().map(|part| size_of::<Part>() + part.column.len());
        let contents = names.chain(self.values.iter().map(Value::size)).sum::<usize>();
        size_of::<Self>() + size_of::<Form>() + table.len() + contents
    }
}

impl Form {
    /// Each with the name of its column.
    pub fn conditions(&self) -> impl Iterator<Item = (&str, Condition)> {
        self.parts.iter().filter_map(|part| match part.purpose {
            Purpose::Condition(condition) => Some((&*part.column, condition)),
            _ => None,
        })
    }
}

impl Action {
    pub fn may_insert(self) -> bool {
        !matches!(self, Self::Update { .. })
    }
}

impl Purpose {
    /// How many of a write's values belong to such a part.
    pub fn width(self) -> usize {
        match self {
            Self::Condition(condition) => condition.operands as usize,
            _ => 1,
        }
    }
}

impl Test {
    pub fn takes_list(self) -> bool {
        matches!(self, Self::OneOf | Self::NoneOf)
    }

    /// As the contract spells it.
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
