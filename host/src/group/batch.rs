use std::sync::Arc;

use anyhow::Result;

use super::lease::Lease;
use crate::{
    handler::Plugin,
    model::Failure,
    pipeline::{Delivery, HandleStage},
    store::Item,
};

pub struct Entry {
    pub delivery: Delivery,
    /// None for a stored event, which belongs to no partition.
    pub lease: Option<Arc<Lease>>,
}

/// Deliveries that still need an outcome, and the handler's writes for the first of them.
#[derive(Default)]
pub struct Batch {
    entries: Vec<Entry>,
    items: Vec<Item>,
    /// How many of both have their outcome.
    done: usize,
    handled_bytes: usize,
    handled_by: Option<Arc<Plugin>>,
    /// It holds the event at which a lease is blocked. Every other batch drops that lease's records.
    is_blocker: bool,
}

impl Batch {
    pub fn new(entries: Vec<Entry>) -> Self {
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

    /// Keeps the later one's writes if they continue those that are there. Neither has been begun.
    pub fn append(&mut self, mut later: Self) {
        if self.entries.is_empty() {
            *self = later;
            return;
        }
        if self.items.len() == self.entries.len()
            && later.handled_by.is_some_and(|plugin| self.is_work_of(&plugin))
        {
            self.items.append(&mut later.items);
            self.handled_bytes += later.handled_bytes;
        }
        self.entries.append(&mut later.entries);
    }

    fn is_work_of(&self, plugin: &Arc<Plugin>) -> bool {
        self.handled_by.as_ref().is_some_and(|last| Arc::ptr_eq(last, plugin))
    }

    pub fn is_done(&self) -> bool {
        self.done == self.entries.len()
    }

    /// What can be committed now.
    pub fn items(&self) -> &[Item] {
        &self.items[self.done..]
    }

    /// Makes sure that [`Self::items`] is this plugin's work, and holds no record that is to be
    /// dropped.
    pub async fn handle(
        &mut self,
        handling: &HandleStage,
        plugin: Arc<Plugin>,
        max_bytes: usize,
    ) -> Result<()> {
        if self.is_work_of(&plugin) && !self.items().is_empty() && !self.has_dropped_records() {
            return Ok(());
        }
        self.entries.drain(..self.done);
        (self.items, self.done) = (Vec::new(), 0);
        // A reload may have dropped a topic, whose records then stay in Kafka.
        let unwanted = |lease: &&Lease| {
            !plugin.subscription.topics.iter().any(|topic| **topic == *lease.partition.topic)
        };
        self.leases().filter(unwanted).for_each(Lease::end);
        let is_blocker = self.is_blocker;
        self.entries
            .retain(|entry| !entry.lease.as_deref().is_some_and(|it| drops(it, is_blocker)));
        let deliveries = self.entries.iter().map(|entry| &entry.delivery);
        (self.items, self.handled_bytes) = handling.handle(&plugin, deliveries, max_bytes).await?;
        self.handled_by = Some(plugin);
        Ok(())
    }

    pub fn split_off_unhandled(&mut self) -> Vec<Entry> {
        self.entries.split_off(self.items.len())
    }

    /// Whether it still holds records that are to be dropped, and fetched again if need be.
    pub fn has_dropped_records(&self) -> bool {
        self.leases().any(|lease| drops(lease, self.is_blocker))
    }

    /// Takes out the next item as a batch of its own, and blocks its lease, if it has one.
    pub fn block_next(&mut self) -> Self {
        let entry = self.entries.remove(self.done);
        entry.lease.iter().for_each(|lease| lease.set_blocked(true));
        Self {
            entries: vec![entry],
            items: vec![self.items.remove(self.done)],
            handled_by: self.handled_by.clone(),
            is_blocker: true,
            ..Self::default()
        }
    }

    /// Drops the stored events at these positions. The batch has not been handled.
    pub fn drop_stored(&mut self, positions: &[&str]) {
        let is_listed =
            |entry: &Entry| positions.iter().any(|it| entry.delivery.record.position.is(it));
        self.entries.retain(|entry| !is_listed(entry));
    }

    /// Makes the next item fail without a write, whatever its handler wanted.
    pub fn fail_next(&mut self, failure: Failure) {
        if let Some(item) = self.items.get_mut(self.done) {
            item.writes = Err(failure);
        }
    }

    /// The next `count` items are committed, so their offsets may be stored.
    pub fn settle(&mut self, count: usize) {
        for Entry { delivery, lease } in &self.entries[self.done..][..count] {
            if let Some(lease) = lease {
                lease.settle(delivery.record.position.offset);
            }
        }
        self.done += count;
    }

    pub fn next_lease(&self) -> Option<Arc<Lease>> {
        self.entries.get(self.done)?.lease.clone()
    }

    pub fn leases(&self) -> impl Iterator<Item = &Lease> {
        self.entries[self.done..].iter().filter_map(|entry| entry.lease.as_deref())
    }
}

fn drops(lease: &Lease, is_blocker: bool) -> bool {
    lease.has_ended() || lease.is_blocked() && !is_blocker
}
