//! Keeps a failure that goes on from filling the log.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    time::{Duration, Instant},
};

/// For lines that differ only in their numbers and ids.
const ALIKE: Rate = Rate { burst: 10, then_every: Duration::from_mins(1) };
/// For all lines of one source.
const ANY: Rate = Rate { burst: 200, then_every: Duration::from_secs(1) };
const REMEMBERED: usize = 10_000;

struct Rate {
    burst: u32,
    then_every: Duration,
}

#[derive(Default)]
pub struct Throttle(HashMap<u64, Allowance>);

#[derive(Clone, Copy)]
struct Allowance {
    /// When it is whole again. Each line puts that off.
    whole_at: Instant,
    left_out: u64,
}

#[derive(Debug, PartialEq)]
pub struct Pass {
    /// How many lines like this one were not logged since the last that was.
    pub left_out: u64,
    /// The next will be left out, unless it comes much later.
    pub is_last: bool,
}

impl Throttle {
    /// None if the line is to be left out.
    pub fn admit(&mut self, source: impl Hash, message: &str, now: Instant) -> Option<Pass> {
        if self.0.len() >= REMEMBERED {
            self.0.clear();
        }
        let mut hasher = DefaultHasher::new();
        source.hash(&mut hasher);
        let any = hasher.finish();
        let words = message.split(|c: char| !c.is_alphanumeric() && c != '-');
        words
            .filter(|word| !word.contains(char::is_numeric))
            .for_each(|word| word.hash(&mut hasher));
        // The wider limit comes first, so that a flood of different lines is not remembered.
        let limits = [(any, ANY), (hasher.finish().wrapping_add(1), ALIKE)];
        for (key, rate) in &limits {
            if let Some(spent) = self.0.get_mut(key).filter(|it| it.is_spent(rate, now)) {
                spent.left_out += 1;
                return None;
            }
        }
        let mut pass = Pass { left_out: 0, is_last: false };
        for (key, rate) in &limits {
            let allowance = self.0.entry(*key).or_insert(Allowance { whole_at: now, left_out: 0 });
            allowance.whole_at = allowance.whole_at.max(now) + rate.then_every;
            pass.left_out += std::mem::take(&mut allowance.left_out);
            pass.is_last |= allowance.is_spent(rate, now);
        }
        Some(pass)
    }
}

impl Allowance {
    fn is_spent(&self, rate: &Rate, now: Instant) -> bool {
        self.whole_at > now + rate.then_every * (rate.burst - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_failure_is_logged_ten_times_and_then_once_a_minute_with_its_count() {
        let (mut throttle, start) = (Throttle::default(), Instant::now());
        let mut admit = |group, message: &str, seconds| {
            throttle.admit(group, message, start + Duration::from_secs(seconds))
        };
        let passes = (0..500).filter_map(|n| admit("a", &format!("no order-{n}f"), 0));
        let last: Vec<bool> = passes.map(|pass| pass.is_last).collect();
        assert_eq!(last, [&[false; 9][..], &[true]].concat());

        let fresh = Some(Pass { left_out: 0, is_last: false });
        assert_eq!(admit("a", "another failure", 1), fresh);
        assert_eq!(admit("b", "no order-1", 1), fresh);
        assert_eq!(admit("a", "no order-1", 59), None);
        assert_eq!(admit("a", "no order-1", 60), Some(Pass { left_out: 491, is_last: true }));
        assert_eq!(admit("a", "no order-1", 3_600), fresh);
    }

    #[test]
    fn failures_that_all_differ_are_limited_too_and_not_remembered() {
        let (mut throttle, now) = (Throttle::default(), Instant::now());
        let passed = (1..2_000).filter_map(|n| throttle.admit("a", &"x".repeat(n), now)).count();
        assert_eq!((passed, throttle.0.len()), (200, 201));
        let later = throttle.admit("a", "y", now + Duration::from_secs(1));
        assert_eq!(later, Some(Pass { left_out: 1_799, is_last: true }));
    }
}
