//! Removes all that semel and the source keep of a group that no longer runs.

use anyhow::{Context, Result, bail};
use serde::Serialize;
use tokio::task::block_in_place;

use super::{
    Progress,
    forget::StoredEvents,
    groups::{broker_of, require_listed, topics_read},
    pause::pause_for,
    status::{SILENT_AFTER, amend_reports, running_hosts},
};
use crate::{settings::Settings, source::Sources, store::Store};

const COMMAND: &str = "retire";

/// What retiring a group would do, or has done.
#[derive(Serialize)]
pub struct Retirement {
    pub group: String,
    pub topics: Vec<String>,
    #[serde(flatten)]
    pub deleted: StoredEvents,
    /// Whether the consumer group is deleted in Kafka or Redis too.
    pub deletes_consumer_group: bool,
}

impl Retirement {
    /// Works out what retiring the group would do. Fails if a host runs it.
    pub async fn plan(
        store: &Store,
        group: &str,
        deletes_consumer_group: bool,
        progress: impl Progress,
    ) -> Result<Self> {
        require_listed(store, group).await?;
        require_stopped(store, group).await?;
        let topics = topics_read(&store.checkpoints(group).await?);
        let deleted = StoredEvents::count(store, group, progress).await?;
        Ok(Self { group: group.into(), topics, deleted, deletes_consumer_group })
    }

    /// Carries the plan out. An interrupted retirement leaves the group paused.
    pub async fn run(
        self,
        store: &Store,
        settings: &Settings,
        notify: impl Fn(String),
        progress: impl Progress,
    ) -> Result<Self> {
        let group = &*self.group;
        require_stopped(store, group).await?;
        // This comes first, as the source refuses it while any consumer is at work. Should the
        // group start again instead, its checkpoints say where to go on.
        if self.deletes_consumer_group {
            let broker = broker_of(settings, group, &store.checkpoints(group).await?);
            let source = Sources::new(settings)?.get(broker);
            block_in_place(|| source.forget(group, &self.topics))
                .context("nothing is deleted. To leave the source alone, add --keep-offsets")?;
        }
        let action = pause_for(store, COMMAND, group, None, notify).await?;
        let deleted = StoredEvents::delete(store, group, &action, self.deleted, progress).await?;
        amend_reports(store, |report| report.groups.retain(|it| it.group != group)).await?;
        let mut session = store.session().await?;
        session.begin_paused(&action).await?;
        session.finish_retirement(group).await?;
        session.finish_action(&action.id, &format!("deleted {}", deleted.describe())).await?;
        session.commit().await?;
        Ok(Self { deleted, ..self })
    }
}

async fn require_stopped(store: &Store, group: &str) -> Result<()> {
    match running_hosts(store).await?.iter().find(|host| host.runs(group)) {
        Some(host) => bail!(
            "{} runs `{group}`. Remove the group's plugin or its section in the settings first. A \
             host that was killed counts as running for {SILENT_AFTER:?}",
            host.describe()
        ),
        None => Ok(()),
    }
}
