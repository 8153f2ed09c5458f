//! One connection to PostgreSQL, direct or through a pooler such as PgBouncer.

use std::time::Duration;

use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Executor, PgConnection, Row, postgres::PgArguments, raw_sql};

use super::{session::Answer, tls::Tunnel};

/// Whether the connection ends at the server itself, and whether it can write. The four settings
/// are in our first packet. A pooler keeps that to itself, and applies them with SET.
const GREETING: &str = "SELECT bool_and(source = 'client'),
    current_setting('transaction_read_only') = 'off' FROM pg_settings
    WHERE name IN ('application_name', 'client_encoding', 'DateStyle', 'TimeZone')";

pub struct Link {
    pub(super) connection: PgConnection,
    _tunnel: Option<Tunnel>,
    is_direct: bool,
    /// Whether the server took writes when the connection was made.
    pub(super) is_writable: bool,
    /// Each transaction sets these anew, as a pooler keeps none and a trigger may change them.
    local_settings: String,
}

impl Link {
    /// `timeout` is the longest that one statement may take.
    pub async fn new(
        mut connection: PgConnection,
        tunnel: Option<Tunnel>,
        timeout: Duration,
    ) -> sqlx::Result<Self> {
        let greeting = raw_sql(GREETING).fetch_one(&mut connection).await?;
        let (is_direct, is_writable) = (greeting.try_get(0)?, greeting.try_get(1)?);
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
            // For its statements outside a transaction.
            raw_sql(AssertSqlSafe(set("SESSION"))).execute(&mut connection).await?;
        }
        Ok(Self {
            connection,
            _tunnel: tunnel,
            is_direct,
            is_writable,
            local_settings: set("LOCAL"),
        })
    }

    /// Generic plans expect few rows in `v`, and so use the indexes.
    pub(super) fn begin_sql(&self) -> String {
        format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; {}SET LOCAL plan_cache_mode = force_generic_plan",
            self.local_settings
        )
    }

    /// A pooler may change the server between any two transactions. There a statement gets no name,
    /// which another client could have given to other SQL, and is prepared and run in one transaction.
    pub(super) async fn fetch(
        &mut self,
        sql: String,
        arguments: PgArguments,
    ) -> sqlx::Result<Answer> {
        let query = sqlx::query_with(AssertSqlSafe(sql), arguments).persistent(self.is_direct);
        let mut parts = self.connection.fetch_many(query);
        let mut answer = Answer::default();
        while let Some(part) = parts.try_next().await? {
            part.either(
                |done| answer.changed += done.rows_affected(),
                |row| answer.rows.push(super::Row::Postgres(row)),
            );
        }
        Ok(answer)
    }

    /// [`Self::fetch`], for a caller that has begun no transaction.
    pub(super) async fn fetch_alone(
        &mut self,
        sql: String,
        arguments: PgArguments,
    ) -> sqlx::Result<Answer> {
        if self.is_direct || !self.begin_unless_begun().await? {
            return self.fetch(sql, arguments).await;
        }
        let answer = self.fetch(sql, arguments).await;
        // After a failed statement this rolls back.
        let ended = raw_sql("COMMIT").execute(&mut self.connection).await;
        answer.and_then(|answer| ended.map(|_| answer))
    }

    /// Asks the server, as a script may have begun a transaction that must never be committed.
    async fn begin_unless_begun(&mut self) -> sqlx::Result<bool> {
        let begin = raw_sql(AssertSqlSafe(format!(
            "BEGIN; {}SELECT transaction_timestamp() = statement_timestamp()",
            self.local_settings
        )));
        begin.fetch_all(&mut self.connection).await?[0].try_get(0)
    }
}
