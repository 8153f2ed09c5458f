//! A batch on its way through a lane: first handled, then committed in one or more transactions.

use std::sync::Arc;

use anyhow::Result;

use crate::{
    handler::Plugin,
    model::Failure,
    pipeline::{Delivery, HandleStage},
    source::Assignment,
    store::Item,
};

/// A delivery, and the assignment through which it is acknowledged.
pub struct BatchEntry {
    pub delivery: Delivery,
    /// None for a waiting event that is run again, which comes from the database.
    pub assignment: Option<Arc<Assignment>>,
}

/// Deliveries that still need an outcome, and the handler's writes for the first of them.
#[derive(Default)]
pub struct Batch {
    entries: Vec<BatchEntry>,
    items: Vec<Item>,
    /// How many of the first entries, and of the items, have been committed.
    done: usize,
    handled_bytes: usize,
    handled_by: Option<Arc<Plugin>>,
    /// Whether it holds a blocked event. All other batches drop the records of that assignment.
    holds_blocked_event: bool,
}

impl Batch {
    pub fn new(entries: Vec<BatchEntry>) -> Self {
        Self { entries, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Roughly the memory that its records and writes hold.
    pub fn size(&self) -> usize {
        let unhandled = self.entries[self.items.len()..].iter();
        self.handled_bytes + unhandled.map(|entry| entry.delivery.record.size()).sum::<usize>()
    }

    /// Appends a batch. Its writes are kept if they follow on from this one's, and the same plugin
    /// made them. Nothing of either batch may have been committed.
    pub fn append(&mut self, mut later: Self) {
        if self.entries.is_empty() {
            *self = later;
            return;
        }
        if self.items.len() == self.entries.len()
            && later.handled_by.is_some_and(|plugin| self.was_handled_by(&plugin))
        {
            self.items.append(&mut later.items);
            self.handled_bytes += later.handled_bytes;
        }
        self.entries.append(&mut later.entries);
    }

    fn was_handled_by(&self, plugin: &Arc<Plugin>) -> bool {
        self.handled_by.as_ref().is_some_and(|last| Arc::ptr_eq(last, plugin))
    }

    pub fn is_done(&self) -> bool {
        self.done == self.entries.len()
    }

    /// The handled entries that are still to be committed.
    pub fn items(&self) -> &[Item] {
        &self.items[self.done..]
    }

    /// Drops the records of ended and blocked assignments, and runs the plugin over the rest, as far
    /// as the limits allow. It does nothing if [`Self::items`] is already the result of that.
    pub async fn handle(
        &mut self,
        stage: &HandleStage,
        plugin: Arc<Plugin>,
        max_bytes: usize,
    ) -> Result<()> {
        if self.was_handled_by(&plugin) && !self.items().is_empty() && !self.has_dropped_records() {
            return Ok(());
        }
        self.entries.drain(..self.done);
        (self.items, self.done) = (Vec::new(), 0);
        // A reload may have dropped a topic, whose records then stay in the source.
        let unwanted = |it: &&Assignment| !plugin.subscription.reads(&it.partition.topic);
        self.assignments().filter(unwanted).for_each(Assignment::end);
        let holds_blocked_event = self.holds_blocked_event;
        self.entries.retain(|entry| {
            !entry.assignment.as_deref().is_some_and(|it| is_dropped(it, holds_blocked_event))
        });
        let deliveries = self.entries.iter().map(|entry| &entry.delivery);
        (self.items, self.handled_bytes) = stage.handle(&plugin, deliveries, max_bytes).await?;
        self.handled_by = Some(plugin);
        Ok(())
    }

    pub fn split_off_unhandled(&mut self) -> Vec<BatchEntry> {
        self.entries.split_off(self.items.len())
    }

    /// Whether it holds records that must be dropped. The source delivers those again.
    pub fn has_dropped_records(&self) -> bool {
        self.assignments().any(|assignment| is_dropped(assignment, self.holds_blocked_event))
    }

    /// Takes out the next item as a batch of its own, and blocks its assignment, if it has one.
    pub fn block_next(&mut self) -> Self {
        let entry = self.entries.remove(self.done);
        entry.assignment.iter().for_each(|assignment| assignment.block());
        Self {
            entries: vec![entry],
            items: vec![self.items.remove(self.done)],
            handled_by: self.handled_by.clone(),
            holds_blocked_event: true,
            ..Self::default()
        }
    }

    /// Drops the events at these positions. Call it before the batch is handled.
    pub fn drop_at(&mut self, positions: &[&str]) {
        let is_listed =
            |entry: &BatchEntry| positions.iter().any(|it| entry.delivery.record.position.is(it));
        self.entries.retain(|entry| !is_listed(entry));
    }

    /// Makes the next item fail without a write, whatever its handler wanted.
    pub fn fail_next(&mut self, failure: Failure) {
        if let Some(item) = self.items.get_mut(self.done) {
            item.writes = Err(failure);
        }
    }

    /// Acknowledges the next `count` items to their source. They must have been committed.
    pub fn acknowledge(&mut self, count: usize) {
        for BatchEntry { delivery, assignment } in &self.entries[self.done..][..count] {
            if let Some(assignment) = assignment {
                assignment.acknowledge(delivery.record.position.cursor);
            }
        }
        self.done += count;
    }

    pub fn next_assignment(&self) -> Option<Arc<Assignment>> {
        self.entries.get(self.done)?.assignment.clone()
    }

    pub fn assignments(&self) -> impl Iterator<Item = &Assignment> {
        self.entries[self.done..].iter().filter_map(|entry| entry.assignment.as_deref())
    }
}

/// Whether a batch must drop the records of this assignment.
fn is_dropped(assignment: &Assignment, holds_blocked_event: bool) -> bool {
    assignment.has_ended() || assignment.is_blocked() && !holds_blocked_event
}
