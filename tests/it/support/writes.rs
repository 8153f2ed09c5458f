//! Writes as the contract spells them, which is easier to read than the host's packed form.

use std::{slice, sync::Arc};

use compact_str::CompactString;
use semel::model::{self, Contract, Form, Part, Purpose};
pub use semel::model::{Fallback, Rule, Value};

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
    /// It counts only among a write's `values`.
    pub rule: Rule,
}

impl Field {
    pub fn new(column: &str, value: Value) -> Self {
        Self { column: column.into(), value, rule: Rule::Set }
    }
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

impl Write {
    /// With one of the `known` forms, if that is its own.
    pub fn packed(&self, known: &mut Vec<Arc<Form>>) -> model::Write {
        self.packed_for(Contract::V0_2, known)
    }

    pub fn packed_for(&self, contract: Contract, known: &mut Vec<Arc<Form>>) -> model::Write {
        let (action, initial, conditions): (_, &[Field], &[Condition]) = match &self.action {
            Action::Upsert { initial, on_conflict } => match on_conflict {
                OnConflict::Overwrite => (model::Action::Upsert, initial, &[]),
                OnConflict::OverwriteIf(conditions) => (model::Action::Upsert, initial, conditions),
                &OnConflict::Keep(if_exists) => (model::Action::Insert { if_exists }, initial, &[]),
            },
            Action::UpdateIf { conditions, on_absent } => {
                (model::Action::Update { if_absent: *on_absent }, &[], conditions)
            }
        };
        let (mut parts, mut values) = (Vec::new(), Vec::new());
        let lists = [
            (&*self.key, Some(Purpose::Key)),
            (&self.values, None),
            (initial, Some(Purpose::Initial)),
        ];
        for (fields, purpose) in lists {
            let purpose = |field: &Field| purpose.unwrap_or(Purpose::Value(field.rule));
            parts.extend(
                fields.iter().map(|it| Part { column: it.column.clone(), purpose: purpose(it) }),
            );
            values.extend(fields.iter().map(|it| it.value.clone()));
        }
        for &Condition { ref column, ref comparison, otherwise } in conditions {
            let (test, operands) = comparison.split();
            let condition = model::Condition { test, operands: operands.len() as u32, otherwise };
            parts.push(Part { column: column.clone(), purpose: Purpose::Condition(condition) });
            values.extend_from_slice(operands);
        }
        let form = Arc::new(Form {
            contract,
            table: self.table.to_string(),
            action,
            parts,
            mirrored: None,
        });
        if !known.contains(&form) {
            known.push(form.clone());
        }
        let form = known.iter().find(|it| **it == form).unwrap().clone();
        model::Write { form, values: values.into() }
    }
}

impl Comparison {
    fn split(&self) -> (model::Comparison, &[Value]) {
        match self {
            Self::Equals(value) => (model::Comparison::Equals, slice::from_ref(value)),
            Self::NotEquals(value) => (model::Comparison::NotEquals, slice::from_ref(value)),
            Self::LessThan(value) => (model::Comparison::LessThan, slice::from_ref(value)),
            Self::AtMost(value) => (model::Comparison::AtMost, slice::from_ref(value)),
            Self::GreaterThan(value) => (model::Comparison::GreaterThan, slice::from_ref(value)),
            Self::AtLeast(value) => (model::Comparison::AtLeast, slice::from_ref(value)),
            Self::OneOf(values) => (model::Comparison::OneOf, values),
            Self::NoneOf(values) => (model::Comparison::NoneOf, values),
        }
    }
}
