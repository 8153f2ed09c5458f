//! Latency histograms for the metrics. They are plain numbers, not atomics, so that a whole batch
//! is counted under one lock.

const BOUNDS: usize = 14;

/// How long a group's handler calls and commits take.
#[derive(Clone, Copy, Debug)]
pub struct Timings {
    pub handler: Histogram,
    pub commit: Histogram,
    /// The time from a record's timestamp to its commit.
    pub delay: Histogram,
}

/// Counts of durations in seconds, in fixed buckets.
#[derive(Clone, Copy, Debug)]
pub struct Histogram {
    bounds: &'static [f64; BOUNDS],
    counts: [u64; BOUNDS + 1],
    pub sum: f64,
}

impl Default for Timings {
    fn default() -> Self {
        let of = |bounds| Histogram { bounds, counts: [0; _], sum: 0.0 };
        Self {
            handler: of(&[
                1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.05, 0.25, 1.0,
                5.0,
            ]),
            commit: of(&[
                0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0,
            ]),
            delay: of(&[
                0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 3600.0,
                86400.0,
            ]),
        }
    }
}

impl Histogram {
    pub fn observe(&mut self, seconds: f64) {
        self.counts[self.bounds.partition_point(|bound| *bound < seconds)] += 1;
        self.sum += seconds;
    }

    /// Each bucket's upper bound and its own count. The counts are not cumulative.
    pub fn buckets(&self) -> Vec<(f64, u64)> {
        self.bounds.iter().copied().chain([f64::INFINITY]).zip(self.counts).collect()
    }
}
