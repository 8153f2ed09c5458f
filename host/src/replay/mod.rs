//! Runs past events through a group's pipeline again, beside the live group and its offsets.

mod effects;
mod source;

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail};
use tokio::time::Instant;

pub use effects::Effects;
pub use source::Source;

use crate::{
    pipeline::{Breaker, Delivery, Pipeline},
    plugin::Plugin,
    settings::Settings,
    store::{Item, Replay, Settled, Store},
};

/// A dry run rolls back after this many events, so that it never holds the live group's rows for long.
pub const DRY_RUN_WINDOW: usize = 10_000;

pub struct Job<'a> {
    pub settings: &'a Settings,
    pub store: &'a Store,
    pub plugin: Arc<Plugin>,
    pub source: Source,
    pub replay: Replay,
    /// The most events a second.
    pub rate: Option<u32>,
    pub effects: Effects,
}

impl Job<'_> {
    /// `progress` hears how many records are left.
    pub async fn run(&mut self, progress: impl Fn(u64)) -> Result<()> {
        let (started, mut done, mut breaker) = (Instant::now(), 0, Breaker::default());
        let mut pipeline = Pipeline::new(self.store.clone(), self.settings);
        while let deliveries @ [_, ..] = &self.source.next(self.batch_size())?[..] {
            if self.replay.dry {
                // It is rolled back when it is dropped. It makes no dead letters, so nothing stops it.
                let mut rehearsal =
                    Pipeline::new(Store::rehearsal(self.settings).await?, self.settings);
                self.pass(&mut rehearsal, deliveries, None).await?;
            } else {
                self.pass(&mut pipeline, deliveries, Some(&mut breaker)).await?;
            }
            progress(self.source.remaining());
            done += deliveries.len() as u64;
            if let Some(rate) = self.rate {
                tokio::time::sleep_until(
                    started + Duration::from_secs_f64(done as f64 / f64::from(rate)),
                )
                .await;
            }
        }
        Ok(())
    }

    async fn pass(
        &mut self,
        pipeline: &mut Pipeline,
        deliveries: &[Delivery],
        mut breaker: Option<&mut Breaker>,
    ) -> Result<()> {
        pipeline.writer.replay = Some(self.replay.clone());
        let window = self.plugin.settings.pause_window;
        let observe = |items: &[Item], settled: Settled| {
            self.replay.tally.add(&settled);
            breaker.iter_mut().for_each(|breaker| breaker.observe(&settled.outcomes, window));
            self.effects.add(items, settled);
            match breaker.as_ref().and_then(|breaker| breaker.verdict(window)) {
                Some(reason) => bail!("{reason}"),
                None => Ok(()),
            }
        };
        pipeline.run(&self.plugin, deliveries, observe).await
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
