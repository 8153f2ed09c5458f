use crate::{Fallback, Value, bindings::semel::handler::db};

/// Inserts the row, or sets the columns of the existing one where every condition holds.
pub fn upsert(table: &str) -> Upsert<'_> {
    Upsert { row: Row::new(table), initial: Vec::new() }
}

/// Inserts the row. An existing one is kept, and by default the event goes on.
pub fn insert(table: &str) -> Insert<'_> {
    Insert { row: Row::new(table), if_exists: Fallback::Ignore }
}

/// Sets columns of an existing row. By default the event waits until there is one.
pub fn update(table: &str) -> Update<'_> {
    Update { row: Row::new(table), if_absent: Fallback::RetryEvent }
}

#[must_use = "nothing is recorded until `.write()`"]
pub struct Upsert<'a> {
    row: Row<'a>,
    initial: Vec<Field<'a>>,
}

#[must_use = "nothing is recorded until `.write()`"]
pub struct Insert<'a> {
    row: Row<'a>,
    if_exists: Fallback,
}

#[must_use = "nothing is recorded until `.write()`"]
pub struct Update<'a> {
    row: Row<'a>,
    if_absent: Fallback,
}

type Field<'a> = (&'a str, Value<'a>);

struct Row<'a> {
    table: &'a str,
    key: Vec<Field<'a>>,
    values: Vec<(&'a str, Value<'a>, db::Rule)>,
    /// A condition that `newer` made has no fallback of its own, and follows `if_stale`.
    conditions: Vec<(&'a str, Comparison<'a>, Option<Fallback>)>,
    if_stale: Option<Fallback>,
}

macro_rules! rule_methods {
    ($($(#[$doc:meta])* $name:ident => $rule:ident,)+) => {$(
        $(#[$doc])*
        pub fn $name(mut self, column: &'a str, value: impl Into<Value<'a>>) -> Self {
            self.row.values.push((column, value.into(), db::Rule::$rule));
            self
        }
    )+};
}

macro_rules! column_methods {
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
            self.row.if_stale = Some(fallback);
            self
        }
    };
}

impl<'a> Upsert<'a> {
    column_methods!();
    condition_methods!();

    /// Sets a column only when the row is inserted.
    pub fn initial(mut self, column: &'a str, value: impl Into<Value<'a>>) -> Self {
        self.initial.push((column, value.into()));
        self
    }

    pub fn write(self) {
        self.row.with_conditions(|conditions| match conditions {
            [] => self.row.upsert(&self.initial, db::OnConflict::Overwrite),
            _ => self.row.upsert(&self.initial, db::OnConflict::OverwriteIf(conditions)),
        });
    }
}

impl<'a> Insert<'a> {
    column_methods!();

    pub fn if_exists(self, if_exists: Fallback) -> Self {
        Self { if_exists, ..self }
    }

    pub fn write(self) {
        self.row.upsert(&[], db::OnConflict::Keep(self.if_exists));
    }
}

impl<'a> Update<'a> {
    column_methods!();
    condition_methods!();

    pub fn if_absent(self, if_absent: Fallback) -> Self {
        Self { if_absent, ..self }
    }

    pub fn write(self) {
        let Row { table, key, values, .. } = &self.row;
        self.row.with_conditions(|conditions| {
            db::update_if(table, &lower(key), conditions, &assign(values), self.if_absent);
        });
    }
}

impl<'a> Row<'a> {
    fn new(table: &'a str) -> Self {
        let (key, values) = (Vec::with_capacity(1), Vec::with_capacity(8));
        Self { table, key, values, conditions: Vec::new(), if_stale: None }
    }

    fn upsert(&self, initial: &[Field], on_conflict: db::OnConflict) {
        let (key, values) = (lower(&self.key), assign(&self.values));
        db::upsert(self.table, &key, &values, &lower(initial), on_conflict);
    }

    /// Passes the conditions to `record`. They borrow local lists, so they cannot be returned.
    fn with_conditions(&self, record: impl FnOnce(&[db::Condition])) {
        let lists: Vec<_> = self.conditions.iter().map(|(_, is, _)| is.lower_list()).collect();
        let if_stale = self.if_stale.unwrap_or(Fallback::SkipEvent);
        let conditions =
            self.conditions.iter().zip(&lists).map(|((column, is, otherwise), list)| {
                let otherwise = otherwise.unwrap_or(if_stale);
                db::Condition { column, comparison: is.lower(list), otherwise }
            });
        record(&conditions.collect::<Vec<_>>());
    }
}

fn lower<'a>(fields: &'a [Field]) -> Vec<db::Field<'a>> {
    fields.iter().map(|(column, value)| db::Field { column, value: value.lower() }).collect()
}

fn assign<'a>(values: &'a [(&str, Value, db::Rule)]) -> Vec<db::Assignment<'a>> {
    let values = values.iter();
    values
        .map(|(column, value, rule)| db::Assignment { column, value: value.lower(), rule: *rule })
        .collect()
}

/// How the stored value must compare. Null equals null, and sorts before every other value.
#[derive(Clone, Debug)]
pub struct Comparison<'a>(Test<'a>);

#[derive(Clone, Debug)]
enum Test<'a> {
    Value(for<'v> fn(db::Value<'v>) -> db::Comparison<'v>, Value<'a>),
    OneOf(Vec<Value<'a>>),
    NoneOf(Vec<Value<'a>>),
}

impl Comparison<'_> {
    fn lower_list(&self) -> Vec<db::Value<'_>> {
        match &self.0 {
            Test::Value(..) => Vec::new(),
            Test::OneOf(values) | Test::NoneOf(values) => values.iter().map(Value::lower).collect(),
        }
    }

    fn lower<'v>(&'v self, list: &'v [db::Value<'v>]) -> db::Comparison<'v> {
        match &self.0 {
            Test::Value(compare, value) => compare(value.lower()),
            Test::OneOf(_) => db::Comparison::OneOf(list),
            Test::NoneOf(_) => db::Comparison::NoneOf(list),
        }
    }
}

macro_rules! comparisons {
    ($($name:ident => $case:ident),+) => {$(
        pub fn $name<'a>(value: impl Into<Value<'a>>) -> Comparison<'a> {
            Comparison(Test::Value(|value| db::Comparison::$case(value), value.into()))
        }
    )+};
}

comparisons! {
    equals => Equals,
    not_equals => NotEquals,
    less_than => LessThan,
    at_most => AtMost,
    greater_than => GreaterThan,
    at_least => AtLeast
}

pub fn one_of<'a>(values: impl IntoIterator<Item: Into<Value<'a>>>) -> Comparison<'a> {
    Comparison(Test::OneOf(values.into_iter().map(Into::into).collect()))
}

pub fn none_of<'a>(values: impl IntoIterator<Item: Into<Value<'a>>>) -> Comparison<'a> {
    Comparison(Test::NoneOf(values.into_iter().map(Into::into).collect()))
}
