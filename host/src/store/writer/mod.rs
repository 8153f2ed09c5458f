//! Commits batches: handled events go in, and their outcomes come out.
//!
//! [`Writer::commit`] is a loop. It tries the next events in one transaction, and if that must be
//! rolled back, it tries again with fewer of them or in another way. Read it first, then:
//!
//! | Part | Question that it answers |
//! |---|---|
//! | `transaction/` | What happens between `BEGIN` and `COMMIT`? |
//! | `recovery.rs` | What is tried next after a rollback? |
//! | `bisection.rs` | How many events go into the next try, so that one which fails ends up alone? |
//! | `locks.rs` | May this writer commit beside the others, and how long does it wait for a lock? |
//! | `mirror.rs` | Which tables do a mirror's records need, and must they be created first? |
//! | `recent.rs` | Which ids are almost certainly new? |
//! | `unconfirmed.rs` | What became of the events of a commit whose acknowledgement was lost? |

mod bisection;
mod locks;
mod mirror;
mod recent;
mod recovery;
mod transaction;
mod unconfirmed;

use std::{borrow::Cow, sync::Arc};

pub use transaction::{Abort, Committed};

use super::{
    Item, Replay, Store,
    catalogue::{Catalogue, CatalogueError},
    database::{DbError, DbErrorKind, Session},
    redis_guard::{RedisGuard, Reservations},
};
use crate::settings::{GroupSettings, GuardKind};
use locks::TableLocks;
use recent::RecentIds;
use recovery::Recovery;
use transaction::{Opening, Transaction};
use unconfirmed::UnconfirmedCommits;

/// The number of events after which the database is told to plan its statements anew.
const REPLAN_AFTER_EVENTS: usize = 1_000;
/// The most events in a transaction whose tables run the user's code. They are written one at a
/// time, and other hosts wait meanwhile.
const MAX_SERIAL_EVENTS: usize = 1_000;

/// The group that a batch belongs to.
pub struct GroupContext<'a> {
    pub group: &'a str,
    /// The version of the plugin that handled the events.
    pub version: &'a str,
    /// The tables that the plugin may write.
    pub tables: &'a [String],
    pub settings: &'a GroupSettings,
}

impl GroupContext<'_> {
    /// What the item's claim shows of its record's key.
    pub(super) fn guarded_key<'i>(&self, item: &'i Item) -> Option<Cow<'i, str>> {
        self.settings.guard_keys.then(|| item.aggregate_id()).flatten()
    }
}

/// Why no event is known to be committed. In each case it is safe to pass the same items again.
#[derive(Debug, thiserror::Error)]
pub enum CommitError {
    /// The database takes no events for now.
    #[error(transparent)]
    Unavailable(#[from] DbError),
    /// One of the first `among` items cannot be written for a cause other than its data, such as a
    /// locked row. Each further call tries fewer, until that item is alone.
    #[error("{error}")]
    Blocked { error: DbError, among: usize },
    /// A checkpoint in the database lies before the items.
    #[error(
        "the database is not where this process left it: it was restored, or another one does the same work"
    )]
    Rewound,
    /// An operator's command has the group paused. Only `reset` and `retire` also stop commands.
    #[error("the group is being reset or retired. See `semel status`")]
    Paused,
}

impl CommitError {
    /// Whether the database broke a deadlock by aborting this transaction. It can be retried at once.
    pub fn is_deadlock(&self) -> bool {
        matches!(self, Self::Unavailable(error) if error.kind == DbErrorKind::Deadlock)
    }

    /// Whether the cause may be a table that was changed or dropped.
    fn may_be_schema_change(&self) -> bool {
        match self {
            Self::Unavailable(_) => true,
            Self::Blocked { error, .. } => error.kind != DbErrorKind::Lock,
            Self::Rewound | Self::Paused => false,
        }
    }
}

