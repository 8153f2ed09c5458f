//! Which relay publishes an outbox. The lease is a row that expires by the database's clock, so it
//! works through a pooler, and a relay that freezes loses it.

use std::time::Duration;

use super::Outbox;
use crate::store::db::{DbError, Dialect};

/// One relay's unbroken hold on the lease.
pub struct Term(String);

impl Term {
    pub fn fresh() -> Self {
        Self(uuid::Uuid::new_v4().to_string())
    }

    pub(super) fn name(&self) -> &str {
        &self.0
    }
}

impl Outbox {
    /// Takes the lease if it is free or has run out.
    pub async fn acquire(&self, term: &Term) -> Result<bool, DbError> {
        let upsert = self.sql(&format!(
            "INSERT INTO <host>outbox_relay AS r (outbox, holder, expires_at) VALUES ($1, $2, {end})
             ON CONFLICT (outbox) DO UPDATE SET holder = $2, expires_at = {end}
             WHERE r.holder = $2 OR r.expires_at <= {now} RETURNING 1",
            end = self.clock(self.settings.lease),
            now = self.clock(Duration::ZERO)
        ));
        Ok(!self.store.run(upsert.bind(self.key()).bind(term.name())).await?.is_empty())
    }

    /// Says whether the lease is still this term's. The retries are added to the count.
    pub async fn renew(&self, term: &Term, retries: u64) -> Result<bool, DbError> {
        self.extend(term, self.settings.lease, retries).await
    }

    /// Lets a standby take over at once.
    pub async fn resign(&self, term: &Term, retries: u64) -> Result<(), DbError> {
        self.extend(term, Duration::ZERO, retries).await.map(drop)
    }

    async fn extend(&self, term: &Term, by: Duration, retries: u64) -> Result<bool, DbError> {
        let update = self.sql(&format!(
            "UPDATE <host>outbox_relay SET expires_at = {}, producer_retries = producer_retries + $3
             WHERE outbox = $1 AND holder = $2 RETURNING 1",
            self.clock(by)
        ));
        let update = update.bind(self.key()).bind(term.name()).bind(retries as i64);
        Ok(!self.store.run(update).await?.is_empty())
    }

    /// The database's time, `ahead` from now.
    pub(super) fn clock(&self, ahead: Duration) -> String {
        let seconds = ahead.as_secs_f64();
        match self.dialect() {
            Dialect::Postgres => format!("clock_timestamp() + interval '{seconds} seconds'"),
            Dialect::Sqlite => {
                format!("strftime('%Y-%m-%dT%H:%M:%f000Z', 'now', '+{seconds} seconds')")
            }
        }
    }
}
