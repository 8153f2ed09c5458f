//! The polling thread. It keeps polling whatever the group's other stages do, so that the host stays
//! in the consumer group, and gives Kafka only offsets that have been acknowledged.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use tokio::runtime::Handle;

use super::{
    Member,
    background::{Background, Gap},
    fetch_schedule::FetchSchedule,
    fetcher::{Fetcher, StopCause},
    lag::Lag,
    starter::{CheckResult, CheckResults, StartRequest},
    topics::Topics,
};
use crate::{
    model::{Partition, Record},
    source::{
        GroupStore, Subscriber,
        kafka::{
            Cluster,
            consumer::{Consumer, Polled},
        },
    },
};

/// How long the thread polls before it sees to its other work.
const TICK: Duration = Duration::from_millis(100);
/// How long the thread stops polling for a full inbox. Then it pauses its partitions, which throws
/// away what was fetched ahead, and polls on.
const FULL_INBOX_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a revoke waits for an open transaction. One that commits later only makes duplicates.
const REVOKE_TIMEOUT: Duration = Duration::from_secs(3);
/// The most partitions that a report names.
const NAMED_AT_MOST: usize = 50;

/// The state of the polling thread.
pub struct Poller {
    member: Arc<Member>,
    topics: Topics,
    /// The partitions that Kafka has given to this host, and whose start positions are not known yet.
    starting: BTreeMap<Partition, StartRequest>,
    /// Its other partitions.
    fetchers: BTreeMap<Partition, Fetcher>,
    /// Whether all partitions are paused because the inbox has stayed full.
    is_inbox_full: bool,
    schedule: FetchSchedule,
    background: Background,
    /// Why each partition that cannot be read waits.
    waits: BTreeMap<Partition, String>,
    lag: Lag,
}

impl Poller {
    pub fn new(
        cluster: Cluster,
        store: Arc<dyn GroupStore>,
        subscriber: Arc<dyn Subscriber>,
    ) -> Result<Self> {
        let (consumer, runtime) = (Consumer::new(&cluster, store.group())?, Handle::current());
        subscriber.status().is_joining.store(true, Relaxed);
        let member = Arc::new(Member { cluster, consumer, store, subscriber, runtime });
        Ok(Self {
            background: Background::new(member.clone()),
            topics: Topics::new(member.clone()),
            member,
            starting: BTreeMap::new(),
            fetchers: BTreeMap::new(),
            is_inbox_full: false,
            schedule: FetchSchedule::new(Instant::now()),
            waits: BTreeMap::new(),
            lag: Lag::default(),
        })
    }

    /// Polls until the subscriber is closed, and then commits the last offsets and leaves the group.
    pub fn run(mut self) -> Result<()> {
        while !self.member.subscriber.is_closed() {
            self.follow_topics()?;
            self.run_checks()?;
            self.schedule_fetches();
            self.update_partitions();
            self.measure_lag();
            self.poll_for(if self.background.is_checking() { TICK / 10 } else { TICK })?;
        }
        self.background
            .checkpoint_gaps_now(gaps(self.fetchers.values_mut(), &self.member.consumer));
        self.update_partitions();
        self.member.consumer.close()
    }

    fn follow_topics(&mut self) -> Result<()> {
        let before = self.topics.problem.clone();
        self.topics.follow()?;
        if self.topics.problem != before {
            self.report_waits();
        }
        Ok(())
    }

    fn poll_for(&mut self, time: Duration) -> Result<()> {
        let until = Instant::now() + time;
        if self.is_inbox_full {
            self.schedule.note_full_inbox();
            self.is_inbox_full = !self.member.subscriber.wait_for_room(Duration::ZERO);
        }
        while let Some(left) = until.checked_duration_since(Instant::now()) {
            if !self.is_inbox_full && !self.member.subscriber.wait_for_room(Duration::ZERO) {
                self.schedule.note_full_inbox();
                self.is_inbox_full = !self.member.subscriber.wait_for_room(FULL_INBOX_TIMEOUT);
                if self.is_inbox_full {
                    break;
                }
            }
            match self.member.consumer.poll(left)? {
                Some(Polled::Record(record)) => self.deliver(record),
                Some(Polled::Assigned(partitions)) => self.assign(partitions),
                Some(Polled::Revoked(partitions)) => self.revoke(&partitions)?,
                // A report of which partitions wait is more useful than one of a failed connection.
                Some(Polled::Problem(problem)) if self.waits.is_empty() => self.report(&problem),
                Some(Polled::Problem(_)) | None => {}
            }
        }
        Ok(())
    }

