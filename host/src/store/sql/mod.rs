//! What the operations need in order to be written once in standard SQL. A [`Query`] goes in, a
//! database's [`Sql`] runs it, and a [`ResultSet`] comes out. Read `query.rs` first.
//!
//! Only the bodies of operations use this folder. The rest of the store calls the operations.

pub mod changes;
mod query;
mod row;

use async_trait::async_trait;

pub use query::{Data, Instant, Query};
pub use row::{Columns, ResultSet, Row};

use super::database::{DbError, SessionState};

/// Runs statements on one connection.
#[async_trait]
pub trait Sql: Send + 'static {
    fn state(&mut self) -> &mut SessionState;

    /// What stands before the name of each of the host's tables, such as `semel.`.
    fn host_prefix(&self) -> &str;

    /// Runs any number of statements that have no parameters.
    async fn script(&mut self, sql: &str) -> Result<(), DbError>;

    /// Runs a statement. One whose table `v` is empty is not sent, and returns no rows.
    async fn run(&mut self, query: Query<'_>) -> Result<ResultSet, DbError>;

    /// Runs a statement, and returns how many rows it changed.
    async fn change(&mut self, query: Query<'_>) -> Result<usize, DbError> {
        Ok(self.run(query).await?.changed)
    }

    /// Runs a query that returns exactly one row.
    async fn one(&mut self, query: Query<'_>) -> Result<Box<Row>, DbError> {
        let row = self.run(query).await?.pop();
        row.ok_or_else(|| DbError::outage("a query that must return a row returned none"))
    }

    /// Runs statements on the host's tables, in one round trip if the database can. Each must
    /// return one column of text, and none may depend on the work of another.
    async fn run_together(&mut self, queries: Vec<Query<'_>>) -> Result<Vec<ResultSet>, DbError> {
        let mut answers = Vec::new();
        for query in queries {
            answers.push(self.run(query).await?);
        }
        Ok(answers)
    }

    /// Runs a query for a report, outside any transaction. The server must end a long wait for a
    /// lock itself, or else a page that is left open would pile up sessions behind that lock.
    async fn read_report(&mut self, query: Query<'_>) -> Result<ResultSet, DbError> {
        self.run(query).await
    }

    /// Runs a query whose order an index provides, outside any transaction, and has it use that
    /// index whatever the planner's statistics say.
    async fn read_by_index(&mut self, query: Query<'_>) -> Result<ResultSet, DbError> {
        self.run(query).await
    }
}

/// Quotes the name of a table or a column for use in a statement.
pub fn quote(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}
