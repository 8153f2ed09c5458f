//! What only the database knows. It is read when a scrape asks, and never holds one up for long.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};

use crate::{
    logging::OngoingError,
    model::report::HostReport,
    settings::Settings,
    store::{DbError, GroupTotals, OutboxStatus, Store},
};

/// After this long, a scrape makes do with the last survey.
const PATIENCE: Duration = Duration::from_secs(1);
/// A survey is followed by a rest of this many times its length, however often scrapes come.
const REST_FACTOR: u32 = 10;
const LONGEST_REST: Duration = Duration::from_secs(30);

/// What could not be read is left out.
#[derive(Debug, Default)]
pub struct Survey {
    pub groups: Vec<GroupTotals>,
    pub outbox: Option<OutboxStatus>,
}

#[derive(Clone)]
pub struct Surveyor {
    requests: mpsc::Sender<()>,
    surveys: watch::Receiver<Arc<Survey>>,
}

impl Surveyor {
    pub fn start(
        store: Store,
        reports: watch::Receiver<HostReport>,
        settings: Arc<Settings>,
    ) -> Self {
        let (requests, mut requested) = mpsc::channel(1);
        let (found, surveys) = watch::channel(Arc::default());
        tokio::spawn(async move {
            let (of_groups, of_outbox) = (OngoingError::default(), OngoingError::default());
            while requested.recv().await.is_some() {
                let (started, report) = (Instant::now(), reports.borrow().clone());
                let names: Vec<&str> = report.groups.iter().map(|group| &*group.group).collect();
                let groups = or_complain(store.group_totals(&names).await, &of_groups);
                // Without a relay, a table of that name may be somebody else's business.
                let outbox = match report.relay {
                    Some(_) => or_complain(store.outbox_status(&settings.outbox).await, &of_outbox),
                    None => None,
                };
                found.send_replace(Arc::new(Survey { groups, outbox }));
                sleep((started.elapsed() * REST_FACTOR).min(LONGEST_REST)).await;
            }
        });
        Self { requests, surveys }
    }

    pub async fn survey(&self) -> Arc<Survey> {
        let mut surveys = self.surveys.clone();
        surveys.mark_unchanged();
        // If the channel is full, a survey is already due.
        self.requests.try_send(()).ok();
        timeout(PATIENCE, surveys.changed()).await.ok();
        surveys.borrow().clone()
    }
}

fn or_complain<T: Default>(result: Result<T, DbError>, complaint: &OngoingError) -> T {
    match &result {
        Ok(_) => drop(complaint.clear()),
        Err(fault) => complaint.report(format!("some metrics cannot be read: {fault}")),
    }
    result.unwrap_or_default()
}
