//! How a forced replay runs the events that came too early. It cannot leave them to a host: most
//! are processed, so no host would run them, and there may be no host.

use anyhow::Result;

use super::{Job, Path};
use crate::{
    model::Outcome,
    pipeline::Delivery,
    store::{Committed, FailedEvent, Item, Origin},
};

const PAGE: usize = FailedEvent::MOST_BY_ID;

impl Job<'_> {
    /// Runs the postponed events that a batch of this size has woken, before later events follow.
    /// It runs about as many at a time, so that events which never apply cannot slow the run much.
    pub(super) async fn run_woken(&mut self, path: &mut Path, batch: usize) -> Result<()> {
        while !path.woken.is_empty() && self.replay.tally.postponed > 0 {
            let woken = std::mem::take(&mut path.woken);
            let ids = path.store.postponed_in(&self.replay.id, &woken, batch.max(PAGE)).await?;
            self.run_postponed(path, &ids).await?;
        }
        path.woken.clear();
        Ok(())
    }

    /// Runs all early events, oldest first, until no more apply, and gives up the rest.
    pub(super) async fn run_all_early(&mut self, path: &mut Path) -> Result<()> {
        loop {
            self.effects.postponed.clear();
            let (before, mut after) = (self.replay.tally.postponed, 0);
            while self.replay.tally.postponed > 0
                && let ids @ [.., last] =
                    &path.store.postponed_ids(&self.replay.id, after, PAGE).await?[..]
            {
                after = *last;
                self.run_postponed(path, ids).await?;
                path.woken.clear();
            }
            if !self.run_waiting(path).await? && self.replay.tally.postponed == before {
                break;
            }
        }
        self.replay.tally.give_up_postponed();
        self.effects.give_up_postponed();
        Ok(())
    }

    async fn run_postponed(&mut self, path: &mut Path, mut ids: &[i64]) -> Result<()> {
        while !ids.is_empty() {
            let asked = &ids[..PAGE.min(ids.len())];
            let page = path.store.postponed_records(&self.replay.id, asked).await?;
            let last = page.last().map_or(asked[asked.len() - 1], |(id, _)| *id);
            ids = &ids[ids.partition_point(|id| *id <= last)..];
            let delivery = |(id, record)| Delivery { record, origin: Origin::Postponed(id) };
            self.pass(path, &page.into_iter().map(delivery).collect::<Vec<_>>()).await?;
        }
        Ok(())
    }

    /// Runs the events that had no guard row, and that the run has stored as waiting. Says whether
    /// any applied.
    async fn run_waiting(&mut self, path: &mut Path) -> Result<bool> {
        if !self.replay.force || self.replay.dry || self.replay.tally.waiting() == 0 {
            return Ok(false);
        }
        // The run has counted them already.
        path.pipeline.writer.replay = None;
        let run = (&*self.plugin.subscription.group, &*self.replay.id);
        let (mut after, mut applied) = (0, 0);
        while let page @ [.., last] = &path.store.waiting_from_replay(run, after, PAGE).await?[..] {
            after = last.stored.id;
            let count = |_: &[Item], settled: Committed| {
                applied += settled.outcomes.iter().filter(|it| **it == Outcome::Applied).count();
                Ok(())
            };
            let deliveries: Vec<_> = page.iter().map(Delivery::from).collect();
            path.pipeline.run(&self.plugin, &deliveries, count).await?;
        }
        self.effects.applied_after_waiting += applied;
        Ok(applied > 0)
    }
}
