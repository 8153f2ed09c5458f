//! The thread that keeps the group in Kafka. It polls whatever the later stages do, and stores
//! only offsets that they have settled.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use tokio::runtime::Handle;

use super::{
    Group,
    batch::Entry,
    inbox::Inbox,
    lag::Lag,
    lease::Lease,
    placer::{Placer, Request},
    reading::Reading,
    rota::Rota,
};
use crate::{
    kafka::{Consumer, Partition, Polled},
    model::Record,
    pipeline::Delivery,
    store::Origin,
};

const TICK: Duration = Duration::from_millis(100);
/// With a full inbox the thread stops polling for this long. Then it silences its partitions,
/// which throws away what was fetched ahead, and polls on.
const FULL_PATIENCE: Duration = Duration::from_secs(1);
/// How long a revoke waits for an open transaction. One that commits later only makes duplicates.
const REVOKE_PATIENCE: Duration = Duration::from_secs(3);
const AUDIT_EVERY: Duration = Duration::from_secs(5);
const PLACE_AGAIN_AFTER: Duration = Duration::from_secs(1);

pub struct Poller {
    group: Arc<Group>,
    consumer: Arc<Consumer>,
    placer: Arc<Placer>,
    inbox: Arc<Inbox>,
    topics: Vec<String>,
    partitions: BTreeMap<Partition, Holding>,
    /// The inbox has been full for long, so nothing is fetched.
    backed_up: bool,
    rota: Rota,
    errand: Option<Errand>,
    next_errand: Instant,
    next_audit: Instant,
    lag: Lag,
}

enum Holding {
    Unplaced(Request),
    Leased(Reading),
}

impl Holding {
    fn reading(&mut self) -> Option<&mut Reading> {
        match self {
            Self::Leased(reading) => Some(reading),
            Self::Unplaced(_) => None,
        }
    }
}

/// A placement or an audit in progress.
struct Errand {
    thread: JoinHandle<Result<Vec<Lease>>>,
    /// What it found may be out of date for these.
    revoked_since: Vec<Partition>,
}

impl Poller {
    pub fn new(group: Arc<Group>, inbox: Arc<Inbox>) -> Result<Self> {
        let consumer = Arc::new(Consumer::new(&group.cluster, &group.name)?);
        Ok(Self {
            placer: Arc::new(Placer {
                group: group.clone(),
                consumer: consumer.clone(),
                runtime: Handle::current(),
            }),
            group,
            consumer,
            inbox,
            topics: Vec::new(),
            partitions: BTreeMap::new(),
            backed_up: false,
            rota: Rota::new(Instant::now()),
            errand: None,
            next_errand: Instant::now(),
            next_audit: Instant::now() + AUDIT_EVERY,
            lag: Lag::default(),
        })
    }

    pub fn run(mut self) -> Result<()> {
        while !self.inbox.is_closed() {
            self.follow_plugin()?;
            self.run_errands()?;
            self.take_turns();
            self.tend_partitions();
            self.measure_lag();
            self.read_for(if self.errand.is_some() { TICK / 10 } else { TICK })?;
        }
        self.tend_partitions();
        self.consumer.close()
    }

    fn follow_plugin(&mut self) -> Result<()> {
        let plugin = self.group.plugin();
        let mut topics = plugin.subscription.topics.clone();
        topics.sort();
        if self.topics != topics {
            self.consumer.subscribe(&topics)?;
            self.topics = topics;
        }
        Ok(())
    }

    fn read_for(&mut self, time: Duration) -> Result<()> {
        let until = Instant::now() + time;
        if self.backed_up {
            self.rota.note_full_inbox();
            self.backed_up = !self.inbox.wait_for_room(Duration::ZERO);
        }
        while let Some(left) = until.checked_duration_since(Instant::now()) {
            if !self.backed_up && !self.inbox.wait_for_room(Duration::ZERO) {
                self.rota.note_full_inbox();
                self.backed_up = !self.inbox.wait_for_room(FULL_PATIENCE);
                if self.backed_up {
                    break;
                }
            }
            match self.consumer.poll(left)? {
                Some(Polled::Record(record)) => self.accept(record),
                Some(Polled::Assigned(partitions)) => self.assign(partitions),
                Some(Polled::Revoked(partitions)) => self.revoke(&partitions)?,
                Some(Polled::Problem(problem)) => self.complain(&problem),
                None => {}
            }
        }
        Ok(())
    }

    fn accept(&mut self, record: Record) {
        let partition =
            Partition { topic: record.position.topic.clone(), number: record.position.partition };
        let Some(Holding::Leased(reading @ Reading { flowing: true, jumped_to: None, .. })) =
            self.partitions.get_mut(&partition)
        else {
            return;
        };
        let (offset, follows) = (record.position.offset, reading.next);
        // Compaction and transactions leave gaps too, but none that starts below the log.
        let was_deleted = offset > follows
            && self.consumer.known_low_watermark(&partition).is_some_and(|low| low > follows);
        if offset < follows || was_deleted {
            reading.jumped_to = Some(offset);
            return;
        }
        reading.next = offset + 1;
        let delivery = Delivery { record: Arc::new(record), origin: Origin::Live { follows } };
        self.inbox.push(reading.lane, Entry { delivery, lease: Some(reading.lease.clone()) });
    }

