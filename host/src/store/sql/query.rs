//! A statement with its values, in a form that each database can send in its own way.
//!
//! A query has parameters, `$1` and so on. It may also range over a set of rows, which its SQL
//! reads from the table `v`. SQL that starts with a comma adds to the `WITH` that defines `v`.

use std::{borrow::Cow, convert::identity};

use jiff::Timestamp;
use uuid::Uuid;

use crate::model::Micros;

/// One statement, its parameters, and the columns of its table `v`.
pub struct Query<'a> {
    sql: Cow<'a, str>,
    /// Whether the SQL is all semel's own: it names the host's tables, and nothing of the user's.
    pub is_on_host_tables: bool,
    /// The parameters, from `$1` on. Each holds one value.
    pub parameters: Vec<Data<'a>>,
    pub columns: Vec<(Cow<'static, str>, Data<'a>)>,
}

/// The values of one parameter or one column.
pub enum Data<'a> {
    Integer(Vec<Option<i64>>),
    Text(Vec<Option<Cow<'a, str>>>),
    Bytes(Vec<Option<&'a [u8]>>),
    Time(Vec<Option<Micros>>),
    Uuid(Vec<Option<Uuid>>),
}

/// A point in time. Unlike a [`Timestamp`], it reaches the last day of the year 9999.
pub struct Instant(pub Micros);

/// A type whose values a query can take.
pub trait Datum<'a>: Sized {
    fn collect(values: impl Iterator<Item = Self>) -> Data<'a>;
}

macro_rules! datum {
    ($($type:ty => $variant:ident by $convert:expr,)*) => {$(
        impl<'a> Datum<'a> for $type {
            fn collect(values: impl Iterator<Item = Self>) -> Data<'a> {
                Datum::collect(values.map(Some))
            }
        }
        impl<'a> Datum<'a> for Option<$type> {
            fn collect(values: impl Iterator<Item = Self>) -> Data<'a> {
                Data::$variant(values.map(|value| value.map($convert)).collect())
            }
        }
    )*};
}
datum! {
    i64 => Integer by identity,
    i32 => Integer by i64::from,
    &'a str => Text by Cow::from,
    String => Text by Cow::from,
    Cow<'a, str> => Text by identity,
    &'a [u8] => Bytes by identity,
    Timestamp => Time by Timestamp::as_microsecond,
    Instant => Time by |Instant(micros)| micros,
    Uuid => Uuid by identity,
}

impl<'a> Query<'a> {
    /// A statement on the host's tables, which it names as `semel.NAME`.
    pub fn host(sql: impl Into<Cow<'a, str>>) -> Self {
        Self { is_on_host_tables: true, ..Self::new(sql) }
    }

    pub fn new(sql: impl Into<Cow<'a, str>>) -> Self {
        let sql = sql.into();
        Self { sql, is_on_host_tables: false, parameters: Vec::new(), columns: Vec::new() }
    }

    /// Adds the next parameter.
    pub fn bind(mut self, value: impl Datum<'a>) -> Self {
        self.parameters.push(Datum::collect(std::iter::once(value)));
        self
    }

    /// Adds a column to `v`.
    pub fn column(
        mut self,
        name: impl Into<Cow<'static, str>>,
        values: impl IntoIterator<Item: Datum<'a>>,
    ) -> Self {
        self.columns.push((name.into(), Datum::collect(values.into_iter())));
        self
    }

    /// How many rows `v` has, if the query has that table.
    pub fn rows(&self) -> Option<usize> {
        self.columns.first().map(|(_, data)| match data {
            Data::Integer(values) | Data::Time(values) => values.len(),
            Data::Text(values) => values.len(),
            Data::Bytes(values) => values.len(),
            Data::Uuid(values) => values.len(),
        })
    }

    /// The statement to send, in which `v` is the result of the subquery `rows`.
    pub fn text(&self, host_prefix: &str, rows: &str) -> String {
        let body = match self.is_on_host_tables {
            true => Cow::Owned(self.sql.replace("semel.", host_prefix)),
            false => Cow::Borrowed(&*self.sql),
        };
        if self.columns.is_empty() {
            return body.into_owned();
        }
        let names: Vec<&str> = self.columns.iter().map(|(name, _)| &**name).collect();
        format!("WITH v ({}) AS ({rows}) {body}", names.join(", "))
    }

    /// A placeholder for each column, numbered after `used` others.
    pub fn placeholders(&self, used: usize) -> impl Iterator<Item = String> {
        (used + 1..=used + self.columns.len()).map(|number| format!("${number}"))
    }
}
