//! The outbox's area of the database seam.
//!
//! The **lease** says which relay publishes an outbox. It is a row that expires by the database's
//! clock, so it works through a pooler, and a relay that freezes loses it.
//!
//! An outbox row is updated once, when Kafka has it. Until then its id is listed in the lease's row
//! as **in flight**, and it becomes `PROCESSING` only if the result of sending it is never learnt.

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;

use super::{
    FailedRow, LeaseHolder, OutboxEntry, OutboxRow, OutboxStatus, OutboxTable, SendResults,
    statements::json_list,
};
use crate::store::database::{DbError, Transactions};

/// Which pending rows the relay wants next.
pub struct PendingFilter<'a> {
    pub limit: usize,
    /// The aggregate types to leave out.
    pub except: &'a [&'a str],
    /// The rows to leave out, by id and event id.
    pub left_out: &'a [&'a [(i64, String)]],
}

/// The operations on an outbox. Those that take a holder return whether it has the lease, and
/// change nothing if it has not.
#[async_trait]
pub trait OutboxStorage: Transactions {
    /// An expression for the database's time, `ahead` from now, as the host's tables store times.
    fn clock(&self, ahead: Duration) -> String;

    /// A condition that picks the rows of `v` that are neither published nor failed.
    fn open_rows(&self) -> &'static str;

    /// Takes the lease if it is free or has expired.
    async fn acquire_lease(
        &mut self,
        outbox: &OutboxTable,
        holder: &LeaseHolder,
    ) -> Result<bool, DbError> {
        let (now, end) = (self.clock(Duration::ZERO), self.clock(outbox.settings.lease));
        let upsert = outbox.query(&format!(
            "INSERT INTO <host>outbox_relay AS r (outbox, holder, expires_at) VALUES ($1, $2, {end})
             ON CONFLICT (outbox) DO UPDATE SET holder = $2, expires_at = {end}
             WHERE r.holder = $2 OR r.expires_at <= {now}"
        ));
        Ok(self.change(upsert.bind(outbox.name()).bind(&*holder.0)).await? > 0)
    }

    /// Makes the lease expire after `left`, and adds to the count of the producer's retries.
    async fn set_lease(
        &mut self,
        outbox: &OutboxTable,
        holder: &LeaseHolder,
        left: Duration,
        retries: u64,
    ) -> Result<bool, DbError> {
        let update = outbox.query(&format!(
            "UPDATE <host>outbox_relay SET expires_at = {}, producer_retries = producer_retries + $3
             WHERE outbox = $1 AND holder = $2",
            self.clock(left)
        ));
        Ok(self.change(update.bind(outbox.name()).bind(&*holder.0).bind(retries as i64)).await? > 0)
    }

    /// Returns the first rows that are neither published nor behind a failed row of their aggregate.
    /// There is no cursor, so a row that commits late is among the first the next time.
    async fn pending_rows(
        &mut self,
        outbox: &OutboxTable,
        filter: &PendingFilter<'_>,
    ) -> Result<Vec<OutboxRow>, DbError>;

    /// Lists every row that is about to be sent, or is sent and has no recorded result.
    async fn set_in_flight(
        &mut self,
        outbox: &OutboxTable,
        holder: &LeaseHolder,
        ids: &[i64],
    ) -> Result<bool, DbError> {
        let update =
            "UPDATE <host>outbox_relay SET in_flight = $3 WHERE outbox = $1 AND holder = $2";
        let update = outbox.query(update).bind(outbox.name()).bind(&*holder.0);
        Ok(self.change(update.bind(json_list(ids))).await? > 0)
    }

    /// Returns the rows that the last relay left in flight, as results that are still to record.
    async fn left_in_flight(&mut self, outbox: &OutboxTable) -> Result<SendResults, DbError> {
        let select = outbox.query("SELECT in_flight FROM <host>outbox_relay WHERE outbox = $1");
        let row = self.one(select.bind(outbox.name())).await?;
        let unconfirmed = serde_json::from_str(row.get(0)?)
            .map_err(|error| DbError::outage(format!("`in_flight` is no list of ids: {error}")))?;
        Ok(SendResults { unconfirmed, is_partial: true, ..SendResults::default() })
    }

    /// Records a batch's results in its rows and in the relay's counts, in one transaction.
    async fn record_results(
        &mut self,
        outbox: &OutboxTable,
        holder: &LeaseHolder,
        results: &SendResults,
    ) -> Result<bool, DbError> {
        let SendResults { published, republished, unconfirmed, failed, is_partial } = results;
        self.begin_recording(outbox).await?;
        let published = self.set_published(outbox, published).await? as i64;
        self.set_status(outbox, "PROCESSING", unconfirmed).await?;
        let ids: Vec<i64> = failed.iter().map(|(id, _)| *id).collect();
        let newly_failed = self.set_status(outbox, "FAILED", &ids).await?;
        let reasons = outbox.query(
            "INSERT INTO <host>outbox_failure (outbox, row_id, reason, failed_at)
             SELECT $1, id, reason, $2 FROM v WHERE true ON CONFLICT (outbox, row_id)
             DO UPDATE SET reason = excluded.reason, failed_at = excluded.failed_at",
        );
        let reasons = reasons.bind(outbox.name()).bind(Timestamp::now()).column("id", ids);
        self.run(reasons.column("reason", failed.iter().map(|(_, reason)| &**reason))).await?;

        // The lease is checked last, because the next batch needs its row meanwhile. The counts are
        // of rows that changed, because this may be a second try after a commit that got no answer.
        let count = outbox.query(&format!(
            "UPDATE <host>outbox_relay SET published = published + $3, republished = republished + $4,
             failed = failed + $5{} WHERE outbox = $1 AND holder = $2",
            if *is_partial { ", in_flight = '[]'" } else { "" }
        ));
        let count = count.bind(outbox.name()).bind(&*holder.0).bind(published);
        let count = count.bind(published.min(*republished as i64)).bind(newly_failed as i64);
        if self.change(count).await? == 0 {
            self.rollback().await;
            return Ok(false);
        }
        self.commit().await.map(|()| true)
    }