    fn assign(&mut self, partitions: Vec<Partition>) {
        tracing::info!(gained = partitions.len(), "the group has rebalanced");
        for partition in partitions {
            let request =
                Request { partition: partition.clone(), reached: None, fell_back_to: None };
            self.partitions.insert(partition, Holding::Unplaced(request));
        }
        self.next_errand = Instant::now();
    }

    fn revoke(&mut self, partitions: &[Partition]) -> Result<()> {
        let mut readings = Vec::new();
        for partition in partitions {
            if let Some(Holding::Leased(reading)) = self.partitions.remove(partition) {
                reading.lease.end();
                readings.push(reading);
            }
        }
        if let Some(errand) = &mut self.errand {
            errand.revoked_since.extend_from_slice(partitions);
        }
        if !readings.is_empty() {
            self.inbox.wait_for_commits(REVOKE_PATIENCE);
        }
        readings.iter_mut().for_each(|reading| reading.store_offset(&self.consumer));
        self.consumer.release(partitions)
    }

    fn take_turns(&mut self) {
        let readings = self.partitions.values_mut().filter_map(Holding::reading);
        let shares = readings.filter(|reading| !reading.lease.is_blocked()).map(|reading| {
            let progress = reading.progress(&self.consumer);
            (&mut reading.share, progress)
        });
        self.rota.advance(&mut shares.collect::<Vec<_>>(), Instant::now());
    }

    /// Stores offsets, and brings each partition's flow in line with its lease and the inbox.
    fn tend_partitions(&mut self) {
        let mut leased = 0;
        for holding in self.partitions.values_mut() {
            let Holding::Leased(reading) = holding else { continue };
            reading.store_offset(&self.consumer);
            // After a jump, the records in the inbox may be the last copies, so they go first.
            let is_over = reading.lease.has_ended()
                || (reading.jumped_to.is_some() && reading.stored == reading.next);
            let waits = self.backed_up || reading.share.rests || reading.lease.is_blocked();
            let flow =
                reading.set_flow(&self.consumer, !is_over && !waits && reading.jumped_to.is_none());
            if let Err(error) = flow {
                // A partition cannot seek in its first moments. The next tick tries again.
                tracing::debug!("cannot steer {}: {error:#}", reading.lease.partition);
            } else if is_over {
                reading.lease.end();
                *holding = Holding::Unplaced(Request {
                    partition: reading.lease.partition.clone(),
                    reached: Some(reading.stored),
                    fell_back_to: reading.jumped_to.filter(|&offset| offset < reading.next),
                });
            } else {
                leased += 1;
            }
        }
        self.group.status.partitions.store(leased, Relaxed);
    }

    fn measure_lag(&mut self) {
        let is_placed = |holding: &Holding| matches!(holding, Holding::Leased(_));
        let is_known = !self.partitions.is_empty() && self.partitions.values().all(is_placed);
        let readings = self.partitions.values_mut().filter_map(Holding::reading);
        let lag = self.lag.measure(&self.consumer, readings);
        *self.group.status.lag.lock().unwrap() = lag.filter(|_| is_known);
    }

    fn run_errands(&mut self) -> Result<()> {
        if let Some(errand) = self.errand.take_if(|errand| errand.thread.is_finished()) {
            match errand.thread.join().map_err(|_| anyhow!("placing a partition failed"))? {
                Ok(leases) => {
                    self.group.status.kafka.withdraw();
                    for lease in leases
                        .into_iter()
                        .filter(|lease| !errand.revoked_since.contains(&lease.partition))
                    {
                        let (partition, lane) = (lease.partition.clone(), self.emptiest_lane());
                        self.partitions
                            .insert(partition, Holding::Leased(Reading::new(lease, lane)));
                    }
                }
                Err(error) => {
                    self.complain(&format!("{error:#}"));
                    self.next_errand = Instant::now() + PLACE_AGAIN_AFTER;
                }
            }
        }
        if self.errand.is_some() || Instant::now() < self.next_errand {
            return Ok(());
        }
        let (mut requests, mut leases) = (Vec::new(), Vec::new());
        let subscribed =
            |partition: &Partition| self.topics.iter().any(|topic| **topic == *partition.topic);
        for (_, holding) in self.partitions.iter().filter(|(partition, _)| subscribed(partition)) {
            match holding {
                Holding::Unplaced(request) => requests.push(request.clone()),
                Holding::Leased(reading) => leases.push(reading.lease.clone()),
            }
        }
        let (placer, span) = (self.placer.clone(), tracing::Span::current());
        let work: Box<dyn FnOnce() -> Result<Vec<Lease>> + Send> = if !requests.is_empty() {
            Box::new(move || placer.place(&requests))
        } else if Instant::now() >= self.next_audit {
            self.next_audit = Instant::now() + AUDIT_EVERY;
            Box::new(move || placer.audit(&leases).map(|()| Vec::new()))
        } else {
            return Ok(());
        };
        let thread =
            thread::Builder::new().name("place".into()).spawn(move || span.in_scope(work))?;
        self.errand = Some(Errand { thread, revoked_since: Vec::new() });
        Ok(())
    }

    fn emptiest_lane(&self) -> usize {
        let partitions_in = |&lane: &usize| {
            let is_in =
                |holding: &&Holding| matches!(holding, Holding::Leased(it) if it.lane == lane);
            self.partitions.values().filter(is_in).count()
        };
        self.inbox.lanes().min_by_key(partitions_in).unwrap_or_default()
    }

    fn complain(&self, problem: &str) {
        self.group
            .status
            .kafka
            .raise(format!("the group cannot read all its topics yet: {problem}"));
    }
}
