//! Decode, handle, commit: the one path of live records, retries, replays and `semel test`.
//!
//! [`Delivery`]s come in, from any source, and their committed outcomes go out. Start with
//! [`Pipeline::run`], which shows both stages: `handle.rs` decodes and calls the handler, and the
//! store's [`Writer`] commits. A running group calls the two stages itself, so that they overlap.
//! `failure_window.rs` and `missing_kinds.rs` watch the results.

mod failure_window;
mod handle;
mod missing_kinds;

use std::sync::Arc;

use anyhow::Result;

pub use failure_window::FailureWindow;
pub use handle::{BATCH_BYTES, HandleStage};
pub use missing_kinds::MissingKinds;

use crate::{
    handler::Plugin,
    model::Record,
    settings::Settings,
    store::{CommitError, Committed, FailedEvent, GroupContext, Item, Origin, Store, Writer},
};

/// One arrival of a record: from its source, from a replay, or from the stored failed events.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub record: Arc<Record>,
    pub origin: Origin,
}

impl From<&FailedEvent> for Delivery {
    fn from(event: &FailedEvent) -> Self {
        Self { record: event.record.clone(), origin: Origin::Stored(event.stored) }
    }
}

/// The two stages of one group's events. A group runs them side by side, and a command in sequence.
pub struct Pipeline {
    pub handling: HandleStage,
    pub writer: Writer,
}

impl Pipeline {
    pub fn new(store: Store, settings: &Settings) -> Self {
        Self { handling: HandleStage::new(settings), writer: Writer::new(store) }
    }

    /// Another pipeline for the same group, which may be used at the same time as this one.
    pub fn sibling(&self) -> Self {
        Self { handling: self.handling.clone(), writer: self.writer.sibling() }
    }

    /// Commits the first of the items that `plugin` handled, and as many after it as it can.
    pub async fn commit(
        &mut self,
        plugin: &Plugin,
        items: &[Item],
    ) -> Result<Committed, CommitError> {
        let context = GroupContext {
            group: &plugin.subscription.group,
            version: &plugin.version,
            tables: &plugin.subscription.tables,
            settings: &plugin.settings,
        };
        self.writer.commit(&context, items).await
    }

    /// Handles and commits all the deliveries, and calls `observe` after each transaction. This is
    /// for commands: unlike a group, it returns an outage as an error and does not wait it out.
    pub async fn run(
        &mut self,
        plugin: &Arc<Plugin>,
        mut deliveries: &[Delivery],
        mut observe: impl FnMut(&[Item], Committed) -> Result<()>,
    ) -> Result<()> {
        while !deliveries.is_empty() {
            let (items, _) = self.handling.handle(plugin, deliveries.iter(), BATCH_BYTES).await?;
            deliveries = &deliveries[items.len()..];
            let mut rest = &items[..];
            while !rest.is_empty() {
                let committed = match self.commit(plugin, rest).await {
                    Err(error) if error.is_deadlock() => continue,
                    result => result?,
                };
                let done;
                (done, rest) = rest.split_at(committed.outcomes.len());
                observe(done, committed)?;
            }
        }
        Ok(())
    }
}
