//! Detects a bad deploy, which would otherwise turn a whole topic into dead letters.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::{
    model::{Message, Outcome, message},
    store::Item,
};

/// A group's most recent outcomes. When most of them are failures, the group should pause.
#[derive(Default)]
pub struct FailureWindow {
    /// The successes and the plugin's failures. Other outcomes say nothing about the plugin.
    recent: VecDeque<Sample>,
    failures: usize,
    /// How many of the failures each record key has, by the key's hash.
    failures_by_key: HashMap<i64, usize>,
    last_reason: Message,
}

enum Sample {
    Success,
    Failure { key: Option<i64> },
}

impl FailureWindow {
    /// Adds a batch's outcomes. A record key's failures are left out once they fill over a quarter
    /// of the window, so one key cannot cause a pause, while two that always fail do.
    pub fn observe(&mut self, items: &[Item], outcomes: &[Outcome], window: usize) {
        for (item, outcome) in items.iter().zip(outcomes) {
            match outcome {
                Outcome::Applied | Outcome::Skipped => self.recent.push_back(Sample::Success),
                Outcome::Dead(failure) if outcome.is_plugin_failure() => {
                    let key = item.key_hash();
                    if let Some(key) = key {
                        let of_key = self.failures_by_key.entry(key).or_default();
                        if *of_key > window / 4 {
                            continue;
                        }
                        *of_key += 1;
                    }
                    self.recent.push_back(Sample::Failure { key });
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
        let Some(Sample::Failure { key }) = self.recent.pop_front() else { return };
        self.failures -= 1;
        if let Some(key) = key
            && let Some(count @ 2..) = self.failures_by_key.remove(&key)
        {
            self.failures_by_key.insert(key, count - 1);
        }
    }

    /// Why the group should pause, if it should.
    pub fn reason_to_pause(&self, window: usize) -> Option<Message> {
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
