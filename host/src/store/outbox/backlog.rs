//! How an outbox is doing, whether or not a relay runs.

use std::time::Duration;

use crate::{
    model::report::OutboxCounts,
    settings::OutboxSettings,
    store::{Store, catalogue::CatalogueError, db::DbError},
};
use jiff::Timestamp;
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct OutboxStatus {
    pub table: String,
    /// Whether a relay holds the lease.
    pub leased: bool,
    /// Rows that are pending or `PROCESSING`, with those behind a failed row.
    pub backlog: u64,
    /// The age of the oldest of them.
    pub backlog_age_seconds: Option<f64>,
    pub failed_now: u64,
    /// By all relays, ever.
    pub counts: OutboxCounts,
}

impl Store {
    /// None if there is no table that a relay could publish.
    pub async fn outbox_status(
        &self,
        settings: &OutboxSettings,
    ) -> Result<Option<OutboxStatus>, DbError> {
        let outbox = match self.find_outbox(settings).await {
            Ok(Some(outbox)) => outbox,
            Ok(None) | Err(CatalogueError::Unfit(_)) => return Ok(None),
            Err(CatalogueError::Db(fault)) => return Err(fault),
        };
        let select = outbox.sql(&format!(
            "SELECT b.size, b.oldest, (SELECT count(*) FROM <table> WHERE <status> = 'FAILED'),
                    r.published, r.republished, r.producer_retries, r.failed, r.expires_at > {}
             FROM (
                 SELECT count(*) AS size, CAST(min(<created_at>) AS text) AS oldest
                 FROM <table> WHERE <status> IN (<pending>, 'PROCESSING')
             ) b LEFT JOIN <host>outbox_relay r ON r.outbox = $1",
            outbox.clock(Duration::ZERO)
        ));
        let row = self.look(select.bind(outbox.key())).await?.remove(0);
        let count = |column| row.get::<Option<i64>>(column).map(|n| n.unwrap_or(0) as u64);
        let oldest = row.get::<Option<&str>>(1)?.and_then(|text| outbox.read_time(text));
        let age = |since| Timestamp::now().duration_since(since).as_millis().max(0) as f64 / 1e3;
        Ok(Some(OutboxStatus {
            table: settings.table.clone(),
            leased: row.get::<Option<bool>>(7)?.unwrap_or(false),
            backlog: count(0)?,
            backlog_age_seconds: oldest.map(age),
            failed_now: count(2)?,
            counts: OutboxCounts {
                published: count(3)?,
                republished: count(4)?,
                producer_retries: count(5)?,
                failed: count(6)?,
            },
        }))
    }
}
