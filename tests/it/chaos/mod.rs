//! Three hosts under random faults, judged by a checker that shares no code with them.
//!
//! `tests/chaos` runs it long. A seed picks the traffic and the faults, but not their timing.

mod checker;
mod faults;
mod mirror;
mod operator;
mod redis;
mod traffic;

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng, SeedableRng},
};

use crate::{
    relay::rig::{entries, first_arrivals, records, wait_until_published},
    support::{
        Database, Kafka, Redis, World, eventually, eventually_eq, guest, services::Server,
        unique_name,
    },
};
use faults::{Fault, Processes, Servers};
use traffic::{ACCOUNTS, ECHO, PARTITIONS, Traffic};

struct Dice(ChaCha8Rng);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0.next_u64() as usize % bound
    }
}

struct Run {
    seed: u64,
    events: usize,
    faults: usize,
    /// Each is used once, in random order, before any is used again.
    deck: &'static [Fault],
    failpoints: &'static str,
    /// Whether Redis takes the place of Kafka, for the group and for the relay.
    has_streams: bool,
    has_redis_guard: bool,
}

impl Run {
    /// Gives what the checker found wrong.
    fn play(&self, postgres: Option<&Server>, kafka: Option<&Server>) -> Vec<String> {
        println!("seed {}, {} events, {} faults", self.seed, self.events, self.faults);
        let started = Instant::now();
        let (world, outbox_topic) = self.world(postgres, kafka);
        let mut dice = Dice(ChaCha8Rng::seed_from_u64(self.seed));
        let broker = world.streams.as_ref().map(|redis| &redis.server).or(kafka);
        let own_redis = (self.has_redis_guard && !self.has_streams).then(Redis::new);
        own_redis
            .iter()
            .for_each(|redis| _ = world.configure(&format!("redis = {:?}", redis.url())));
        let guard = own_redis.as_ref().or(world.streams.as_ref()).filter(|_| self.has_redis_guard);
        let servers = Servers { postgres, broker, guard: guard.map(|redis| &redis.server) };
        let mut processes = Processes::new(&world, servers, self.failpoints);
        // A host without its guard stores an event twice, which no retry can take.
        let mut traffic = Traffic::new(self.failpoints.is_empty());
        // So that even the first fault finds guard rows to prune, and dead letters to retry.
        let calm = (self.events / 4).min(2 * ECHO);
        processes.warm_up(&mut traffic, calm, &mut dice);

        let (mut hand, mut spent) = (Vec::new(), BTreeMap::<Fault, (usize, Duration)>::new());
        for round in 1..=self.faults {
            if hand.is_empty() {
                hand = self.deck.to_vec();
            }
            let (fault, began) = (hand.swap_remove(dice.below(hand.len())), Instant::now());
            println!(
                "{}: fault {round} of {}, {fault:?}",
                progress(&world, &traffic, started),
                self.faults
            );
            let events = calm + (self.events - calm) * round / self.faults;
            processes.inflict(fault, &mut traffic, events, &mut dice);
            let (count, time) = spent.entry(fault).or_default();
            (*count, *time) = (*count + 1, *time + began.elapsed());
        }
        wait_until_drained(&world, &traffic, started);
        let [audited, folded] = processes.finish();

        let published = match &world.streams {
            Some(redis) => entries(redis, &outbox_topic),
            None => records(&world, &outbox_topic),
        };
        let in_redis = guard.map(|redis| redis.ask("KEYS semel:*:id:*")).unwrap_or_default();
        let mut findings =
            checker::check(&world.db, &traffic, &first_arrivals(&published), in_redis);
        // The two tables get about as many events.
        if 2 * folded >= audited {
            findings.push("the updates of `counters` were hardly folded".into());
        }
        let (records, duplicates) = (traffic.records(), traffic.records() - self.events);
        assert!(duplicates * 5 >= records);
        for (fault, (count, time)) in spent {
            println!("{count} times {fault:?}, in {} s", time.as_secs());
        }
        println!("{records} records, {duplicates} of them duplicates");
        println!("{audited} row updates in accounts, and {folded} in counters");
        println!("{} records from the relay", published.len());
        let [pruned, steps, incidents] =
            ["pruned", "steps", "semel.incident"].map(|it| world.db.count(it));
        println!(
            "{pruned} guard rows pruned, {steps} updates seen by a new trigger, {incidents} incidents"
        );
        println!("{} findings after {} s", findings.len(), started.elapsed().as_secs());
        if self.faults >= self.deck.len().max(Fault::ALL.len()) {
            assert!(
                (pruned > 0 || self.has_redis_guard) && steps > 0 && incidents > 0,
                "a fault had no effect; {findings:?}"
            );
        }
        findings
    }

