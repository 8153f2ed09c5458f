//! What a group's lanes share: whether the group is paused, whether it waits for the database, and
//! which waiting events it runs next.

use std::{
    collections::BTreeSet,
    sync::{self, Arc},
    time::Duration,
};

use anyhow::Result;
use tokio::{sync::Mutex, time::Instant};

use super::{Group, retries::Schedule};
use crate::{
    handler::Plugin,
    model::{Message, Outcome, message, text::one_line},
    pipeline::{FailureWindow, MissingKinds},
    store::Item,
};

/// How often to look for what other hosts and commands have changed: a pause, events that are due.
pub const LOOK_EVERY: Duration = Duration::from_secs(1);

pub struct Gate {
    pub group: Arc<Group>,
    pub schedule: Arc<Mutex<Schedule>>,
    watch: Mutex<Watch>,
    troubled_lanes: sync::Mutex<BTreeSet<usize>>,
}

#[derive(Default)]
struct Watch {
    breaker: FailureWindow,
    kinds: MissingKinds,
    /// The version that the breaker watches, and until when it is known not to be paused.
    cleared: Option<(String, Instant)>,
}

impl Gate {
    pub fn new(group: Arc<Group>) -> Self {
        Self {
            group,
            schedule: Arc::default(),
            watch: Mutex::default(),
            troubled_lanes: sync::Mutex::default(),
        }
    }

    /// Says whether the group is now to be paused.
    pub async fn observe(&self, plugin: &Plugin, items: &[Item], outcomes: &[Outcome]) -> bool {
        let Watch { breaker, kinds, cleared } = &mut *self.watch.lock().await;
        kinds.observe(items, &self.group.settings);
        // Another lane may have gone on to a new version, or found the group paused.
        if cleared.as_ref().is_some_and(|(version, _)| *version == plugin.version) {
            breaker.observe(items, outcomes, plugin.settings.pause_window);
        }
        breaker.verdict(plugin.settings.pause_window).is_some()
    }

    /// Gives the plugin to run, unless that is paused. Pauses it if the breaker says so.
    pub async fn pass(&self) -> Result<Option<Arc<Plugin>>> {
        let Group { name, store, status, .. } = &*self.group;
        let mut watch = self.watch.lock().await;
        let plugin = self.group.plugin();
        let verdict = watch.breaker.verdict(plugin.settings.pause_window);
        match (&watch.cleared, verdict) {
            (Some((version, _)), Some(reason)) => store.pause(name, version, &reason).await?,
            (Some((version, until)), None)
                if *version == plugin.version && Instant::now() < *until =>
            {
                return Ok(Some(plugin));
            }
            _ => {}
        }
        watch.kinds.warn();
        let paused = store.pause_reason(name, &plugin.version).await?;
        if paused.is_some()
            || watch.cleared.as_ref().is_none_or(|(version, _)| *version != plugin.version)
        {
            watch.breaker = FailureWindow::default();
        }
        watch.cleared =
            paused.is_none().then(|| (plugin.version.clone(), Instant::now() + LOOK_EVERY));
        match (std::mem::replace(&mut *status.paused.lock().unwrap(), paused.clone()), &paused) {
            (None, Some(reason)) => tracing::error!(
                "the group is paused: {}. See `semel dead list`, then deploy a fixed plugin or run `semel resume {name}`",
                one_line(reason.full())
            ),
            (Some(_), None) => tracing::info!("the group is resumed"),
            _ => {}
        }
        Ok(paused.is_none().then_some(plugin))
    }

    pub fn complain(&self, lane: usize, cause: &Message) {
        let mut troubled = self.troubled_lanes.lock().unwrap();
        troubled.insert(lane);
        let complaint = message!("the group waits, and will go on by itself: {}", cause);
        self.group.status.database.report_message(complaint);
    }

    pub fn is_troubled(&self, lane: usize) -> bool {
        self.troubled_lanes.lock().unwrap().contains(&lane)
    }

    pub fn recovered(&self, lane: usize) {
        let mut troubled = self.troubled_lanes.lock().unwrap();
        troubled.remove(&lane);
        if troubled.is_empty() && self.group.status.database.clear() {
            tracing::info!("the group goes on");
        }
    }
}
