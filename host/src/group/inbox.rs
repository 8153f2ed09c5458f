use std::{
    collections::VecDeque,
    sync::{Condvar, Mutex},
    time::Duration,
};

use tokio::sync::Notify;

use super::batch::Entry;
use crate::settings::GroupSettings;

/// The most entries that the handler takes at once. A larger batch needs no larger inbox.
pub const PIECE: usize = 2_000;
const BYTES_PER_LANE: usize = 8 << 20;

/// What the polling thread shares with the stages after it: the records that it has read, in a
/// queue for each lane, and how many transactions are open.
pub struct Inbox {
    state: Mutex<State>,
    changed: Condvar,
    filled: Vec<Notify>,
    capacity: usize,
}

#[derive(Default)]
struct State {
    lanes: Vec<VecDeque<Entry>>,
    entries: usize,
    bytes: usize,
    committing: usize,
    closed: bool,
}

impl Inbox {
    pub fn new(&GroupSettings { lanes, batch_size, .. }: &GroupSettings) -> Self {
        let state =
            State { lanes: (0..lanes).map(|_| VecDeque::new()).collect(), ..State::default() };
        Self {
            state: Mutex::new(state),
            changed: Condvar::new(),
            filled: (0..lanes).map(|_| Notify::new()).collect(),
            // Kafka gives long runs of one partition, so the lanes share their room.
            capacity: lanes * batch_size.min(PIECE),
        }
    }

    pub fn lanes(&self) -> std::ops::Range<usize> {
        0..self.filled.len()
    }

    pub fn push(&self, lane: usize, entry: Entry) {
        let mut state = self.state.lock().unwrap();
        state.bytes += entry.delivery.record.size();
        state.entries += 1;
        state.lanes[lane].push_back(entry);
        if state.lanes[lane].len() == 1 {
            self.filled[lane].notify_one();
        }
    }

    /// Waits for at least one entry.
    pub async fn take(&self, lane: usize, most: usize) -> Vec<Entry> {
        loop {
            {
                let mut state = self.state.lock().unwrap();
                let count = most.min(state.lanes[lane].len());
                if count > 0 {
                    let taken: Vec<Entry> = state.lanes[lane].drain(..count).collect();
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

    /// Says whether there is room for one more entry, at the latest after `patience`.
    pub fn wait_for_room(&self, patience: Duration) -> bool {
        self.wait_while(patience, |state| {
            state.entries >= self.capacity || state.bytes >= BYTES_PER_LANE * state.lanes.len()
        })
    }

    pub fn begin_commit(&self) {
        self.state.lock().unwrap().committing += 1;
    }

    pub fn end_commit(&self) {
        self.state.lock().unwrap().committing -= 1;
        self.changed.notify_all();
    }

    pub fn wait_for_commits(&self, patience: Duration) {
        self.wait_while(patience, |state| state.committing > 0);
    }

    /// Tells the polling thread to finish.
    pub fn close(&self) {
        self.state.lock().unwrap().closed = true;
        self.changed.notify_all();
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().unwrap().closed
    }

    fn wait_while(&self, patience: Duration, blocked: impl Fn(&State) -> bool) -> bool {
        let state = self.state.lock().unwrap();
        if !blocked(&state) {
            return true;
        }
        let (state, _) = self
            .changed
            .wait_timeout_while(state, patience, |state| blocked(state) && !state.closed)
            .unwrap();
        !blocked(&state)
    }
}
