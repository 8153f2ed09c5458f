use crate::{Comparison, Value, host, less_than};

/// What happens when a write does not apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum Fallback {
    /// Leave out this write alone.
    Ignore,
    /// The event came too late: write nothing, and count it as processed.
    SkipEvent,
    /// The event came too early: write nothing, and try it again later.
    RetryEvent,
    /// Write nothing, and make the event a dead letter.
    RejectEvent,
}

/// How a value meets the one that is stored. Each is named for the method that gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Set,
    Greatest,
    Least,
    First,
    Merge,
    Union,
}

/// The call that began a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Upsert,
    Insert { if_exists: Fallback },
    Update { if_absent: Fallback },
}

/// Inserts the row, or sets the columns of the existing one where every condition holds.
pub fn upsert(table: &str) -> Upsert<'_> {
    Upsert { row: Row::new(table, Action::Upsert) }
}

/// Inserts the row. An existing one is kept, and by default the event goes on.
pub fn insert(table: &str) -> Insert<'_> {
    Insert { row: Row::new(table, Action::Insert { if_exists: Fallback::Ignore }) }
}

/// Sets columns of an existing row. By default the event waits until there is one.
pub fn update(table: &str) -> Update<'_> {
    Update { row: Row::new(table, Action::Update { if_absent: Fallback::RetryEvent }) }
}

#[must_use = "nothing is recorded until `.write()`"]
pub struct Upsert<'a> {
    pub(crate) row: Row<'a>,
}

#[must_use = "nothing is recorded until `.write()`"]
pub struct Insert<'a> {
    pub(crate) row: Row<'a>,
}

#[must_use = "nothing is recorded until `.write()`"]
pub struct Update<'a> {
    pub(crate) row: Row<'a>,
}

pub(crate) type Field<'a> = (&'a str, Value<'a>);

/// All that has been said about one write.
pub(crate) struct Row<'a> {
    pub table: &'a str,
    pub action: Action,
    pub key: Vec<Field<'a>>,
    pub values: Vec<(&'a str, Rule, Value<'a>)>,
    pub initial: Vec<Field<'a>>,
    /// A condition that `newer` made has no fallback of its own, and follows `if_stale`.
    conditions: Vec<(&'a str, Comparison<'a>, Option<Fallback>)>,
    if_stale: Fallback,
}

macro_rules! rule_methods {
    ($($(#[$doc:meta])* $name:ident => $rule:ident,)+) => {$(
        $(#[$doc])*
        pub fn $name(mut self, column: &'a str, value: impl Into<Value<'a>>) -> Self {
            self.row.values.push((column, Rule::$rule, value.into()));
            self
        }
    )+};
}

macro_rules! common_methods {
    () => {
        /// Names one column of the row's key.
        pub fn key(mut self, column: &'a str, value: impl Into<Value<'a>>) -> Self {
            self.row.key.push((column, value.into()));
            self
        }

        rule_methods! {
            /// Replaces the stored value.
            set => Set,
            /// Keeps the greater of this and the stored value. A null gives the other one.
            greatest => Greatest,
            /// Keeps the lesser of this and the stored value. A null gives the other one.
            least => Least,
            /// Keeps the stored value, unless that is null.
            first => First,
            /// Applies a JSON merge patch (RFC 7396), such as `json!({"theme": "dark"})`.
            merge => Merge,
            /// Adds the elements that an array column lacks, such as `json!(["new"])`.
            union => Union,
        }

        pub fn write(self) {
            host::record(self.row);
        }
    };
}

macro_rules! condition_methods {
    () => {
        /// Tests the stored row. The first condition to fail decides what happens.
        pub fn when(mut self, column: &'a str, is: Comparison<'a>, otherwise: Fallback) -> Self {
            self.row.conditions.push((column, is, Some(otherwise)));
            self
        }

        /// Sets a version or a time, and skips the event unless the stored one is less.
        pub fn newer(mut self, column: &'a str, value: impl Into<Value<'a>>) -> Self {
            let value = value.into();
            self.row.conditions.push((column, less_than(value.clone()), None));
            self.set(column, value)
        }

        /// Gives this write's `newer` another fallback than `SkipEvent`.
        pub fn if_stale(mut self, fallback: Fallback) -> Self {
            self.row.if_stale = fallback;
            self
        }
    };
}

impl<'a> Upsert<'a> {
    common_methods!();
    condition_methods!();

    /// Sets a column only when the row is inserted.
    pub fn initial(mut self, column: &'a str, value: impl Into<Value<'a>>) -> Self {
        self.row.initial.push((column, value.into()));
        self
    }
}

impl<'a> Insert<'a> {
    common_methods!();

    pub fn if_exists(mut self, if_exists: Fallback) -> Self {
        self.row.action = Action::Insert { if_exists };
        self
    }
}

impl<'a> Update<'a> {
    common_methods!();
    condition_methods!();

    pub fn if_absent(mut self, if_absent: Fallback) -> Self {
        self.row.action = Action::Update { if_absent };
        self
    }
}

impl<'a> Row<'a> {
    fn new(table: &'a str, action: Action) -> Self {
        Self {
            table,
            action,
            key: Vec::with_capacity(1),
            values: Vec::with_capacity(8),
            initial: Vec::new(),
            conditions: Vec::new(),
            if_stale: Fallback::SkipEvent,
        }
    }

    pub fn conditions(&self) -> impl Iterator<Item = (&str, &Comparison<'a>, Fallback)> {
        let conditions = self.conditions.iter();
        conditions.map(|(column, is, otherwise)| (*column, is, otherwise.unwrap_or(self.if_stale)))
    }
}