    /// Begins the transaction of [`Self::record_results`].
    async fn begin_recording(&mut self, _outbox: &OutboxTable) -> Result<(), DbError> {
        self.begin().await
    }

    /// Sets these rows to `PUBLISHED` if they are pending or `PROCESSING`, and returns how many.
    async fn set_published(
        &mut self,
        outbox: &OutboxTable,
        rows: &[(i64, String)],
    ) -> Result<usize, DbError>;

    /// Gives these rows a status if they are pending or `PROCESSING`, and returns how many.
    async fn set_status(
        &mut self,
        outbox: &OutboxTable,
        status: &'static str,
        ids: &[i64],
    ) -> Result<usize, DbError> {
        let update = format!("UPDATE <table> SET <status> = '{status}' WHERE {}", self.open_rows());
        self.change(outbox.query(&update).column("id", ids.iter().copied())).await
    }

    /// Returns the failed rows, oldest first.
    async fn failed_rows(
        &mut self,
        outbox: &OutboxTable,
        limit: usize,
    ) -> Result<Vec<FailedRow>, DbError> {
        let select = outbox.query(
            "SELECT CAST(t.<id> AS bigint), CAST(t.<event_id> AS text), CAST(t.<aggregate_type> AS text),
                    CAST(t.<aggregate_id> AS text), f.reason, f.failed_at
             FROM <table> t LEFT JOIN <host>outbox_failure f ON f.outbox = $1 AND f.row_id = t.<id>
             WHERE t.<status> = 'FAILED' ORDER BY t.<id> LIMIT $2",
        );
        self.run(select.bind(outbox.name()).bind(limit as i64)).await?.map(|row| {
            Ok(FailedRow {
                id: row.get(0)?,
                event_id: row.get(1)?,
                aggregate_type: row.get(2)?,
                aggregate_id: row.get(3)?,
                reason: row.get(4)?,
                failed_at: row.get(5)?,
            })
        })
    }

    /// Makes these failed rows pending again, or all if `ids` is None. Returns the ids that it found.
    async fn retry_rows(
        &mut self,
        outbox: &OutboxTable,
        ids: Option<&[i64]>,
    ) -> Result<Vec<i64>, DbError> {
        change_failed_rows(self, outbox, "UPDATE <table> SET <status> = <pending>", ids).await
    }

    /// Deletes these failed rows, or all if `ids` is None. Returns the ids that it found.
    async fn discard_rows(
        &mut self,
        outbox: &OutboxTable,
        ids: Option<&[i64]>,
    ) -> Result<Vec<i64>, DbError> {
        change_failed_rows(self, outbox, "DELETE FROM <table>", ids).await
    }

    /// Deletes up to `limit` rows that were published before `before`, and returns how many. Where
    /// an earlier publisher has left `published_at` empty, `created_at` counts.
    async fn delete_published(
        &mut self,
        outbox: &OutboxTable,
        before: Timestamp,
        limit: usize,
    ) -> Result<usize, DbError>;

    /// Returns the outbox's backlog, its relays' counts, and whether one holds the lease.
    async fn outbox_status(&mut self, outbox: &OutboxTable) -> Result<OutboxStatus, DbError> {
        let select = outbox.query(&format!(
            "SELECT b.size, b.oldest, (SELECT count(*) FROM <table> WHERE <status> = 'FAILED'),
                    r.published, r.republished, r.producer_retries, r.failed, r.expires_at > {}
             FROM (SELECT count(*) AS size, CAST(min(<created_at>) AS text) AS oldest
                   FROM <table> WHERE <status> IN (<pending>, 'PROCESSING')) b
             LEFT JOIN <host>outbox_relay r ON r.outbox = $1",
            self.clock(Duration::ZERO)
        ));
        OutboxStatus::of(outbox, &self.read_report(select.bind(outbox.name())).await?[0])
    }

    /// Returns the rows that have one of these event ids.
    async fn outbox_entries(
        &mut self,
        outbox: &OutboxTable,
        ids: &[String],
    ) -> Result<Vec<OutboxEntry>, DbError>;

    /// Returns the statements that the user should run, if no index covers the status.
    async fn missing_indexes(&mut self, outbox: &OutboxTable) -> Result<Option<String>, DbError>;
}

/// Runs `action` on failed rows and forgets their reasons, in one transaction.
async fn change_failed_rows(
    session: &mut (impl Transactions + ?Sized),
    outbox: &OutboxTable,
    action: &str,
    ids: Option<&[i64]>,
) -> Result<Vec<i64>, DbError> {
    let chosen = if ids.is_some() { "AND <id> IN (SELECT id FROM v)" } else { "" };
    let mut change = outbox.query(&format!(
        "{action} WHERE <status> = 'FAILED' {chosen} RETURNING CAST(<id> AS bigint)"
    ));
    if let Some(ids) = ids {
        change = change.column("id", ids.iter().copied());
    }
    session.begin().await?;
    let found: Vec<i64> = session.run(change).await?.map(|row| row.get(0))?;
    let forget =
        "DELETE FROM <host>outbox_failure WHERE outbox = $1 AND row_id IN (SELECT id FROM v)";
    let forget = outbox.query(forget).bind(outbox.name()).column("id", found.iter().copied());
    session.run(forget).await?;
    session.commit().await?;
    Ok(found)
}
