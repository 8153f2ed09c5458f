//! One connection to SQLite: how it takes queries, and what its rows and errors mean.

use async_trait::async_trait;
use futures_util::{TryFutureExt, TryStreamExt};
use jiff::Timestamp;
use sqlx::{
    Arguments, AssertSqlSafe, Executor, Row, SqliteConnection,
    error::BoxDynError,
    sqlite::{SqliteArguments, SqliteRow},
};

use crate::{
    model::{Message, message},
    store::{
        database::{DbError, DbErrorKind, SessionState},
        sql::{Columns, Data, Query, ResultSet, Sql},
    },
};

const HOST_PREFIX: &str = "semel_";
/// The most values of `v` in one statement. SQLite looks parameters up in a list, so a long
/// statement takes quadratic time.
const MAX_VALUES: usize = 1_000;

/// A session with a SQLite file.
pub struct SqliteSession {
    pub connection: SqliteConnection,
    pub state: SessionState,
}

#[async_trait]
impl Sql for SqliteSession {
    fn state(&mut self) -> &mut SessionState {
        &mut self.state
    }

    fn host_prefix(&self) -> &str {
        HOST_PREFIX
    }

    async fn script(&mut self, sql: &str) -> Result<(), DbError> {
        let call = self.connection.execute(sqlx::raw_sql(AssertSqlSafe(sql.to_owned())));
        self.state.call(call.map_err(classify)).await.map(drop)
    }

    /// Runs the query once for each slice of `v`.
    async fn run(&mut self, query: Query<'_>) -> Result<ResultSet, DbError> {
        let count = query.rows().unwrap_or(1);
        let step = MAX_VALUES.div_ceil(query.columns.len().max(1));
        let call = async {
            let (mut rows, mut changed) = (Vec::new(), 0);
            for first in (0..count).step_by(step) {
                let slice = first..count.min(first + step);
                let (sql, arguments) = render(&query, slice).map_err(sqlx::Error::Encode)?;
                let statement = sqlx::query_with(AssertSqlSafe(sql), arguments);
                let mut parts = self.connection.fetch_many(statement);
                while let Some(part) = parts.try_next().await? {
                    part.either(|done| changed += done.rows_affected(), |row| rows.push(row));
                }
            }
            Ok(ResultSet::new(rows, changed))
        };
        self.state.call(call.map_err(classify)).await
    }
}

/// Returns the statement for these rows of `v`, which it lists with `VALUES`.
fn render(
    query: &Query,
    rows: std::ops::Range<usize>,
) -> Result<(String, SqliteArguments), BoxDynError> {
    let (mut arguments, mut tuples) = (SqliteArguments::default(), Vec::new());
    query.parameters.iter().try_for_each(|data| add(&mut arguments, data, 0))?;
    for row in rows {
        let cells: Vec<_> = query.placeholders(arguments.len()).collect();
        tuples.push(format!("({})", cells.join(", ")));
        query.columns.iter().try_for_each(|(_, data)| add(&mut arguments, data, row))?;
    }
    Ok((query.text(HOST_PREFIX, &format!("VALUES {}", tuples.join(", "))), arguments))
}

fn add(arguments: &mut SqliteArguments, data: &Data, row: usize) -> Result<(), BoxDynError> {
    match data {
        Data::Integer(values) => arguments.add(values[row]),
        Data::Text(values) => arguments.add(values[row].as_deref()),
        Data::Bytes(values) => arguments.add(values[row]),
        Data::Time(values) => {
            let time = values[row].map(Timestamp::from_microsecond).transpose()?;
            arguments.add(time.map(|time| format!("{time:.6}")))
        }
        Data::Uuid(values) => arguments.add(values[row].map(String::from)),
    }
}

impl Columns for SqliteRow {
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

    /// A time is stored as RFC 3339 text.
    fn time(&self, column: usize) -> Result<Option<Timestamp>, DbError> {
        let time = self.text(column)?.map(str::parse::<Timestamp>).transpose();
        time.map_err(|error| classify(sqlx::Error::decode(error)))
    }
}

/// Decides an error's kind, and the advice for it, by its primary result code.
pub fn classify(error: sqlx::Error) -> DbError {
    const CANTOPEN: u32 = 14;
    const TOOBIG: u32 = 18;
    const CONSTRAINT: u32 = 19;
    const MISMATCH: u32 = 20;
    const NOTADB: u32 = 26;
    let sqlx::Error::Database(error) = error else { return DbError::outage(error.to_string()) };
    let extended = error.code().and_then(|code| code.parse::<u32>().ok());
    let (kind, advice) = match extended.map(|code| code & 0xff) {
        Some(TOOBIG | CONSTRAINT | MISMATCH) => (DbErrorKind::Data, ""),
        Some(CANTOPEN | NOTADB) => (DbErrorKind::Setup, ". Check the path in `database`"),
        _ => (DbErrorKind::Outage, ""),
    };
    DbError::new(kind, message!("{}{advice}", Message::foreign(error.message())))
}
