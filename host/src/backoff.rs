//! When to try again after a failure.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBuilder};

/// The delays between retries, growing from 50 ms to 2 s, plus jitter. They never run out, as an
/// outage is retried for as long as it lasts.
pub fn backoff() -> impl Iterator<Item = Duration> + Send {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(50))
        .with_max_delay(Duration::from_secs(2))
        .with_jitter()
        .without_max_times()
        .build()
}

/// A period in which an optimisation is switched off, because it has just failed. The period
/// doubles each time that the optimisation fails again, up to an hour.
pub struct Cooldown {
    first_period: Duration,
    /// When the last failure was, and the period that it started.
    last: Mutex<Option<(Instant, Duration)>>,
}

impl Cooldown {
    /// A failure this long after a period has ended starts again with the first period.
    const FORGOTTEN_AFTER: Duration = Duration::from_hours(1);
    const LONGEST: Duration = Duration::from_hours(1);

    pub fn new(first_period: Duration) -> Self {
        Self { first_period, last: Mutex::default() }
    }

    /// Records a failure, and starts a period from now.
    pub fn start(&self) {
        let mut last = self.last.lock().unwrap();
        let period = self.period_after(last.map(|(time, period)| (time.elapsed(), period)));
        *last = Some((Instant::now(), period));
    }

    /// The next period, given how long ago the last failure was and the period that it started.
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
    fn cooldown_doubles_up_to_an_hour() {
        let cooldown = Cooldown::new(Duration::from_mins(5));
        let fail_again = |&period: &Duration| Some(cooldown.period_after(Some((period, period))));
        let periods = std::iter::successors(Some(cooldown.period_after(None)), fail_again);
        let minutes: Vec<_> = periods.take(7).map(|period| period.as_secs() / 60).collect();
        assert_eq!(minutes, [5, 10, 20, 40, 60, 60, 60]);
    }
}
