use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};

use crate::source::kafka::Partition;

/// One unbroken stretch of reading a partition. Every record carries its lease, and when that
/// ends, through a revoke or a rewind, each stage drops the records that it still holds.
pub struct Lease {
    pub partition: Partition,
    pub topic_id: Option<String>,
    /// Where the group began to read, in this or an earlier stretch.
    pub began: i64,
    /// Every record before this offset has an outcome in the database.
    settled: AtomicI64,
    ended: AtomicBool,
    /// The next record waits for the database, so nothing more is fetched.
    blocked: AtomicBool,
}

impl Lease {
    pub fn new(partition: Partition, topic_id: Option<String>, began: i64, offset: i64) -> Self {
        Self {
            partition,
            topic_id,
            began,
            settled: offset.into(),
            ended: false.into(),
            blocked: false.into(),
        }
    }

    pub fn settled(&self) -> i64 {
        self.settled.load(SeqCst)
    }

    pub fn settle(&self, offset: i64) {
        self.settled.fetch_max(offset + 1, SeqCst);
    }

    pub fn end(&self) {
        self.ended.store(true, SeqCst);
    }

    pub fn set_blocked(&self, blocked: bool) {
        self.blocked.store(blocked, SeqCst);
    }

    pub fn is_blocked(&self) -> bool {
        self.blocked.load(SeqCst)
    }

    pub fn has_ended(&self) -> bool {
        self.ended.load(SeqCst)
    }
}
