//! Runs a group's waiting events again.
//!
//! Each committer has a [`LaneRetries`], so start there. It hears of the lane's commits, which may wake
//! waiting events, and hands the committer batches of the events that are due. The lanes share one
//! [`RetrySchedule`], which picks those events within a time budget.

mod budget;
mod schedule;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{
    sync::OwnedMutexGuard,
    time::{Instant, sleep_until},
};

pub use schedule::RetrySchedule;

use super::{
    Group,
    batch::{Batch, BatchEntry},
    shared::{CHECK_INTERVAL, SharedState},
};
use crate::{
    handler::Plugin,
    store::{Committed, FailedEvent, Item},
};

/// How soon a lane that has woken events tries again, while another lane is running a page.
const RECHECK_WHILE_BUSY: Duration = Duration::from_millis(20);

/// One lane's part in the retries.
pub struct LaneRetries {
    shared: Arc<SharedState>,
    lane: usize,
    next_check: Instant,
    /// Whether this lane has woken events, and has not told the schedule yet.
    has_woken: bool,
    /// Whether the schedule had work left when this lane last saw it.
    has_work: bool,
    page: Option<Page>,
}

/// The events that this lane is running. No other lane runs any meanwhile.
struct Page {
    schedule: OwnedMutexGuard<RetrySchedule>,
    started: Instant,
}

impl LaneRetries {
    pub fn new(shared: Arc<SharedState>, lane: usize) -> Self {
        Self {
            shared,
            lane,
            next_check: Instant::now(),
            has_woken: false,
            has_work: false,
            page: None,
        }
    }

    /// Returns when it is time for [`Self::take_due`], which may be never.
    pub async fn wait(&self) {
        if self.checks_for_due() {
            sleep_until(self.next_check).await
        } else {
            std::future::pending().await
        }
    }

    /// Takes note of a transaction that this lane has committed, of live events or stored ones.
    /// This also counts its failures, which may pause the group.
    pub async fn observe(&mut self, plugin: &Plugin, items: &[Item], committed: &Committed) {
        let (items, outcomes) = (&items[..committed.outcomes.len()], &committed.outcomes);
        // A pause is stored by the next check, so that is due at once too.
        if self.shared.observe(plugin, items, outcomes).await || committed.woke {
            (self.has_woken, self.next_check) = (true, Instant::now());
        }
        if let Some(page) = &mut self.page {
            page.schedule.observe(items, outcomes);
        }
    }

    /// The events to run now. The batch is empty if there are none, or if it is not time to check.
    pub async fn take_due(&mut self) -> Result<Batch> {
        if !self.checks_for_due() || Instant::now() < self.next_check {
            return Ok(Batch::default());
        }
        self.next_check = Instant::now() + CHECK_INTERVAL;
        let due = self.fetch_due().await?;
        if due.is_empty() {
            self.shared.note_recovery(self.lane);
        }
        let entry = |event: &FailedEvent| BatchEntry { delivery: event.into(), assignment: None };
        Ok(Batch::new(due.iter().map(entry).collect()))
    }

    async fn fetch_due(&mut self) -> Result<Vec<FailedEvent>> {
        let shared = self.shared.clone();
        let Group { name, store, .. } = &*shared.group;
        self.has_work = false;
        let Some(plugin) = shared.runnable_plugin().await? else { return Ok(Vec::new()) };
        if shared.is_failing(self.lane) {
            // The schedule may have nothing to ask, and only an answer shows that an outage is over.
            store.has_waiting(name).await?;
        }
        let Ok(mut schedule) = shared.schedule.clone().try_lock_owned() else {
            if self.has_woken {
                self.next_check = Instant::now() + RECHECK_WHILE_BUSY;
            }
            return Ok(Vec::new());
        };
        if std::mem::take(&mut self.has_woken) {
            schedule.note_woken();
        }
        let started = Instant::now();
        let due = schedule.next_page(store, name, plugin.settings.hold_key).await?;
        self.page = Some(Page { schedule, started });
        if due.is_empty() {
            self.end_page();
        }
        Ok(due)
    }

    /// Lets other lanes run events again. Call it once the batch of [`Self::take_due`] is dealt with.
    pub fn end_page(&mut self) {
        let Some(Page { mut schedule, started }) = self.page.take() else { return };
        schedule.end_page(started.elapsed());
        self.next_check = self.next_check.min(schedule.ready_at());
        self.has_work = schedule.is_busy();
    }

    /// Whether this lane checks for due events. In an idle group, only the first lane does.
    fn checks_for_due(&self) -> bool {
        self.lane == 0 || self.has_woken || self.has_work || self.shared.is_failing(self.lane)
    }
}
