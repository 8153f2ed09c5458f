//! Decode, handle, commit: the one path of live records, retries, replays and tests. It knows no Kafka.

mod failure_window;
mod handle;
mod kinds;

use std::sync::Arc;

use anyhow::Result;

pub use failure_window::FailureWindow;
pub use handle::{BATCH_BYTES, HandleStage};
pub use kinds::MissingKinds;

use crate::{
    handler::Plugin,
    model::Record,
    settings::Settings,
    store::{CommitError, Committed, FailedEvent, GroupContext, Item, Origin, Store, Writer},
};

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

/// The path of one group's events.
pub struct Pipeline {
    pub handling: HandleStage,
    pub writer: Writer,
}

impl Pipeline {
    pub fn new(store: Store, settings: &Settings) -> Self {
        Self { handling: HandleStage::new(settings), writer: Writer::new(store) }
    }

    /// Another path for the same group, which may be used at the same time.
    pub fn sibling(&self) -> Self {
        Self { handling: self.handling.clone(), writer: self.writer.sibling() }
    }

    /// Commits the first of the items that `plugin` handled, and as many after it as it can.
    pub async fn commit(
        &mut self,
        plugin: &Plugin,
        items: &[Item],
    ) -> Result<Committed, CommitError> {
        let target = GroupContext {
            group: &plugin.subscription.group,
            version: &plugin.version,
            tables: &plugin.subscription.tables,
            settings: &plugin.settings,
        };
        self.writer.commit(&target, items).await
    }

    /// Takes deliveries all the way, for a command, and shows `observe` each transaction. Unlike a
    /// group it does not wait out an outage.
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
                let settled = match self.commit(plugin, rest).await {
                    Err(error) if error.is_deadlock() => continue,
                    result => result?,
                };
                let done;
                (done, rest) = rest.split_at(settled.outcomes.len());
                observe(done, settled)?;
            }
        }
        Ok(())
    }
}
