use super::Message;

/// What became of one delivery.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Applied,
    Duplicate(Repeat),
    Skipped,
    Waiting(Failure),
    Dead(Failure),
}

/// How a duplicate relates to the delivery that claimed its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Repeat {
    pub cause: RepeatCause,
    /// The id was used before, with another payload.
    pub conflicts: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RepeatCause {
    /// The same position again.
    Redelivery,
    /// The same id at another position.
    Resend,
    /// A replay brought the event again, or had brought it first.
    Replay,
    /// The guard row was imported, and names no position.
    Import,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub cause: Cause,
    pub reason: String,
    /// The reason as the page shows it.
    pub public_reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The record is no event: it has no usable id, or a broken envelope.
    Decode,
    /// The handler returned an error, trapped or went past a limit.
    Handler,
    /// A write broke a rule or a constraint, or its fallback was `reject-event`.
    Write,
    /// The id was used before, with another payload.
    Conflict,
    /// The fallback of the write at this place among the event's was `retry-event`.
    Early { write: usize },
    /// The event queues behind a dead letter with its key.
    Held,
}

impl Outcome {
    pub const NAMES: [&str; 5] = ["applied", "duplicate", "skipped", "waiting", "dead"];

    /// The outcome's place in [`Self::NAMES`].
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

    /// Whether this is what a bad deploy looks like.
    pub fn is_plugin_failure(&self) -> bool {
        matches!(self, Self::Dead(Failure { cause: Cause::Handler | Cause::Write, .. }))
    }
}

impl RepeatCause {
    pub const NAMES: [&str; 4] = ["redelivery", "resend", "replay", "import"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

impl Failure {
    pub fn new(cause: Cause, reason: impl Into<Message>) -> Self {
        let (reason, public_reason) = reason.into().into_forms();
        Self { cause, reason, public_reason }
    }

    pub fn message(&self) -> Message {
        Message::of_forms(self.reason.clone(), self.public_reason.clone())
    }
}

impl Cause {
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
