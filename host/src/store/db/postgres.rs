//! One connection to PostgreSQL, direct or through a pooler such as PgBouncer.

use std::{fs, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures_util::TryStreamExt;
use sqlx::{
    AssertSqlSafe, ConnectOptions, Executor, PgConnection, Row,
    postgres::{PgArguments, PgConnectOptions, PgSslMode},
    raw_sql,
};
use url::Url;

use super::session::Answer;
use crate::{settings::Settings, text::did_you_mean};

/// sqlx ignores any other, so a misspelt `sslmode` would turn verification off.
const PARAMETERS: [&str; 12] = [
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "application_name",
    "options",
];

/// These are in our first packet. A pooler keeps that to itself, and applies them with SET.
const IS_DIRECT: &str = "SELECT bool_and(source = 'client') FROM pg_settings
    WHERE name IN ('application_name', 'client_encoding', 'DateStyle', 'TimeZone')";

pub struct Link {
    pub(super) connection: PgConnection,
    is_direct: bool,
    /// Each transaction sets these anew, as a pooler keeps none and a trigger may change them.
    local_settings: String,
}

pub fn options(settings: &Settings) -> Result<PgConnectOptions> {
    let invalid = "`database` is no valid PostgreSQL URL. Write it as \
                   postgres://USER:PASSWORD@HOST:PORT/NAME, with special characters percent-encoded";
    // The parsers' errors may quote the password. So would ours, had a `/`, `?` or `#` cut it in two.
    let url = Url::parse(settings.database.expose()).ok().context(invalid)?;
    ensure!(!url[url::Position::BeforePath..].contains('@'), invalid);
    for (name, value) in url.query_pairs() {
        match &*name {
            "sslmode" => ensure!(
                value.parse::<PgSslMode>().is_ok(),
                "`sslmode` in `database` is {value:?}. Set it to disable, prefer, require, \
                 verify-ca or verify-full"
            ),
            "sslrootcert" | "sslcert" | "sslkey" => {
                fs::File::open(&*value).with_context(|| {
                    format!("`{name}` in `database` must name a PEM file that semel may read")
                })?;
            }
            _ if PARAMETERS.contains(&&*name) => {}
            _ => bail!(
                "`database` has the parameter {name:?}, which is none of {}.{}",
                PARAMETERS.join(", "),
                did_you_mean(&name, PARAMETERS)
            ),
        }
    }
    let mut options = PgConnectOptions::from_url(&url).ok().context(invalid)?;
    ensure!(
        matches!(options.get_ssl_mode(), PgSslMode::VerifyCa | PgSslMode::VerifyFull)
            || url.query_pairs().all(|(name, _)| name != "sslrootcert"),
        "`database` has `sslrootcert`, but would not check the server against it. Set sslmode=verify-full"
    );
    if let Some(password) = &settings.database_password {
        options = options.password(password.expose());
    }
    let name = options.get_application_name().unwrap_or("semel").to_owned();
    // PgBouncer refuses a client that sets `extra_float_digits`, whose default is exact already.
    Ok(options.application_name(&name).extra_float_digits(None).disable_statement_logging())
}

impl Link {
    /// `timeout` is the longest that one statement may take.
    pub async fn open(options: &PgConnectOptions, timeout: Duration) -> sqlx::Result<Self> {
        let mut connection = options.connect().await?;
        let is_direct = raw_sql(IS_DIRECT).fetch_one(&mut connection).await?.try_get(0)?;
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
        Ok(Self { connection, is_direct, local_settings: set("LOCAL") })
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
