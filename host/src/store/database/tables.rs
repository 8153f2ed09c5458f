//! The operations on the user's tables. An answer names a change by its index in its [`ChangeSet`].

use async_trait::async_trait;

use super::DbError;
use crate::store::{
    catalogue::{CatalogueError, Check, Dependencies, Fingerprint, ForeignKey, Table},
    rows::Rows,
    sql::{Query, ResultSet, Sql, quote},
    writes::{ChangeSet, ColumnChange, ExistingRow, StoredMark},
};

/// Describes the user's tables, and has the optional operations on their rows.
///
/// Each method from `read_checks` on serves a shortcut or a feature that not every database has,
/// and its default leaves the work to the plain path.
#[async_trait]
pub trait Tables: Sql + TableRows {
    /// Describes the table with this name, if there is one, without waiting for its lock.
    async fn describe_table(&mut self, name: &str) -> Result<Option<Table>, CatalogueError>;

    /// Lists the user's tables, so that a misspelt name can be corrected.
    async fn table_names(&mut self) -> Result<Vec<String>, DbError>;

    /// Returns the query for the fingerprint of these tables and of what they depend on. Its rows
    /// have one column of text, so that it can share the round trip that opens a batch.
    fn fingerprint_query(&self, names: &[String], also: &Dependencies) -> Query<'static>;

    /// Takes that fingerprint in a round trip of its own.
    async fn fingerprint(
        &mut self,
        names: &[String],
        also: &Dependencies,
    ) -> Result<Fingerprint, DbError> {
        read_fingerprint(&self.run(self.fingerprint_query(names, also)).await?)
    }

    /// Reads the `CHECK` constraints of a table that was described without them.
    async fn read_checks(&mut self, _table: &Table) -> Result<Vec<Check>, DbError> {
        Ok(Vec::new())
    }

    /// Spells the name of a table that may not exist yet, for a statement.
    fn spell_table(&self, name: &str) -> String {
        quote(name)
    }

    /// Returns the schema that a table with this name would be in, if the database lacks it.
    async fn missing_schema(&mut self, _table: &str) -> Result<Option<String>, DbError> {
        Ok(None)
    }

    /// Waits until no other host is changing a table's definition, and keeps them out until the
    /// transaction ends. It then waits only briefly for a table, as all its readers queue behind it.
    async fn lock_definitions(&mut self) -> Result<(), DbError> {
        Ok(())
    }

    /// Whether a table or a column was refused for what it is, such as a name that is taken.
    fn is_refused_definition(&self, _error: &DbError) -> bool {
        false
    }

    /// Defers the constraints that can be deferred, or checks them now. It is called only for a
    /// table that `defers_checks`.
    async fn defer_checks(&mut self, _defer: bool) -> Result<(), DbError> {
        Ok(())
    }

    /// Fails with a data error if the database cannot read a value of a type that only it knows.
    async fn check_inputs(&mut self, _set: &ChangeSet<'_>) -> Result<(), DbError> {
        Ok(())
    }

    /// Updates the rows that exist and meet their conditions, and returns the changes that it made.
    /// It passes over a marked row if the set writes the mark's column. With `or_insert`, the set
    /// is one upsert, whose row may also be inserted.
    async fn update_where_conditions_hold(
        &mut self,
        _set: &ChangeSet<'_>,
        _or_insert: bool,
    ) -> Result<Vec<usize>, DbError> {
        Ok(Vec::new())
    }

    /// Whether an update would be sure to accept the values of all changes. It writes nothing, and
    /// is called only for a table that `allows_chains`. It may also refuse with a data error.
    async fn would_accept(&mut self, _set: &ChangeSet<'_>) -> Result<bool, DbError> {
        Ok(false)
    }

    /// Returns changes whose own values violate a `CHECK`. It may miss some, and writes nothing.
    async fn violating_changes(&mut self, _set: &ChangeSet<'_>) -> Result<Vec<usize>, DbError> {
        Ok(Vec::new())
    }

    /// Returns changes whose own values name a parent row that does not exist. It may miss some.
    async fn orphaned_changes(
        &mut self,
        _set: &ChangeSet<'_>,
        _key: &ForeignKey,
    ) -> Result<Vec<usize>, DbError> {
        Ok(Vec::new())
    }

    /// Whether the error is known to be a violated `CHECK` or foreign key.
    fn is_check_or_foreign_key(&self, _error: &DbError) -> bool {
        false
    }
}

/// The operations on rows that the plain path needs. A session that implements
/// [`Statements`](crate::store::sql::changes::Statements) has them in standard SQL.
#[async_trait]
pub trait TableRows {
    /// Returns each change with the first change whose key is equal to its own.
    async fn first_equal_keys(
        &mut self,
        set: &ChangeSet<'_>,
    ) -> Result<Vec<(usize, usize)>, DbError>;

    /// Returns each change whose row exists, with the result of its conditions. If the shape
    /// `locks`, nobody else can change those rows until the transaction ends.
    async fn lock_and_test_rows(
        &mut self,
        set: &ChangeSet<'_>,
    ) -> Result<Vec<(usize, ExistingRow)>, DbError>;

    /// Inserts a row for each change, in their order.
    async fn insert_rows(&mut self, set: &ChangeSet<'_>) -> Result<(), DbError>;

    /// Sets each change's values in its row, without testing its conditions.
    async fn update_rows(&mut self, set: &ChangeSet<'_>) -> Result<(), DbError>;

    /// Returns each change whose row exists, with the columns that an update would change.
    async fn compare_rows(
        &mut self,
        set: &ChangeSet<'_>,
    ) -> Result<Vec<(usize, Vec<ColumnChange>)>, DbError>;

    /// Returns each change whose row exists, with whether that is marked as deleted.
    async fn read_marks(&mut self, set: &ChangeSet<'_>) -> Result<Vec<StoredMark>, DbError>;

    /// Deletes the rows that the changes name, but in a table with marks only those that are marked.
    async fn delete_rows(&mut self, set: &ChangeSet<'_>) -> Result<(), DbError>;

    /// Deletes all rows, and returns whether the table is then empty.
    async fn delete_all_rows(&mut self, table: &Table) -> Result<bool, DbError>;

    /// Reads all rows of a table, in the order of their keys.
    async fn read_rows(&mut self, table: &Table) -> Result<Rows, DbError>;

    /// Reads the existing rows that the changes name.
    async fn read_named_rows(&mut self, set: &ChangeSet<'_>) -> Result<Rows, DbError>;
}

pub(super) fn read_fingerprint(rows: &ResultSet) -> Result<Fingerprint, DbError> {
    rows.map(|row| row.get::<&str>(0))
}
