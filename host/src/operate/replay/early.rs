//! Runs again the events of a forced replay that came too early, which a live group would store as
//! waiting. The replay cannot leave them to a host: there may be none, and most of them have been
//! processed before, so no host would run them. Those are "postponed", in a table of their own.

use anyhow::Result;

use super::{Replayer, batches::Destination};
use crate::{
    model::Outcome,
    pipeline::Delivery,
    store::{Committed, FailedEvent, Item, Origin},
};

const PAGE: usize = FailedEvent::MOST_BY_ID;

impl Replayer<'_> {
    /// Runs the postponed events that a batch of this size has woken, before later events follow.
    /// It runs about as many at a time, so that events which never apply cannot slow the run much.
    pub(super) async fn run_woken(&mut self, to: &mut Destination, batch: usize) -> Result<()> {
        while !to.woken.is_empty() && self.replay.tally.postponed > 0 {
            let woken = std::mem::take(&mut to.woken);
            let ids = to.store.postponed_in(&self.replay.id, &woken, batch.max(PAGE)).await?;
            self.run_postponed(to, &ids).await?;
        }
        to.woken.clear();
        Ok(())
    }

    /// Runs all early events, oldest first, until no more apply, and gives up the rest.
    pub(super) async fn run_all_early(&mut self, to: &mut Destination) -> Result<()> {
        loop {
            self.effects.postponed.clear();
            let (before, mut after) = (self.replay.tally.postponed, 0);
            while self.replay.tally.postponed > 0
                && let ids @ [.., last] =
                    &to.store.postponed_ids(&self.replay.id, after, PAGE).await?[..]
            {
                after = *last;
                self.run_postponed(to, ids).await?;
                to.woken.clear();
            }
            if !self.run_waiting(to).await? && self.replay.tally.postponed == before {
                break;
            }
        }
        self.replay.tally.give_up_postponed();
        self.effects.give_up_postponed();
        Ok(())
    }

    async fn run_postponed(&mut self, to: &mut Destination, mut ids: &[i64]) -> Result<()> {
        while !ids.is_empty() {
            let asked = &ids[..PAGE.min(ids.len())];
            let page = to.store.postponed_records(&self.replay.id, asked).await?;
            let last = page.last().map_or(asked[asked.len() - 1], |(id, _)| *id);
            ids = &ids[ids.partition_point(|id| *id <= last)..];
            let delivery = |(id, record)| Delivery { record, origin: Origin::Postponed(id) };
            self.commit(to, &page.into_iter().map(delivery).collect::<Vec<_>>()).await?;
        }
        Ok(())
    }

    /// Runs the events that had no guard row, and that the run has stored as waiting. Returns
    /// whether any applied.
    async fn run_waiting(&mut self, to: &mut Destination) -> Result<bool> {
        if !self.replay.force || self.replay.dry || self.replay.tally.waiting() == 0 {
            return Ok(false);
        }
        // The replay's counts include these events already.
        to.pipeline.writer.replay = None;
        let run = (&*self.plugin.subscription.group, &*self.replay.id);
        let (mut after, mut applied) = (0, 0);
        while let page @ [.., last] = &to.store.waiting_from_replay(run, after, PAGE).await?[..] {
            after = last.stored.id;
            let count = |_: &[Item], committed: Committed| {
                applied += committed.outcomes.iter().filter(|it| **it == Outcome::Applied).count();
                Ok(())
            };
            let deliveries: Vec<_> = page.iter().map(Delivery::from).collect();
            to.pipeline.run(self.plugin, &deliveries, count).await?;
        }
        self.effects.applied_after_waiting += applied;
        Ok(applied > 0)
    }
}
