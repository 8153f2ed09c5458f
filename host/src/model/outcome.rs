//! What became of a delivery, and why.

use super::Message;

/// What became of one delivery. `docs/guarantees.md` says what is stored for each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Applied,
    Duplicate(Duplicate),
    Skipped,
    Waiting(Failure),
    Dead(Failure),
}

/// How a duplicate relates to the delivery that claimed its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Duplicate {
    pub cause: DuplicateCause,
    /// Whether the id was claimed with a different payload.
    pub conflicts: bool,
}

/// Why an event arrived again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DuplicateCause {
    /// The source delivered the same position again.
    Redelivery,
    /// The producer sent the event again, so the same id is at another position.
    Resend,
    /// It is no resend, and this delivery or the one that claimed the id came from a replay.
    Replay,
    /// The claim was imported, so it names no position to compare with.
    Import,
}

/// Why an event is waiting or dead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub cause: FailureCause,
    pub reason: String,
    /// The reason without values from the record, as the page shows it. See [`Message`].
    pub public_reason: String,
}

/// The step or the rule that made an event wait or become a dead letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureCause {
    /// The record has no usable id, or something else in it cannot be decoded.
    Decode,
    /// The handler returned an error, trapped or went past a limit.
    Handler,
    /// A write broke a rule or a constraint, or its fallback was `reject-event`.
    Write,
    /// The id was used before, with another payload.
    Conflict,
    /// The write with this index among the event's did not apply, and asked for `retry-event`.
    Early { write: usize },
    /// The event waits behind a dead letter with the same record key.
    Held,
}

impl Outcome {
    pub const NAMES: [&str; 5] = ["applied", "duplicate", "skipped", "waiting", "dead"];

    /// The outcome's index in [`Self::NAMES`].
    pub fn index(&self) -> usize {
        match self {
            Self::Applied => 0,
            Self::Duplicate(_) => 1,
            Self::Skipped => 2,
            Self::Waiting(_) => 3,
            Self::Dead(_) => 4,
        }
    }

    pub fn name(&self) -> &'static str {
        Self::NAMES[self.index()]
    }

    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Waiting(failure) | Self::Dead(failure) => Some(failure),
            _ => None,
        }
    }

    /// Whether the handler or its writes caused a dead letter. Many of these suggest a bad deploy.
    pub fn is_plugin_failure(&self) -> bool {
        matches!(
            self,
            Self::Dead(Failure { cause: FailureCause::Handler | FailureCause::Write, .. })
        )
    }
}

impl DuplicateCause {
    pub const NAMES: [&str; 4] = ["redelivery", "resend", "replay", "import"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

impl Failure {
    pub fn new(cause: FailureCause, reason: impl Into<Message>) -> Self {
        let (reason, public_reason) = reason.into().into_parts();
        Self { cause, reason, public_reason }
    }

    pub fn message(&self) -> Message {
        Message::new(self.reason.clone(), self.public_reason.clone())
    }
}

impl FailureCause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Decode => "decode",
            Self::Handler => "handler",
            Self::Write => "write",
            Self::Conflict => "conflict",
            Self::Early { .. } => "early",
            Self::Held => "held",
        }
    }
}
