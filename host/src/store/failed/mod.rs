//! Waiting and dead events, kept with their raw records.

mod due;
mod holds;
mod lifecycle;
mod queries;
mod queues;
pub(super) mod records;

use jiff::Timestamp;

pub use due::Due;
pub(super) use holds::Holds;
pub(super) use lifecycle::{Failed, delete, lock, store};
pub use queries::{FailedEvent, Filter};
pub use queues::Queue;
pub(super) use queues::{any_waiting, awaited_row, wake};

/// Which row an event was read from, and what that row says of its earlier runs.
#[derive(Clone, Copy, Debug)]
pub struct Stored {
    pub id: i64,
    pub attempts: i64,
    pub failed_at: Timestamp,
    pub expires_at: Option<Timestamp>,
}

impl Stored {
    /// Whether the event is dead or held. With `hold_key`, later events of its key wait behind it.
    pub fn holds_key(&self) -> bool {
        self.expires_at.is_none()
    }
}
