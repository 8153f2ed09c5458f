use std::{
    collections::VecDeque,
    sync::{Condvar, Mutex},
    time::Duration,
};

use tokio::sync::Notify;

use super::batch::Entry;

const MAX_BYTES: usize = 8 << 20;

/// What the polling thread shares with the stages after it: the records that it has read, and
/// whether a transaction is open.
#[derive(Default)]
pub struct Inbox {
    state: Mutex<State>,
    changed: Condvar,
    filled: Notify,
}

#[derive(Default)]
struct State {
    entries: VecDeque<Entry>,
    bytes: usize,
    committing: bool,
    closed: bool,
}

impl Inbox {
    pub fn push(&self, entry: Entry) {
        let mut state = self.state.lock().unwrap();
        state.bytes += entry.delivery.record.size();
        state.entries.push_back(entry);
        if state.entries.len() == 1 {
            self.filled.notify_one();
        }
    }

    /// Waits for at least one entry.
    pub async fn take(&self, most: usize) -> Vec<Entry> {
        loop {
            {
                let mut state = self.state.lock().unwrap();
                let count = most.min(state.entries.len());
                if count > 0 {
                    let taken: Vec<Entry> = state.entries.drain(..count).collect();
                    state.bytes -=
                        taken.iter().map(|entry| entry.delivery.record.size()).sum::<usize>();
                    self.changed.notify_all();
                    return taken;
                }
            }
            self.filled.notified().await;
        }
    }

    /// Says whether there is room for one more entry, at the latest after `patience`.
    pub fn wait_for_room(&self, capacity: usize, patience: Duration) -> bool {
        self.wait_while(patience, |state| {
            state.entries.len() >= capacity || state.bytes >= MAX_BYTES
        })
    }

    pub fn set_committing(&self, committing: bool) {
        self.state.lock().unwrap().committing = committing;
        self.changed.notify_all();
    }

    pub fn wait_for_commit(&self, patience: Duration) {
        self.wait_while(patience, |state| state.committing);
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
