//! A lane's part in running waiting events again. The lanes of a group share one [`Schedule`].

mod budget;
mod schedule;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{
    sync::OwnedMutexGuard,
    time::{Instant, sleep_until},
};

pub use schedule::Schedule;

use super::{
    Group,
    batch::{Batch, Entry},
    gate::{Gate, LOOK_EVERY},
};
use crate::{
    handler::Plugin,
    store::{Committed, FailedEvent, Item},
};

/// How soon a lane that has woken events tries again, while another lane is running a page.
const WHILE_BUSY: Duration = Duration::from_millis(20);

pub struct Retries {
    gate: Arc<Gate>,
    lane: usize,
    next_look: Instant,
    /// This lane has woken events, and has not told the schedule yet.
    has_woken: bool,
    /// The schedule had work left when this lane last saw it.
    has_work: bool,
    page: Option<Page>,
}

/// The events that this lane is running. No other lane runs any meanwhile.
struct Page {
    schedule: OwnedMutexGuard<Schedule>,
    started: Instant,
}

impl Retries {
    pub fn new(gate: Arc<Gate>, lane: usize) -> Self {
        Self {
            gate,
            lane,
            next_look: Instant::now(),
            has_woken: false,
            has_work: false,
            page: None,
        }
    }

    /// Returns when it is time for [`Self::take_due`], which may be never.
    pub async fn wait(&self) {
        if self.looks() { sleep_until(self.next_look).await } else { std::future::pending().await }
    }

    /// Takes note of a transaction that this lane has committed, of live events or stored ones.
    pub async fn observe(&mut self, plugin: &Plugin, items: &[Item], settled: &Committed) {
        let (items, outcomes) = (&items[..settled.outcomes.len()], &settled.outcomes);
        // A look also makes a pause take effect.
        if self.gate.observe(plugin, items, outcomes).await || settled.woke {
            (self.has_woken, self.next_look) = (true, Instant::now());
        }
        if let Some(page) = &mut self.page {
            page.schedule.observe(items, outcomes);
        }
    }

    /// The events to run now. The batch is empty if there are none, or if it is not time to look.
    pub async fn take_due(&mut self) -> Result<Batch> {
        if !self.looks() || Instant::now() < self.next_look {
            return Ok(Batch::default());
        }
        self.next_look = Instant::now() + LOOK_EVERY;
        let due = self.look().await?;
        if due.is_empty() {
            self.gate.recovered(self.lane);
        }
        let entry = |event: &FailedEvent| Entry { delivery: event.into(), lease: None };
        Ok(Batch::new(due.iter().map(entry).collect()))
    }

    async fn look(&mut self) -> Result<Vec<FailedEvent>> {
        let gate = self.gate.clone();
        let Group { name, store, .. } = &*gate.group;
        self.has_work = false;
        let Some(plugin) = gate.pass().await? else { return Ok(Vec::new()) };
        if gate.is_troubled(self.lane) {
            // The schedule may have nothing to ask, and only an answer shows that an outage is over.
            store.has_waiting(name).await?;
        }
        let Ok(mut schedule) = gate.schedule.clone().try_lock_owned() else {
            if self.has_woken {
                self.next_look = Instant::now() + WHILE_BUSY;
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
        let Some(Page { mut schedule, started, .. }) = self.page.take() else { return };
        schedule.end_page(started.elapsed());
        self.next_look = self.next_look.min(schedule.ready_at());
        self.has_work = schedule.is_busy();
    }

    /// It is enough that one lane of an idle group asks the database.
    fn looks(&self) -> bool {
        self.lane == 0 || self.has_woken || self.has_work || self.gate.is_troubled(self.lane)
    }
}
