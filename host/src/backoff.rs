//! Waiting out an outage without flooding the log.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBuilder};

/// Delays without end: an outage is retried for as long as it takes.
pub fn backoff() -> impl Iterator<Item = Duration> + Send {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(50))
        .with_max_delay(Duration::from_secs(2))
        .with_jitter()
        .without_max_times()
        .build()
}

/// A period of doing something the slower way, after the quick way has failed. It doubles with
/// each relapse, up to an hour.
pub struct Cooldown {
    first_period: Duration,
    /// The last mishap, and the period after it.
    last: Mutex<Option<(Instant, Duration)>>,
}

impl Cooldown {
    /// A mishap this long after a period has ended is no relapse.
    const FORGOTTEN_AFTER: Duration = Duration::from_hours(1);

    const LONGEST: Duration = Duration::from_hours(1);

    pub fn new(first_period: Duration) -> Self {
        Self { first_period, last: Mutex::default() }
    }

    pub fn start(&self) {
        let mut last = self.last.lock().unwrap();
        let period = self.period_after(last.map(|(time, period)| (time.elapsed(), period)));
        *last = Some((Instant::now(), period));
    }

    /// `last` is how long ago the last mishap was, and the period after it.
    fn period_after(&self, last: Option<(Duration, Duration)>) -> Duration {
        match last {
            Some((ago, period)) if ago < period => period,
            Some((ago, period)) if ago < period + Self::FORGOTTEN_AFTER => {
                Self::LONGEST.min(2 * period)
            }
            _ => self.first_period,
        }
    }

    pub fn is_active(&self) -> bool {
        self.last.lock().unwrap().is_some_and(|(time, period)| time.elapsed() < period)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn caution_doubles_up_to_an_hour() {
        let caution = Cooldown::new(Duration::from_mins(5));
        let relapse = |&period: &Duration| Some(caution.period_after(Some((period, period))));
        let periods = std::iter::successors(Some(caution.period_after(None)), relapse);
        let minutes: Vec<_> = periods.take(7).map(|period| period.as_secs() / 60).collect();
        assert_eq!(minutes, [5, 10, 20, 40, 60, 60, 60]);
    }
}
