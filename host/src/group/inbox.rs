//! The queue between a group's source and its lanes.

use std::{
    collections::VecDeque,
    sync::{Arc, Condvar, Mutex},
    time::Duration,
};

use tokio::sync::Notify;

use super::{Group, batch::BatchEntry};
use crate::{
    model::{Cursor, Record},
    pipeline::Delivery,
    settings::{GroupSettings, Start},
    source::{Assignment, SourceStatus, Subscriber},
    store::Origin,
};

/// The most entries that the handler takes at once. A larger batch is made of several pieces, and so
/// needs no larger inbox.
pub const PIECE: usize = 2_000;
const BYTES_PER_LANE: usize = 8 << 20;

/// The records that the source has read, in a bounded queue for each lane. It is the source's
/// [`Subscriber`].
pub struct Inbox {
    group: Arc<Group>,
    state: Mutex<Queues>,
    /// Wakes the source's thread.
    changed: Condvar,
    /// Wakes each lane's handler task.
    filled: Vec<Notify>,
    capacity: usize,
}

#[derive(Default)]
struct Queues {
    lanes: Vec<VecDeque<BatchEntry>>,
    entries: usize,
    bytes: usize,
    /// How many transactions are open.
    committing: usize,
    closed: bool,
}

impl Inbox {
    pub fn new(group: Arc<Group>) -> Self {
        let GroupSettings { lanes, batch_size, .. } = group.plugin().settings;
        let state =
            Queues { lanes: (0..lanes).map(|_| VecDeque::new()).collect(), ..Queues::default() };
        Self {
            group,
            state: Mutex::new(state),
            changed: Condvar::new(),
            filled: (0..lanes).map(|_| Notify::new()).collect(),
            // A source may give long runs of one partition, so the lanes share their room.
            capacity: lanes * batch_size.min(PIECE),
        }
    }

    /// Takes up to `most` of the lane's entries, once it has any.
    pub async fn take(&self, lane: usize, most: usize) -> Vec<BatchEntry> {
        loop {
            {
                let mut state = self.state.lock().unwrap();
                let count = most.min(state.lanes[lane].len());
                if count > 0 {
                    let taken: Vec<BatchEntry> = state.lanes[lane].drain(..count).collect();
                    state.entries -= count;
                    state.bytes -=
                        taken.iter().map(|entry| entry.delivery.record.size()).sum::<usize>();
                    self.changed.notify_all();
                    return taken;
                }
            }
            self.filled[lane].notified().await;
        }
    }

    pub fn begin_commit(&self) {
        self.state.lock().unwrap().committing += 1;
    }

    pub fn end_commit(&self) {
        self.state.lock().unwrap().committing -= 1;
        self.changed.notify_all();
    }

    /// Tells the source to finish.
    pub fn close(&self) {
        self.state.lock().unwrap().closed = true;
        self.changed.notify_all();
    }

    /// Waits while `waits` holds, until the timeout or until the inbox is closed. Returns whether it
    /// has stopped holding.
    fn wait_while(&self, timeout: Duration, waits: impl Fn(&Queues) -> bool) -> bool {
        let state = self.state.lock().unwrap();
        if !waits(&state) {
            return true;
        }
        let (state, _) = self
            .changed
            .wait_timeout_while(state, timeout, |state| waits(state) && !state.closed)
            .unwrap();
        !waits(&state)
    }
}

impl Subscriber for Inbox {
    fn topics(&self) -> Vec<String> {
        self.group.plugin().subscription.topics.clone()
    }

    fn start(&self) -> Start {
        self.group.plugin().settings.start
    }

    fn lanes(&self) -> std::ops::Range<usize> {
        0..self.filled.len()
    }

    fn push(&self, assignment: &Arc<Assignment>, record: Arc<Record>, follows: Cursor) {
        let (lane, bytes) = (assignment.lane, record.size());
        let delivery = Delivery { record, origin: Origin::Live { follows } };
        let mut state = self.state.lock().unwrap();
        state.bytes += bytes;
        state.entries += 1;
        state.lanes[lane].push_back(BatchEntry { delivery, assignment: Some(assignment.clone()) });
        if state.lanes[lane].len() == 1 {
            self.filled[lane].notify_one();
        }
    }

    fn wait_for_room(&self, timeout: Duration) -> bool {
        self.wait_while(timeout, |state| {
            state.entries >= self.capacity || state.bytes >= BYTES_PER_LANE * state.lanes.len()
        })
    }

    fn wait_for_commits(&self, timeout: Duration) {
        self.wait_while(timeout, |state| state.committing > 0);
    }

    fn is_closed(&self) -> bool {
        self.state.lock().unwrap().closed
    }

    fn status(&self) -> &SourceStatus {
        &self.group.status.source
    }
}
