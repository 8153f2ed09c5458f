//! A batch in, outcomes out. When the database refuses a batch, this narrows down to the one
//! event that is at fault.

use std::sync::Arc;

use super::{
    Item, Replay, Store,
    catalogue::{Catalogue, CatalogueError, Fingerprint},
    db::{Blame, Dialect, Fault, Session},
    doubts::Doubts,
    opening::Opening,
    recent::Recent,
    transaction::{Abort, Settled, Transaction},
    turns::Turns,
    writes::{Order, Plan},
};
use crate::settings::GroupSettings;

/// How often a unique violation may differ from the one before, and still count as a lost race.
const MAX_RACES: usize = 20;
/// A cached plan may date from when a table was empty, and then scan it for every row.
const REPLAN_AFTER_EVENTS: usize = 1_000;

/// Whose events these are.
pub struct Target<'a> {
    pub group: &'a str,
    /// Of the plugin that handled them.
    pub version: &'a str,
    pub tables: &'a [String],
    pub settings: &'a GroupSettings,
}

/// Nothing was committed, or it is not known. Either way the same items can be given again.
#[derive(Debug, thiserror::Error)]
pub enum CommitError {
    #[error(transparent)]
    Unavailable(Fault),
    #[error(
        "the database is not where this process left it: it was restored, or another one does the same work"
    )]
    Rewound,
}

impl CommitError {
    /// The other transaction has won, so trying again at once is enough.
    pub fn is_deadlock(&self) -> bool {
        matches!(self, Self::Unavailable(fault) if fault.blame == Blame::Deadlock)
    }
}

/// Commits the batches of one group.
pub struct Writer {
    store: Store,
    catalogue: Option<Catalogue>,
    /// How many items to try at once. It halves on a failure and doubles on a success.
    stride: usize,
    /// One of this many next items is known to fail.
    suspects: usize,
    /// Places among the next items that are likely to fail, and so are tried alone.
    breakers: Vec<usize>,
    turns: Arc<Turns>,
    recent: Arc<Recent>,
    events_since_replan: usize,
    /// The last attempt ran into an outage.
    in_trouble: bool,
    doubts: Doubts,
    /// The run that the items belong to, and how far it has come.
    pub replay: Option<Replay>,
}

