//! One connection to PostgreSQL, direct or through a pooler such as PgBouncer.
//!
//! Behind a pooler, each transaction may run on another server connection. So operations keep
//! nothing between transactions, and use only `SET LOCAL` and transaction-level locks.

use std::time::Duration;

use async_trait::async_trait;
use futures_util::{TryFutureExt, TryStreamExt};
use sqlx::{
    AssertSqlSafe, Executor, PgConnection, Row,
    postgres::{PgArguments, PgRow},
    raw_sql,
};

use super::{
    error::{classify, classify_input},
    scratch::ScratchState,
    tls::Tunnel,
    wire::{CopyData, render},
};
use crate::store::{
    database::{DbError, SessionState, Transactions},
    sql::{Query, ResultSet, Sql},
};

/// Asks whether the connection ends at the server itself, and whether it can write. The four
/// settings are in the client's first packet. A pooler keeps that, and applies them with `SET`.
const SERVER_CHECK: &str = "SELECT bool_and(source = 'client'),
    current_setting('transaction_read_only') = 'off' FROM pg_settings
    WHERE name IN ('application_name', 'client_encoding', 'DateStyle', 'TimeZone')";

/// A session with a PostgreSQL server.
pub struct PgSession {
    connection: Connection,
    state: SessionState,
    pub host_prefix: String,
    pub scratch: ScratchState,
    /// Whether the server took writes when the connection was made.
    pub is_writable: bool,
}

struct Connection {
    inner: PgConnection,
    _tunnel: Option<Tunnel>,
    /// There is no pooler between semel and the server.
    is_direct: bool,
    /// The `SET LOCAL` statements with which each transaction begins, because a pooler keeps no
    /// setting and a trigger may change one.
    local_settings: String,
}

/// The rows that a statement returned, and how many it changed.
type Answer = (Vec<PgRow>, u64);

impl PgSession {
    /// Sets up a session on a new connection. `timeout` is the longest that one statement may take.
    pub async fn new(
        mut inner: PgConnection,
        tunnel: Option<Tunnel>,
        timeout: Duration,
    ) -> sqlx::Result<Self> {
        let row = raw_sql(SERVER_CHECK).fetch_one(&mut inner).await?;
        let (is_direct, is_writable) = (row.try_get(0)?, row.try_get(1)?);
        // A frozen host must lose its locks, and a blocked one must come back to say why it waits.
        let settings = [
            format!("statement_timeout = {}", timeout.as_millis()),
            format!("idle_in_transaction_session_timeout = {}", timeout.as_millis()),
            format!("lock_timeout = {}", timeout.as_millis() / 2),
            "jit = off".into(),
            "array_nulls = on".into(),
        ];
        let set = |scope| settings.each_ref().map(|it| format!("SET {scope} {it}; ")).concat();
        if is_direct {
            // These cover the statements that run outside a transaction.
            raw_sql(AssertSqlSafe(set("SESSION"))).execute(&mut inner).await?;
        }
        let connection =
            Connection { inner, _tunnel: tunnel, is_direct, local_settings: set("LOCAL") };
        let (state, host_prefix) = (SessionState::new(timeout), "semel.".into());
        Ok(Self { connection, state, host_prefix, scratch: ScratchState::default(), is_writable })
    }

    /// Begins a transaction, and runs its `first` statements in the same round trip.
    pub async fn begin_with(&mut self, first: &str) -> Result<(), DbError> {
        self.state.in_transaction = true;
        let sql = match self.state.is_dry_run {
            true => format!("SAVEPOINT batch; {first}"),
            // A generic plan expects few rows in `v`, and so uses the indexes.
            false => format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED; {}SET LOCAL plan_cache_mode = force_generic_plan; {first}",
                self.connection.local_settings
            ),
        };
        self.script(&sql).await
    }

    /// Runs a query in a transaction of its own, after these `SET LOCAL` statements.
    pub async fn read_with(
        &mut self,
        settings: &str,
        query: Query<'_>,
    ) -> Result<ResultSet, DbError> {
        self.begin().await?;
        if !settings.is_empty() {
            self.script(settings).await?;
        }
        let rows = self.run(query).await?;
        self.commit().await?;
        Ok(rows)
    }

    /// Runs a query that does nothing but pass events' values to the server's input functions. What
    /// those refuse is a data error whatever its code, and so does not close the connection.
    pub async fn read_input(&mut self, query: Query<'_>) -> Result<ResultSet, DbError> {
        let (rows, changed) = self.fetch(&query, classify_input).await?;
        Ok(ResultSet::new(rows, changed))
    }

    /// Runs a query that returns one array of indexes into a list that it was given.
    pub async fn indexes(&mut self, query: Query<'_>) -> Result<Vec<usize>, DbError> {
        let row = self.fetch(&query, classify).await?.0.pop().ok_or(sqlx::Error::RowNotFound);
        let indexes = row.and_then(|row| row.try_get::<Vec<i64>, _>(0)).map_err(classify)?;
        Ok(indexes.into_iter().map(|index| index as usize).collect())
    }

    /// Inserts rows into these columns of one of the host's tables.
    pub async fn copy(
        &mut self,
        table: &str,
        columns: &str,
        data: CopyData,
    ) -> Result<(), DbError> {
        let sql = format!("COPY {}{table} ({columns}) FROM STDIN BINARY", self.host_prefix);
        let call = async {
            let mut copy = self.connection.inner.copy_in_raw(&sql).await?;
            copy.send(data.finish()).await?;
            copy.finish().await.map(drop)
        };
        self.state.call(call.map_err(classify)).await
    }

    async fn fetch(
        &mut self,
        query: &Query<'_>,
        classify: fn(sqlx::Error) -> DbError,
    ) -> Result<Answer, DbError> {
        let mut arguments = PgArguments::default();
        let sql = render(query, &self.host_prefix, &mut arguments)?;
        self.send(sql, arguments, classify).await
    }

    async fn send(
        &mut self,
        sql: String,
        arguments: PgArguments,
        classify: fn(sqlx::Error) -> DbError,
    ) -> Result<Answer, DbError> {
        let (state, connection) = (&mut self.state, &mut self.connection);
        if connection.is_direct || state.in_transaction || state.is_dry_run {
            state.call(connection.fetch(sql, arguments).map_err(classify)).await
        } else {
            state.call(connection.fetch_in_transaction(sql, arguments).map_err(classify)).await
        }
    }
}

