//! Which relay publishes an outbox. The lease is a row that expires by the database's clock, so it
//! works through a pooler, and a relay that freezes loses it.

use std::time::Duration;

use super::Outbox;
use crate::store::db::{Dialect, Fault, Session};

/// One relay's unbroken hold on the lease.
pub struct Term(String);

impl Term {
    pub fn fresh() -> Self {
        Self(uuid::Uuid::new_v4().to_string())
    }
}

impl Outbox {
    /// Takes the lease if it is free or has run out.
    pub async fn acquire(&self, term: &Term) -> Result<bool, Fault> {
        let upsert = self.sql(&format!(
            "INSERT INTO <host>outbox_relay AS r (outbox, holder, expires_at) VALUES ($1, $2, {end})
             ON CONFLICT (outbox) DO UPDATE SET holder = $2, expires_at = {end}
             WHERE r.holder = $2 OR r.expires_at <= {now} RETURNING 1",
            end = self.clock(self.settings.lease),
            now = self.clock(Duration::ZERO)
        ));
        Ok(!self.store.run(upsert.bind(self.key()).bind(&*term.0)).await?.is_empty())
    }

    /// Says whether the lease is still this term's. The retries are added to the count.
    pub async fn renew(&self, term: &Term, retries: u64) -> Result<bool, Fault> {
        self.extend(&mut self.session().await?, term, self.settings.lease, retries).await
    }

    /// Lets a standby take over at once.
    pub async fn resign(&self, term: &Term, retries: u64) -> Result<(), Fault> {
        self.extend(&mut self.session().await?, term, Duration::ZERO, retries).await.map(drop)
    }

    /// Begins a transaction during which the lease cannot change hands. None if it already has.
    pub(super) async fn fenced(&self, term: &Term) -> Result<Option<Session<'_>>, Fault> {
        let mut session = self.session().await?;
        session.begin().await?;
        if self.dialect() == Dialect::Postgres {
            // A relay that freezes in here must lose its locks along with its lease. And a plan
            // that was made while the table was empty must still find rows by their ids.
            let settings = format!(
                "SET LOCAL idle_in_transaction_session_timeout = {}; SET LOCAL enable_seqscan = off",
                self.settings.lease.as_millis()
            );
            session.script(&settings).await?;
        }
        if self.extend(&mut session, term, self.settings.lease, 0).await? {
            return Ok(Some(session));
        }
        session.rollback().await;
        Ok(None)
    }

    async fn extend(
        &self,
        session: &mut Session<'_>,
        term: &Term,
        by: Duration,
        retries: u64,
    ) -> Result<bool, Fault> {
        let update = self.sql(&format!(
            "UPDATE <host>outbox_relay SET expires_at = {}, producer_retries = producer_retries + $3
             WHERE outbox = $1 AND holder = $2 RETURNING 1",
            self.clock(by)
        ));
        let update = update.bind(self.key()).bind(&*term.0).bind(retries as i64);
        Ok(!session.run(update).await?.is_empty())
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
