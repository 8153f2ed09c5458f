//! Decides which waiting events a group runs next, and when.
//!
//! Events that wait for the same key or row form a [`Queue`], and a commit that touches that key or
//! row *wakes* the queue. A *round* runs the first few events of each queue that was woken or has an
//! event whose delay has passed, so a long queue gets no more time than a short one. The rest of a
//! long queue is left to a *scan*, which goes through it in later rounds, alternating with other
//! scans. A run after which its event still waits is paid from a [`Budget`]. A run that ends the
//! waiting is free, as each event has only one.
//!
//! None of this has to survive the process: the database keeps each event's delay, and whether it
//! was woken.

use std::{collections::VecDeque, time::Duration};

use foldhash::HashSet;
use tokio::time::Instant;

use super::{CHECK_INTERVAL, budget::Budget};
use crate::{
    model::{Failure, FailureCause, Outcome},
    store::{DbError, Due, FailedEvent, Item, Queue, Store},
};

/// The percent of its time that a group may spend in vain on woken queues, and again on delays.
const PERCENT: u32 = 1;
/// The longest that a woken queue's first events wait to be run, however little budget is left.
const LONGEST_WOKEN_DELAY: Duration = Duration::from_millis(500);
/// How many events of each queue a round runs.
const FIRST_EVENTS: usize = 8;
/// The most woken queues in a round.
const MOST_WOKEN: usize = 500;
/// The bounds on how many due events a round takes from each of its two queries. The number doubles
/// while most of them apply. A short round holds up live events only briefly.
const FEWEST_DUE: usize = 15;
const MOST_DUE: usize = 480;
/// How many events a scan runs in a round that it pays for.
const PAID_RUNS: usize = 30;
/// How many runs of a scan are free once an event of its queue has stopped waiting.
const FREE_RUNS: usize = FailedEvent::MOST_BY_ID;
/// The most scans of one trigger. A further long queue gets its scan when it is next woken or due.
const MOST_SCANS: usize = 1_000;

/// The state of a group's retries in this host.
pub struct RetrySchedule {
    woken: Track,
    timed: Track,
    round: Option<Round>,
    /// Whether a queue has been woken since the database was last asked for woken events.
    has_woken: bool,
    /// How many due events the next round takes, from [`FEWEST_DUE`] to [`MOST_DUE`].
    due_limit: usize,
    /// Where the walk over the record keys goes on.
    next_key: i64,
}

/// Why a round runs: a commit has woken its queues, or their delay has passed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Trigger {
    Woken,
    Timed,
}

/// The rounds of one trigger. Each trigger has its own budget, so that neither can starve the other.
struct Track {
    budget: Budget,
    scans: VecDeque<Scan>,
    /// When to check for work, if the budget allows it.
    next_check: Instant,
    /// When to check even if it does not.
    latest_check: Option<Instant>,
}

/// The progress through one long queue.
struct Scan {
    queue: Queue,
    /// The last id that was run.
    after: i64,
    /// Whether the queue was woken after this scan began, so that another must follow.
    repeats: bool,
    free_runs: usize,
}

/// The events that were planned together, and what has become of them. It is run page by page.
struct Round {
    trigger: Trigger,
    /// The ids that are still to be run, in order.
    left: VecDeque<i64>,
    work: Work,
    runs: usize,
    took: Duration,
    /// The events that have stopped waiting.
    finished: HashSet<i64>,
    /// The events that were held and still are, as is all that follows them in their key's queue.
    held: HashSet<i64>,
}

/// What a round runs.
enum Work {
    /// The first events of these queues, of which those in `due` were woken or due.
    Firsts { queues: Vec<(Queue, Vec<i64>)>, due: HashSet<Queue>, has_more: bool },
    /// The next events of the track's first scan. `is_last` if its queue has no others.
    Scan { ids: Vec<i64>, is_last: bool },
}

impl Default for RetrySchedule {
    fn default() -> Self {
        Self {
            woken: Track::new(),
            timed: Track::new(),
            round: None,
            has_woken: false,
            due_limit: FEWEST_DUE,
            next_key: i64::MIN,
        }
    }
}

impl RetrySchedule {
    pub fn note_woken(&mut self) {
        self.has_woken = true;
        self.woken.next_check = self.woken.next_check.min(Instant::now());
    }

    /// Whether there is work that should not be left for the next regular check.
    pub fn is_busy(&self) -> bool {
        self.has_woken || self.round.is_some() || self.woken.next_check <= Instant::now()
    }

    /// When to call [`Self::next_page`].
    pub fn ready_at(&self) -> Instant {
        let now = Instant::now();
        if self.round.is_some() {
            now
        } else {
            self.woken.ready_at(now).min(self.timed.ready_at(now))
        }
    }

