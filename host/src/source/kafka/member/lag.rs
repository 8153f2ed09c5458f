//! How far the group is behind, in the partitions that this host holds.

use std::{
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::Result;

use super::reading::Reading;
use crate::source::kafka::{Consumer, Partition};

const ASK_EVERY: Duration = Duration::from_secs(1);

/// In the order of the partitions.
type Ends = Vec<(Partition, i64)>;

/// A partition that keeps up learns its end from each fetch, so an idle group asks nothing. For
/// the others a thread asks the brokers, apart from the errands, which a database outage holds up.
#[derive(Default)]
pub struct Lag {
    asking: Option<JoinHandle<Result<Ends>>>,
    asked_at: Option<Instant>,
}

impl Lag {
    /// None while the end of a partition is not known.
    pub fn measure<'a>(
        &mut self,
        consumer: &Arc<Consumer>,
        readings: impl Iterator<Item = &'a mut Reading>,
    ) -> Option<u64> {
        let answer = self.asking.take_if(|thread| thread.is_finished());
        // The errands report an outage.
        let ends = answer.and_then(|thread| thread.join().ok()?.ok()).unwrap_or_default();
        let may_ask =
            self.asking.is_none() && self.asked_at.is_none_or(|at| at.elapsed() >= ASK_EVERY);
        let (mut total, mut unsure) = (Some(0), Vec::new());
        for reading in readings {
            let partition = &reading.lease.partition;
            if let Ok(place) = ends.binary_search_by(|(of, _)| of.cmp(partition)) {
                reading.told_end = Some(ends[place].1);
            }
            let lag = reading.end(consumer).map(|end| (end - reading.done()).max(0) as u64);
            if may_ask && (lag != Some(0) || !reading.is_flowing()) {
                unsure.push(reading.lease.partition.clone());
            }
            total = total.zip(lag).map(|(total, lag)| total + lag);
        }
        if !unsure.is_empty() {
            let consumer = consumer.clone();
            let thread = thread::Builder::new().name("lag".into());
            self.asking = thread.spawn(move || consumer.ends(&unsure)).ok();
            self.asked_at = Some(Instant::now());
        }
        total
    }
}
