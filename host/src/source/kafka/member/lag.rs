//! Measures how far the group is behind, in the partitions that this host reads.

use std::{
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{Member, fetcher::Fetcher};
use crate::model::{Cursor, Partition};

const ASK_EVERY: Duration = Duration::from_secs(1);
/// How often every partition's end is asked for, as one that the client has stopped fetching looks
/// as if it kept up.
const ASK_ALL_EVERY: Duration = Duration::from_secs(10);

/// The offset after each partition's last, sorted by partition.
type Ends = Vec<(Partition, Cursor)>;

/// The state of the measurement. A partition that keeps up learns its end from each fetch, so it is
/// seldom asked about. For the others a thread asks the brokers. It is not the thread of the
/// background checks, which a database outage holds up.
#[derive(Default)]
pub struct Lag {
    asking: Option<JoinHandle<Result<Ends>>>,
    asked_at: Option<Instant>,
    asked_all_at: Option<Instant>,
}

impl Lag {
    /// The number of offsets that have no outcome yet. None while the end of a partition is not known.
    pub fn measure<'a>(
        &mut self,
        member: &Arc<Member>,
        fetchers: impl Iterator<Item = &'a mut Fetcher>,
    ) -> Option<u64> {
        let answer = self.asking.take_if(|thread| thread.is_finished());
        // An error is dropped here, as the background checks report an outage.
        let ends = answer.and_then(|thread| thread.join().ok()?.ok()).unwrap_or_default();
        let may_ask =
            self.asking.is_none() && self.asked_at.is_none_or(|at| at.elapsed() >= ASK_EVERY);
        let asks_all = may_ask && self.asked_all_at.is_none_or(|at| at.elapsed() >= ASK_ALL_EVERY);
        if asks_all {
            self.asked_all_at = Some(Instant::now());
        }
        let (mut total, mut unsure) = (Some(0), Vec::new());
        for fetcher in fetchers {
            let partition = &fetcher.assignment.partition;
            if let Ok(index) = ends.binary_search_by(|(of, _)| of.cmp(partition)) {
                fetcher.note_end(ends[index].1, &member.consumer);
            }
            let end = fetcher.end(&member.consumer);
            let lag = end.map(|end| end.offsets_since(fetcher.finished_offset()).max(0) as u64);
            if asks_all || may_ask && (lag != Some(0) || !fetcher.is_fetching()) {
                unsure.push(fetcher.assignment.partition.clone());
            }
            total = total.zip(lag).map(|(total, lag)| total + lag);
        }
        if !unsure.is_empty() {
            let member = member.clone();
            let thread = thread::Builder::new().name("lag".into());
            self.asking = thread.spawn(move || member.consumer.ends(&unsure)).ok();
            self.asked_at = Some(Instant::now());
        }
        total
    }
}
