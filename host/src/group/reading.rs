use std::sync::Arc;

use anyhow::Result;

use super::{
    lease::Lease,
    rota::{Progress, Share},
};
use crate::kafka::Consumer;

/// What the polling thread knows of a partition for which it holds a lease.
pub struct Reading {
    pub lease: Arc<Lease>,
    /// All its records go through this one, which keeps them in order.
    pub lane: usize,
    /// The offset after the last record that went into the inbox.
    pub next: i64,
    /// The offset that Kafka has been given.
    pub stored: i64,
    pub flowing: bool,
    /// The offset of a record that could not follow the last.
    pub jumped_to: Option<i64>,
    /// The offset after the partition's last, when a broker was last asked.
    pub told_end: Option<i64>,
    /// Each offset before this one has an outcome, or no record.
    pub done: i64,
    pub share: Share,
}

impl Reading {
    pub fn new(lease: Lease, lane: usize) -> Self {
        let offset = lease.settled();
        Self {
            lease: Arc::new(lease),
            lane,
            next: offset,
            stored: offset,
            flowing: false,
            jumped_to: None,
            told_end: None,
            done: offset,
            share: Share::default(),
        }
    }

    pub fn end(&self, consumer: &Consumer) -> Option<i64> {
        self.told_end.max(consumer.known_high_watermark(&self.lease.partition))
    }

    pub fn progress(&self, consumer: &Consumer) -> Progress {
        Progress { read: self.next.max(self.done), end: self.end(consumer).unwrap_or(0) }
    }

    pub fn store_offset(&mut self, consumer: &Consumer) {
        let Lease { partition, began, .. } = &*self.lease;
        // The classic bug, for showing that the chaos test would catch it.
        fail::fail_point!("offsets_early", |_| consumer
            .store_offset(partition, self.next, None)
            .unwrap_or_default());
        let settled = self.lease.settled();
        // It fails only for a partition that is no longer ours.
        if settled > self.stored && consumer.store_offset(partition, settled, Some(*began)).is_ok()
        {
            self.stored = settled;
        }
    }

    pub fn set_flow(&mut self, consumer: &Consumer, flowing: bool) -> Result<()> {
        match (self.flowing, flowing) {
            (false, true) => consumer.flow(&self.lease.partition, self.next)?,
            (true, false) => consumer.silence(&self.lease.partition)?,
            _ => {}
        }
        self.flowing = flowing;
        Ok(())
    }
}
