//! A limit on the part of its time that a group spends on retries that come to nothing.

use std::time::Duration;

use tokio::time::Instant;

/// How much time may be spent at once after a quiet spell.
const BURST: Duration = Duration::from_millis(200);
/// The longest that one run puts off the next, even if it waited for a lock or through an outage.
const LONGEST_DELAY: Duration = Duration::from_secs(5);

/// A token bucket of time.
pub struct Budget {
    /// How many times as long as a run it takes to earn its time back.
    factor: u32,
    /// When all that was spent will have been earned back.
    earned_at: Instant,
}

impl Budget {
    pub fn new(percent: u32) -> Self {
        Self { factor: 100 / percent, earned_at: Instant::now() }
    }

    pub fn spend(&mut self, time: Duration, now: Instant) {
        let latest = now + BURST * self.factor + LONGEST_DELAY;
        self.earned_at = latest.min(self.earned_at.max(now) + time * self.factor);
    }

    /// How long it is until more may be spent.
    pub fn delay(&self, now: Instant) -> Duration {
        self.earned_at.saturating_duration_since(now + BURST * self.factor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_without_end_take_their_share_and_one_burst() {
        let (mut budget, run) = (Budget::new(2), Duration::from_millis(10));
        let (mut now, mut spent) = (Instant::now(), Duration::ZERO);
        let end = now + Duration::from_secs(100);
        while now < end {
            (now, spent) = (now + run, spent + run);
            budget.spend(run, now);
            now += budget.delay(now);
        }
        assert!(spent.abs_diff(Duration::from_secs(2) + BURST) <= run, "{spent:?}");
    }

    #[test]
    fn run_through_an_outage_is_followed_by_a_short_delay() {
        let (mut budget, now) = (Budget::new(1), Instant::now());
        budget.spend(Duration::from_hours(1), now);
        assert_eq!(budget.delay(now), LONGEST_DELAY);
    }
}
