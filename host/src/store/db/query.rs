//! One way to write a statement for both databases.
//!
//! A query has parameters, `$1` and so on, and may range over a set of rows, which its SQL reads
//! from the table `v`. PostgreSQL gets that set as one array per column. SQL that starts with a
//! comma adds to the `WITH` that defines `v`.

use std::borrow::Cow;

use jiff::Timestamp;
use sqlx::{
    Arguments, Decode, Postgres, Row as _, Sqlite, Type,
    error::BoxDynError,
    postgres::{PgArguments, PgRow},
    sqlite::{SqliteArguments, SqliteRow},
};

use super::{DbError, Moment, PgInstant, PgUuid};

/// SQLite looks parameters up in a list, so a long statement takes quadratic time.
const SQLITE_PARAMETERS: usize = 1_000;

pub struct Query<'a> {
    sql: Cow<'a, str>,
    names_host_tables: bool,
    parameters: Vec<Data<'a>>,
    columns: Vec<(Cow<'static, str>, Data<'a>)>,
}

pub enum Data<'a> {
    Integer(Vec<Option<i64>>),
    Text(Vec<Option<Cow<'a, str>>>),
    Bytes(Vec<Option<&'a [u8]>>),
    Time(Vec<Option<Moment>>),
    Uuid(Vec<Option<PgUuid>>),
    Instant(Vec<Option<PgInstant>>),
}

pub trait Datum<'a>: Sized {
    fn collect(values: impl Iterator<Item = Self>) -> Data<'a>;
}

