//! One host's part in a group: the loop that takes its part of the streams, and reads them.
//!
//! Leases only keep hosts from doing each other's work. Order and the single effect rest on the
//! database, which commits a record only if the checkpoint has reached the one before it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;
use redis::{FromRedisValue, Value};
use tokio::time::{Instant, sleep, timeout};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    Streams,
    fetcher::{Fetcher, StepAnswer},
    starter::Starter,
    stream::{CONSUMER_PREFIX, Stream},
};
use crate::{
    backoff::backoff,
    redis_client::{RedisConnection, own_key},
    source::{GroupStore, Subscriber, report_incident},
};

/// The longest time between two renewals of a lease, and between two looks at the other hosts.
const TICK: Duration = Duration::from_secs(1);
/// The longest that the loop waits for entries or for room, and so delays an acknowledgement.
const WAIT: Duration = Duration::from_millis(100);
/// How often the checkpoints are compared with what was acknowledged.
const AUDIT_EVERY: Duration = Duration::from_secs(3);

/// A consumer of the group, in each of the streams that it reads.
pub struct Member {
    source: Streams,
    redis: RedisConnection,
    store: Arc<dyn GroupStore>,
    subscriber: Arc<dyn Subscriber>,
    consumer: String,
    /// The streams that are assigned to this host, and those of them that it reads.
    assigned: BTreeSet<String>,
    fetchers: BTreeMap<String, Fetcher>,
    /// Why each stream waits that this host should read, and cannot.
    waits: BTreeMap<String, String>,
    next_tick: Instant,
    next_audit: Instant,
}

impl Member {
    pub fn new(
        source: Streams,
        store: Arc<dyn GroupStore>,
        subscriber: Arc<dyn Subscriber>,
    ) -> Self {
        let (host, unique) = (whoami::hostname().unwrap_or_default(), uuid::Uuid::new_v4());
        Self {
            redis: source.server.connection(),
            source,
            store,
            subscriber,
            consumer: format!(
                "{CONSUMER_PREFIX}{host}:{}:{:08x}",
                std::process::id(),
                unique.as_fields().0
            ),
            assigned: BTreeSet::new(),
            fetchers: BTreeMap::new(),
            waits: BTreeMap::new(),
            next_tick: Instant::now(),
            next_audit: Instant::now() + AUDIT_EVERY,
        }
    }

    /// Runs until the subscriber is closed. It blocks its thread while the subscriber has no room.
    pub async fn run(mut self) {
        let mut delays = backoff();
        while !self.subscriber.is_closed() {
            let polled = self.poll().await;
            self.report_status(polled.as_ref().err());
            match polled {
                Ok(()) => delays = backoff(),
                Err(_) => sleep(delays.next().unwrap_or_default().min(self.tick())).await,
            }
        }
        // If this fails, the leases expire, and the next host acknowledges what was committed.
        timeout(2 * TICK, self.leave()).await.ok();
    }

    fn tick(&self) -> Duration {
        TICK.min(self.source.server.timeout / 4)
    }

    async fn poll(&mut self) -> Result<()> {
        let is_tick = Instant::now() >= self.next_tick;
        if is_tick {
            self.audit().await;
            self.assign_streams().await?;
            self.next_tick = Instant::now() + self.tick();
        }
        let has_room = self.subscriber.wait_for_room(WAIT);
        self.step(has_room, is_tick).await?;
        if has_room { self.await_entries().await } else { Ok(()) }
    }

    /// The group's streams in order, and the key of the set of hosts that read exactly those. While
    /// a deploy changes the list, each such set divides its own streams, so that none is left out.
    fn streams(&self) -> (BTreeSet<String>, String) {
        let streams = BTreeSet::from_iter(self.subscriber.topics());
        let hash = xxh3_64(Vec::from_iter(streams.iter().map(String::as_str)).join(" ").as_bytes());
        (streams, own_key(self.store.group(), &format!("hosts:{hash:016x}")))
    }

