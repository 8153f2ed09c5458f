//! Reads the database's totals when a scrape asks, without holding the scrape up for long.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};

use crate::{
    http::HostState,
    logging::OngoingError,
    operate::totals,
    store::{DbError, GroupTotals, MarkedTable, OutboxStatus},
};

/// How long a scrape waits for fresh totals before it takes the last ones.
const TIMEOUT: Duration = Duration::from_secs(1);
/// The pause after a read, as a multiple of the read's duration, however often scrapes come.
const PAUSE_FACTOR: u32 = 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// The database-wide figures. Those that could not be read are left out.
#[derive(Debug, Default)]
pub struct Totals {
    pub groups: Vec<GroupTotals>,
    pub marked_rows: Vec<MarkedTable>,
    pub outbox: Option<OutboxStatus>,
}

/// A handle on the task that reads the totals, and on its last result.
#[derive(Clone)]
pub struct TotalsCache {
    requests: mpsc::Sender<()>,
    latest: watch::Receiver<Arc<Totals>>,
}

impl TotalsCache {
    pub fn start(host: Arc<HostState>) -> Self {
        let (requests, mut requested) = mpsc::channel(1);
        let (found, latest) = watch::channel(Arc::default());
        tokio::spawn(async move {
            let [of_groups, of_marks, of_outbox] = [(); 3].map(|()| OngoingError::default());
            while requested.recv().await.is_some() {
                let (started, own) = (Instant::now(), host.report.borrow().clone());
                let groups = or_log(totals::groups(&host.store, &own).await, &of_groups);
                let marked_rows = or_log(totals::marked_rows(&host.store, &own).await, &of_marks);
                let outbox = totals::outbox(&host.store, &own, &host.settings().outbox).await;
                let outbox = or_log(outbox, &of_outbox);
                found.send_replace(Arc::new(Totals { groups, marked_rows, outbox }));
                sleep((started.elapsed() * PAUSE_FACTOR).min(LONGEST_PAUSE)).await;
            }
        });
        Self { requests, latest }
    }

    /// Asks for a new read, and returns its result or, after [`TIMEOUT`], the one before.
    pub async fn get(&self) -> Arc<Totals> {
        let mut latest = self.latest.clone();
        latest.mark_unchanged();
        // If the channel is full, a read is already due.
        self.requests.try_send(()).ok();
        timeout(TIMEOUT, latest.changed()).await.ok();
        latest.borrow().clone()
    }
}

fn or_log<T: Default>(result: Result<T, DbError>, ongoing: &OngoingError) -> T {
    match &result {
        Ok(_) => drop(ongoing.clear()),
        Err(error) => ongoing.report(format!("some metrics cannot be read: {error}")),
    }
    result.unwrap_or_default()
}
