//! A group's state and counters, and the log line for each outcome.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use jiff::Timestamp;

use crate::{
    handler::Plugin,
    logging::{OngoingError, about},
    model::{
        Duplicate, DuplicateCause, FailureCause, Message, Outcome, message,
        report::{BlockedEvent, GroupReport, GroupState, LastError, StallCause, Unassigned},
        timings::Timings,
    },
    source::SourceStatus,
    store::{Item, Origin},
};

const CONFLICT: &str = "the id was used before with another payload, so this event is dropped";

/// How long a group must be without a partition before its report says so. An ordinary start takes
/// about this long.
const UNASSIGNED_AFTER: Duration = Duration::from_secs(4);

/// How a group is doing, for the log, the metrics and `semel status`.
#[derive(Default)]
pub struct Status {
    /// The error for which a lane waits.
    pub(super) database: OngoingError,
    /// Whether the error in `database` is in fact the schema registry's.
    pub(super) waits_for_registry: AtomicBool,
    pub(super) source: SourceStatus,
    /// Why the group is paused, if it is.
    pub(super) paused: Mutex<Option<Message>>,
    /// Whether `paused` is an operator's doing.
    pub(super) is_paused_by_operator: AtomicBool,
    /// When a report first found the group without a partition.
    unassigned_since: Mutex<Option<Instant>>,
    pub(super) blocked: Mutex<Vec<BlockedEvent>>,
    /// The counters. They are under one lock, so that the numbers of any report add up.
    counts: Mutex<Counts>,
}

#[derive(Clone, Default)]
struct Counts {
    outcomes: [u64; Outcome::NAMES.len()],
    retries: [u64; Outcome::NAMES.len()],
    duplicates: [u64; DuplicateCause::NAMES.len()],
    conflicts: u64,
    without_writes: u64,
    reloads: u64,
    timings: Timings,
    last_dead: Option<LastError>,
}

impl Status {
    /// Counts and logs the outcomes of a commit that `took` this long.
    pub(super) fn record(&self, items: &[Item], outcomes: &[Outcome], took: Duration) {
        self.counts.lock().unwrap().add(items, outcomes, took);
        for (Item { record, event_id, .. }, outcome) in items.iter().zip(outcomes) {
            let (id, at, headers) = (event_id.as_deref(), Some(&record.position), &record.headers);
            match outcome {
                Outcome::Dead(failure) => {
                    about!(warn, id, at, headers, "dead letter: {}", failure.reason);
                }
                Outcome::Waiting(failure) => {
                    about!(debug, id, at, headers, "waiting: {}", failure.reason);
                }
                Outcome::Duplicate(duplicate) if duplicate.conflicts => {
                    about!(warn, id, at, headers, "conflict: {CONFLICT}");
                }
                Outcome::Duplicate(Duplicate { cause, .. }) => {
                    about!(debug, id, at, headers, "duplicate: {}", cause.name());
                }
                _ => about!(debug, id, at, headers, "{}", outcome.name()),
            }
        }
    }

    pub fn count_reload(&self) {
        self.counts.lock().unwrap().reloads += 1;
    }

    fn unassigned(&self, partitions: usize) -> Option<Unassigned> {
        let mut since = self.unassigned_since.lock().unwrap();
        *since = (partitions == 0).then(|| since.unwrap_or_else(Instant::now));
        let is_joining = self.source.is_joining.load(Relaxed);
        since
            .filter(|since| since.elapsed() >= UNASSIGNED_AFTER)
            .map(|_| if is_joining { Unassigned::Joining } else { Unassigned::Spare })
    }

    pub fn report(&self, plugin: &Plugin) -> GroupReport {
        let partitions = self.source.partitions.load(Relaxed);
        let is_paused_by_operator = self.is_paused_by_operator.load(Relaxed);
        let awaited = match self.waits_for_registry.load(Relaxed) {
            true => StallCause::Registry,
            false => StallCause::Database,
        };
        let stall_causes = [
            (StallCause::Failures, self.paused.lock().unwrap().clone()),
            (awaited, self.database.message()),
            (StallCause::Source, self.source.error.message()),
        ];
        let (stall_cause, reason) =
            stall_causes.into_iter().find_map(|(kind, reason)| Some((kind, reason?))).unzip();
        let (reason, public_reason) = reason.map(Message::into_parts).unzip();
        let counts = self.counts.lock().unwrap().clone();
        let errors = [counts.last_dead, self.database.last(), self.source.error.last()];
        let named = |names: &[&str], counts: &[u64]| {
            names.iter().map(|name| name.to_string()).zip(counts.iter().copied()).collect()
        };
        GroupReport {
            group: plugin.subscription.group.clone(),
            plugin: plugin.file.clone(),
            version: plugin.version.clone(),
            state: match stall_cause {
                None => GroupState::Running,
                Some(StallCause::Failures) => GroupState::Paused,
                Some(_) => GroupState::Stalled,
            },
            reason,
            public_reason,
            partitions,
            lag: *self.source.lag.lock().unwrap(),
            outcomes: named(&Outcome::NAMES, &counts.outcomes),
            duplicates: named(&DuplicateCause::NAMES, &counts.duplicates),
            conflicts: counts.conflicts,
            without_writes: counts.without_writes,
            last_error: errors.into_iter().flatten().max_by_key(|error| error.at),
            blocked: self.blocked.lock().unwrap().clone(),
            unassigned: self.unassigned(partitions),
            settings: None,
            is_paused_by_operator,
            stall_cause: stall_cause.filter(|_| !is_paused_by_operator),
            retries: counts.retries,
            reloads: counts.reloads,
            timings: counts.timings,
        }
    }
}

impl Counts {
    fn add(&mut self, items: &[Item], outcomes: &[Outcome], took: Duration) {
        let now = Timestamp::now().as_microsecond();
        let mut last_dead = None;
        self.timings.commit.observe(took.as_secs_f64());
        for (item, outcome) in items.iter().zip(outcomes) {
            self.timings.handler.observe(item.handler_time.as_secs_f64());
            if let Outcome::Dead(failure) = outcome {
                last_dead = Some(failure);
            }
            // A waiting event was counted as a delivery when it first came.
            if matches!(item.origin, Origin::Stored(_)) {
                self.retries[outcome.index()] += 1;
                continue;
            }
            self.outcomes[outcome.index()] += 1;
            match outcome {
                Outcome::Duplicate(duplicate) => {
                    self.duplicates[duplicate.cause as usize] += 1;
                    self.conflicts += u64::from(duplicate.conflicts);
                }
                Outcome::Applied => self.without_writes += u64::from(item.is_without_writes()),
                Outcome::Dead(failure) if failure.cause == FailureCause::Conflict => {
                    self.conflicts += 1
                }
                _ => {}
            }
            if item.record.timestamp > 0 {
                self.timings.delay.observe((now - item.record.timestamp).max(0) as f64 / 1e6);
            }
        }
        if let Some(failure) = last_dead {
            self.last_dead = Some(LastError::now(&message!("dead letter: {}", failure.message())));
        }
    }
}
