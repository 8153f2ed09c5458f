//! What a handler records. `wit/handler.wit` says what each part means.
//!
//! A batch holds thousands, so short texts are kept inline.

use compact_str::CompactString;

use super::Micros;

#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub table: CompactString,
    pub key: Vec<Field>,
    pub values: Vec<Field>,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Upsert { initial: Vec<Field>, on_conflict: OnConflict },
    UpdateIf { conditions: Vec<Condition>, on_absent: Fallback },
}

#[derive(Clone, Debug, PartialEq)]
pub enum OnConflict {
    Overwrite,
    OverwriteIf(Vec<Condition>),
    Keep(Fallback),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub column: CompactString,
    pub value: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Text(CompactString),
    Bytes(Vec<u8>),
    Json(String),
    Time(Micros),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub column: CompactString,
    pub comparison: Comparison,
    pub otherwise: Fallback,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Comparison {
    Equals(Value),
    NotEquals(Value),
    LessThan(Value),
    AtMost(Value),
    GreaterThan(Value),
    AtLeast(Value),
    OneOf(Vec<Value>),
    NoneOf(Vec<Value>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fallback {
    Ignore,
    SkipEvent,
    RetryEvent,
    RejectEvent,
}

impl Write {
    /// The columns that are set only on insert.
    pub fn initial(&self) -> &[Field] {
        match &self.action {
            Action::Upsert { initial, .. } => initial,
            Action::UpdateIf { .. } => &[],
        }
    }

    pub fn conditions(&self) -> &[Condition] {
        match &self.action {
            Action::UpdateIf { conditions, .. }
            | Action::Upsert { on_conflict: OnConflict::OverwriteIf(conditions), .. } => conditions,
            Action::Upsert { .. } => &[],
        }
    }

    /// Roughly the memory that the write holds.
    pub fn size(&self) -> usize {
        let fields = self.key.iter().chain(&self.values).chain(self.initial());
        let fields =
            fields.map(|field| size_of::<String>() + field.column.len() + field.value.size());
        let conditions = self.conditions().iter().map(|condition| {
            let operands = condition.comparison.operands().iter().map(Value::size);
            size_of::<Condition>() + condition.column.len() + operands.sum::<usize>()
        });
        size_of::<Self>() + self.table.len() + fields.chain(conditions).sum::<usize>()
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

impl Comparison {
    pub fn operands(&self) -> &[Value] {
        match self {
            Self::Equals(value)
            | Self::NotEquals(value)
            | Self::LessThan(value)
            | Self::AtMost(value)
            | Self::GreaterThan(value)
            | Self::AtLeast(value) => std::slice::from_ref(value),
            Self::OneOf(values) | Self::NoneOf(values) => values,
        }
    }
}
