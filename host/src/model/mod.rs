//! The plain types that the other folders exchange. This folder imports from none of them.
//!
//! Read them in the order of an event's path: a [`Record`] (`record.rs`) is decoded into an
//! [`Event`] (`event.rs`), for which a handler records [`Write`]s (`write.rs`), and committing
//! those gives an [`Outcome`] (`outcome.rs`). `position.rs` says where a record is, and
//! `checkpoint.rs` how far a group has come.

mod checkpoint;
mod event;
mod headers;
pub mod iso8601;
mod message;
mod outcome;
mod position;
mod record;
pub mod report;
pub mod text;
pub mod timings;
pub mod topic;
mod value_type;
mod write;

pub use checkpoint::{Checkpoint, Checkpoints, GuardRow, LogIdentity, PruneBoundary};
pub use event::{Event, Subscription, Undecodable};
pub use headers::{Header, Headers};
pub(crate) use message::message;
pub use message::{Message, guess};
pub use outcome::{Duplicate, DuplicateCause, Failure, FailureCause, Outcome};
pub use position::{Cursor, Partition, Position, Range};
pub use record::{Digest, Record};
pub use text::excerpt;
pub use value_type::ValueType;
pub use write::{
    Action, Comparison, Condition, Contract, Fallback, Form, MAX_COLUMNS, Mirrored, Part, Purpose,
    Rule, Value, Write, Writes,
};

/// Microseconds since the Unix epoch.
pub type Micros = i64;

/// The times that semel reads and writes.
pub const YEARS_1_TO_9999: std::ops::Range<Micros> =
    -62_135_596_800_000_000..253_402_300_800_000_000;