    /// With the topic that its relay publishes to.
    fn world(&self, postgres: Option<&Server>, kafka: Option<&Server>) -> (World, String) {
        let (db, cluster) = (
            postgres.map_or_else(Database::new, Server::database),
            kafka.map_or_else(Kafka::new, Server::cluster),
        );
        let mut world = World::on(db, cluster, traffic::SCHEMA, PARTITIONS as i32);
        if self.has_streams {
            world = world.with_streams(Redis::new());
        }
        let prices = prices_topic(&world);
        world.kafka.create_topic(&prices, 1);
        world.install(&guest("puppet"), "puppet.wasm");
        world
            .set("plugin = 'puppet.wasm'")
            .set(&format!("settings.tables = '{}'", traffic::TABLES));
        world.set(&format!("topics = {:?}", [world.topics(), vec![prices.clone()]].concat()));
        let broker = if self.has_streams { "redis" } else { "kafka" };
        world.set(&format!("source = '{broker}'"));
        mirror::configure(&world);
        world.db.execute(traffic::KEEP_PRUNED);
        world.run(&["outbox", "create"]).ok();
        let topic = unique_name();
        world.kafka.create_topic(&topic, 2);
        world.configure(&format!(
        "kafka.session.timeout.ms = 4000\nkafka.auto.commit.interval.ms = 200\ndatabase_timeout = '8s'\n\
         startup_timeout = '5m'\ntables.accounts.independent_triggers = true\n\
         tables.profiles = {{ deleted = 'gone', remove_after = '0s' }}\n\
         tables.carts = {{ deleted = 'gone', remove_after = '300ms' }}\n\
         outbox = {{ relay = true, target = '{broker}', topic = '{topic}', lease = '3s' }}"
    ));
        for topic in world.topics() {
            world.configure(&format!("topics.'{topic}'.encoding = 'registry'"));
        }
        world.configure(&format!("topics.{prices} = {{ encoding = 'registry', id = 'position' }}"));
        // After one wrong step a counter rejects all the others, and a pause would keep that from the checker.
        world.set("batch_size = 300").set("pause_window = 0");
        if self.has_redis_guard {
            world.set("guard = 'redis'");
        }
        (world, topic)
    }
}

fn prices_topic(world: &World) -> String {
    format!("{}-prices", world.name)
}

/// Waits until every event has its last outcome, and the outbox is published.
fn wait_until_drained(world: &World, traffic: &Traffic, started: Instant) {
    let records = traffic.records();
    // A long run ends with a backlog, so only standing still is a failure.
    while let Some(before) = Some(records_with_outcome(world)).filter(|&done| done < records) {
        println!("{}", progress(world, traffic, started));
        eventually("the hosts to go on", || {
            let now = records_with_outcome(world);
            now == records || now > before + 20_000
        });
    }
    world.drain();
    let prices = || checkpoints(world, &prices_topic(world));
    eventually_eq("the checkpoint of the prices", prices, traffic.prices.len());
    let stock = || checkpoints(world, &mirror::topic(world));
    eventually_eq("the checkpoint of the stock", stock, traffic.stock.records);
    operator::retry_dead_letters(world);
    let due = format!(
        "semel.failed_event JOIN accounts ON accounts.id = {ACCOUNTS} + event_id::bigint WHERE status = 'waiting'"
    );
    eventually_eq("the waiting events whose cause has come", || world.db.count(&due), 0);
    eventually_eq("the removal of marked rows", || world.db.count("semel.marked_row"), 0);
    wait_until_published(world);
}

fn progress(world: &World, traffic: &Traffic, started: Instant) -> String {
    format!(
        "{} s, {} of {} records",
        started.elapsed().as_secs(),
        records_with_outcome(world),
        traffic.records()
    )
}

/// How many records of the first topic have an outcome.
fn records_with_outcome(world: &World) -> usize {
    world.topics().iter().map(|topic| checkpoints(world, topic)).sum()
}

/// How many of a topic's records have an outcome. A stream's checkpoint counts its entries.
fn checkpoints(world: &World, topic: &str) -> usize {
    let count = "CASE WHEN next_offset > 1e18 THEN last_epoch ELSE next_offset END";
    let sum =
        format!("SELECT coalesce(sum({count}), 0) FROM semel.position WHERE topic = '{topic}'");
    world.db.rows(&sum)[0].parse().unwrap()
}

fn number(variable: &str, default: usize) -> usize {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

/// Only processes crash, never the machine, so nothing needs to reach the disk. And after a crash
/// the server reads no more than its latest log again, however long the run has been.
fn postgres() -> Server {
    let mut postgres = Server::new("postgres");
    postgres.variables.push(("POSTGRES_OPTIONS", "-c fsync=off -c max_wal_size=256MB".into()));
    postgres.started()
}

#[test]
fn every_event_has_one_outcome_and_one_effect_through_every_fault() {
    let run = Run {
        seed: number("CHAOS_SEED", 1) as u64,
        events: number("CHAOS_EVENTS", 24_000),
        faults: number("CHAOS_FAULTS", Fault::ALL.len()),
        deck: &Fault::ALL,
        failpoints: "",
        has_streams: false,
        has_redis_guard: false,
    };
    // After a crash it reads no more than its latest log again, however long the run has been.
    let mut kafka = Server::new("kafka");
    let segments = "log.segment.bytes=8388608\nlog.flush.offset.checkpoint.interval.ms=2000";
    kafka.variables.push(("KAFKA_PROPERTIES", segments.into()));
    assert_eq!(run.play(Some(&postgres()), Some(&kafka.started())), [""; 0]);
}

fn sabotaged(failpoints: &'static str) -> String {
    Run {
        seed: 1,
        events: 4_000,
        faults: 1,
        deck: &[Fault::KillAllWhileStalled],
        failpoints,
        has_streams: false,
        has_redis_guard: false,
    }
    .play(None, None)
    .join("\n")
}

#[test]
fn checker_fails_when_the_guard_is_off() {
    let findings = sabotaged("guard_off=return");
    assert!(findings.contains("applied more than once"), "{findings}");
    assert!(findings.contains("outcomes are wrong"), "a counter took a step twice: {findings}");
}

#[test]
fn checker_fails_when_offsets_are_stored_early() {
    let findings = sabotaged("offsets_early=return");
    assert!(
        findings.contains("never applied") && !findings.contains("more than once"),
        "{findings}"
    );
    assert!(
        findings.contains("counters are missing") && findings.contains("in Kafka"),
        "{findings}"
    );
}
