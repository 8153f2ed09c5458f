//! Runs past events through a group's pipeline again, beside the live group.

mod early;
mod effects;

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail};
use foldhash::HashSet;
use tokio::{task::block_in_place, time::Instant};

pub use effects::Effects;

use crate::{
    handler::Plugin,
    model::{Outcome, Record},
    pipeline::{Delivery, FailureWindow, Pipeline},
    settings::Settings,
    source::Reader,
    store::{Committed, Item, Origin, Queue, Replay, Store},
};

/// A dry run rolls back after this many events, so that it never holds the live group's rows for long.
pub const DRY_RUN_WINDOW: usize = 10_000;

pub struct Job<'a> {
    pub settings: &'a Settings,
    pub store: &'a Store,
    pub plugin: Arc<Plugin>,
    pub reader: Box<dyn Reader>,
    pub replay: Replay,
    /// The most events a second.
    pub rate: Option<u32>,
    pub effects: Effects,
}

/// Where a replay's events go.
struct Path {
    store: Store,
    pipeline: Pipeline,
    /// A dry run has none. It makes no dead letters, so nothing stops it.
    breaker: Option<FailureWindow>,
    /// In a forced replay: the queues of the events that have applied since this was last emptied.
    woken: HashSet<Queue>,
}

impl Path {
    fn new(store: Store, settings: &Settings, breaker: Option<FailureWindow>) -> Self {
        let pipeline = Pipeline::new(store.clone(), settings);
        Self { store, pipeline, breaker, woken: HashSet::default() }
    }
}

impl Job<'_> {
    /// `progress` hears how many records are left.
    pub async fn run(&mut self, progress: impl Fn(u64)) -> Result<()> {
        let (started, mut done) = (Instant::now(), 0);
        let mut path = Path::new(self.store.clone(), self.settings, Some(FailureWindow::default()));
        while let deliveries @ [_, ..] = &self.next_batch()?[..] {
            if self.replay.dry {
                // It is rolled back when it is dropped.
                let store = Store::rehearsal(self.settings).await?;
                let mut rehearsal = Path::new(store, self.settings, None);
                self.pass(&mut rehearsal, deliveries).await?;
                self.run_all_early(&mut rehearsal).await?;
            } else {
                self.pass(&mut path, deliveries).await?;
                self.run_woken(&mut path, deliveries.len()).await?;
            }
            progress(self.reader.remaining());
            done += deliveries.len() as u64;
            if let Some(rate) = self.rate {
                tokio::time::sleep_until(
                    started + Duration::from_secs_f64(done as f64 / f64::from(rate)),
                )
                .await;
            }
        }
        self.run_all_early(&mut path).await
    }

    async fn pass(&mut self, path: &mut Path, deliveries: &[Delivery]) -> Result<()> {
        let Path { pipeline, breaker, woken, .. } = path;
        pipeline.writer.replay = Some(self.replay.clone());
        let window = self.plugin.settings.pause_window;
        let observe = |items: &[Item], settled: Committed| {
            self.replay.tally.add(&settled);
            if self.replay.tally.postponed > 0 {
                let outcomes = items.iter().zip(&settled.outcomes);
                let applied = outcomes.filter(|(_, outcome)| **outcome == Outcome::Applied);
                woken.extend(applied.flat_map(|(item, _)| Queue::woken_by(item)));
            }
            breaker.iter_mut().for_each(|it| it.observe(items, &settled.outcomes, window));
            self.effects.add(items, settled);
            match breaker.as_ref().and_then(|breaker| breaker.verdict(window)) {
                Some(reason) => bail!("{}", reason.full()),
                None => Ok(()),
            }
        };
        pipeline.run(&self.plugin, deliveries, observe).await
    }

    /// The next records of the source. Empty at its end.
    fn next_batch(&mut self) -> Result<Vec<Delivery>> {
        let most = self.batch_size();
        let delivery = |record: Arc<Record>| {
            let origin =
                if record.position.has_partition() { Origin::Replay } else { Origin::File };
            Delivery { record, origin }
        };
        Ok(block_in_place(|| self.reader.next(most))?.into_iter().map(delivery).collect())
    }

    fn batch_size(&self) -> usize {
        let size = self.plugin.settings.batch_size;
        match self.rate {
            _ if self.replay.dry => DRY_RUN_WINDOW,
            // A tenth of a second's worth, so that the load is even.
            Some(rate) => size.min(rate.div_ceil(10) as usize),
            None => size,
        }
    }
}
