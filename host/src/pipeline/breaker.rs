use std::collections::VecDeque;

use crate::model::Outcome;

/// Watches for a bad deploy, which would otherwise empty a topic into dead letters.
#[derive(Default)]
pub struct Breaker {
    /// Whether each of the last events failed. Only those that say something about the plugin count.
    recent: VecDeque<bool>,
    failures: usize,
    last_reason: String,
}

impl Breaker {
    pub fn observe(&mut self, outcomes: &[Outcome], window: usize) {
        for outcome in outcomes {
            match outcome {
                Outcome::Applied | Outcome::Skipped => self.recent.push_back(false),
                Outcome::Dead(failure) if outcome.blames_plugin() => {
                    self.recent.push_back(true);
                    self.failures += 1;
                    self.last_reason = failure.reason.lines().next().unwrap_or_default().to_owned();
                }
                _ => {}
            }
            if self.recent.len() > window && self.recent.pop_front() == Some(true) {
                self.failures -= 1;
            }
        }
    }

    /// Why the group should pause, if it should.
    pub fn verdict(&self, window: usize) -> Option<String> {
        (self.failures > window / 2).then(|| {
            format!(
                "{} of its last {} events failed, the last with: {}",
                self.failures,
                self.recent.len(),
                self.last_reason
            )
        })
    }
}
