//! A batch in, outcomes out. When the database refuses a batch or makes it wait, this narrows down
//! to the one event that is at fault.

use std::sync::Arc;

use super::{
    Item, Replay, Store,
    bisection::Bisection,
    catalogue::{Catalogue, CatalogueError},
    database::{BeginError, DbError, DbErrorKind, Session},
    doubts::UnconfirmedCommits,
    opening::Opening,
    recent::Recent,
    transaction::{Abort, Committed, Transaction},
    turns::Turns,
    writes::{Order, Plan},
};
use crate::settings::GroupSettings;

/// How often a unique violation may differ from the one before, and still count as a lost race.
const MAX_RACES: usize = 20;
/// A cached plan may date from when a table was empty, and then scan it for every row.
const REPLAN_AFTER_EVENTS: usize = 1_000;
/// The most events in a transaction whose tables run the user's code. They are written one at a
/// time, while other hosts wait for their turn.
const MOST_IN_ONE_TURN: usize = 1_000;

/// Whose events these are.
pub struct GroupContext<'a> {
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
    Unavailable(DbError),
    /// The first `among` items could not be written, through no fault of their data, and others
    /// may well be. The next call tries fewer, until one stands alone.
    #[error("{fault}")]
    Blocked { fault: DbError, among: usize },
    #[error(
        "the database is not where this process left it: it was restored, or another one does the same work"
    )]
    Rewound,
}

impl CommitError {
    /// Whether PostgreSQL broke a deadlock by aborting this transaction. It can be retried at once.
    pub fn is_deadlock(&self) -> bool {
        matches!(self, Self::Unavailable(fault) if fault.kind == DbErrorKind::Deadlock)
    }
}

/// Commits the batches of one group.
pub struct Writer {
    store: Store,
    catalogue: Option<Catalogue>,
    bisection: Bisection,
    turns: Arc<Turns>,
    recent: Arc<Recent>,
    events_since_replan: usize,
    /// The last attempt ran into an outage.
    in_trouble: bool,
    doubts: UnconfirmedCommits,
    /// The run that the items belong to, and how far it has come.
    pub replay: Option<Replay>,
    /// It always waits only briefly for a lock, as its events are known to be blocked.
    pub waits_briefly: bool,
}

