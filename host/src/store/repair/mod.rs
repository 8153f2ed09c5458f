//! Repairs rows. The writes that today's handler makes for a row's events go in, and the row comes
//! out repaired, or with a reason why that cannot be proven safe.
//!
//! A repair does not run those writes, whose conditions would now fail, and whose intermediate
//! states triggers and constraints would see. It works out the value that each column should have,
//! and makes one update:
//!
//! 1. `expected.rs` finds the write with the highest version that sets the column. Read it first.
//! 2. `unversioned.rs` estimates the other columns, so that they are reported only if they differ.
//! 3. `transaction.rs` compares those values with the rows, and updates them.

mod expected;
mod order;
#[cfg(test)]
mod tests;
mod transaction;
mod unversioned;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use transaction::{RepairTransaction, Repairer};

use super::{RowChange, StoredClaim, writes::row_write::RowWrite};
use crate::model::{Message, Position};

/// A write that today's handler makes for one record of the source.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct RecordWrite {
    pub event_id: String,
    pub payload_hash: i64,
    pub position: String,
    pub has_key: bool,
    /// Whether the record lies in the range that is to be repaired.
    pub is_in_range: bool,
    /// Whether the group may have processed the record although it has no claim.
    pub may_be_pruned: bool,
    pub write: RowWrite,
}

/// All of the source's writes to one row.
pub type RowHistory = Vec<RecordWrite>;

/// Which events to repair, and what is known of those that the histories lack.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// Only the events that this plugin version applied.
    pub plugin_version: Option<String>,
    /// The time until which rows may have had writes that their histories lack.
    pub incomplete_until: Option<Timestamp>,
    /// When a key was last erased. An earlier event may be that person's, unless its claim shows a key.
    pub erased_at: Option<Timestamp>,
    /// Whether semel removes rows of any table, which may cascade to others.
    pub has_removals: bool,
}

/// Why a value that looks wrong is left as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProblemCause {
    NoVersion,
    /// The versions do not say which write came last.
    Unordered,
    /// The row's version is not the one that its events give it.
    OtherVersion,
    /// A write that the history lacks may have come later.
    Incomplete,
    Pruned,
    MaybeErased,
    /// A selected event may have overwritten the value of one that is not selected.
    Unselected,
    /// The row may have been removed since, and created again.
    Recreated,
    Mark,
    Absent,
    Refused(Message),
}

/// What a repair has made of one row.
#[derive(Debug, Default)]
pub struct RowResult {
    pub table: String,
    pub key: String,
    pub change: Option<RowChange>,
    /// The columns that look wrong and stay so. One problem without a column concerns the whole row.
    pub problems: Vec<(Option<String>, ProblemCause)>,
    /// Whether the row's events have deleted it, or may have been followed by that.
    pub is_removed: bool,
}

/// A write of an event that has applied, or may have.
struct Applied<'a> {
    record: &'a RecordWrite,
    write: &'a RowWrite,
    /// The event's claim. None if it has been pruned.
    claim: Option<&'a StoredClaim>,
    is_selected: bool,
}

impl<'a> Applied<'a> {
    /// Where its record is, if it applied in that partition's order.
    fn live_position(&self) -> Option<&Position> {
        self.claim.filter(|claim| claim.is_live)?.position.as_ref()
    }

    fn text(&self, column: usize) -> Option<&'a str> {
        self.write.column(column)?.text.as_deref()
    }
}

impl ProblemCause {
    pub fn explain(&self) -> String {
        match self {
            Self::NoVersion => "a write that has no version gives this value",
            Self::Unordered => "the versions do not say which write came last",
            Self::OtherVersion => "the row does not have the version that its events give it",
            Self::Incomplete => "a later write may be missing from the history in the source",
            Self::Pruned => "the guard no longer says whether or how the event applied",
            Self::MaybeErased => "the event may be that of a person who has been erased",
            Self::Unselected => {
                "the value comes from an earlier event, which is not selected. Select that too"
            }
            Self::Recreated => "the row may have been removed and created again",
            Self::Mark => "a repair never marks a row as deleted, or brings one back",
            Self::Absent => "the row does not exist, and may have been removed",
            Self::Refused(why) => return format!("the database refuses it: {}", why.full()),
        }
        .into()
    }
}