    fn deliver(&mut self, record: Record) {
        let Some(fetcher) = self.fetchers.get_mut(&Partition::of(&record.position)) else { return };
        let record = Arc::new(record.in_topic(fetcher.assignment.topic_id.as_deref()));
        if let Some(follows) = fetcher.accept(&record, &self.member.consumer) {
            self.member.subscriber.push(&fetcher.assignment.shared, record, follows);
        }
    }

    fn assign(&mut self, partitions: Vec<Partition>) {
        tracing::info!(gained = partitions.len(), "the group has rebalanced");
        self.member.subscriber.status().is_joining.store(false, Relaxed);
        for partition in partitions {
            let request = StartRequest { partition: partition.clone(), reached: None, stop: None };
            self.fetchers.remove(&partition);
            self.starting.insert(partition, request);
        }
        self.background.note_assigned();
    }

    /// Gives up partitions, with the offsets of the transaction that is still open, if it ends soon.
    fn revoke(&mut self, partitions: &[Partition]) -> Result<()> {
        let Member { consumer, subscriber, .. } = &*self.member;
        let mut fetchers = Vec::new();
        for partition in partitions {
            self.waits.remove(partition);
            self.starting.remove(partition);
            if let Some(fetcher) = self.fetchers.remove(partition) {
                fetcher.assignment.end();
                fetchers.push(fetcher);
            }
        }
        self.background.note_revoked(partitions);
        if !fetchers.is_empty() {
            subscriber.wait_for_commits(REVOKE_TIMEOUT);
        }
        self.background.checkpoint_gaps_now(gaps(fetchers.iter_mut(), consumer));
        fetchers.iter_mut().for_each(|fetcher| fetcher.store_offset(consumer));
        consumer.release(partitions)
    }

    fn schedule_fetches(&mut self) {
        let fetchers = self.fetchers.values_mut().filter(|it| !it.assignment.is_blocked());
        let entries = fetchers.map(|fetcher| {
            let progress = fetcher.progress(&self.member.consumer);
            (&mut fetcher.schedule, progress)
        });
        self.schedule.advance(&mut entries.collect::<Vec<_>>(), Instant::now());
    }

    /// Stores each partition's offset, and pauses or resumes it. One whose assignment is over is
    /// started again.
    fn update_partitions(&mut self) {
        let Member { consumer, subscriber, .. } = &*self.member;
        self.background.checkpoint_gaps(gaps(self.fetchers.values_mut(), consumer));
        let mut started = 0;
        self.fetchers.retain(|partition, fetcher| {
            fetcher.store_offset(consumer);
            let is_over = fetcher.is_over();
            let waits =
                self.is_inbox_full || fetcher.schedule.is_paused || fetcher.assignment.is_blocked();
            let fetches = !is_over && !waits && fetcher.stop.is_none();
            if let Err(error) = fetcher.set_fetching(consumer, fetches) {
                // A partition cannot seek in its first moments. The next tick tries again.
                tracing::debug!("cannot steer {partition}: {error:#}");
            } else if is_over {
                fetcher.assignment.end();
                let (reached, stop) = (Some(fetcher.stored), fetcher.stop);
                let request = StartRequest { partition: partition.clone(), reached, stop };
                self.starting.insert(partition.clone(), request);
                return false;
            } else {
                started += 1;
            }
            true
        });
        subscriber.status().partitions.store(started, Relaxed);
    }

    fn measure_lag(&mut self) {
        let is_known = self.starting.is_empty() && !self.fetchers.is_empty();
        // While the group is behind, a partition may have to wait long for its turn.
        if self.schedule.was_inbox_full() || self.fetchers.values().any(|it| it.schedule.is_paused)
        {
            self.fetchers.values_mut().for_each(|fetcher| fetcher.silence.reset());
        }
        let lag = self.lag.measure(&self.member, self.fetchers.values_mut());
        *self.member.subscriber.status().lag.lock().unwrap() = lag.filter(|_| is_known);
    }

