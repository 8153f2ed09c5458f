use std::collections::VecDeque;

use foldhash::HashMap;

use crate::{
    model::{Message, Outcome, message},
    store::Item,
};

/// Watches for a bad deploy, which would otherwise empty a topic into dead letters.
#[derive(Default)]
pub struct FailureWindow {
    /// The last events. Only those that say something about the plugin count.
    recent: VecDeque<Seen>,
    failures: usize,
    /// How many of those each record key has, by its hash.
    failures_by_key: HashMap<i64, usize>,
    last_reason: Message,
}

enum Seen {
    Success,
    Failure { key: Option<i64> },
}

impl FailureWindow {
    /// One record key fills little more than a quarter of the window with failures, and its further
    /// ones are left out. So one key cannot cause a pause, while two that fail throughout do.
    pub fn observe(&mut self, items: &[Item], outcomes: &[Outcome], window: usize) {
        for (item, outcome) in items.iter().zip(outcomes) {
            match outcome {
                Outcome::Applied | Outcome::Skipped => self.recent.push_back(Seen::Success),
                Outcome::Dead(failure) if outcome.is_plugin_failure() => {
                    let key = item.key_hash();
                    if let Some(key) = key {
                        let of_key = self.failures_by_key.entry(key).or_default();
                        if *of_key > window / 4 {
                            continue;
                        }
                        *of_key += 1;
                    }
                    self.recent.push_back(Seen::Failure { key });
                    self.failures += 1;
                    self.last_reason = failure.message().first_line();
                }
                _ => {}
            }
            if self.recent.len() > window {
                self.forget_oldest();
            }
        }
    }

    fn forget_oldest(&mut self) {
        let Some(Seen::Failure { key }) = self.recent.pop_front() else { return };
        self.failures -= 1;
        if let Some(key) = key
            && let Some(count @ 2..) = self.failures_by_key.remove(&key)
        {
            self.failures_by_key.insert(key, count - 1);
        }
    }

    /// Why the group should pause, if it should.
    pub fn verdict(&self, window: usize) -> Option<Message> {
        (self.failures > window / 2).then(|| {
            message!(
                "{} of its last {} events failed, the last with: {}",
                Message::own(self.failures),
                Message::own(self.recent.len()),
                self.last_reason
            )
        })
    }
}