/// Commits the batches of one lane, or of one command.
pub struct Writer {
    store: Store,
    /// The tables as they were last read. Each transaction checks that they have not changed.
    catalogue: Option<Catalogue>,
    recovery: Recovery,
    locks: TableLocks,
    recent: Arc<RecentIds>,
    unconfirmed: UnconfirmedCommits,
    events_since_replan: usize,
    redis_guard: Option<RedisGuard>,
    /// Whether the last transaction found that the group has ids in Redis, whichever guard it has now.
    has_reservations: bool,
    /// The replay that the items belong to, and how far it has come.
    pub replay: Option<Replay>,
    /// Whether to collect what the writes do to rows, as a dry run always does.
    pub previews: bool,
    /// Whether `semel pause` stops this writer, as it does those of a host and not of a command.
    pub obeys_pause: bool,
}

impl Writer {
    pub fn new(store: Store) -> Self {
        Self {
            catalogue: None,
            recovery: Recovery::default(),
            locks: TableLocks::new(store.pool.timeout),
            recent: Arc::default(),
            unconfirmed: UnconfirmedCommits::default(),
            events_since_replan: 0,
            redis_guard: store.redis.as_deref().map(RedisGuard::new),
            has_reservations: false,
            replay: None,
            previews: false,
            obeys_pause: false,
            store,
        }
    }

    /// Returns another writer for the same group, which may be used at the same time.
    pub fn sibling(&self) -> Self {
        Self {
            locks: self.locks.sibling(),
            recent: self.recent.clone(),
            obeys_pause: self.obeys_pause,
            ..Self::new(self.store.clone())
        }
    }

    /// Makes this writer wait only briefly for any lock. It is for events that are known to be blocked.
    pub fn wait_briefly(&mut self) {
        self.locks.always_brief = true;
    }

    /// Commits the first of the items, and as many after it as go into one transaction.
    pub async fn commit(
        &mut self,
        context: &GroupContext<'_>,
        items: &[Item],
    ) -> Result<Committed, CommitError> {
        self.recovery.start_over();
        loop {
            let most = self.store.pool.database.max_events_per_transaction();
            let mut items = &items[..most.min(self.recovery.max_events()).min(items.len())];
            let mut catalogue = if context.settings.mirror.is_some() {
                items = mirror::sharing_a_transaction(items);
                self.take_mirror_catalogue(context, items).await?
            } else {
                self.take_catalogue(context).await?
            };
            self.recovery.can_find_suspects = !catalogue.runs_code();
            if catalogue.runs_code() {
                items = &items[..MAX_SERIAL_EVENTS.min(items.len())];
            }
            let abort = match self.attempt(context, &mut catalogue, items).await {
                Ok(committed) => {
                    self.catalogue = Some(catalogue);
                    self.recovery.after_commit(items.len(), committed.refused_suspects);
                    self.replay.iter_mut().for_each(|replay| replay.tally.add(&committed));
                    return Ok(committed);
                }
                Err(abort) => abort,
            };
            if let (Abort::RedisLostIds { newest }, Some(guard)) = (&abort, &self.redis_guard) {
                let reported = guard.report_loss(&self.store, context.group, *newest).await;
                reported.map_err(CommitError::Unavailable)?;
            }
            let is_changed = matches!(abort, Abort::TableChanged);
            let next = self.recovery.after_abort(
                abort,
                items.len(),
                possible_races(&catalogue, &items[0]),
            );
            if !is_changed && !next.as_ref().is_err_and(CommitError::may_be_schema_change) {
                self.catalogue = Some(catalogue);
            }
            next?;
        }
    }

    /// Takes the known catalogue if it is fresh, and otherwise reads it from the database.
    async fn take_catalogue(&mut self, context: &GroupContext<'_>) -> Result<Catalogue, DbError> {
        if let Some(known) = self.catalogue.take().filter(|it| it.is_fresh_for(context.tables)) {
            return Ok(known);
        }
        let mut session = self.store.session().await?;
        let catalogue = Catalogue::read(&mut *session, context.tables, &self.store.tables).await;
        catalogue.map_err(CatalogueError::into_outage)
    }

