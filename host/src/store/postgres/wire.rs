//! Queries, values and rows in the forms that PostgreSQL sends and takes.

use jiff::Timestamp;
use sqlx::{
    Arguments, Encode, Postgres, Row, Type,
    encode::IsNull,
    error::BoxDynError,
    postgres::{PgArgumentBuffer, PgArguments, PgHasArrayType, PgRow, PgTypeInfo, types::Oid},
};
use uuid::Uuid;

use super::error::classify;
use crate::{
    model::Micros,
    store::{
        database::DbError,
        sql::{Columns, Data, Query},
    },
};

/// PostgreSQL counts microseconds from the year 2000.
const EPOCH: Micros = 946_684_800_000_000;

/// Returns the query's SQL and adds its values to `arguments`, with one array for each column of
/// `v`. Its placeholders are numbered after the arguments that are there already.
pub fn render(
    query: &Query,
    host_prefix: &str,
    arguments: &mut PgArguments,
) -> Result<String, DbError> {
    let earlier = arguments.len();
    add_values(query, arguments).map_err(|error| classify(sqlx::Error::Encode(error)))?;
    // In `FROM`, each array would first be copied into a store of tuples.
    let arrays = query.placeholders(query.parameters.len()).map(|array| format!("unnest({array})"));
    // If it expected several rows, the planner would scan a small table to find one.
    let limit = if query.rows() == Some(1) { " LIMIT 1" } else { "" };
    let rows = format!("SELECT {}{limit}", arrays.collect::<Vec<_>>().join(", "));
    let mut sql = query.text(host_prefix, &rows);
    if query.is_on_host_tables {
        // The two mean the same, but only the second always uses the column's index.
        sql = sql.replace("IN (SELECT id FROM v)", "= ANY (ARRAY(SELECT id FROM v))");
    }
    Ok(if earlier == 0 { sql } else { renumbered(&sql, earlier) })
}

fn add_values(query: &Query, arguments: &mut PgArguments) -> Result<(), BoxDynError> {
    // PostgreSQL too has the least and the greatest number stand for the infinities.
    let since_epoch =
        |it: Micros| if matches!(it, Micros::MIN | Micros::MAX) { it } else { it - EPOCH };
    let time =
        |it: &Option<Micros>| it.map(|it| Binary::<1184, 1185, 8>(since_epoch(it).to_be_bytes()));
    let uuid = |it: &Option<Uuid>| it.map(|it| Binary::<2950, 2951, 16>(it.into_bytes()));
    for data in &query.parameters {
        match data {
            Data::Integer(values) => arguments.add(values[0]),
            Data::Text(values) => arguments.add(values[0].as_deref()),
            Data::Bytes(values) => arguments.add(values[0]),
            Data::Time(values) => arguments.add(time(&values[0])),
            Data::Uuid(values) => arguments.add(uuid(&values[0])),
        }?;
    }
    query.columns.iter().try_for_each(|(_, data)| match data {
        Data::Integer(values) => arguments.add(values),
        Data::Text(values) => arguments.add(Vec::from_iter(values.iter().map(Option::as_deref))),
        Data::Bytes(values) => arguments.add(values),
        Data::Time(values) => arguments.add(Vec::from_iter(values.iter().map(time))),
        Data::Uuid(values) => arguments.add(Vec::from_iter(values.iter().map(uuid))),
    })
}

/// Adds `earlier` to the number of each placeholder. It is only for the host's own SQL, in which
/// each `$` starts one.
fn renumbered(sql: &str, earlier: usize) -> String {
    let mut parts = sql.split('$');
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |sql, part| {
        let rest = part.trim_start_matches(|letter: char| letter.is_ascii_digit());
        let number: usize = part[..part.len() - rest.len()].parse().expect("it is a placeholder");
        sql + &format!("${}{rest}", number + earlier)
    })
}

/// A value in binary form, of the type and the array type that have these object ids.
struct Binary<const TYPE: u32, const ARRAY: u32, const BYTES: usize>([u8; BYTES]);

impl<const T: u32, const A: u32, const N: usize> Type<Postgres> for Binary<T, A, N> {
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(T))
    }
}

impl<const T: u32, const A: u32, const N: usize> PgHasArrayType for Binary<T, A, N> {
    fn array_type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(A))
    }
}

impl<const T: u32, const A: u32, const N: usize> Encode<'_, Postgres> for Binary<T, A, N> {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        buffer.extend_from_slice(&self.0);
        Ok(IsNull::No)
    }
}

impl Columns for PgRow {
    fn integer(&self, column: usize) -> Result<Option<i64>, DbError> {
        self.try_get(column).map_err(classify)
    }

    fn boolean(&self, column: usize) -> Result<Option<bool>, DbError> {
        self.try_get(column).map_err(classify)
    }

    fn text(&self, column: usize) -> Result<Option<&str>, DbError> {
        self.try_get(column).map_err(classify)
    }

    fn bytes(&self, column: usize) -> Result<Option<Vec<u8>>, DbError> {
        self.try_get(column).map_err(classify)
    }

    /// A `timestamptz` is sent as a `bigint` is.
    fn time(&self, column: usize) -> Result<Option<Timestamp>, DbError> {
        let micros: Option<i64> = self.try_get_unchecked(column).map_err(classify)?;
        let time = micros.map(|micros| Timestamp::from_microsecond(micros.saturating_add(EPOCH)));
        time.transpose().map_err(|error| classify(sqlx::Error::decode(error)))
    }
}

/// Rows in the binary format of `COPY`.
pub struct CopyData(Vec<u8>);

impl CopyData {
    /// The format's signature, no flags and no extension.
    const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
    const NULL: i32 = -1;
    const END: i16 = -1;

    pub fn new() -> Self {
        Self(Self::HEADER.into())
    }

    /// Adds a row. A cell is a text's bytes, or an integer's in big-endian order.
    pub fn push(&mut self, row: &[Option<&[u8]>]) {
        self.0.extend((row.len() as i16).to_be_bytes());
        for cell in row {
            self.0.extend(cell.map_or(Self::NULL, |bytes| bytes.len() as i32).to_be_bytes());
            self.0.extend_from_slice(cell.unwrap_or_default());
        }
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.0.extend(Self::END.to_be_bytes());
        self.0
    }
}