impl Writer {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            catalogue: None,
            bisection: Bisection::default(),
            turns: Arc::default(),
            recent: Arc::default(),
            events_since_replan: 0,
            in_trouble: false,
            doubts: UnconfirmedCommits::default(),
            replay: None,
            waits_briefly: false,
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
        target: &GroupContext<'_>,
        items: &[Item],
    ) -> Result<Committed, CommitError> {
        let mut order = Order::Waves;
        let (mut refusal, mut races) = (None, Vec::new());
        loop {
            let mut catalogue = self.catalogue(target).await.map_err(CommitError::Unavailable)?;
            let count = self.run_length(&catalogue).min(items.len());
            let (run, run_order) =
                (&items[..count], if count == 1 { Order::Serial } else { order });
            let result =
                self.attempt(target, &mut catalogue, run, run_order, refusal.as_ref()).await;
            self.catalogue = Some(catalogue);
            match result {
                Ok(Some(settled)) => {
                    self.bisection.note_commit(count, refusal.is_some());
                    self.replay.iter_mut().for_each(|replay| replay.tally.add(&settled));
                    return Ok(settled);
                }
                Ok(None) => self.bisection.restart(count / 2),
                Err(Abort::TooLarge { fit }) => self.bisection.restart(fit),
                // What was refused under the old definition may be welcome under the new.
                Err(Abort::TableChanged) => (self.catalogue, refusal) = (None, None),
                Err(Abort::NeedsSerialOrder) => order = Order::Serial,
                Err(Abort::MissedDuplicate) => self.recent.missed.start(),
                Err(Abort::Refused(_, place)) if count > 1 => {
                    let mut likely = Vec::from_iter(place);
                    if likely.is_empty() && !self.bisection.has_begun() {
                        likely = self.find_violating_events(run).await;
                    }
                    self.bisection.note_failure(count, likely);
                }
                // After a lost race the row is there to be found, so the same error does not come twice.
                Err(Abort::Refused(fault, _))
                    if fault.kind == DbErrorKind::DataOrRace
                        && races.last() != Some(&fault.message)
                        && races.len() < MAX_RACES =>
                {
                    races.push(fault.message);
                }
                Err(Abort::Refused(fault, _)) if refusal.is_none() => refusal = Some(fault),
                Err(Abort::Blocked(fault, place)) => {
                    match count {
                        1 => self.bisection.restart(1),
                        _ => self.bisection.note_failure(count, Vec::from_iter(place)),
                    }
                    // The table may be gone, which the catalogue says more plainly.
                    self.catalogue.take_if(|_| fault.kind != DbErrorKind::Lock);
                    return Err(CommitError::Blocked { fault, among: count });
                }
                Err(Abort::Refused(fault, _) | Abort::Unavailable(fault)) => {
                    if fault.kind == DbErrorKind::Deadlock {
                        self.turns.deadlocked.start();
                    }
                    // The batch may have been too much for the time allowed.
                    self.bisection.restart(count.div_ceil(2));
                    self.catalogue = None;
                    return Err(CommitError::Unavailable(fault));
                }
                Err(Abort::Rewound) => return Err(CommitError::Rewound),
            }
        }
    }

    /// The tables as they were last seen. Each transaction checks that they still are.
    async fn catalogue(&mut self, target: &GroupContext<'_>) -> Result<Catalogue, DbError> {
        let known = self.catalogue.take();
        if let Some(catalogue) = known.filter(|it| it.is_fresh_for(target.tables)) {
            return Ok(catalogue);
        }
        let mut session = self.store.pool.session().await?;
        match Catalogue::read(&mut *session, target.tables, &self.store.tables).await {
            Ok(catalogue) => Ok(catalogue),
            Err(CatalogueError::Unfit(reason)) => Err(DbError::outage(reason)),
            Err(CatalogueError::Db(fault)) => Err(fault),
        }
    }

    fn run_length(&self, catalogue: &Catalogue) -> usize {
        let most = if catalogue.runs_code() { MOST_IN_ONE_TURN } else { usize::MAX };
        let most = most.min(self.store.pool.database.max_events_per_transaction());
        self.bisection.run_length().min(most)
    }

    /// Empty if the database cannot tell. Halving then finds the event, or meets the outage.
    async fn find_violating_events(&self, items: &[Item]) -> Vec<usize> {
        let can_tell = |it: &&Catalogue| {
            !it.runs_code() && it.tables.iter().any(|table| !table.checks().is_empty())
        };
        let Some(catalogue) = self.catalogue.as_ref().filter(can_tell) else { return Vec::new() };
        let Ok(mut session) = self.store.pool.session().await else { return Vec::new() };
        let writes: Vec<_> =
            items.iter().map(|item| item.writes.as_deref().unwrap_or(&[])).collect();
        let found = async {
            session.begin().await?;
            let (plan, _) = Plan::resolve(&mut *session, catalogue, &writes).await?;
            plan.violating_events(&mut *session).await
        }
        .await;
        session.rollback().await;
        found.unwrap_or_default()
    }

    /// None if the run would make more dead letters at once than a bad deploy may.
    async fn attempt(
        &mut self,
        target: &GroupContext<'_>,
        catalogue: &mut Catalogue,
        items: &[Item],
        order: Order,
        refusal: Option<&DbError>,
    ) -> Result<Option<Committed>, Abort> {
        let (pool, turns) = (self.store.pool.clone(), self.turns.clone());
        let _turn = turns.wait(catalogue, items).await;
        let _bed = if self.in_trouble { pool.retry_permits.acquire().await.ok() } else { None };
        let mut session = pool.session().await?;
        let is_brief = self.waits_briefly || turns.lock_timed_out_within(pool.timeout);
        let result = async {
            let opening = &self.open(&mut *session, target, catalogue, items, is_brief).await?;
            let replay = self.replay.as_ref();
            // A replay is likely to bring old ids.
            let may_guess = replay.is_none();
            let recent = (may_guess && self.store.tables.shortcuts).then_some(&*self.recent);
            let mut settled =
                Transaction { target, catalogue, items, order, replay, refusal, recent, opening }
                    .run(&mut *session)
                    .await?;
            let blamed =
                settled.outcomes.iter().filter(|outcome| outcome.is_plugin_failure()).count();
            if (1..blamed).contains(&target.settings.pause_window) {
                return Ok(None);
            }
            fail::fail_point!("before_commit", |_| std::process::abort());
            self.doubts.correct(items, &mut settled.outcomes);
            // A deferred constraint is checked here.
            if let Err(fault) = session.commit().await {
                if fault.kind == DbErrorKind::Outage {
                    self.doubts.raise(items, settled.outcomes);
                    return Err(fault.into());
                }
                return Err(Abort::of_write(fault, None));
            }
            self.doubts.settle(items);
            Ok(Some(settled))
        }
        .await;
        self.in_trouble = matches!(result, Err(Abort::Unavailable(_) | Abort::Blocked(..)));
        if let Err(Abort::Blocked(fault, _)) = &result
            && fault.kind == DbErrorKind::Lock
            && !is_brief
        {
            turns.note_lock_timeout();
        }
        if !matches!(result, Ok(Some(_))) {
            session.rollback().await;
        }
        result
    }

    /// Begins the transaction, and makes sure that the catalogue holds until its end.
    async fn open(
        &mut self,
        session: &mut dyn Session,
        target: &GroupContext<'_>,
        catalogue: &mut Catalogue,
        items: &[Item],
        is_brief: bool,
    ) -> Result<Opening, Abort> {
        let written = catalogue.written_by(items.iter().flat_map(|it| it.writes.iter().flatten()));
        let timeout = is_brief.then_some(self.store.pool.timeout);
        match self.turns.begin(session, catalogue, &written, timeout).await {
            Ok(()) => {}
            Err(BeginError::TableLocked(fault)) => return Err(Abort::Blocked(fault, None)),
            Err(BeginError::Other(fault)) => return Err(Abort::Unavailable(fault)),
        }
        let opening = Opening::run(session, target, catalogue, items).await?;
        catalogue.read_checks(session, &written).await?;
        self.events_since_replan += items.len();
        if self.events_since_replan >= REPLAN_AFTER_EVENTS {
            self.events_since_replan = 0;
            session.discard_plans().await?;
        }
        Ok(opening)
    }
}
