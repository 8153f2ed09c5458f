//! The task in which a running host removes marked rows.

use std::time::Duration;

use crate::{
    logging::OngoingError,
    model::{Message, message},
    store::Store,
};

/// How often a host looks for rows that are due.
const EVERY: Duration = Duration::from_secs(1);

/// Removes the rows that are due, until it is aborted. The tables take turns, so that none waits for
/// another's backlog.
pub async fn schedule(store: Store) {
    let removers = store.removers().into_iter().map(|it| (it, OngoingError::default()));
    let mut removers: Vec<_> = removers.collect();
    while !removers.is_empty() {
        let mut has_more = false;
        for (remover, ongoing) in &mut removers {
            match remover.remove_some().await {
                Ok(more) => {
                    has_more |= more;
                    ongoing.clear();
                }
                Err(error) => ongoing.report_message(message!(
                    "cannot remove the marked rows of `{}` for now: {}",
                    Message::own(&remover.name),
                    error.message
                )),
            }
        }
        if !has_more {
            tokio::time::sleep(EVERY).await;
        }
    }
}