    /// The events to run now, if any. Report on them with [`Self::observe`] and [`Self::end_page`].
    pub async fn next_page(
        &mut self,
        store: &Store,
        group: &str,
        hold_key: bool,
    ) -> Result<Vec<FailedEvent>, DbError> {
        match &self.round {
            None => self.round = self.plan_firsts(store, group, hold_key).await?,
            Some(round) if round.left.is_empty() => {
                self.round = self.plan_scan(store, group).await?
            }
            Some(_) => {}
        }
        let Some(round) = &mut self.round else { return Ok(Vec::new()) };
        let ids: Vec<_> = round.left.iter().take(FailedEvent::MOST_BY_ID).copied().collect();
        let page = store.waiting_events(&ids).await?;
        // A page may end early for its size. An id that it leaves out before its end has stopped waiting.
        let last = page.last().map(|event| event.stored.id).or(ids.last().copied());
        round.left.retain(|id| Some(*id) > last);
        Ok(page)
    }

    pub fn observe(&mut self, items: &[Item], outcomes: &[Outcome]) {
        let Some(round) = &mut self.round else { return };
        for (item, outcome) in items.iter().zip(outcomes) {
            let Some(stored) = item.stored() else { continue };
            round.runs += 1;
            match outcome {
                Outcome::Waiting(Failure { cause: FailureCause::Held, .. })
                    if stored.holds_key() =>
                {
                    round.held.insert(stored.id);
                }
                // A held event that now waits for a cause of its own has made way for those behind
                // it, and so counts as finished.
                Outcome::Waiting(_) if !stored.holds_key() => {}
                _ => round.finished.extend([stored.id]),
            }
        }
    }

    /// Notes that the last page has been run, which `took` this long with its planning.
    pub fn end_page(&mut self, took: Duration) {
        self.round.iter_mut().for_each(|round| round.took += took);
        let Some(round) = self.round.take_if(|round| round.left.is_empty()) else { return };
        let (now, finished) = (Instant::now(), round.finished.len());
        let mostly_finished = 2 * finished > round.runs;
        let (trigger, is_firsts) = (round.trigger, matches!(round.work, Work::Firsts { .. }));
        if trigger == Trigger::Timed && is_firsts {
            self.due_limit =
                if mostly_finished { MOST_DUE.min(2 * self.due_limit) } else { FEWEST_DUE };
        }
        let track = self.track(trigger);
        let may_scan = track.budget.delay(now).is_zero();
        if is_firsts || !track.has_free_scan() {
            let wasted = 1.0 - finished as f64 / round.runs.max(1) as f64;
            track.budget.spend(round.took.mul_f64(wasted), now);
        }
        let has_more = track.advance(&round);
        let has_free_scan = track.has_free_scan();
        track.next_check = now;
        track.latest_check = match trigger {
            _ if has_free_scan => Some(now),
            Trigger::Woken if has_more || finished > 0 => Some(now),
            Trigger::Woken => Some(now + LONGEST_WOKEN_DELAY),
            Trigger::Timed => mostly_finished.then_some(now),
        };
        // A scan goes on only straight after its queue's first events, so that it does not overtake
        // them once they can apply.
        let next = track.scans.front().filter(|_| has_free_scan || may_scan).map(|scan| scan.queue);
        if let Work::Firsts { queues, .. } = &round.work
            && queues.iter().any(|(queue, _)| Some(*queue) == next)
        {
            self.round = Some(round);
        }
    }

    fn track(&mut self, trigger: Trigger) -> &mut Track {
        match trigger {
            Trigger::Woken => &mut self.woken,
            Trigger::Timed => &mut self.timed,
        }
    }

    /// Plans a round of first events, for the track that has been ready for longer. Returns None if
    /// that track has nothing to do.
    async fn plan_firsts(
        &mut self,
        store: &Store,
        group: &str,
        hold_key: bool,
    ) -> Result<Option<Round>, DbError> {
        let now = Instant::now();
        let ready = [(Trigger::Woken, &self.woken), (Trigger::Timed, &self.timed)]
            .into_iter()
            .filter(|(_, track)| track.ready_at(now) <= now);
        let Some((trigger, _)) = ready.min_by_key(|(_, track)| track.next_check) else {
            return Ok(None);
        };
        self.track(trigger).next_check = now + CHECK_INTERVAL;
        let has_woken = trigger == Trigger::Woken && std::mem::take(&mut self.has_woken);
        if !has_woken && !store.has_waiting(group).await? {
            for track in [&mut self.woken, &mut self.timed] {
                (track.next_check, track.scans) = (now + CHECK_INTERVAL, VecDeque::new());
            }
            return Ok(None);
        }
        let (mut ids, mut due, mut has_more) = (Vec::new(), HashSet::default(), false);
        if trigger == Trigger::Woken {
            for Due { id, key, row } in store.woken(group, MOST_WOKEN).await? {
                ids.push(id);
                due.extend(key.map(Queue::Key).into_iter().chain(row.map(Queue::Row)));
            }
            has_more = ids.len() == MOST_WOKEN;
        } else {
            let (walked, next_key) =
                store.walk_keys(group, hold_key, self.next_key, self.due_limit).await?;
            self.next_key = next_key;
            for event in store.overdue(group, self.due_limit).await?.into_iter().chain(walked) {
                match event.key {
                    Some(key) => due.extend([Queue::Key(key)]),
                    None => ids.push(event.id),
                }
            }
        }
        let track = self.track(trigger);
        let may_scan = |scan: &&Scan| scan.free_runs > 0 || track.budget.delay(now).is_zero();
        let scanned = track.scans.front().filter(may_scan).map(|scan| scan.queue);
        let all: Vec<_> =
            due.iter().copied().chain(scanned.filter(|it| !due.contains(it))).collect();
        if all.is_empty() && ids.is_empty() {
            // A scan that waits for the budget goes on at a later check.
            return Ok(None);
        }
        let queues = Vec::from_iter(store.queued_ids(group, &all, 0, FIRST_EVENTS).await?);
        track.scans.retain(|scan| {
            Some(scan.queue) != scanned || queues.iter().any(|it| it.0 == scan.queue)
        });
        ids.extend(queues.iter().flat_map(|(_, ids)| ids));
        Ok(Some(Round::new(trigger, ids, Work::Firsts { queues, due, has_more })))
    }

