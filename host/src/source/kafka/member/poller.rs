//! The thread that keeps the group in Kafka. It polls whatever the later stages do, and stores
//! only offsets that they have settled.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use tokio::runtime::Handle;

use super::{
    Group,
    batch::Entry,
    errands::{Done, Errands, Findings},
    inbox::Inbox,
    lag::Lag,
    placer::{Finding, Placer, Request},
    reading::{Reading, Stop},
    rota::Rota,
};
use crate::{
    model::Record,
    pipeline::Delivery,
    source::kafka::{Consumer, Partition, Polled},
    store::Origin,
};

const TICK: Duration = Duration::from_millis(100);
/// With a full inbox the thread stops polling for this long. Then it silences its partitions,
/// which throws away what was fetched ahead, and polls on.
const FULL_PATIENCE: Duration = Duration::from_secs(1);
/// How long a revoke waits for an open transaction. One that commits later only makes duplicates.
const REVOKE_PATIENCE: Duration = Duration::from_secs(3);
/// The most partitions that a report names.
const NAMED_AT_MOST: usize = 50;

pub struct Poller {
    group: Arc<Group>,
    consumer: Arc<Consumer>,
    inbox: Arc<Inbox>,
    topics: Vec<String>,
    partitions: BTreeMap<Partition, Holding>,
    /// The inbox has been full for long, so nothing is fetched.
    backed_up: bool,
    rota: Rota,
    errands: Errands,
    /// Why each partition that cannot be read waits.
    waits: BTreeMap<Partition, String>,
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

impl Poller {
    pub fn new(group: Arc<Group>, inbox: Arc<Inbox>) -> Result<Self> {
        let consumer = Arc::new(Consumer::new(&group.cluster, &group.name)?);
        Ok(Self {
            errands: Errands::new(Placer {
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
            waits: BTreeMap::new(),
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
            self.read_for(if self.errands.is_busy() { TICK / 10 } else { TICK })?;
        }
        let readings = self.partitions.values_mut().filter_map(Holding::reading);
        self.errands.pass_markers_now(markers(readings, &self.consumer));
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
                // Which partitions wait says more than which connection has failed.
                Some(Polled::Problem(problem)) if self.waits.is_empty() => self.complain(&problem),
                Some(Polled::Problem(_)) | None => {}
            }
        }
        Ok(())
    }

    fn accept(&mut self, record: Record) {
        let partition =
            Partition { topic: record.position.topic.clone(), number: record.position.partition };
        let Some(Holding::Leased(reading)) = self.partitions.get_mut(&partition) else { return };
        let Some(follows) = reading.accept(&record, &self.consumer) else { return };
        let delivery = Delivery { record: Arc::new(record), origin: Origin::Live { follows } };
        self.inbox.push(reading.lane, Entry { delivery, lease: Some(reading.lease.clone()) });
    }

    fn assign(&mut self, partitions: Vec<Partition>) {
        tracing::info!(gained = partitions.len(), "the group has rebalanced");
        for partition in partitions {
            let request = Request { partition: partition.clone(), reached: None, stop: None };
            self.partitions.insert(partition, Holding::Unplaced(request));
        }
        self.errands.note_assigned();
    }

    fn revoke(&mut self, partitions: &[Partition]) -> Result<()> {
        let mut readings = Vec::new();
        for partition in partitions {
            self.waits.remove(partition);
            if let Some(Holding::Leased(reading)) = self.partitions.remove(partition) {
                reading.lease.end();
                readings.push(reading);
            }
        }
        self.errands.note_revoked(partitions);
        if !readings.is_empty() {
            self.inbox.wait_for_commits(REVOKE_PATIENCE);
        }
        self.errands.pass_markers_now(markers(readings.iter_mut(), &self.consumer));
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
        let readings = self.partitions.values_mut().filter_map(Holding::reading);
        self.errands.pass_markers(markers(readings, &self.consumer));
        let mut leased = 0;
        for holding in self.partitions.values_mut() {
            let Holding::Leased(reading) = holding else { continue };
            reading.store_offset(&self.consumer);
            let is_over = reading.is_over();
            let waits = self.backed_up || reading.share.rests || reading.lease.is_blocked();
            let flow =
                reading.set_flow(&self.consumer, !is_over && !waits && reading.stop.is_none());
            if let Err(error) = flow {
                // A partition cannot seek in its first moments. The next tick tries again.
                tracing::debug!("cannot steer {}: {error:#}", reading.lease.partition);
            } else if is_over {
                reading.lease.end();
                *holding = Holding::Unplaced(Request {
                    partition: reading.lease.partition.clone(),
                    reached: Some(reading.stored),
                    stop: reading.stop,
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
        match self.errands.finish()? {
            Some(Ok(findings)) => self.take_up(findings),
            Some(Err(error)) => self.complain(&format!("{error:#}")),
            None if self.errands.is_busy() => return Ok(()),
            None => {}
        }
        if let Some(partition) = self.consumer.changes().stuck_partition() {
            bail!("the leader epoch of {partition} has gone back, which only a new client follows");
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
        self.errands.start(requests, leases)
    }

    fn take_up(&mut self, findings: Findings) {
        for (partition, finding) in findings {
            self.waits.remove(&partition);
            let lane = self.emptiest_lane();
            let Some(holding) = self.partitions.get_mut(&partition) else { continue };
            match (finding, &mut *holding) {
                (Finding::Placed(placed), _) => {
                    *holding = Holding::Leased(Reading::new(placed, lane));
                }
                (Finding::Waits(reason), _) => _ = self.waits.insert(partition, reason),
                (Finding::Stopped(reason), Holding::Unplaced(request)) => {
                    // The database has it from here on, until an operator lifts it.
                    request.stop = None;
                    self.waits.insert(partition, reason);
                }
                (Finding::Recreated, Holding::Leased(reading)) => {
                    reading.stop = Some(Stop::Changed);
                }
                _ => {}
            }
        }
        if self.waits.is_empty() {
            self.group.status.kafka.clear();
        } else {
            self.complain(&name_waits(&self.waits));
        }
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
            .report(format!("the group cannot read all its topics yet: {problem}"));
    }
}

/// The partitions that have been read past their last record.
fn markers<'a>(readings: impl Iterator<Item = &'a mut Reading>, consumer: &Consumer) -> Vec<Done> {
    let done = |reading: &mut Reading| {
        reading.pass_markers(consumer);
        let done = reading.done();
        (done > reading.lease.settled()).then(|| (reading.lease.clone(), done))
    };
    readings.filter_map(done).collect()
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