    /// Divides the streams among the live hosts, gives up those of others, and starts its own.
    async fn assign_streams(&mut self) -> Result<()> {
        let (streams, hosts_key) = self.streams();
        let mut heartbeat = redis::cmd("EVAL");
        heartbeat.arg(include_str!("scripts/heartbeat.lua")).arg(1).arg(hosts_key);
        heartbeat.arg(&self.consumer).arg(self.source.server.timeout.as_millis() as u64);
        let mut hosts: Vec<String> = self.redis.query(&heartbeat).await?;
        hosts.sort();
        // Groups begin with different hosts, or one host would read every group's only stream.
        let first = xxh3_64(self.store.group().as_bytes()) as usize % hosts.len().max(1);
        let owners = streams.into_iter().zip(hosts.iter().cycle().skip(first));
        let assigned = owners.filter(|(_, host)| **host == self.consumer).map(|(stream, _)| stream);
        let assigned = BTreeSet::from_iter(assigned);
        self.give_up_all_but(&assigned).await?;

        let began = Instant::now();
        for key in assigned {
            // The leases of the other streams must be renewed in time.
            if !self.fetchers.contains_key(&key) && began.elapsed() < self.tick() {
                self.start(key).await;
            }
        }
        Ok(())
    }

    fn stream(&self, key: &str) -> Stream {
        Stream::new(&self.source, self.store.group(), &self.consumer, key)
    }

    async fn start(&mut self, key: String) {
        let stream = self.stream(&key);
        let starter = Starter { redis: &mut self.redis, store: &*self.store, stream: &stream };
        match starter.start(self.subscriber.start()).await {
            Ok(Some(started)) => {
                let load = |lane: &usize| {
                    self.fetchers.values().filter(|it| it.assignment.lane == *lane).count()
                };
                let lane = self.subscriber.lanes().min_by_key(load).unwrap_or_default();
                self.fetchers.insert(key, Fetcher::new(stream, lane, started));
            }
            Ok(None) => _ = self.waits.remove(&key),
            Err(error) => _ = self.waits.insert(key, format!("{error:#}")),
        }
    }

    /// Ends the assignments of the other streams, acknowledges what is committed, and frees their
    /// leases.
    async fn give_up_all_but(&mut self, kept: &BTreeSet<String>) -> Result<()> {
        let others = &std::mem::replace(&mut self.assigned, kept.clone()) - kept;
        if others.is_empty() {
            return Ok(());
        }
        let mut releases = redis::pipe();
        for key in &others {
            self.fetchers.get(key).inspect(|fetcher| fetcher.assignment.end());
            releases.add_command(self.stream(key).release());
        }
        self.subscriber.wait_for_commits(self.tick());
        let stepped = self.step(false, false).await;
        self.waits.retain(|key, _| kept.contains(key));
        stepped?;
        self.redis.query_all::<()>(releases.ignore_errors()).await?;
        Ok(())
    }

    async fn leave(&mut self) -> Result<()> {
        let mut remove = redis::cmd("ZREM");
        self.redis.query::<()>(remove.arg(self.streams().1).arg(&self.consumer)).await?;
        self.give_up_all_but(&BTreeSet::new()).await
    }

    /// Ends each assignment whose checkpoint has gone back, as after a restore of the database. A
    /// busy group notices that with its next record, but an idle one would not.
    async fn audit(&mut self) {
        if Instant::now() < self.next_audit || self.fetchers.is_empty() {
            return;
        }
        // These are read first, so that no checkpoint can be behind them unless it has gone back.
        let acknowledged =
            Vec::from_iter(self.fetchers.values().map(|it| it.assignment.acknowledged()));
        // The group itself reports an outage of the database.
        if let Ok(Ok(checkpoints)) = timeout(self.tick(), self.store.checkpoints()).await {
            for (fetcher, acknowledged) in self.fetchers.values().zip(acknowledged) {
                let checkpoint = checkpoints.get(&fetcher.assignment.partition);
                // An operator may have deleted a refused entry, which only a new start finds out.
                let tries_again = fetcher.refusal.is_some() && fetcher.is_all_acknowledged();
                if tries_again || checkpoint.is_none_or(|it| it.next < acknowledged) {
                    fetcher.assignment.end();
                }
            }
        }
        self.next_audit = Instant::now() + AUDIT_EVERY;
    }