    /// Plans the round that follows one of first events, for the first scan of the same track.
    async fn plan_scan(&mut self, store: &Store, group: &str) -> Result<Option<Round>, DbError> {
        let Some(Round { trigger, .. }) = self.round.take() else { return Ok(None) };
        let Some(scan) = self.track(trigger).scans.front() else { return Ok(None) };
        let limit = scan.free_runs.max(PAID_RUNS);
        let mut found = store.queued_ids(group, &[scan.queue], scan.after, limit).await?;
        let ids = found.remove(&scan.queue).unwrap_or_default();
        Ok(Some(Round::new(trigger, ids.clone(), Work::Scan { is_last: ids.len() < limit, ids })))
    }
}

impl Round {
    fn new(trigger: Trigger, mut ids: Vec<i64>, work: Work) -> Self {
        ids.sort_unstable();
        ids.dedup();
        let (finished, held) = Default::default();
        Self { trigger, left: ids.into(), work, runs: 0, took: Duration::ZERO, finished, held }
    }

    fn has_finished_any(&self, ids: &[i64]) -> bool {
        ids.iter().any(|id| self.finished.contains(id))
    }

    fn ends_held(&self, ids: &[i64]) -> bool {
        ids.last().is_some_and(|id| self.held.contains(id))
    }
}

impl Track {
    fn new() -> Self {
        let now = Instant::now();
        Self {
            budget: Budget::new(PERCENT),
            scans: VecDeque::new(),
            next_check: now,
            latest_check: None,
        }
    }

    fn ready_at(&self, now: Instant) -> Instant {
        let affordable = now + self.budget.delay(now);
        self.next_check.max(self.latest_check.map_or(affordable, |latest| latest.min(affordable)))
    }

    /// Whether the next scan may run without paying from the budget.
    fn has_free_scan(&self) -> bool {
        self.scans.front().is_some_and(|scan| scan.free_runs > 0)
    }

    /// Starts, moves and ends scans after a round. Returns whether it left woken queues out.
    fn advance(&mut self, round: &Round) -> bool {
        let has_more = match &round.work {
            Work::Firsts { queues, due, has_more } => {
                for (queue, ids) in queues {
                    self.follow_firsts(*queue, ids, due.contains(queue), round);
                }
                *has_more
            }
            Work::Scan { ids, is_last } => {
                self.follow_scan(ids, *is_last, round);
                false
            }
        };
        // Scans whose events apply go first. The sort is stable, so the rest keep their order.
        self.scans.make_contiguous().sort_by_key(|scan| scan.free_runs == 0);
        has_more
    }

    fn follow_firsts(&mut self, queue: Queue, ids: &[i64], was_due: bool, round: &Round) {
        let index = self.scans.iter().position(|scan| scan.queue == queue);
        let (Some(&after), false) = (ids.get(FIRST_EVENTS - 1), round.ends_held(ids)) else {
            self.scans.retain(|scan| scan.queue != queue);
            return;
        };
        let free_runs = if round.has_finished_any(ids) { FREE_RUNS } else { 0 };
        let new = Scan { queue, after, repeats: false, free_runs };
        match index {
            Some(index) if free_runs > 0 => self.scans[index] = new,
            Some(index) => self.scans[index].repeats |= was_due && round.trigger == Trigger::Woken,
            None if self.scans.len() < MOST_SCANS => self.scans.push_back(new),
            None => {}
        }
    }

    fn follow_scan(&mut self, ids: &[i64], is_last: bool, round: &Round) {
        let Some(mut scan) = self.scans.pop_front() else { return };
        if round.has_finished_any(ids) {
            // That may be what an older event of the queue was waiting for.
            (scan.free_runs, scan.repeats) = (FREE_RUNS, true);
        } else {
            scan.free_runs = scan.free_runs.saturating_sub(ids.len());
        }
        match ids.last() {
            Some(&after) if !is_last && !round.ends_held(ids) => scan.after = after,
            _ if scan.repeats => (scan.after, scan.repeats) = (0, false),
            _ => return,
        }
        self.scans.push_back(scan);
    }
}
