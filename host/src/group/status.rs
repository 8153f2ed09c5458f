use std::sync::{
    Mutex,
    atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
};

use crate::{
    admin::{GroupReport, State},
    model::{Outcome, Repeat},
    patience::Complaint,
    plugin::Plugin,
    store::{Item, Origin},
    text::one_line,
};

/// The most dead letters and conflicts that one transaction logs. All are counted and stored.
const LOGGED_PER_COMMIT: usize = 10;

/// How a group is doing, for the log and for `semel status`.
#[derive(Default)]
pub struct Status {
    pub(super) database: Complaint,
    pub(super) kafka: Complaint,
    pub(super) paused: Mutex<Option<String>>,
    pub(super) partitions: AtomicUsize,
    outcomes: [AtomicU64; Outcome::NAMES.len()],
    conflicts: AtomicU64,
}

impl Status {
    /// Counts each delivery once, after its commit. A retry is no delivery.
    pub(super) fn record(&self, items: &[Item], outcomes: &[Outcome]) {
        let mut unlogged = 0..LOGGED_PER_COMMIT;
        for (item, outcome) in items.iter().zip(outcomes) {
            if !matches!(item.origin, Origin::Stored(_)) {
                self.outcomes[outcome.index()].fetch_add(1, Relaxed);
            }
            let problem = match outcome {
                Outcome::Dead(failure) => format!("dead letter: {}", one_line(&failure.reason)),
                Outcome::Duplicate(Repeat::Conflicting) => {
                    self.conflicts.fetch_add(1, Relaxed);
                    "conflict: the id was used before with another payload, so this event is dropped".to_owned()
                }
                _ => continue,
            };
            if unlogged.next().is_some() {
                tracing::warn!(event = item.event_id, position = %item.record.position, "{problem}");
            }
        }
    }

    pub fn report(&self, plugin: &Plugin) -> GroupReport {
        let paused = self.paused.lock().unwrap().clone();
        let (state, reason) = match (paused, self.database.message().or(self.kafka.message())) {
            (Some(reason), _) => (State::Paused, Some(reason)),
            (None, Some(reason)) => (State::Waiting, Some(reason)),
            (None, None) => (State::Running, None),
        };
        let counts = self.outcomes.iter().map(|count| count.load(Relaxed));
        GroupReport {
            group: plugin.subscription.group.clone(),
            plugin: plugin.file.clone(),
            version: plugin.version.clone(),
            state,
            reason,
            partitions: self.partitions.load(Relaxed),
            outcomes: Outcome::NAMES.into_iter().map(String::from).zip(counts).collect(),
            conflicts: self.conflicts.load(Relaxed),
        }
    }
}
