//! Decides when a lane runs waiting events again, and which.

use std::sync::Arc;

use anyhow::Result;
use tokio::time::{Instant, sleep_until};

use super::{
    Group,
    batch::{Batch, Entry},
    gate::{Gate, LOOK_EVERY},
};

pub struct Retries {
    gate: Arc<Gate>,
    lane: usize,
    next_look: Instant,
    /// This lane has made stored events due, or has some left to run.
    has_some: bool,
}

impl Retries {
    pub fn new(gate: Arc<Gate>, lane: usize) -> Self {
        Self { gate, lane, next_look: Instant::now(), has_some: false }
    }

    /// Returns when it is time for [`Self::take_due`], which may be never.
    pub async fn wait(&self) {
        if self.looks() { sleep_until(self.next_look).await } else { std::future::pending().await }
    }

    /// Makes the next look come at once.
    pub fn hurry(&mut self) {
        (self.has_some, self.next_look) = (true, Instant::now());
    }

    /// The events to run now. The batch is empty if there are none, or if it is not time to look.
    pub async fn take_due(&mut self) -> Result<Batch> {
        if !self.looks() || Instant::now() < self.next_look {
            return Ok(Batch::default());
        }
        self.next_look = Instant::now() + LOOK_EVERY;
        let Group { name, store, .. } = &*self.gate.group;
        let mut due = Vec::new();
        if let Some(plugin) = self.gate.pass().await? {
            due = store
                .due_events(name, plugin.settings.hold_key, plugin.settings.batch_size)
                .await?;
        }
        if due.is_empty() {
            self.has_some = false;
            self.gate.recovered(self.lane);
        } else {
            // There may be more than one page.
            self.hurry();
        }
        Ok(Batch::new(
            due.iter().map(|event| Entry { delivery: event.into(), lease: None }).collect(),
        ))
    }

    /// It is enough that one lane of an idle group asks the database.
    fn looks(&self) -> bool {
        self.lane == 0 || self.has_some || self.gate.is_troubled(self.lane)
    }
}
