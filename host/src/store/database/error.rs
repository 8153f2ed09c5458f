//! The error of every operation, whichever database raised it.

use std::time::Duration;

use crate::model::Message;

/// A failed call to the database.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", message.full())]
pub struct DbError {
    pub kind: DbErrorKind,
    pub message: Message,
    /// The error's SQLSTATE, if the database gave one.
    pub sqlstate: Option<Box<str>>,
}

/// What caused an error. Codes decide it, because messages come in any language.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DbErrorKind {
    /// The database refused the data that was written.
    Data,
    /// A unique key was violated: by the data, or because another transaction has just inserted
    /// the same row.
    DataOrRace,
    /// The database broke a deadlock by aborting this transaction.
    Deadlock,
    /// Another session held a lock for longer than the statement could wait.
    Lock,
    /// The address or the credentials are wrong. A host that is starting gives up.
    Setup,
    /// Anything else. The host tries again until it has passed.
    Outage,
}

impl DbError {
    /// The advice for a statement that took too long.
    pub(in crate::store) const RAISE_TIMEOUT: &str =
        ". If it is only slow, raise `database_timeout`";

    pub fn new(kind: DbErrorKind, message: Message) -> Self {
        Self { kind, message, sqlstate: None }
    }

    pub fn outage(words: impl Into<String>) -> Self {
        Self::new(DbErrorKind::Outage, Message::own(words.into()))
    }

    pub fn data(words: &str) -> Self {
        Self::new(DbErrorKind::Data, Message::own(words))
    }

    pub fn setup(words: impl Into<String>) -> Self {
        Self::new(DbErrorKind::Setup, Message::own(words.into()))
    }

    pub fn timed_out(limit: Duration) -> Self {
        Self::outage(format!("the database did not answer within {limit:?}{}", Self::RAISE_TIMEOUT))
    }
}
