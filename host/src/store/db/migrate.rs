//! Creates and upgrades the host's tables, in one transaction.
//!
//! sqlx's migrator runs `CREATE … IF NOT EXISTS` at every start, which needs the right to create
//! even when there is nothing to do, and holds a session lock, which a pooler may lose.

use super::{DbError, Dialect, Query, Session};

struct Migration {
    postgres: &'static str,
    sqlite: &'static str,
}

macro_rules! migration {
    ($file:literal) => {
        Migration {
            postgres: include_str!(concat!("../../../../migrations/postgres/", $file)),
            sqlite: include_str!(concat!("../../../../migrations/sqlite/", $file)),
        }
    };
}

/// Version N is the Nth. A released one is never edited.
const MIGRATIONS: &[Migration] = &[
    migration!("0001_guard.sql"),
    migration!("0002_outbox.sql"),
    migration!("0003_retries.sql"),
    migration!("0004_positions.sql"),
    migration!("0005_public_reasons.sql"),
    migration!("0006_skips.sql"),
];

/// "semel" in ASCII.
const LOCK: i64 = 0x73_65_6d_65_6c;

/// A database that a later release has upgraded is left alone, so that a rolling deploy can go on.
pub async fn migrate(session: &mut Session<'_>) -> Result<(), DbError> {
    let (dialect, prefix) = (session.dialect(), session.host_prefix());
    if dialect == Dialect::Postgres {
        require_unicode(session).await?;
    }
    session.begin().await?;
    if dialect == Dialect::Postgres {
        session.script(&format!("SELECT pg_advisory_xact_lock({LOCK})")).await?;
    }
    if !is_migrated(session).await? {
        if let Some((schema, _)) = prefix.split_once('.') {
            let found = Query::new("SELECT FROM pg_namespace WHERE nspname = $1").bind(schema);
            if session.run(found).await?.is_empty() {
                session.script(&format!("CREATE SCHEMA {schema}")).await?;
            }
        }
        session
            .script(&format!("CREATE TABLE {prefix}migration (version bigint PRIMARY KEY)"))
            .await?;
    }
    let applied =
        session.one(Query::host("SELECT count(*) FROM semel.migration")).await?.index(0)?;
    for (version, migration) in (1_i64..).zip(MIGRATIONS).skip(applied) {
        match dialect {
            Dialect::Postgres => {
                session.script(&migration.postgres.replace("semel.", prefix)).await?
            }
            Dialect::Sqlite => session.script(migration.sqlite).await?,
        }
        session.run(Query::host("INSERT INTO semel.migration VALUES ($1)").bind(version)).await?;
    }
    session.commit().await
}

pub async fn is_migrated(session: &mut Session<'_>) -> Result<bool, DbError> {
    let exists = match session.dialect() {
        // A scan, as a lookup by name could answer from a cache that is older than the lock.
        Dialect::Postgres => {
            "SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname || '.' || tablename = $1)"
        }
        Dialect::Sqlite => "SELECT EXISTS (SELECT 1 FROM sqlite_schema WHERE name = $1)",
    };
    let history = format!("{}migration", session.host_prefix());
    session.one(Query::new(exists).bind(history)).await?.get(0)
}

/// In any other encoding, storing a dead letter could itself fail.
async fn require_unicode(session: &mut Session<'_>) -> Result<(), DbError> {
    match session.one(Query::new("SHOW server_encoding")).await?.get(0)? {
        "UTF8" => Ok(()),
        other => Err(DbError::setup(format!(
            "its encoding is {other}. Use a database created with ENCODING 'UTF8'"
        ))),
    }
}
