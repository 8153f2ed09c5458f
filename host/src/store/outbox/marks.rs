//! Recording what was sent. A row is updated once, when Kafka has it. Until then its id is in the
//! lease's row, and it becomes `PROCESSING` only if its fate is never learnt.

use jiff::Timestamp;

use super::{Outbox, Term, json_list};
use crate::store::db::{DbError, Dialect, Session};

/// Tells the row `t` from every other. Its id alone would not do: after a failover or a restore that
/// lost the row, the database may give the same id to another.
pub(super) const IDENTITY: &str =
    "CAST(t.<id> AS text) || ' ' || coalesce(CAST(t.<event_id> AS text), '')";

/// What [`IDENTITY`] gives for a row with this id and event id.
pub(super) fn identity((id, event_id): &(i64, String)) -> String {
    format!("{id} {event_id}")
}

/// What became of a batch. A row that is not named here never reached the producer.
#[derive(Default)]
pub struct Settlement {
    /// Each with its event id.
    pub published: Vec<(i64, String)>,
    /// How many of those had been in doubt.
    pub republished: u64,
    /// Sent, and never acknowledged.
    pub in_doubt: Vec<i64>,
    /// Each with its reason.
    pub failed: Vec<(i64, String)>,
    /// Not every row was published, so the next batch can be chosen only once this one is marked.
    pub is_partial: bool,
}

/// The status as the planner cannot see it. With stale statistics it would otherwise go through
/// the whole backlog for each id.
const IS_OPEN: &str = "CAST(<status> AS text) || '' IN (<pending>, 'PROCESSING')";

impl Outbox {
    /// Notes every row that is about to be sent, or is sent and not yet marked. Says whether the
    /// lease is still this term's.
    pub async fn take_off(&self, term: &Term, ids: &[i64]) -> Result<bool, DbError> {
        let update = self
            .sql("UPDATE <host>outbox_relay SET in_flight = $3 WHERE outbox = $1 AND holder = $2");
        let update = update.bind(self.key()).bind(term.name()).bind(json_list(ids));
        Ok(self.session().await?.change(update).await? > 0)
    }

    /// The rows that were in flight when a relay was last cut short.
    pub async fn stranded(&self) -> Result<Settlement, DbError> {
        let select = self.sql("SELECT in_flight FROM <host>outbox_relay WHERE outbox = $1");
        let row = self.session().await?.one(select.bind(self.key())).await?;
        let in_doubt = serde_json::from_str(row.get(0)?)
            .map_err(|error| DbError::outage(format!("`in_flight` is no list of ids: {error}")))?;
        Ok(Settlement { in_doubt, is_partial: true, ..Settlement::default() })
    }

    /// Says whether the lease is still this term's. If not, nothing has changed.
    pub async fn settle(&self, term: &Term, settlement: &Settlement) -> Result<bool, DbError> {
        let Settlement { republished, in_doubt, failed, is_partial, .. } = settlement;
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
        let published = self.publish(&mut session, &settlement.published).await?;
        self.mark(&mut session, "PROCESSING", in_doubt).await?;
        let ids: Vec<i64> = failed.iter().map(|(id, _)| *id).collect();
        let newly_failed = self.mark(&mut session, "FAILED", &ids).await?;
        let explain = self.sql(
            "INSERT INTO <host>outbox_failure (outbox, row_id, reason, failed_at)
             SELECT $1, id, reason, $2 FROM v WHERE true ON CONFLICT (outbox, row_id)
             DO UPDATE SET reason = excluded.reason, failed_at = excluded.failed_at",
        );
        let explain = explain.bind(self.key()).bind(Timestamp::now()).column("id", ids);
        session.run(explain.column("reason", failed.iter().map(|(_, why)| &**why))).await?;

        // The lease is checked last, as the next batch needs its row meanwhile. The counts are of
        // rows that changed, as this may be a second try after a commit that got no answer.
        let count = self.sql(&format!(
            "UPDATE <host>outbox_relay SET published = published + $3, republished = republished + $4,
             failed = failed + $5{} WHERE outbox = $1 AND holder = $2",
            if *is_partial { ", in_flight = '[]'" } else { "" }
        ));
        let count = count.bind(self.key()).bind(term.name()).bind(published as i64);
        let count = count.bind((*republished as i64).min(published as i64));
        if session.change(count.bind(newly_failed as i64)).await? == 0 {
            session.rollback().await;
            return Ok(false);
        }
        session.commit().await?;
        Ok(true)
    }

    async fn publish(
        &self,
        session: &mut Session<'_>,
        rows: &[(i64, String)],
    ) -> Result<usize, DbError> {
        let column = &self.settings.columns.published_at;
        // `IS TRUE` keeps the planner from making a join of it, so it builds a hash table.
        let open = format!(
            "<id> {} AND {IS_OPEN} AND ({IDENTITY} IN (SELECT sent FROM v)) IS TRUE",
            self.dialect().among_ids()
        );
        let over_rows = |sql: String| {
            let query = self.sql(&sql).column("id", rows.iter().map(|(id, _)| *id));
            query.column("sent", rows.iter().map(identity))
        };
        let update = over_rows(format!(
            "UPDATE <table> AS t SET <status> = 'PUBLISHED', <published_at> = (SELECT {}) WHERE {open}",
            self.cast(column, "$1")
        ));
        let published =
            session.change(update.bind(self.spell_time(column, Timestamp::now()))).await?;
        if published < rows.len() {
            // These would be sent again without end.
            let left = over_rows(format!("SELECT 1 FROM <table> t WHERE {open} LIMIT 1"));
            if !session.run(left).await?.is_empty() {
                return Err(DbError::outage(
                    "the update leaves them as they are. Look for a trigger or a policy on the outbox",
                ));
            }
        }
        Ok(published)
    }

    async fn mark(
        &self,
        session: &mut Session<'_>,
        status: &str,
        ids: &[i64],
    ) -> Result<usize, DbError> {
        let update = self.sql(&format!(
            "UPDATE <table> SET <status> = '{status}' WHERE <id> {} AND {IS_OPEN}",
            self.dialect().among_ids()
        ));
        session.change(update.column("id", ids.iter().copied())).await
    }
}
