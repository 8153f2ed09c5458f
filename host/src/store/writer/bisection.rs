//! Decides how many events go into the next transaction, so that one which fails ends up alone.

/// The search for the event that makes a transaction fail. Indexes count from the next event.
pub struct Bisection {
    /// How many events to try at once. It halves on a failure and doubles on a success.
    stride: usize,
    /// The number of next events among which one is known to fail, or 0.
    fails_within: usize,
    /// The indexes of events that are likely to fail, and so are tried alone.
    likely: Vec<usize>,
}

impl Default for Bisection {
    fn default() -> Self {
        Self { stride: usize::MAX, fails_within: 0, likely: Vec::new() }
    }
}

impl Bisection {
    /// The most events to put into the next transaction.
    pub fn max_events(&self) -> usize {
        let most = if self.fails_within > 0 { (self.fails_within / 2).max(1) } else { self.stride };
        self.likely.first().map_or(most, |&index| most.min(index.max(1)))
    }

    /// Whether anything is known yet of which event fails.
    pub fn has_begun(&self) -> bool {
        self.fails_within > 0 || !self.likely.is_empty()
    }

    /// Records that the next `count` events are committed. `found` says that the failing event was
    /// among them, as a dead letter.
    pub fn note_commit(&mut self, count: usize, found: bool) {
        if self.fails_within == 0 && count == self.stride {
            self.stride *= 2;
        }
        self.fails_within = if found { 0 } else { self.fails_within.saturating_sub(count) };
        self.likely.retain(|&index| index >= count);
        self.likely.iter_mut().for_each(|index| *index -= count);
    }

    /// Records that the next `count` events failed together, probably because of the `likely` ones.
    pub fn note_failure(&mut self, count: usize, likely: Vec<usize>) {
        if !likely.is_empty() {
            self.likely.splice(0..0, likely);
            return;
        }
        if self.fails_within == 0 {
            self.stride = count / 2;
        }
        self.fails_within = count;
    }

    /// Forgets the search, and goes on with at most `count` events at once.
    pub fn restart(&mut self, count: usize) {
        *self = Self { stride: count.clamp(1, self.stride), ..Self::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many rollbacks it takes to commit 1,024 events of which one fails, given this hint.
    fn rollbacks(failing: usize, mut hint: Vec<usize>) -> usize {
        let (mut bisection, mut next, mut rollbacks) = (Bisection::default(), 0, 0);
        while next < 1_024 {
            let count = bisection.max_events().min(1_024 - next);
            let fails = (next..next + count).contains(&failing);
            if fails && count > 1 {
                bisection.note_failure(count, std::mem::take(&mut hint));
                rollbacks += 1;
            } else {
                bisection.note_commit(count, fails);
                next += count;
            }
        }
        rollbacks
    }

    #[test]
    fn failing_event_is_found_by_halving_or_at_once_by_a_right_hint() {
        for failing in 0..1_024 {
            assert!(rollbacks(failing, vec![]) <= 10);
            assert_eq!(rollbacks(failing, vec![failing]), 1);
            assert!(rollbacks(failing, vec![1_023 - failing]) <= 11);
        }
    }
}