impl Writer {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            catalogue: None,
            stride: usize::MAX,
            suspects: 0,
            breakers: Vec::new(),
            turns: Arc::default(),
            recent: Arc::default(),
            events_since_replan: 0,
            in_trouble: false,
            doubts: Doubts::default(),
            replay: None,
        }
    }

    /// Another writer for the same group.
    pub fn sibling(&self) -> Self {
        Self {
            turns: self.turns.clone(),
            recent: self.recent.clone(),
            ..Self::new(self.store.clone())
        }
    }

    /// Commits the first of the items, and as many after it as go into one transaction.
    pub async fn commit(
        &mut self,
        target: &Target<'_>,
        items: &[Item],
    ) -> Result<Settled, CommitError> {
        let mut order = Order::Waves;
        let (mut refusal, mut races) = (None, Vec::new());
        loop {
            let count = self.run_length().min(items.len());
            let run_order = if count == 1 { Order::Serial } else { order };
            match self.attempt(target, &items[..count], run_order, refusal.as_ref()).await {
                Ok(Some(settled)) => {
                    if self.suspects == 0 && count == self.stride {
                        self.stride *= 2;
                    }
                    self.suspects =
                        if refusal.is_some() { 0 } else { self.suspects.saturating_sub(count) };
                    self.breakers.retain(|&place| place >= count);
                    self.breakers.iter_mut().for_each(|place| *place -= count);
                    self.replay.iter_mut().for_each(|replay| replay.tally.add(&settled));
                    return Ok(settled);
                }
                Ok(None) => (self.stride, self.suspects) = (count / 2, 0),
                Err(Abort::NeedsSerialOrder) => order = Order::Serial,
                Err(Abort::MissedDuplicate) => self.recent.missed.note_mishap(),
                Err(Abort::Refused(_)) if count > 1 => {
                    if self.suspects == 0 && self.breakers.is_empty() {
                        self.breakers = self.find_breakers(&items[..count]).await;
                        if !self.breakers.is_empty() {
                            continue;
                        }
                    }
                    if self.suspects == 0 {
                        self.stride = count / 2;
                    }
                    self.suspects = count;
                }
                // After a lost race the row is there to be found, so the same error does not come twice.
                Err(Abort::Refused(fault))
                    if fault.blame == Blame::DataOrRace
                        && races.last() != Some(&fault)
                        && races.len() < MAX_RACES =>
                {
                    races.push(fault);
                }
                Err(Abort::Refused(fault)) if refusal.is_none() => refusal = Some(fault),
                Err(Abort::Refused(fault) | Abort::Unavailable(fault)) => {
                    if fault.blame == Blame::Deadlock {
                        self.turns.deadlocked.note_mishap();
                    }
                    // The batch may have been too much for the time allowed.
                    (self.stride, self.catalogue) =
                        (self.stride.min(items.len()).div_ceil(2), None);
                    return Err(CommitError::Unavailable(fault));
                }
                Err(Abort::Rewound) => return Err(CommitError::Rewound),
            }
        }
    }

    fn run_length(&self) -> usize {
        let length = match self.store.pool.dialect() {
            Dialect::Sqlite => 1,
            Dialect::Postgres if self.suspects > 0 => (self.suspects / 2).max(1),
            Dialect::Postgres => self.stride,
        };
        self.breakers.first().map_or(length, |&place| length.min(place.max(1)))
    }

    /// Empty if the database cannot tell. Halving then finds the event, or meets the outage.
    async fn find_breakers(&self, items: &[Item]) -> Vec<usize> {
        let has_checks = |it: &&Catalogue| it.tables.iter().any(|table| !table.checks.is_empty());
        let Some(catalogue) = self.catalogue.as_ref().filter(has_checks) else { return Vec::new() };
        let Ok(mut session) = self.store.pool.session().await else { return Vec::new() };
        let writes: Vec<_> =
            items.iter().map(|item| item.writes.as_deref().unwrap_or(&[])).collect();
        let found = async {
            session.begin().await?;
            let (plan, _) = Plan::resolve(&mut session, catalogue, &writes).await?;
            plan.check_breakers(&mut session).await
        }
        .await;
        session.rollback().await;
        found.unwrap_or_default()
    }

    /// None if the run would make more dead letters at once than a bad deploy may.
    async fn attempt(
        &mut self,
        target: &Target<'_>,
        items: &[Item],
        order: Order,
        refusal: Option<&Fault>,
    ) -> Result<Option<Settled>, Abort> {
        let (pool, turns) = (self.store.pool.clone(), self.turns.clone());
        let _turn = turns.wait(self.catalogue.as_ref(), items).await;
        let _bed = if self.in_trouble { pool.sick_bay.acquire().await.ok() } else { None };
        let mut session = pool.session().await?;
        let result = async {
            session.begin().await?;
            // Writers that take turns lock their tables before they claim.
            let may_claim = !turns.deadlocked.lasts();
            let opening = &Opening::run(&mut session, target, items, may_claim).await?;
            let catalogue =
                self.prepare(&mut session, target, &opening.fingerprint, items.len()).await?;
            let (catalogue, replay) = (&*self.catalogue.insert(catalogue), self.replay.as_ref());
            // A replay is likely to bring old ids.
            let recent = (replay.is_none() && session.dialect() == Dialect::Postgres)
                .then_some(&*self.recent);
            let mut settled =
                Transaction { target, catalogue, items, order, replay, refusal, recent, opening }
                    .run(&mut session)
                    .await?;
            let blamed = settled.outcomes.iter().filter(|outcome| outcome.blames_plugin()).count();
            if (1..blamed).contains(&target.settings.pause_window) {
                return Ok(None);
            }
            fail::fail_point!("before_commit", |_| std::process::abort());
            self.doubts.correct(items, &mut settled.outcomes);
            // A deferred constraint is checked here.
            if let Err(fault) = session.commit().await {
                if fault.blame == Blame::Outage {
                    self.doubts.raise(items, settled.outcomes);
                }
                return Err(Abort::of_write(fault));
            }
            self.doubts.settle(items);
            Ok(Some(settled))
        }
        .await;
        self.in_trouble = matches!(result, Err(Abort::Unavailable(_)));
        if !matches!(result, Ok(Some(_))) {
            session.rollback().await;
        }
        result
    }

    async fn prepare(
        &mut self,
        session: &mut Session<'_>,
        target: &Target<'_>,
        fingerprint: &Fingerprint,
        events: usize,
    ) -> Result<Catalogue, Fault> {
        let catalogue = match self.catalogue.take() {
            Some(catalogue) if catalogue.is_current(target.tables, fingerprint) => catalogue,
            _ => Catalogue::read(session, target.tables, &self.store.tables).await.map_err(
                |error| match error {
                    CatalogueError::Unfit(reason) => Fault::outage(reason),
                    CatalogueError::Fault(fault) => fault,
                },
            )?,
        };
        if session.dialect() == Dialect::Postgres {
            self.events_since_replan += events;
            if self.events_since_replan >= REPLAN_AFTER_EVENTS {
                self.events_since_replan = 0;
                session.script("DISCARD PLANS").await?;
            }
            self.turns.lock(session, &catalogue).await?;
        }
        Ok(catalogue)
    }
}
