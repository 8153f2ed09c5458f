//! Turns an error into a message for the log and the page.

use super::{CommitError, DbError, catalogue::CatalogueError};
use crate::model::{Message, message};

/// Returns the error with its causes, as `{error:#}` prints it. A database's error keeps its own
/// [`Message`], so the page can leave out the values in it.
pub fn explain(error: &anyhow::Error) -> Message {
    let causes = error.chain().map(|cause| {
        // These wrappers print as the database's error does, and hide it from the chain.
        let of_database = match (cause.downcast_ref(), cause.downcast_ref()) {
            (Some(CommitError::Unavailable(error) | CommitError::Blocked { error, .. }), _)
            | (_, Some(CatalogueError::Db(error))) => Some(error),
            _ => cause.downcast_ref::<DbError>(),
        };
        of_database.map_or_else(|| Message::own(cause), |error| error.message.clone())
    });
    causes.reduce(|all, next| message!("{}: {}", all, next)).unwrap_or_default()
}
