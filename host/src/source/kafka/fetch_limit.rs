//! Keeps what a client holds after decompression near a fixed size.
//!
//! Kafka limits a fetch by its compressed size, and librdkafka decompresses all of an answer at
//! once. So the limit of the next fetch is worked out from the records that have just come.

use std::time::{Duration, Instant};

use rdkafka::{ClientContext, client::Client};

use super::native;

/// What the client's queue should hold at most, after decompression.
const TARGET: usize = 32 << 20;
/// librdkafka's own memory for each record in its queue.
const RECORD_OVERHEAD: usize = 512;
/// The limit while little is known of the records ahead. It holds some 120 batches at most.
const SMALL_FETCH: usize = 16 << 10;
/// How much must have come without a lull before a fetch may be larger.
const WARM_UP: usize = 8 << 20;
/// The limit is worked out again after this many bytes. A wait of [`LULL`] for them is a lull.
const SAMPLE: usize = 256 << 10;
const LULL: Duration = Duration::from_secs(1);
/// The bytes that a record is taken to need in Kafka: at first, at least and at most.
const FIRST_GUESS: usize = 16;
const GUESSES: (usize, usize) = (4, 256);

/// Adjusts one client's `fetch.max.bytes` as its records are polled.
pub struct FetchLimit {
    /// `fetch.max.bytes` as it was configured.
    most: usize,
    applied: usize,
    estimate: Estimate,
    sample: FetchSample,
}

/// The records that were polled since the limit was last worked out.
struct FetchSample {
    records: usize,
    bytes: usize,
    began: Instant,
}

/// What has been learnt since the last lull. All sizes are those in memory, but for `stored_size`.
struct Estimate {
    polled: usize,
    /// A record's size. It rises at once and falls slowly, as large records may come between small ones.
    record_size: usize,
    /// A record's size in Kafka.
    stored_size: usize,
    /// The most that the queue has held, and what was polled, since `stored_size` was last set.
    peak: usize,
    polled_since: usize,
}

impl FetchLimit {
    /// Sets the first limit. Call it before the client fetches anything.
    pub fn new(client: &Client<impl ClientContext>) -> Self {
        let most = native::fetch_max_bytes(client);
        let mut this =
            Self { most, applied: most, estimate: Estimate::new(), sample: FetchSample::new() };
        this.apply(client);
        this
    }

    /// Counts a record of this size that was polled.
    pub fn note(&mut self, client: &Client<impl ClientContext>, size: usize) {
        self.sample.records += 1;
        self.sample.bytes += size + RECORD_OVERHEAD;
        if self.sample.bytes >= SAMPLE {
            let FetchSample { records, bytes, began } =
                std::mem::replace(&mut self.sample, FetchSample::new());
            if began.elapsed() > LULL {
                self.estimate = Estimate::new();
            }
            self.estimate.add(records, bytes, native::queue_length(client));
            self.apply(client);
        }
    }

    /// Goes back to small fetches if hardly anything has come of late.
    pub fn note_silence(&mut self, client: &Client<impl ClientContext>) {
        if self.sample.began.elapsed() > LULL {
            self.estimate.polled = 0;
            self.apply(client);
        }
    }

    fn apply(&mut self, client: &Client<impl ClientContext>) {
        let limit = self.estimate.limit().min(self.most);
        if limit != self.applied {
            native::set_fetch_max_bytes(client, limit);
            self.applied = limit;
        }
    }
}

impl FetchSample {
    fn new() -> Self {
        Self { records: 0, bytes: 0, began: Instant::now() }
    }
}

impl Estimate {
    fn new() -> Self {
        Self {
            polled: 0,
            record_size: RECORD_OVERHEAD,
            stored_size: FIRST_GUESS,
            peak: 0,
            polled_since: 0,
        }
    }

    /// Takes a sample, after which `queued` records are still in the client's queue.
    fn add(&mut self, records: usize, bytes: usize, queued: usize) {
        let size = bytes / records;
        self.record_size = size.max(self.record_size - self.record_size / 8);
        self.polled += bytes;
        if self.polled < WARM_UP {
            return;
        }
        self.peak = self.peak.max(queued * size + bytes);
        self.polled_since += bytes;
        // By then the queue has been refilled under the present limit.
        if self.polled_since >= 2 * self.peak {
            let (least, most) = GUESSES;
            let corrected = self.stored_size * TARGET / self.peak;
            self.stored_size = corrected.min(4 * self.stored_size).clamp(least, most);
            (self.peak, self.polled_since) = (0, 0);
        }
    }

    /// The limit for the next fetch. However low it is, a broker still sends one batch.
    fn limit(&self) -> usize {
        let limit = (TARGET * self.stored_size / self.record_size).max(1);
        if self.polled < WARM_UP { limit.min(SMALL_FETCH) } else { limit }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOST: usize = 8 << 20;

    /// Fetches records that take `size` bytes in memory and `stored` in Kafka, and empties the queue
    /// after each fetch. Returns the bytes in memory of each fetch, and the last limit.
    fn fetch(size: usize, stored: usize) -> (Vec<usize>, usize) {
        let (mut estimate, size) = (Estimate::new(), size + RECORD_OVERHEAD);
        let (in_sample, mut polled) = (SAMPLE.div_ceil(size), 0);
        let once = |_| {
            let records = (estimate.limit().min(MOST) / stored).max(1);
            for queued in (0..records).rev() {
                polled += 1;
                if polled % in_sample == 0 {
                    estimate.add(in_sample, in_sample * size, queued);
                }
            }
            records * size
        };
        ((0..300).map(once).collect(), estimate.limit().min(MOST))
    }

    #[test]
    fn ordinary_records_reach_the_full_limit() {
        assert_eq!(fetch(300, 300).1, MOST);
    }

    #[test]
    fn compressible_records_of_any_size_end_up_near_the_target() {
        for (size, stored) in [(100, 6), (2_000, 10), (10_000, 15), (100_000, 20), (1_000_000, 130)]
        {
            let (fetches, _) = fetch(size, stored);
            let (most, last) = (*fetches[1..].iter().max().unwrap(), fetches[299]);
            assert!(most <= 3 * TARGET, "{size}: {most}");
            assert!((TARGET / 2..TARGET * 3 / 2).contains(&last), "{size}: {last}");
        }
    }
}
