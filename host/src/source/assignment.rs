//! What a live source and a group share about one partition.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};

use crate::model::{Cursor, Partition};

/// One unbroken period in which this host reads a partition.
///
/// Every live record carries its assignment, and is acknowledged through it. The source ends an
/// assignment when the partition goes to another host, and the group ends one to have the partition
/// read again from its checkpoint. Each stage then drops the records that it still holds of it.
pub struct Assignment {
    pub partition: Partition,
    /// The lane that all its records go through, which keeps them in order.
    pub lane: usize,
    acknowledged: AtomicI64,
    ended: AtomicBool,
    blocked: AtomicBool,
}

impl Assignment {
    pub(super) fn new(partition: Partition, lane: usize, start: Cursor) -> Self {
        let acknowledged = start.to_raw().into();
        Self { partition, lane, acknowledged, ended: false.into(), blocked: false.into() }
    }

    /// Tells the source that the outcomes of all records up to and including this one are committed.
    pub fn acknowledge(&self, record: Cursor) {
        self.acknowledged.fetch_max(record.successor().to_raw(), SeqCst);
    }

    /// The cursor before which every record has a committed outcome.
    pub(super) fn acknowledged(&self) -> Cursor {
        Cursor::from_raw(self.acknowledged.load(SeqCst))
    }

    pub fn end(&self) {
        self.ended.store(true, SeqCst);
    }

    pub fn has_ended(&self) -> bool {
        self.ended.load(SeqCst)
    }

    /// Tells the source to fetch no more under this assignment, as its next event cannot be written.
    pub fn block(&self) {
        self.blocked.store(true, SeqCst);
    }

    pub fn is_blocked(&self) -> bool {
        self.blocked.load(SeqCst)
    }
}
