//! The operations behind [`Scratch`](crate::store::Scratch), a store that leaves nothing behind.

use async_trait::async_trait;

use super::DbError;
use crate::store::{catalogue::Table, sql::Sql};

/// Lets a test create and write tables. The defaults suit a database that was made for the test. One
/// that [can be borrowed](super::Database::can_be_borrowed) must keep the test from what it holds.
#[async_trait]
pub trait ScratchTables: Sql {
    /// Prepares the session for work that is thrown away.
    async fn begin_scratch(&mut self) -> Result<(), DbError>;

    /// Runs a schema file. Returns false if that changed or referred to a table that was there before.
    async fn run_schema(&mut self, schema: &str) -> Result<bool, DbError> {
        self.script(schema).await.map(|()| true)
    }

    /// Whether the table was there before [`Self::begin_scratch`].
    async fn is_real_table(&mut self, _table: &Table) -> Result<bool, DbError> {
        Ok(false)
    }
}