#[async_trait]
impl Sql for PgSession {
    fn state(&mut self) -> &mut SessionState {
        &mut self.state
    }

    fn host_prefix(&self) -> &str {
        &self.host_prefix
    }

    async fn script(&mut self, sql: &str) -> Result<(), DbError> {
        let call = self.connection.inner.execute(raw_sql(AssertSqlSafe(sql.to_owned())));
        self.state.call(call.map_err(classify)).await.map(drop)
    }

    async fn run(&mut self, query: Query<'_>) -> Result<ResultSet, DbError> {
        if query.rows() == Some(0) {
            return Ok(ResultSet::default());
        }
        let (rows, changed) = self.fetch(&query, classify).await?;
        Ok(ResultSet::new(rows, changed))
    }

    /// Makes each query a part of one `WITH`, and adds the number of its part to each row.
    async fn run_together(&mut self, queries: Vec<Query<'_>>) -> Result<Vec<ResultSet>, DbError> {
        let (mut parts, mut selects) = (Vec::new(), Vec::new());
        let mut arguments = PgArguments::default();
        for (number, query) in queries.iter().enumerate().filter(|(_, it)| it.rows() != Some(0)) {
            let sql = render(query, &self.host_prefix, &mut arguments)?;
            parts.push(format!("part{number} AS ({sql})"));
            selects.push(format!("SELECT *, {number}::int8 FROM part{number}"));
        }
        let sql = format!("WITH {} {}", parts.join(", "), selects.join(" UNION ALL "));
        let mut answers: Vec<_> = queries.iter().map(|_| Vec::new()).collect();
        for row in self.send(sql, arguments, classify).await?.0 {
            answers[row.try_get::<i64, _>(1).map_err(classify)? as usize].push(row);
        }
        Ok(answers.into_iter().map(|rows| ResultSet::new(rows, 0)).collect())
    }

    /// A transaction brings the server's timeouts, even behind a pooler.
    async fn read_report(&mut self, query: Query<'_>) -> Result<ResultSet, DbError> {
        self.read_with("", query).await
    }

    /// Until a table is next analysed, the planner takes a burst of new rows for a few, and would
    /// read and sort them all.
    async fn read_by_index(&mut self, query: Query<'_>) -> Result<ResultSet, DbError> {
        self.read_with("SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off", query).await
    }
}

impl Connection {
    /// Prepares and runs a statement. Behind a pooler it gets no name, which another client could
    /// have given to other SQL.
    async fn fetch(&mut self, sql: String, arguments: PgArguments) -> sqlx::Result<Answer> {
        let query = sqlx::query_with(AssertSqlSafe(sql), arguments).persistent(self.is_direct);
        let mut parts = self.inner.fetch_many(query);
        let (mut rows, mut changed) = (Vec::new(), 0);
        while let Some(part) = parts.try_next().await? {
            part.either(|done| changed += done.rows_affected(), |row| rows.push(row));
        }
        Ok((rows, changed))
    }

    /// Runs a statement in a transaction, so that a pooler cannot change the server between
    /// preparing and running it.
    async fn fetch_in_transaction(
        &mut self,
        sql: String,
        arguments: PgArguments,
    ) -> sqlx::Result<Answer> {
        // Only the server knows whether a script has begun a transaction that must stay open.
        let begin = raw_sql(AssertSqlSafe(format!(
            "BEGIN; {}SELECT transaction_timestamp() = statement_timestamp()",
            self.local_settings
        )));
        let has_begun_now: bool = self.inner.fetch_all(begin).await?[0].try_get(0)?;
        let answer = self.fetch(sql, arguments).await;
        if !has_begun_now {
            return answer;
        }
        // After a failed statement this rolls back.
        let ended = self.inner.execute(raw_sql("COMMIT")).await;
        answer.and_then(|answer| ended.map(|_| answer))
    }
}