    /// Acknowledges and reads in one round trip, for the streams that need it or else for `all`.
    /// A stream whose assignment or lease has ended is dropped, and the next tick starts it again.
    async fn step(&mut self, reads: bool, all: bool) -> Result<()> {
        // Only a read that reaches the end finds out that entries before it were deleted.
        self.fetchers.values_mut().for_each(|fetcher| fetcher.has_more |= all);
        let is_reader = |fetcher: &Fetcher| reads && fetcher.has_more && fetcher.may_read();
        let readers = self.fetchers.values().filter(|it| is_reader(it)).count();
        let (mut commands, mut steps) = (redis::pipe(), Vec::new());
        for (key, fetcher) in &self.fetchers {
            if all || is_reader(fetcher) || fetcher.committed() > 0 {
                let (step, command) = fetcher.step(if reads { readers.max(1) } else { 0 });
                commands.add_command(command);
                steps.push((key.clone(), step));
            }
        }
        let answers: Vec<Value> = match steps.is_empty() {
            true => Vec::new(),
            false => self.redis.query_all(commands.ignore_errors()).await?,
        };
        for ((key, step), answer) in steps.into_iter().zip(answers) {
            let fetcher = self.fetchers.get_mut(&key).expect("each step is a fetcher's");
            let answer = match read_step(answer) {
                Ok(Some(answer)) => answer,
                failed => {
                    fetcher.assignment.end();
                    self.waits.extend(failed.err().map(|error| (key, error.to_string())));
                    continue;
                }
            };
            // If the incident cannot be stored, the next start finds the same entries missing.
            if let Some(incident) = fetcher.find_removed(step, &answer)
                && report_incident(&*self.store, &fetcher.assignment.partition, &incident)
                    .await
                    .is_err()
            {
                fetcher.assignment.end();
                continue;
            }
            fetcher.accept(step, answer.3.0, &*self.subscriber);
            match &fetcher.refusal {
                Some(reason) if self.assigned.contains(&key) => {
                    self.waits.insert(key, reason.clone())
                }
                _ => self.waits.remove(&key),
            };
        }
        self.fetchers.retain(|_, fetcher| !fetcher.assignment.has_ended());
        Ok(())
    }

    /// Finds out which streams have new entries, and waits briefly if none has. It asks with `XREAD`,
    /// as a blocked `XREADGROUP` would take entries even after this host has lost its lease.
    async fn await_entries(&mut self) -> Result<()> {
        let readable = self.fetchers.values().filter(|it| it.may_read());
        let (busy, idle): (Vec<_>, Vec<_>) = readable.partition(|it| it.has_more);
        if idle.is_empty() {
            if busy.is_empty() {
                sleep(WAIT).await;
            }
            return Ok(());
        }
        let mut command = redis::cmd("XREAD");
        if busy.is_empty() {
            command.arg("BLOCK").arg(WAIT.as_millis() as u64);
        }
        command.arg("COUNT").arg(1).arg("STREAMS");
        command.arg(Vec::from_iter(idle.iter().map(|it| &*it.stream.key)));
        command.arg(Vec::from_iter(idle.iter().map(|it| it.delivered.to_string())));
        let ready: Option<Vec<Vec<Value>>> = self.redis.query(&command).await?;
        for key in ready.into_iter().flatten().filter_map(|stream| stream.into_iter().next()) {
            if let Some(fetcher) = self.fetchers.get_mut(&String::from_redis_value(key)?) {
                fetcher.has_more = true;
            }
        }
        Ok(())
    }

    fn report_status(&self, outage: Option<&anyhow::Error>) {
        let status = self.subscriber.status();
        status.partitions.store(self.fetchers.len(), Relaxed);
        let lag = outage.is_none().then(|| self.fetchers.values().map(Fetcher::lag).sum());
        *status.lag.lock().unwrap() = lag;
        if let Some(error) = outage {
            status.error.report(format!("the group waits, and will go on by itself: {error:#}"));
        } else if let Some((key, reason)) = self.waits.first_key_value() {
            status.error.report(format!("the stream `{key}` waits: {reason}"));
        } else if status.error.clear() {
            tracing::info!("the group reads all its streams again");
        }
    }
}

/// Parses a step's answer. It is None if the lease is lost, or the group is not where this consumer
/// left it.
fn read_step(answer: Value) -> Result<Option<StepAnswer>> {
    Ok(FromRedisValue::from_redis_value(answer.extract_error()?)?)
}
