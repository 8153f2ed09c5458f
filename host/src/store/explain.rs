//! An error as a message for the log and the page.

use super::{CommitError, DbError};
use crate::model::{Message, message};

/// The error with its causes, as `{error:#}` spells it, and with the database's words marked.
pub fn explain(error: &anyhow::Error) -> Message {
    let causes = error.chain().map(|cause| {
        let fault = match cause.downcast_ref() {
            Some(CommitError::Unavailable(fault) | CommitError::Blocked { fault, .. }) => {
                Some(fault)
            }
            _ => cause.downcast_ref::<DbError>(),
        };
        match (fault, cause.to_string()) {
            (Some(fault), _) => fault.message.clone(),
            // Another kind of error that wraps one of PostgreSQL's.
            (None, text) if text.contains("(SQLSTATE ") => Message::foreign(text),
            (None, text) => Message::own(text),
        }
    });
    causes.reduce(|all, next| message!("{}: {}", all, next)).unwrap_or_default()
}
