use std::sync::Arc;

use anyhow::Result;

use super::lease::Lease;
use crate::{
    pipeline::{Delivery, Handling},
    plugin::Plugin,
    store::Item,
};

pub struct Entry {
    pub delivery: Delivery,
    /// None for a stored event, which belongs to no partition.
    pub lease: Option<Arc<Lease>>,
}

/// Deliveries that still need an outcome, and the handler's writes for the first of them.
pub struct Batch {
    entries: Vec<Entry>,
    items: Vec<Item>,
    /// How many of both have their outcome.
    done: usize,
    handled_by: Option<Arc<Plugin>>,
}

impl Batch {
    pub fn new(entries: Vec<Entry>) -> Self {
        Self { entries, items: Vec::new(), done: 0, handled_by: None }
    }

    pub fn is_done(&self) -> bool {
        self.done == self.entries.len()
    }

    /// What can be committed now.
    pub fn items(&self) -> &[Item] {
        &self.items[self.done..]
    }

    /// Makes sure that [`Self::items`] is this plugin's work, and holds no record of an ended lease.
    pub async fn handle(&mut self, handling: &Handling, plugin: Arc<Plugin>) -> Result<()> {
        let same_plugin = self.handled_by.as_ref().is_some_and(|last| Arc::ptr_eq(last, &plugin));
        if same_plugin && !self.items().is_empty() && !self.has_ended_lease() {
            return Ok(());
        }
        self.entries.drain(..self.done);
        (self.items, self.done) = (Vec::new(), 0);
        // A reload may have dropped a topic, whose records then stay in Kafka.
        let unwanted = |lease: &&Lease| {
            !plugin.subscription.topics.iter().any(|topic| **topic == *lease.partition.topic)
        };
        self.leases().filter(unwanted).for_each(Lease::end);
        self.entries.retain(|entry| !entry.lease.as_deref().is_some_and(Lease::has_ended));
        self.items =
            handling.handle(&plugin, self.entries.iter().map(|entry| &entry.delivery)).await?;
        self.handled_by = Some(plugin);
        Ok(())
    }

    pub fn split_off_unhandled(&mut self) -> Vec<Entry> {
        self.entries.split_off(self.items.len())
    }

    pub fn has_ended_lease(&self) -> bool {
        self.leases().any(Lease::has_ended)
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

    pub fn leases(&self) -> impl Iterator<Item = &Lease> {
        self.entries[self.done..].iter().filter_map(|entry| entry.lease.as_deref())
    }
}
