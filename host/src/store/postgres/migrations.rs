//! Creates and upgrades the schema `semel`.

use async_trait::async_trait;

use super::{PgSession, error::INSUFFICIENT_PRIVILEGE};
use crate::store::{
    database::{DbError, Migrations, Transactions, migrations},
    sql::{Query, Sql},
};

/// The key of the advisory lock under which one host migrates at a time: "semel" in ASCII.
const LOCK: i64 = 0x73_65_6d_65_6c;

#[async_trait]
impl Migrations for PgSession {
    async fn is_migrated(&mut self) -> Result<bool, DbError> {
        // This scans, because a lookup by name could answer from a cache that is older than the lock.
        let exists =
            "SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname || '.' || tablename = $1)";
        let history = format!("{}migration", self.host_prefix());
        self.one(Query::new(exists).bind(history)).await?.get(0)
    }

    async fn migrate(&mut self) -> Result<(), DbError> {
        // A running host waits for a privilege to come back. One that never had it should not.
        upgrade(self).await.map_err(|error| match error.sqlstate.as_deref() {
            Some(INSUFFICIENT_PRIVILEGE) => {
                DbError::setup(format!("{error}, after the owner has run `semel migrate`"))
            }
            _ => error,
        })
    }
}

async fn upgrade(session: &mut PgSession) -> Result<(), DbError> {
    // In any other encoding, storing a dead letter could itself fail.
    let encoding: String = session.one(Query::new("SHOW server_encoding")).await?.get(0)?;
    if encoding != "UTF8" {
        let advice = "Use a database created with ENCODING 'UTF8'";
        return Err(DbError::setup(format!("its encoding is {encoding}. {advice}")));
    }
    session.begin().await?;
    session.script(&format!("SELECT pg_advisory_xact_lock({LOCK})")).await?;
    let (is_new, prefix) = (!session.is_migrated().await?, session.host_prefix().to_owned());
    let schema = prefix.trim_end_matches('.');
    let found = Query::new("SELECT FROM pg_namespace WHERE nspname = $1").bind(schema);
    if is_new && session.run(found).await?.is_empty() {
        session.script(&format!("CREATE SCHEMA {schema}")).await?;
    }
    let scripts = migrations::scripts!("postgres").map(|sql| sql.replace("semel.", &prefix));
    migrations::apply(session, is_new, &scripts).await?;
    session.commit().await
}
