//! Reads a replay's records batch by batch, and commits each.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail};
use foldhash::HashSet;
use tokio::{
    task::block_in_place,
    time::{Instant, sleep_until},
};

use super::{DRY_RUN_WINDOW, Replayer};
use crate::{
    model::{Outcome, Record},
    operate::Progress,
    pipeline::{Delivery, FailureWindow, Pipeline},
    settings::Settings,
    source::Reader,
    store::{Committed, Item, Origin, Queue, Store},
};

/// Where a replay's events go: the real store, or one that a dry run rolls back.
pub struct Destination {
    pub store: Store,
    pub pipeline: Pipeline,
    /// Stops the replay when most events fail. A dry run has none, as it makes no dead letters.
    failures: Option<FailureWindow>,
    /// In a forced replay, the queues that applied events have woken since this was last emptied.
    pub woken: HashSet<Queue>,
}

impl Destination {
    fn new(store: Store, settings: &Settings, failures: Option<FailureWindow>) -> Self {
        let pipeline = Pipeline::new(store.clone(), settings);
        Self { store, pipeline, failures, woken: HashSet::default() }
    }
}

impl Replayer<'_> {
    pub(super) async fn run_batches(
        &mut self,
        reader: &mut dyn Reader,
        progress: impl Progress,
    ) -> Result<()> {
        let (started, total, mut done) = (Instant::now(), reader.remaining(), 0);
        let failures = Some(FailureWindow::default());
        let mut real = Destination::new(self.store.clone(), self.settings, failures);
        while let deliveries @ [_, ..] = &self.next_batch(reader)?[..] {
            if self.replay.dry {
                // This store rolls back when it is dropped.
                let store = Store::dry_run(self.settings).await?;
                let mut dry = Destination::new(store, self.settings, None);
                self.commit(&mut dry, deliveries).await?;
                self.run_all_early(&mut dry).await?;
            } else {
                self.commit(&mut real, deliveries).await?;
                self.run_woken(&mut real, deliveries.len()).await?;
            }
            progress(total - reader.remaining(), total);
            done += deliveries.len() as u64;
            if let Some(rate) = self.options.rate {
                sleep_until(started + Duration::from_secs_f64(done as f64 / f64::from(rate))).await;
            }
        }
        self.run_all_early(&mut real).await
    }

    /// Runs the deliveries through the pipeline, and counts their outcomes.
    pub(super) async fn commit(
        &mut self,
        to: &mut Destination,
        deliveries: &[Delivery],
    ) -> Result<()> {
        let Destination { pipeline, failures, woken, .. } = to;
        pipeline.writer.replay = Some(self.replay.clone());
        let window = self.plugin.settings.pause_window;
        let observe = |items: &[Item], committed: Committed| {
            self.replay.tally.add(&committed);
            if self.replay.tally.postponed > 0 {
                let outcomes = items.iter().zip(&committed.outcomes);
                let applied = outcomes.filter(|(_, outcome)| **outcome == Outcome::Applied);
                woken.extend(applied.flat_map(|(item, _)| Queue::woken_by(item)));
            }
            failures.iter_mut().for_each(|it| it.observe(items, &committed.outcomes, window));
            self.effects.add(items, committed);
            match failures.as_ref().and_then(|it| it.reason_to_pause(window)) {
                Some(reason) => bail!("{}", reason.full()),
                None => Ok(()),
            }
        };
        pipeline.run(self.plugin, deliveries, observe).await
    }

    /// Reads the next batch, which is empty at the end of the input.
    fn next_batch(&self, reader: &mut dyn Reader) -> Result<Vec<Delivery>> {
        let size = self.plugin.settings.batch_size;
        let most = match self.options.rate {
            _ if self.replay.dry => DRY_RUN_WINDOW,
            // A batch holds a tenth of a second's events, so that the load is even.
            Some(rate) => size.min(rate.div_ceil(10) as usize),
            None => size,
        };
        let delivery = |record: Arc<Record>| {
            let origin =
                if record.position.has_partition() { Origin::Replay } else { Origin::File };
            Delivery { record, origin }
        };
        Ok(block_in_place(|| reader.next(most))?.into_iter().map(delivery).collect())
    }
}
