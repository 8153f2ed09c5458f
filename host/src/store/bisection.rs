//! Decides how many events go into the next transaction, so that one which fails ends up alone.

/// The search for the event that makes a transaction fail. Places count from the next event.
pub struct Bisection {
    /// How many events to try at once. It halves on a failure and doubles on a success.
    stride: usize,
    /// One of this many next events is known to fail.
    suspects: usize,
    /// The places of events that are likely to fail, and so are tried alone.
    likely: Vec<usize>,
}

impl Default for Bisection {
    fn default() -> Self {
        Self { stride: usize::MAX, suspects: 0, likely: Vec::new() }
    }
}

impl Bisection {
    pub fn run_length(&self) -> usize {
        let length = if self.suspects > 0 { (self.suspects / 2).max(1) } else { self.stride };
        self.likely.first().map_or(length, |&place| length.min(place.max(1)))
    }

    /// Whether anything is known yet of which event fails.
    pub fn has_begun(&self) -> bool {
        self.suspects > 0 || !self.likely.is_empty()
    }

    /// The next `count` events are committed. `found` says that the event at fault was among them.
    pub fn note_commit(&mut self, count: usize, found: bool) {
        if self.suspects == 0 && count == self.stride {
            self.stride *= 2;
        }
        self.suspects = if found { 0 } else { self.suspects.saturating_sub(count) };
        self.likely.retain(|&place| place >= count);
        self.likely.iter_mut().for_each(|place| *place -= count);
    }

    /// The next `count` events have failed together, probably through those at the `likely` places.
    pub fn note_failure(&mut self, count: usize, likely: Vec<usize>) {
        if !likely.is_empty() {
            self.likely.splice(0..0, likely);
            return;
        }
        if self.suspects == 0 {
            self.stride = count / 2;
        }
        self.suspects = count;
    }

    /// Forgets the search, and goes on with at most `count` events at once.
    pub fn restart(&mut self, count: usize) {
        *self = Self { stride: count.clamp(1, self.stride), ..Self::default() };
    }
}
