//! Plain types that the other modules exchange. They depend on nothing else here.

mod event;
mod excerpt;
mod headers;
pub mod iso8601;
mod message;
mod outcome;
mod record;
pub mod report;
pub mod text;
pub mod timings;
mod write;

pub use event::{Event, Subscription, Undecodable};
pub use excerpt::excerpt;
pub use headers::{Header, Headers};
pub(crate) use message::message;
pub use message::{Message, guess};
pub use outcome::{Cause, Failure, Outcome, Repeat, RepeatCause};
pub use record::{Digest, Position, Range, Record};
pub use write::{Action, Condition, Fallback, Form, Part, Purpose, Test, Value, Write, Writes};

/// Microseconds since the Unix epoch.
pub type Micros = i64;

/// The times that semel reads and writes.
pub const YEARS_1_TO_9999: std::ops::Range<Micros> =
    -62_135_596_800_000_000..253_402_300_800_000_000;
