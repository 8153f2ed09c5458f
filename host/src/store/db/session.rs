use std::time::Duration;

use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Executor, postgres::PgArguments};
use tokio::sync::SemaphorePermit;

use super::{CopyData, DbError, DbErrorKind, Dialect, Pool, Query, Row, pool::Connection};

/// Lets the server's own time-out, which has the better message, come first.
const GRACE: Duration = Duration::from_secs(2);

/// A borrowed connection. It goes back to the pool only from between two transactions, so one
/// that was cancelled or that failed is closed, and the server rolls it back.
pub struct Session<'a> {
    pool: &'a Pool,
    connection: Option<Connection>,
    in_transaction: bool,
    in_doubt: bool,
    _permit: SemaphorePermit<'a>,
}

#[derive(Default)]
pub(super) struct Answer {
    pub rows: Vec<Row>,
    pub changed: u64,
}

impl<'a> Session<'a> {
    pub(super) fn new(pool: &'a Pool, connection: Connection, permit: SemaphorePermit<'a>) -> Self {
        Self {
            pool,
            connection: Some(connection),
            in_transaction: false,
            in_doubt: false,
            _permit: permit,
        }
    }

    pub fn dialect(&self) -> Dialect {
        self.pool.dialect()
    }

    pub fn host_prefix(&self) -> &'a str {
        &self.pool.host_prefix
    }

    pub fn is_rehearsing(&self) -> bool {
        self.pool.rehearsing
    }

    pub async fn begin(&mut self) -> Result<(), DbError> {
        self.begin_with("").await
    }

    /// Begins, and runs the transaction's `first` statements in the same round trip.
    pub async fn begin_with(&mut self, first: &str) -> Result<(), DbError> {
        self.in_transaction = true;
        let sql = match &self.connection {
            _ if self.is_rehearsing() => "SAVEPOINT batch".into(),
            Some(Connection::Postgres(link)) => link.begin_sql(),
            _ => "BEGIN IMMEDIATE".into(),
        };
        self.script(&format!("{sql}; {first}")).await
    }

    /// Opens the transaction of a pool that is about to rehearse, and hands the connection back.
    pub async fn begin_rehearsal(mut self) -> Result<(), DbError> {
        self.begin().await?;
        self.in_transaction = false;
        Ok(())
    }

    /// Must not follow a failed statement: PostgreSQL would roll back and report success.
    pub async fn commit(&mut self) -> Result<(), DbError> {
        let rehearsed = match self.dialect() {
            Dialect::Postgres => "SET CONSTRAINTS ALL IMMEDIATE; RELEASE batch",
            Dialect::Sqlite => "RELEASE batch",
        };
        self.end(if self.is_rehearsing() { rehearsed } else { "COMMIT" }).await
    }

    /// After an outage, or if this fails, the connection is closed, which has the same effect.
    pub async fn rollback(mut self) {
        if self.in_doubt {
            return;
        }
        let rehearsed = "ROLLBACK TO batch; RELEASE batch";
        self.end(if self.is_rehearsing() { rehearsed } else { "ROLLBACK" }).await.ok();
    }

    async fn end(&mut self, sql: &str) -> Result<(), DbError> {
        self.script(sql).await?;
        self.in_transaction = false;
        Ok(())
    }

    /// Runs statements that have no parameters.
    pub async fn script(&mut self, sql: &str) -> Result<(), DbError> {
        let pool = self.pool;
        let sql = sqlx::raw_sql(AssertSqlSafe(sql.to_owned()));
        let connection = self.lend();
        let call = async {
            match connection {
                Connection::Postgres(link) => sql.execute(&mut link.connection).await.map(drop),
                Connection::Sqlite(connection) => sql.execute(connection).await.map(drop),
            }
        };
        let result = within_deadline(pool, call).await;
        self.settle(result)
    }

    pub async fn run(&mut self, query: Query<'_>) -> Result<Vec<Row>, DbError> {
        Ok(self.call(query).await?.rows)
    }

    /// Runs a statement, and says how many rows it changed.
    pub async fn change(&mut self, query: Query<'_>) -> Result<usize, DbError> {
        Ok(self.call(query).await?.changed as usize)
    }

    /// Runs some of the host's own statements, each of which gives one column of text, and none of
    /// which needs to see another's work. PostgreSQL gets them as one.
    pub async fn run_together<const N: usize>(
        &mut self,
        queries: [Query<'_>; N],
    ) -> Result<[Vec<Row>; N], DbError> {
        let mut answers = [const { Vec::new() }; N];
        let queries = queries.into_iter().enumerate().filter(|(_, query)| query.rows() != Some(0));
        if self.dialect() == Dialect::Sqlite {
            for (number, query) in queries {
                answers[number] = self.run(query).await?;
            }
            return Ok(answers);
        }
        let (mut parts, mut selects) = (Vec::new(), Vec::new());
        let mut arguments = PgArguments::default();
        for (number, query) in queries {
            let sql = query.for_postgres(self.host_prefix(), &mut arguments);
            parts.push(format!("part{number} AS ({})", sql.map_err(sqlx::Error::Encode)?));
            selects.push(format!("SELECT *, {number}::int8 FROM part{number}"));
        }
        let sql = format!("WITH {} {}", parts.join(", "), selects.join(" UNION ALL "));
        for row in self.call_postgres(sql, arguments).await?.rows {
            answers[row.index(1)?].push(row);
        }
        Ok(answers)
    }

    /// Runs a query that does nothing but pass events' values to PostgreSQL's input functions, in
    /// a transaction. What those refuse is the data's fault, and so costs no connection.
    pub async fn read_input(&mut self, query: Query<'_>) -> Result<Vec<Row>, DbError> {
        let (pool, mut arguments) = (self.pool, PgArguments::default());
        let sql = query.for_postgres(self.host_prefix(), &mut arguments);
        let sql = sql.map_err(sqlx::Error::Encode)?;
        let Connection::Postgres(link) = self.lend() else { unreachable!("SQLite has none") };
        let result = within_deadline(pool, link.fetch(sql, arguments)).await;
        Ok(self.settle(result.map_err(DbError::while_reading_input))?.rows)
    }

    async fn call(&mut self, query: Query<'_>) -> Result<Answer, DbError> {
        match self.dialect() {
            _ if query.rows() == Some(0) => Ok(Answer::default()),
            Dialect::Postgres => {
                let mut arguments = PgArguments::default();
                let sql = query.for_postgres(self.host_prefix(), &mut arguments);
                self.call_postgres(sql.map_err(sqlx::Error::Encode)?, arguments).await
            }
            Dialect::Sqlite => self.call_sqlite(query).await,
        }
    }

    async fn call_postgres(
        &mut self,
        sql: String,
        arguments: PgArguments,
    ) -> Result<Answer, DbError> {
        let (pool, in_transaction) = (self.pool, self.in_transaction || self.is_rehearsing());
        let Connection::Postgres(link) = self.lend() else { unreachable!("the dialect is known") };
        let result = match in_transaction {
            true => within_deadline(pool, link.fetch(sql, arguments)).await,
            false => within_deadline(pool, link.fetch_alone(sql, arguments)).await,
        };
        self.settle(result)
    }

    async fn call_sqlite(&mut self, query: Query<'_>) -> Result<Answer, DbError> {
        let pool = self.pool;
        let Connection::Sqlite(connection) = self.lend() else {
            unreachable!("the dialect is known")
        };
        let call = async {
            let mut answer = Answer::default();
            let statements = query.for_sqlite(&pool.host_prefix).map_err(sqlx::Error::Encode)?;
            for (sql, arguments) in statements {
                let mut parts =
                    connection.fetch_many(sqlx::query_with(AssertSqlSafe(sql), arguments));
                while let Some(part) = parts.try_next().await? {
                    part.either(
                        |done| answer.changed += done.rows_affected(),
                        |row| answer.rows.push(Row::Sqlite(row)),
                    );
                }
            }
            Ok(answer)
        };
        let result = within_deadline(pool, call).await;
        self.settle(result)
    }

    /// Inserts into columns of one of the host's tables. Only PostgreSQL can.
    pub async fn copy(
        &mut self,
        table: &str,
        columns: &str,
        data: CopyData,
    ) -> Result<(), DbError> {
        let pool = self.pool;
        let sql = format!("COPY {}{table} ({columns}) FROM STDIN BINARY", pool.host_prefix);
        let Connection::Postgres(link) = self.lend() else { unreachable!("SQLite has no COPY") };
        let call = async {
            let mut copy = link.connection.copy_in_raw(&sql).await?;
            copy.send(data.finish()).await?;
            copy.finish().await.map(drop)
        };
        let result = within_deadline(pool, call).await;
        self.settle(result)
    }

    /// Runs a query that gives exactly one row.
    pub async fn one(&mut self, query: Query<'_>) -> Result<Row, DbError> {
        self.run(query).await?.pop().ok_or_else(|| sqlx::Error::RowNotFound.into())
    }

    fn lend(&mut self) -> &mut Connection {
        self.in_doubt = true;
        self.connection.as_mut().expect("taken only on drop")
    }

    fn settle<T>(&mut self, result: Result<T, DbError>) -> Result<T, DbError> {
        self.in_doubt = matches!(&result, Err(fault) if fault.kind == DbErrorKind::Outage);
        if self.in_doubt {
            // After a restart or a failover the idle connections are as stale as this one.
            self.pool.idle.lock().unwrap().clear();
        }
        result
    }
}

/// There is no TCP keepalive, so a server that goes silent is noticed only by the clock.
async fn within_deadline<T>(
    pool: &Pool,
    call: impl Future<Output = sqlx::Result<T>>,
) -> Result<T, DbError> {
    let answer = tokio::time::timeout(pool.timeout + GRACE, call).await;
    Ok(answer.map_err(|_| DbError::silence(pool.timeout))??)
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        if !self.in_transaction && !self.in_doubt {
            self.pool.idle.lock().unwrap().extend(self.connection.take());
        }
    }
}
