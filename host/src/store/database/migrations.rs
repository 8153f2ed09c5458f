//! Creating and upgrading the host's tables.
//!
//! sqlx's migrator is not used. It runs `CREATE … IF NOT EXISTS` at every start, which needs the
//! right to create even when there is nothing to do, and it holds a session lock, which a pooler
//! may lose.

use async_trait::async_trait;

use super::DbError;
use crate::store::sql::{Query, Sql};

/// The operations on the host's own schema.
#[async_trait]
pub trait Migrations: Sql {
    /// Whether any release has created the host's tables.
    async fn is_migrated(&mut self) -> Result<bool, DbError>;

    /// Applies the missing migrations in one transaction. A database that a later release has
    /// upgraded is left alone, so that a rolling deploy can go on.
    async fn migrate(&mut self) -> Result<(), DbError>;
}

/// The scripts in one database's folder of `migrations/`. Version N is the Nth. A released one is
/// never edited.
macro_rules! scripts {
    ($folder:literal) => {
        $crate::store::database::migrations::scripts!($folder:
            "0001_guard" "0002_outbox" "0003_retries" "0004_positions" "0005_public_reasons" "0006_skips"
            "0007_marks" "0008_record_logs" "0009_batches" "0010_operators")
    };
    ($folder:literal: $($name:literal)*) => {
        [$(include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/migrations/", $folder, "/", $name, ".sql"))),*]
    };
}
pub(crate) use scripts;

/// Runs and records the scripts that the history lacks. For a new database, it creates the history.
pub async fn apply(
    session: &mut impl Sql,
    is_new: bool,
    scripts: &[String],
) -> Result<(), DbError> {
    if is_new {
        let history = format!("{}migration", session.host_prefix());
        session.script(&format!("CREATE TABLE {history} (version bigint PRIMARY KEY)")).await?;
    }
    let applied =
        session.one(Query::host("SELECT count(*) FROM semel.migration")).await?.index(0)?;
    for (version, script) in (1_i64..).zip(scripts).skip(applied) {
        session.script(script).await?;
        session.run(Query::host("INSERT INTO semel.migration VALUES ($1)").bind(version)).await?;
    }
    Ok(())
}