macro_rules! datum {
    ($($type:ty => $variant:ident),*) => {$(
        impl<'a> Datum<'a> for $type {
            fn collect(values: impl Iterator<Item = Self>) -> Data<'a> {
                Datum::collect(values.map(Some))
            }
        }
        impl<'a> Datum<'a> for Option<$type> {
            fn collect(values: impl Iterator<Item = Self>) -> Data<'a> {
                Data::$variant(values.map(|value| value.map(Into::into)).collect())
            }
        }
    )*};
}
datum!(i64 => Integer, i32 => Integer, &'a str => Text, String => Text, Cow<'a, str> => Text,
    &'a [u8] => Bytes, Timestamp => Time, PgUuid => Uuid, PgInstant => Instant);

/// Runs `$body` on the values of `$data`, whatever their type.
macro_rules! each {
    ($data:expr, $values:ident => $body:expr) => {
        match $data {
            Data::Integer($values) => $body,
            Data::Text($values) => $body,
            Data::Bytes($values) => $body,
            Data::Time($values) => $body,
            Data::Uuid($values) => $body,
            Data::Instant($values) => $body,
        }
    };
}

impl<'a> Query<'a> {
    /// A statement on the host's tables, which it names as `semel.NAME`.
    pub fn host(sql: impl Into<Cow<'a, str>>) -> Self {
        Self { names_host_tables: true, ..Self::new(sql) }
    }

    pub fn new(sql: impl Into<Cow<'a, str>>) -> Self {
        Self {
            sql: sql.into(),
            names_host_tables: false,
            parameters: Vec::new(),
            columns: Vec::new(),
        }
    }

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

    /// How many rows `v` has, if the query ranges over any.
    pub(super) fn rows(&self) -> Option<usize> {
        self.columns.first().map(|(_, data)| each!(data, values => values.len()))
    }

    fn text(&self, host_prefix: &str, rows: &str) -> String {
        let body = if self.names_host_tables {
            Cow::Owned(self.sql.replace("semel.", host_prefix))
        } else {
            Cow::Borrowed(&*self.sql)
        };
        if self.columns.is_empty() {
            return body.into_owned();
        }
        let names: Vec<&str> = self.columns.iter().map(|(name, _)| &**name).collect();
        format!("WITH v ({}) AS ({rows}) {body}", names.join(", "))
    }

    /// A placeholder for each column, after `used` others.
    fn placeholders(&self, used: usize) -> impl Iterator<Item = String> {
        (used + 1..=used + self.columns.len()).map(|number| format!("${number}"))
    }

    /// Adds to `arguments`, and numbers its placeholders after those that are there.
    pub(super) fn for_postgres(
        &self,
        host_prefix: &str,
        arguments: &mut PgArguments,
    ) -> Result<String, BoxDynError> {
        let earlier = arguments.len();
        for data in &self.parameters {
            each!(data, values => arguments.add(&values[0]))?;
        }
        for (_, data) in &self.columns {
            match data {
                Data::Text(values) => {
                    arguments.add(values.iter().map(Option::as_deref).collect::<Vec<_>>())
                }
                Data::Integer(values) => arguments.add(values),
                Data::Bytes(values) => arguments.add(values),
                Data::Time(values) => arguments.add(values),
                Data::Uuid(values) => arguments.add(values),
                Data::Instant(values) => arguments.add(values),
            }?;
        }
        // In `FROM`, each array would first be copied into a store of tuples.
        let arrays =
            self.placeholders(self.parameters.len()).map(|array| format!("unnest({array})"));
        // Expecting several rows, the planner would scan a small table to find one.
        let limit = if self.rows() == Some(1) { " LIMIT 1" } else { "" };
        let rows = format!("SELECT {}{limit}", arrays.collect::<Vec<_>>().join(", "));
        let sql = self.text(host_prefix, &rows);
        Ok(if earlier == 0 { sql } else { renumbered(&sql, earlier) })
    }

    /// One statement for each slice of `v`.
    pub(super) fn for_sqlite(
        &self,
        host_prefix: &str,
    ) -> Result<Vec<(String, SqliteArguments)>, BoxDynError> {
        fn add(
            arguments: &mut SqliteArguments,
            data: &Data,
            row: usize,
        ) -> Result<(), BoxDynError> {
            match data {
                Data::Text(values) => arguments.add(values[row].as_deref()),
                Data::Integer(values) => arguments.add(values[row]),
                Data::Bytes(values) => arguments.add(values[row]),
                Data::Time(values) => {
                    arguments.add(values[row].map(|moment| format!("{:.6}", moment.0)))
                }
                Data::Uuid(_) | Data::Instant(_) => Err("SQLite takes such values as text".into()),
            }
        }
        let count = self.rows().unwrap_or(1);
        let per_statement = SQLITE_PARAMETERS.div_ceil(self.columns.len().max(1));
        let statement = |first: usize| {
            let mut arguments = SqliteArguments::default();
            for data in &self.parameters {
                add(&mut arguments, data, 0)?;
            }
            let mut tuples = Vec::new();
            for row in first..count.min(first + per_statement) {
                let cells: Vec<_> = self.placeholders(arguments.len()).collect();
                tuples.push(format!("({})", cells.join(", ")));
                for (_, data) in &self.columns {
                    add(&mut arguments, data, row)?;
                }
            }
            Ok((self.text(host_prefix, &format!("VALUES {}", tuples.join(", "))), arguments))
        };
        (0..count).step_by(per_statement).map(statement).collect()
    }
}

/// Only for the host's own SQL, in which each `$` starts a placeholder.
fn renumbered(sql: &str, earlier: usize) -> String {
    let mut parts = sql.split('$');
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |sql, part| {
        let rest = part.trim_start_matches(|letter: char| letter.is_ascii_digit());
        let number: usize = part[..part.len() - rest.len()].parse().expect("it is a placeholder");
        sql + &format!("${}{rest}", number + earlier)
    })
}

pub enum Row {
    Postgres(PgRow),
    Sqlite(SqliteRow),
}

impl Row {
    pub fn get<'r, T>(&'r self, column: usize) -> Result<T, DbError>
    where
        T: Decode<'r, Postgres> + Type<Postgres> + Decode<'r, Sqlite> + Type<Sqlite>,
    {
        Ok(match self {
            Self::Postgres(row) => row.try_get(column)?,
            Self::Sqlite(row) => row.try_get(column)?,
        })
    }

    /// A column that holds a number which the query was given as a place in a list.
    pub fn index(&self, column: usize) -> Result<usize, DbError> {
        Ok(self.get::<i64>(column)? as usize)
    }

    /// An array of such numbers.
    pub fn indexes(&self, column: usize) -> Result<impl Iterator<Item = usize> + use<>, DbError> {
        let Self::Postgres(row) = self else { unreachable!("SQLite has no arrays") };
        Ok(row.try_get::<Vec<i64>, _>(column)?.into_iter().map(|index| index as usize))
    }
}
