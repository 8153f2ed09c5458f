//! What the database remembers of the records that a group has read.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Cursor, Digest, Micros, Partition, Position};

/// The checkpoints of one group.
pub type Checkpoints = BTreeMap<Partition, Checkpoint>;

/// How far a group has committed in a partition. It moves in the same transaction as the events.
/// So it is right even after a restore of the database, when the source's own count is too high.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checkpoint {
    /// Every record before this cursor has an outcome, or was passed over on purpose.
    pub next: Cursor,
    pub log: LogIdentity,
    /// Records before this cursor may have lost their guard rows. None if no row has been pruned.
    pub pruned_to: Option<Cursor>,
    /// No record with a later timestamp has lost its guard row. None if no such time is known.
    pub pruned_time: Option<Micros>,
    /// Before this cursor, a record that is not later than `pruned_time` may have lost its guard
    /// row. It is set when the partition's log has changed, which makes `pruned_to` meaningless.
    pub unproven_to: Option<Cursor>,
    /// Why the partition waits for an operator, if it does.
    pub stop_reason: Option<String>,
    /// Set until a group with `start = "latest"` first reads the partition. It is zero if `next` was
    /// the partition's end when the group began. If that end was not known, it is when it began.
    pub start_time: Option<Micros>,
    /// Set from `semel reset` until the source has started the partition at its first record.
    pub is_reset: bool,
}

/// The source's own part of a checkpoint, by which it notices that a partition was restored or
/// recreated. The store keeps and compares it, and does not interpret it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LogIdentity {
    /// The source's id for the partition's log, if it gives one.
    pub id: Option<String>,
    /// The last record that has an outcome.
    pub last: Option<Digest>,
}

/// A row of the guard, as pruning and the checks for a restored source read it.
#[derive(Clone)]
pub struct GuardRow {
    pub id: String,
    pub group: String,
    pub processed_at: Timestamp,
    /// The position of the event's record. None if the row was imported, or came from a file.
    pub position: Option<Position>,
    /// Whether the running group read the record. Such rows are made in the partition's order.
    pub is_live: bool,
}

/// The cursor before which a partition's records lose their guard rows.
pub struct PruneBoundary {
    pub cursor: Cursor,
    /// The [`LogIdentity::id`] of the log that the cursor belongs to.
    pub log_id: Option<String>,
}

impl Checkpoint {
    /// The cursors of the unread records that must prove, by their timestamps, that they are new.
    pub fn unproven(&self) -> std::ops::Range<Cursor> {
        self.next..self.unproven_to.unwrap_or(Cursor::MIN)
    }
}
