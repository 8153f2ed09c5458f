//! A batch's transaction in PostgreSQL: its locks, and claims by `COPY`.

use async_trait::async_trait;

use super::{PgSession, tables::lock_sql, wire::CopyData};
use crate::store::{
    GroupContext, Item,
    database::{BatchLocks, BeginError, Claim, DbError, DbErrorKind, Guard, Transactions, guard},
    sql::Sql,
};

#[async_trait]
impl Transactions for PgSession {
    async fn begin(&mut self) -> Result<(), DbError> {
        self.begin_with("").await
    }

    async fn commit(&mut self) -> Result<(), DbError> {
        // Releasing a savepoint would not check the deferred constraints.
        let release = "SET CONSTRAINTS ALL IMMEDIATE; RELEASE batch";
        let sql = if self.state().is_dry_run { release } else { "COMMIT" };
        self.script(sql).await?;
        self.state().in_transaction = false;
        Ok(())
    }

    async fn begin_alone(&mut self, group: &str) -> Result<(), DbError> {
        self.begin_with(&lock_group("pg_advisory_xact_lock", group)).await
    }

    async fn begin_batch(&mut self, locks: &BatchLocks<'_>) -> Result<(), BeginError> {
        let tables = &locks.catalogue.tables;
        let timeout =
            locks.lock_timeout.map(|it| format!("SET LOCAL lock_timeout = {}", it.as_millis()));
        let written = locks.written.iter().map(|&table| lock_sql(&tables[table]).to_owned());
        let lock_tables = timeout.into_iter().chain(written).collect::<Vec<_>>().join("; ");
        // A dry run commits nothing, and would keep other hosts out for thousands of events.
        let is_real = !self.state().is_dry_run;
        let group = locks.group.filter(|_| is_real);
        let group =
            group.map(|it| lock_group("pg_advisory_xact_lock_shared", it)).unwrap_or_default();
        let locked = if locks.exclusive && is_real {
            let mut keys: Vec<_> = tables.iter().map(|it| Item::hash(it.sql.as_bytes())).collect();
            keys.sort_unstable();
            let advisory: String = keys
                .iter()
                .map(|key| format!("SELECT pg_advisory_xact_lock('{key}'::int8);"))
                .collect();
            self.begin_with(&(group + &advisory)).await.map_err(BeginError::Other)?;
            self.script(&lock_tables).await
        } else {
            self.begin_with(&(group + &lock_tables)).await
        };
        locked.map_err(|error| match error.kind {
            DbErrorKind::Lock => BeginError::TableLocked(error),
            _ => BeginError::Other(error),
        })
    }

    async fn discard_plans(&mut self) -> Result<(), DbError> {
        self.script("DISCARD PLANS").await
    }
}

/// The statement that calls this function on the group's advisory lock. Every release must use the
/// same key.
fn lock_group(function: &str, group: &str) -> String {
    format!("SELECT {function}('{}'::int8);", Item::hash(format!("group {group}").as_bytes()))
}

#[async_trait]
impl Guard for PgSession {
    /// Claims the ids with `COPY`, which costs half as much as an insert, but cannot pass over an
    /// id that is taken.
    async fn insert_new_claims(
        &mut self,
        context: &GroupContext<'_>,
        run_id: Option<&str>,
        items: &[Item],
        claims: &[Claim<'_>],
    ) -> Result<bool, DbError> {
        let (mut data, mut position) = (CopyData::new(), String::new());
        for Claim { index, id } in claims {
            let item = &items[*index];
            position.clear();
            item.record.position.write_to(&mut position).expect("a string takes any text");
            data.push(&[
                Some(context.group.as_bytes()),
                run_id.map(str::as_bytes),
                Some(context.version.as_bytes()),
                Some(id.as_bytes()),
                Some(&item.payload_hash.to_be_bytes()),
                context.guarded_key(item).as_deref().map(str::as_bytes),
                Some(item.source_type().as_bytes()),
                Some(position.as_bytes()),
                item.is_without_writes().then_some(&[1][..]),
            ]);
        }
        match self.copy("claim", guard::COLUMNS, data).await {
            Err(error) if error.kind == DbErrorKind::DataOrRace => Ok(false),
            result => result.map(|()| true),
        }
    }
}
