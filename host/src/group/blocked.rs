//! Blocked events: those that the database cannot write for now, as when their row is locked.
//!
//! A lane hands such an event over and goes on with its other partitions. The records behind the
//! event are dropped, so that a long wait holds no memory, and are fetched again when it is over.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{Instant, sleep_until},
};

use super::{
    Group,
    batch::Batch,
    committer::{CommitStep, Committer},
    shared::CHECK_INTERVAL,
};
use crate::{
    model::{
        Failure, FailureCause, Message, message,
        report::{BlockedEvent, LastError},
        text::shell_word,
    },
    source::Assignment,
    store::{DbError, explain},
};

/// The most blocked events that a host's report lists for one group. Past that many, a waiting
/// event is not kept here, and is tried again when it is next due.
const MOST_REPORTED: usize = 100;
const RETRY_EVERY: Duration = Duration::from_secs(1);

/// An event that could not be written.
pub struct Blocked {
    /// A batch of this event alone.
    batch: Batch,
    /// The assignment that it holds up. A waiting event that was run again has none.
    assignment: Option<Arc<Assignment>>,
    about: BlockedEvent,
    /// The reason in `about`, with its public form.
    reason: Message,
    retry_at: Instant,
}

impl Blocked {
    /// Takes the batch's next event out of it, and stops its partition.
    pub fn take_from(batch: &mut Batch, error: &DbError) -> Self {
        let batch = batch.block_next();
        let item = &batch.items()[0];
        let LastError { message: reason, at: since, .. } = LastError::now(&error.message);
        let (event_id, position) = (item.event_id.clone(), item.record.position.to_string());
        let about = BlockedEvent { event_id, position, reason, since };
        let reason = error.message.first_line();
        Self { assignment: batch.next_assignment(), batch, about, reason, retry_at: Instant::now() }
    }

    fn is_over(&self) -> bool {
        self.batch.is_done() || self.assignment.as_deref().is_some_and(Assignment::has_ended)
    }
}

/// Tries a group's blocked events again, one at a time, with a committer of its own.
pub struct BlockedEvents {
    committer: Committer,
    /// The blocked events, the oldest first.
    events: VecDeque<Blocked>,
    /// When the next attempt may begin. A failed one may hold up other writers, so they are left as
    /// much time as it took.
    idle_until: Instant,
}

impl BlockedEvents {
    pub fn new(committer: Committer) -> Self {
        Self { committer, events: VecDeque::new(), idle_until: Instant::now() }
    }

    /// Runs until the group's stages end.
    pub async fn run(mut self, mut arrivals: UnboundedReceiver<Blocked>) {
        let stop = self.committer.shared.stop.clone();
        loop {
            let due = self.events.iter().map(|event| event.retry_at).min();
            // It wakes at least every `CHECK_INTERVAL`, to see requests from `semel skip`.
            let wake = due.map(|due| due.max(self.idle_until).min(Instant::now() + CHECK_INTERVAL));
            tokio::select! {
                biased;
                () = stop.cancelled() => return,
                Some(event) = arrivals.recv() => self.add(event),
                () = sleep_until(wake.unwrap_or_else(Instant::now)), if wake.is_some() => {
                    self.try_next().await;
                }
            }
            self.events.retain(|event| !event.is_over());
            self.report();
        }
    }

    fn add(&mut self, event: Blocked) {
        let is_known = self.events.iter().any(|it| it.about.position == event.about.position);
        if event.assignment.is_some() || !is_known && self.events.len() < MOST_REPORTED {
            self.events.push_back(event);
        }
    }

    /// Tries an event that an operator has skipped, or else the one that is due first.
    async fn try_next(&mut self) {
        // An error is dropped here, as the attempt itself reports an outage.
        let Group { name, store, .. } = &*self.committer.shared.group;
        let skips = store.skip_requests(name).await.unwrap_or_default();
        let is_skipped =
            |event: &Blocked| event.about.event_id.as_ref().is_some_and(|id| skips.contains(id));
        let started = Instant::now();
        let Some(event) = self.events.iter_mut().min_by_key(|it| (!is_skipped(it), it.retry_at))
        else {
            return;
        };
        let skips = is_skipped(event);
        if !skips && started < event.retry_at.max(self.idle_until) {
            return;
        }
        if let Err(error) = retry(&mut self.committer, event, skips).await {
            event.reason = explain(&error).first_line();
            event.about.reason = LastError::now(&event.reason).message;
        }
        if event.batch.is_done() {
            // The source then starts the partition again, after this event.
            event.assignment.iter().for_each(|assignment| assignment.end());
        } else {
            event.retry_at = Instant::now() + RETRY_EVERY;
            self.idle_until = Instant::now() + started.elapsed();
        }
    }

    fn report(&self) {
        let (shared, lane) = (&self.committer.shared, self.committer.lane);
        let listed = self.events.iter().take(MOST_REPORTED).map(|event| event.about.clone());
        *shared.group.status.blocked.lock().unwrap() = listed.collect();
        let Some(Blocked { about, reason, .. }) = self.events.front() else {
            return shared.note_recovery(lane);
        };
        let BlockedEvent { event_id, position, .. } = about;
        let group = shell_word(&shared.group.name);
        let others = match self.events.len() {
            1 => String::new(),
            count => format!(", as are {} more", count - 1),
        };
        shared.report_error(lane, &match event_id.as_deref().map(shell_word) {
            Some(id) => message!(
                "the event {id} at {position} is blocked{others}. `semel skip --group {group} {id}` \
                 makes it a dead letter: {}", reason
            ),
            None => message!("the record at {position} is blocked{others}: {}", reason),
        });
    }
}

impl Drop for BlockedEvents {
    fn drop(&mut self) {
        self.committer.shared.group.status.blocked.lock().unwrap().clear();
    }
}

/// Tries to commit a blocked event, as a dead letter if an operator `skips` it.
async fn retry(
    committer: &mut Committer,
    Blocked { batch, about, reason, .. }: &mut Blocked,
    skips: bool,
) -> Result<()> {
    let reason = message!("`semel skip` passed it over, as it blocked its partition: {}", reason);
    let group = committer.shared.group.clone();
    let failure = skips.then(|| Failure::new(FailureCause::Write, reason));
    match (committer.handle_and_commit(batch, failure).await?, &about.event_id) {
        (CommitStep::Blocked { error, .. }, _) => Err(error.into()),
        (CommitStep::Done, Some(id)) if skips => {
            Ok(group.store.withdraw_skip(&group.name, id).await?)
        }
        _ => Ok(()),
    }
}
