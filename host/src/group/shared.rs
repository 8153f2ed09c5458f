//! What a group's lanes share: whether the group is paused, whether it waits for the database, and
//! which waiting events it runs next.

use std::{
    collections::BTreeSet,
    sync::{self, Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;
use tokio::{sync::Mutex, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{Group, inbox::Inbox, retries::RetrySchedule};
use crate::{
    handler::Plugin,
    model::{Message, Outcome, message, text::one_line},
    pipeline::{FailureWindow, MissingKinds},
    registry::Outage,
    store::{Item, explain},
};

/// How often to look for what other hosts and commands have changed: a pause, events that are due.
pub const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The state that all tasks of a group share.
pub struct SharedState {
    pub group: Arc<Group>,
    pub inbox: Arc<Inbox>,
    pub stop: CancellationToken,
    pub schedule: Arc<Mutex<RetrySchedule>>,
    pause: Mutex<PauseState>,
    /// The lanes whose last call to the database failed.
    failing_lanes: sync::Mutex<BTreeSet<usize>>,
}

/// What decides whether the group is paused.
#[derive(Default)]
struct PauseState {
    failures: FailureWindow,
    kinds: MissingKinds,
    /// The plugin version whose failures are counted, and until when it counts as not paused without
    /// asking the database.
    running: Option<(String, Instant)>,
}

impl SharedState {
    pub fn new(group: Arc<Group>, stop: CancellationToken) -> Self {
        Self {
            inbox: Arc::new(Inbox::new(group.clone())),
            group,
            stop,
            schedule: Arc::default(),
            pause: Mutex::default(),
            failing_lanes: sync::Mutex::default(),
        }
    }

    /// Counts the outcomes of a transaction. Returns whether the group must now be paused.
    pub async fn observe(&self, plugin: &Plugin, items: &[Item], outcomes: &[Outcome]) -> bool {
        let PauseState { failures, kinds, running } = &mut *self.pause.lock().await;
        kinds.observe(items, &self.group.settings);
        // Another lane may have gone on to a new version, or found the group paused.
        if running.as_ref().is_some_and(|(version, _)| *version == plugin.version) {
            failures.observe(items, outcomes, plugin.settings.pause_window);
        }
        failures.reason_to_pause(plugin.settings.pause_window).is_some()
    }

    /// Returns the plugin to run, or None if it is paused. If too many of its recent events have
    /// failed, this first stores the pause, for all hosts.
    pub async fn runnable_plugin(&self) -> Result<Option<Arc<Plugin>>> {
        let Group { name, store, status, .. } = &*self.group;
        let mut pause = self.pause.lock().await;
        let plugin = self.group.plugin();
        let reason = pause.failures.reason_to_pause(plugin.settings.pause_window);
        match (&pause.running, reason) {
            (Some((version, _)), Some(reason)) => store.pause(name, version, &reason).await?,
            (Some((version, until)), None)
                if *version == plugin.version && Instant::now() < *until =>
            {
                return Ok(Some(plugin));
            }
            _ => {}
        }
        pause.kinds.warn();
        let by_operator = store.pauses(Some(name)).await?.pop();
        let paused = match &by_operator {
            Some(action) => Some(Message::own(action.describe_pause())),
            None => store.pause_reason(name, &plugin.version).await?,
        };
        status.is_paused_by_operator.store(by_operator.is_some(), Relaxed);
        if paused.is_some()
            || pause.running.as_ref().is_none_or(|(version, _)| *version != plugin.version)
        {
            pause.failures = FailureWindow::default();
        }
        pause.running =
            paused.is_none().then(|| (plugin.version.clone(), Instant::now() + CHECK_INTERVAL));
        match (std::mem::replace(&mut *status.paused.lock().unwrap(), paused.clone()), &paused) {
            (None, Some(reason)) if by_operator.is_some() => {
                tracing::info!("the group is paused: {}", one_line(reason.full()));
            }
            (None, Some(reason)) if plugin.is_mirror() => tracing::error!(
                "the group is paused: {}. After failed events, see `semel dead list`, fix their cause and run `semel resume {name}`",
                one_line(reason.full())
            ),
            (None, Some(reason)) => tracing::error!(
                "the group is paused: {}. See `semel dead list`, then deploy a fixed plugin or run `semel resume {name}`",
                one_line(reason.full())
            ),
            (Some(_), None) => tracing::info!("the group is resumed"),
            _ => {}
        }
        Ok(paused.is_none().then_some(plugin))
    }

    /// Has the next [`Self::runnable_plugin`] ask the database, as a transaction has met a pause.
    pub async fn note_pause(&self) {
        if let Some((_, until)) = &mut self.pause.lock().await.running {
            *until = Instant::now();
        }
    }

    /// Reports that a lane waits for the database.
    pub fn report_error(&self, lane: usize, cause: &Message) {
        self.report_wait(lane, cause, false);
    }

    /// Reports that a lane waits for the database or the schema registry, whichever gave the error.
    pub fn report_outage(&self, lane: usize, error: &anyhow::Error) {
        self.report_wait(lane, &explain(error), error.is::<Outage>());
    }

    fn report_wait(&self, lane: usize, cause: &Message, is_for_registry: bool) {
        let mut failing = self.failing_lanes.lock().unwrap();
        self.group.status.waits_for_registry.store(is_for_registry, Relaxed);
        failing.insert(lane);
        let error = message!("the group waits, and will go on by itself: {}", cause);
        self.group.status.database.report_message(error);
    }

    pub fn is_failing(&self, lane: usize) -> bool {
        self.failing_lanes.lock().unwrap().contains(&lane)
    }

    /// Notes that a lane has reached the database. The error is cleared once all lanes have.
    pub fn note_recovery(&self, lane: usize) {
        let mut failing = self.failing_lanes.lock().unwrap();
        failing.remove(&lane);
        if failing.is_empty() && self.group.status.database.clear() {
            tracing::info!("the group goes on");
        }
    }
}