    /// Commits all of the items in one transaction, or rolls it back.
    async fn attempt(
        &mut self,
        context: &GroupContext<'_>,
        catalogue: &mut Catalogue,
        items: &[Item],
    ) -> Result<Committed, Abort> {
        let pool = self.store.pool.clone();
        let is_retry = items.iter().any(|item| item.stored().is_some());
        let _guard = self.locks.lock_in_host(catalogue.runs_code() || is_retry).await;
        let _permit =
            if self.locks.is_stalled { pool.retry_permits.acquire().await.ok() } else { None };
        let mut session = pool.session().await?;
        let result = self.transact(&mut *session, context, catalogue, items).await;
        self.locks.observe(result.as_ref().err());
        if result.is_err() {
            session.rollback().await;
        } else if let Some(guard) = &mut self.redis_guard
            && (self.has_reservations || context.settings.guard == GuardKind::Redis)
            // A dry run would keep its locks on the old rows.
            && !session.state().is_dry_run
        {
            guard.clean_up(&mut *session, context.group).await;
        }
        result
    }

    /// Runs the transaction from `BEGIN` to `COMMIT`.
    async fn transact(
        &mut self,
        session: &mut dyn Session,
        context: &GroupContext<'_>,
        catalogue: &mut Catalogue,
        items: &[Item],
    ) -> Result<Committed, Abort> {
        let written = catalogue.written_by(items.iter().flat_map(|it| it.writes.iter().flatten()));
        self.locks.begin(session, context.group, catalogue, &written).await?;
        let is_in_redis = context.settings.guard == GuardKind::Redis;
        let asks_redis = self.redis_guard.is_some() && (is_in_redis || self.has_reservations);
        let opening =
            Opening::run(session, context, catalogue, items, asks_redis, self.obeys_pause);
        let opening = &opening.await?;
        self.has_reservations = opening.has_reservations;
        if self.has_reservations && !asks_redis && self.redis_guard.is_some() {
            return Err(Abort::NeedsRedis);
        }
        catalogue.read_checks(session, &written).await?;
        self.events_since_replan += items.len();
        if self.events_since_replan >= REPLAN_AFTER_EVENTS {
            self.events_since_replan = 0;
            session.discard_plans().await?;
        }

        let (replay, order, refusal) =
            (self.replay.as_ref(), self.recovery.order(items.len()), self.recovery.refusal());
        // A replay is likely to bring old ids, so it guesses at none.
        let recent = (replay.is_none() && self.store.tables.shortcuts).then_some(&*self.recent);
        // Only a live record is kept from applying again by its checkpoint, so any other gets a claim.
        let replace_claims = is_in_redis && items.iter().all(Item::is_live);
        let guard = self.redis_guard.as_ref().filter(|_| is_in_redis || self.has_reservations);
        let transaction = Transaction {
            context,
            catalogue,
            items,
            order,
            finds_suspects: self.recovery.finds_suspects(items.len()),
            replay,
            previews: self.previews || replay.is_some_and(|replay| replay.dry),
            refusal,
            recent,
            reservations: guard.map(|guard| Reservations { guard, replace_claims }),
            opening,
        };
        let mut committed = transaction.run(session).await?;

        fail::fail_point!("before_commit", |_| std::process::abort());
        self.unconfirmed.restore_outcomes(items, &mut committed.outcomes);
        match session.commit().await {
            Ok(()) => {
                self.unconfirmed.confirm(items);
                Ok(committed)
            }
            Err(error) if error.kind == DbErrorKind::Outage => {
                self.unconfirmed.add(items, committed.outcomes);
                Err(Abort::Unavailable(error))
            }
            // A deferred constraint is checked by the commit.
            Err(error) => Err(Abort::of_write(error, None)),
        }
    }
}

/// How many races for a row the item can lose. After each, the row exists and is found, so a write
/// loses at most one. The user's code may insert any number of rows.
fn possible_races(catalogue: &Catalogue, item: &Item) -> usize {
    let has_code = catalogue.tables.iter().any(|it| it.has_triggers || it.unknown_call.is_some());
    if has_code { usize::MAX } else { item.writes.iter().flatten().count() }
}