    /// Acts on the background check that has finished, and begins the next one that is due.
    fn run_checks(&mut self) -> Result<()> {
        match self.background.finish_check()? {
            Some(Ok(results)) => self.apply(results),
            Some(Err(error)) => self.report(&format!("{error:#}")),
            None if self.background.is_checking() => return Ok(()),
            None => {}
        }
        if let Some(partition) = self.member.consumer.changes().stuck_partition() {
            bail!("the leader epoch of {partition} has gone back, which only a new client follows");
        }
        if let Some((partition, _)) = self.fetchers.iter().find(|(_, it)| it.needs_new_client) {
            bail!("Kafka has records in {partition}, and the client does not fetch them");
        }
        let subscribed = |it: &Partition| self.topics.includes(&it.topic);
        let requests = self.starting.values().filter(|it| subscribed(&it.partition));
        let assignments = self.fetchers.values().map(|fetcher| &fetcher.assignment);
        let assignments = assignments.filter(|it| subscribed(&it.partition));
        self.background.begin_check(requests.cloned().collect(), assignments.cloned().collect())
    }

    fn apply(&mut self, results: CheckResults) {
        for (partition, result) in results {
            self.waits.remove(&partition);
            match (result, self.starting.get_mut(&partition), self.fetchers.get_mut(&partition)) {
                (_, None, None) => {}
                (CheckResult::Ready(start), ..) => {
                    let fetcher = Fetcher::new(partition.clone(), self.emptiest_lane(), start);
                    self.starting.remove(&partition);
                    self.fetchers.insert(partition, fetcher);
                }
                (CheckResult::Waits(reason), ..) => _ = self.waits.insert(partition, reason),
                (CheckResult::Stopped(reason), Some(request), _) => {
                    // From here on the checkpoint holds the stop, until an operator lifts it.
                    request.stop = None;
                    self.waits.insert(partition, reason);
                }
                (CheckResult::Recreated, _, Some(fetcher)) => {
                    fetcher.stop = Some(StopCause::Changed)
                }
                _ => {}
            }
        }
        self.report_waits();
    }

    /// Reports what keeps a partition or a topic from being read, or that nothing does.
    fn report_waits(&self) {
        if !self.waits.is_empty() {
            self.report(&name_waits(&self.waits));
        } else if let Some(problem) = &self.topics.problem {
            self.report(problem);
        } else {
            self.member.subscriber.status().error.clear();
        }
    }

    fn emptiest_lane(&self) -> usize {
        let partitions_in =
            |&lane: &usize| self.fetchers.values().filter(|it| it.assignment.lane == lane).count();
        self.member.subscriber.lanes().min_by_key(partitions_in).unwrap_or_default()
    }

    fn report(&self, problem: &str) {
        let problem = self.member.cluster.token_problem().unwrap_or_else(|| problem.into());
        let error = &self.member.subscriber.status().error;
        error.report(format!("the group cannot read all its topics yet: {problem}"));
    }
}

/// The gaps of the partitions that have been read past their last record.
fn gaps<'a>(fetchers: impl Iterator<Item = &'a mut Fetcher>, consumer: &Consumer) -> Vec<Gap> {
    let gap = |fetcher: &mut Fetcher| {
        fetcher.skip_gap(consumer);
        let (end, assignment) = (fetcher.finished_offset(), &fetcher.assignment);
        (end > assignment.acknowledged()).then(|| Gap { assignment: assignment.clone(), end })
    };
    fetchers.filter_map(gap).collect()
}

fn name_waits(waits: &BTreeMap<Partition, String>) -> String {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for (partition, reason) in waits.iter().take(NAMED_AT_MOST) {
        by_reason.entry(reason).or_default().push(partition.to_string());
    }
    let named = by_reason.iter().map(|(reason, names)| format!("{}: {reason}", names.join(", ")));
    let more = waits.len().saturating_sub(NAMED_AT_MOST);
    named.chain((more > 0).then(|| format!("{more} more wait"))).collect::<Vec<_>>().join("; ")
}
