//! Rate limits that keep a repeated warning or error from filling the log.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    time::{Duration, Instant},
};

/// The limit for lines that differ only in their numbers and ids.
const ALIKE: Rate = Rate { burst: 10, then_every: Duration::from_mins(1) };
/// The limit for all lines of one origin: one log statement, for one group or file.
const ANY: Rate = Rate { burst: 200, then_every: Duration::from_secs(1) };
const MAX_BUCKETS: usize = 10_000;

struct Rate {
    burst: u32,
    then_every: Duration,
}

/// A token bucket for each origin and for each set of similar lines, by hash.
#[derive(Default)]
pub struct Throttle(HashMap<u64, Bucket>);

#[derive(Clone, Copy)]
struct Bucket {
    /// When the bucket will be full again. Each logged line moves that further away.
    full_at: Instant,
    left_out: u64,
}

/// Permission to log a line.
#[derive(Debug, PartialEq)]
pub struct Admitted {
    /// How many lines like this one were not logged since the last that was.
    pub left_out: u64,
    /// Whether this line emptied a bucket, so that the next is left out unless it comes much later.
    pub is_last: bool,
}

impl Throttle {
    /// Decides whether a line may be logged, and returns None if it is to be left out.
    pub fn admit(&mut self, origin: impl Hash, message: &str, now: Instant) -> Option<Admitted> {
        if self.0.len() >= MAX_BUCKETS {
            self.0.clear();
        }
        let mut hasher = DefaultHasher::new();
        origin.hash(&mut hasher);
        let any = hasher.finish();
        let words = message.split(|c: char| !c.is_alphanumeric() && c != '-');
        words
            .filter(|word| !word.contains(char::is_numeric))
            .for_each(|word| word.hash(&mut hasher));
        // The wider limit comes first, so that a flood of different lines creates no buckets.
        let limits = [(any, ANY), (hasher.finish().wrapping_add(1), ALIKE)];
        for (key, rate) in &limits {
            if let Some(empty) = self.0.get_mut(key).filter(|it| it.is_empty(rate, now)) {
                empty.left_out += 1;
                return None;
            }
        }
        let mut admitted = Admitted { left_out: 0, is_last: false };
        for (key, rate) in &limits {
            let bucket = self.0.entry(*key).or_insert(Bucket { full_at: now, left_out: 0 });
            bucket.full_at = bucket.full_at.max(now) + rate.then_every;
            admitted.left_out += std::mem::take(&mut bucket.left_out);
            admitted.is_last |= bucket.is_empty(rate, now);
        }
        Some(admitted)
    }
}

impl Bucket {
    fn is_empty(&self, rate: &Rate, now: Instant) -> bool {
        self.full_at > now + rate.then_every * (rate.burst - 1)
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
        let admitted = (0..500).filter_map(|n| admit("a", &format!("no order-{n}f"), 0));
        let last: Vec<bool> = admitted.map(|admitted| admitted.is_last).collect();
        assert_eq!(last, [&[false; 9][..], &[true]].concat());

        let fresh = Some(Admitted { left_out: 0, is_last: false });
        assert_eq!(admit("a", "another failure", 1), fresh);
        assert_eq!(admit("b", "no order-1", 1), fresh);
        assert_eq!(admit("a", "no order-1", 59), None);
        assert_eq!(admit("a", "no order-1", 60), Some(Admitted { left_out: 491, is_last: true }));
        assert_eq!(admit("a", "no order-1", 3_600), fresh);
    }

    #[test]
    fn failures_that_all_differ_are_limited_too_and_not_remembered() {
        let (mut throttle, now) = (Throttle::default(), Instant::now());
        let passed = (1..2_000).filter_map(|n| throttle.admit("a", &"x".repeat(n), now)).count();
        assert_eq!((passed, throttle.0.len()), (200, 201));
        let later = throttle.admit("a", "y", now + Duration::from_secs(1));
        assert_eq!(later, Some(Admitted { left_out: 1_799, is_last: true }));
    }
}
