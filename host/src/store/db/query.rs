//! One way to write a statement for both databases.
//!
//! A query has parameters, `$1` and so on, and may range over a set of rows, which its SQL reads
//! from the table `v`. PostgreSQL gets that set as one array per column.

use std::borrow::Cow;

use jiff::Timestamp;
use sqlx::{
    Arguments, Decode, Encode, Postgres, Row as _, Sqlite, Type,
    encode::IsNull,
    error::BoxDynError,
    postgres::{
        PgArgumentBuffer, PgArguments, PgHasArrayType, PgRow, PgTypeInfo, PgValueRef, types::Oid,
    },
    sqlite::{SqliteArguments, SqliteRow, SqliteTypeInfo, SqliteValueRef},
};

use super::Fault;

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
    &'a [u8] => Bytes, Timestamp => Time);

/// Runs `$body` on the values of `$data`, whatever their type.
macro_rules! each {
    ($data:expr, $values:ident => $body:expr) => {
        match $data {
            Data::Integer($values) => $body,
            Data::Text($values) => $body,
            Data::Bytes($values) => $body,
            Data::Time($values) => $body,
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

    /// `($4, $5, $6)`: a placeholder for each column, after `used` others.
    fn placeholders(&self, used: usize) -> String {
        let numbers = (used + 1..=used + self.columns.len()).map(|number| format!("${number}"));
        format!("({})", numbers.collect::<Vec<_>>().join(", "))
    }

    pub(super) fn for_postgres(
        &self,
        host_prefix: &str,
    ) -> Result<(String, PgArguments), BoxDynError> {
        let mut arguments = PgArguments::default();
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
            }?;
        }
        let rows = format!("SELECT * FROM unnest{}", self.placeholders(self.parameters.len()));
        Ok((self.text(host_prefix, &rows), arguments))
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
                tuples.push(self.placeholders(arguments.len()));
                for (_, data) in &self.columns {
                    add(&mut arguments, data, row)?;
                }
            }
            Ok((self.text(host_prefix, &format!("VALUES {}", tuples.join(", "))), arguments))
        };
        (0..count).step_by(per_statement).map(statement).collect()
    }
}

pub enum Row {
    Postgres(PgRow),
    Sqlite(SqliteRow),
}

impl Row {
    pub fn get<'r, T>(&'r self, column: usize) -> Result<T, Fault>
    where
        T: Decode<'r, Postgres> + Type<Postgres> + Decode<'r, Sqlite> + Type<Sqlite>,
    {
        Ok(match self {
            Self::Postgres(row) => row.try_get(column)?,
            Self::Sqlite(row) => row.try_get(column)?,
        })
    }

    /// A column that holds a number which the query was given as a place in a list.
    pub fn index(&self, column: usize) -> Result<usize, Fault> {
        Ok(self.get::<i64>(column)? as usize)
    }
}

/// A time in one of the host's tables: `timestamptz` in PostgreSQL, RFC 3339 text in SQLite.
#[derive(Clone, Copy, Debug)]
pub struct Moment(pub Timestamp);

/// PostgreSQL counts microseconds from the year 2000.
const POSTGRES_EPOCH: i64 = 946_684_800_000_000;

impl From<Timestamp> for Moment {
    fn from(time: Timestamp) -> Self {
        Self(time)
    }
}

impl Type<Postgres> for Moment {
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(1184))
    }
}

impl PgHasArrayType for Moment {
    fn array_type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(1185))
    }
}

impl Encode<'_, Postgres> for Moment {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        Encode::<Postgres>::encode(self.0.as_microsecond() - POSTGRES_EPOCH, buffer)
    }
}

impl Decode<'_, Postgres> for Moment {
    fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
        let micros = <i64 as Decode<Postgres>>::decode(value)?;
        Ok(Self(Timestamp::from_microsecond(micros.saturating_add(POSTGRES_EPOCH))?))
    }
}

impl Type<Sqlite> for Moment {
    fn type_info() -> SqliteTypeInfo {
        <str as Type<Sqlite>>::type_info()
    }
}

impl Decode<'_, Sqlite> for Moment {
    fn decode(value: SqliteValueRef<'_>) -> Result<Self, BoxDynError> {
        Ok(Self(<&str as Decode<Sqlite>>::decode(value)?.parse()?))
    }
}
