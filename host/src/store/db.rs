//! Former names, for the files that are not behind the seam yet.

use jiff::Timestamp;

use super::{
    FailedRow, GroupOutcome, LeaseHolder, Outbox, OutboxRow, SendResults, Store, sql::FromColumn,
};
pub use super::{
    database::{DbError, Pool},
    sql::{Query, ResultSet, Row},
};

pub type Session<'a> = dyn super::database::Session;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    Sqlite,
}

impl Dialect {
    pub fn among_ids(self) -> &'static str {
        "IN (SELECT id FROM v)"
    }
}

impl Pool {
    pub fn dialect(&self) -> Dialect {
        if self.database.max_events_per_transaction() == 1 {
            Dialect::Sqlite
        } else {
            Dialect::Postgres
        }
    }
}

pub struct Moment(pub Timestamp);

impl FromColumn<'_> for Moment {
    fn read(row: &Row, column: usize) -> Result<Self, DbError> {
        row.get(column).map(Self)
    }
}

impl Store {
    pub(super) async fn run(&self, query: Query<'_>) -> Result<ResultSet, DbError> {
        self.session().await?.run(query).await
    }
    pub async fn fates(
        &self,
        group: &str,
        ranges: &[(String, String)],
        limit: usize,
    ) -> Result<Vec<GroupOutcome>, DbError> {
        self.trace_claims(group, ranges, limit).await
    }
    pub async fn rehearsal(settings: &crate::settings::Settings) -> anyhow::Result<Self> {
        Self::dry_run(settings).await
    }
}

impl Outbox {
    pub async fn acquire(&self, holder: &LeaseHolder) -> Result<bool, DbError> {
        self.acquire_lease(holder).await
    }
    pub async fn renew(&self, holder: &LeaseHolder, retries: u64) -> Result<bool, DbError> {
        self.renew_lease(holder, retries).await
    }
    pub async fn resign(&self, holder: &LeaseHolder, retries: u64) -> Result<(), DbError> {
        self.release_lease(holder, retries).await
    }
    pub async fn take_off(&self, holder: &LeaseHolder, ids: &[i64]) -> Result<bool, DbError> {
        self.set_in_flight(holder, ids).await
    }
    pub async fn stranded(&self) -> Result<SendResults, DbError> {
        self.left_in_flight().await
    }
    pub async fn settle(
        &self,
        holder: &LeaseHolder,
        results: &SendResults,
    ) -> Result<bool, DbError> {
        self.record_results(holder, results).await
    }
    pub async fn pending(
        &self,
        limit: usize,
        except: &[&str],
        left_out: &[&[(i64, String)]],
    ) -> Result<Vec<OutboxRow>, DbError> {
        self.pending_rows(limit, except, left_out).await
    }
    pub async fn failed(&self, limit: usize) -> Result<Vec<FailedRow>, DbError> {
        self.failed_rows(limit).await
    }
    pub async fn retry(&self, ids: Option<&[i64]>) -> Result<Vec<i64>, DbError> {
        self.retry_rows(ids).await
    }
    pub async fn discard(&self, ids: Option<&[i64]>) -> Result<Vec<i64>, DbError> {
        self.discard_rows(ids).await
    }
}

impl ResultSet {
    pub fn get(&self, index: usize) -> Option<&Row> {
        (index < self.len()).then(|| &self[index])
    }
}

impl<'a> IntoIterator for &'a ResultSet {
    type Item = &'a Row;
    type IntoIter = Box<dyn Iterator<Item = &'a Row> + Send + 'a>;

    fn into_iter(self) -> Self::IntoIter {
        Box::new(self.iter())
    }
}
