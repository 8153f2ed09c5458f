//! The faults of a chaos run, and the processes that they are injected into.

use std::{sync::mpsc, thread::sleep, time::Duration};

use rustix::process::Signal;

use super::{
    Dice, checkpoints, mirror,
    operator::{self, Migration},
    prices_topic, records_with_outcome,
    traffic::{PARTITIONS, Traffic},
};
use crate::{
    registry::stand_in::StandIn,
    support::{Host, Message, World, eventually, guest, services::Server, world::stamped},
};

/// The registry's answer for every id.
const SCHEMA: &str = r#"{"schemaType": "JSON", "schema": "{}"}"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    /// While a lock keeps their queues full of records that have no outcome yet.
    KillAllWhileStalled,
    Terminate,
    /// For up to twice the session timeout.
    Freeze,
    Reload,
    CutConnections,
    CrashDatabase,
    CrashBroker,
    /// While the hosts need a schema that is new to them.
    RegistryOutage,
    /// From a backup that lacks events which the hosts have committed.
    RestoreDatabase,
    Prune,
    RetryDeadLetters,
    /// `semel pause`, and then a change of settings that starts the group again in each host.
    PauseAndRetune,
    /// It commits while a batch waits behind it.
    Migrate(Migration),
    /// The consumer group of one stream.
    DeleteGroup,
    /// The Redis that holds the guard.
    CrashGuard,
}

impl Fault {
    pub const ALL: [Self; 16] = [
        Self::Kill,
        Self::KillAllWhileStalled,
        Self::Terminate,
        Self::Freeze,
        Self::Reload,
        Self::CutConnections,
        Self::CrashDatabase,
        Self::CrashBroker,
        Self::RegistryOutage,
        Self::RestoreDatabase,
        Self::Prune,
        Self::RetryDeadLetters,
        Self::PauseAndRetune,
        Self::Migrate(Migration::ChangeType),
        Self::Migrate(Migration::AddTrigger),
        Self::Migrate(Migration::AddColumn),
    ];
}

/// The servers that are the test's own, and so may be crashed.
pub struct Servers<'a> {
    pub postgres: Option<&'a Server>,
    /// Kafka, or Redis in its place.
    pub broker: Option<&'a Server>,
    pub guard: Option<&'a Server>,
}

/// The processes that faults happen to.
pub struct Processes<'a> {
    world: &'a World,
    servers: Servers<'a>,
    failpoints: &'a str,
    hosts: Vec<Host>,
    registry: StandIn,
    /// Where the partitions ended before the last fault's records were sent.
    earlier_ends: [usize; PARTITIONS],
    /// Row updates in `accounts` and in `counters`, up to the database's last crash.
    updates: [usize; 2],
}

impl<'a> Processes<'a> {
    pub fn new(world: &'a World, servers: Servers<'a>, failpoints: &'a str) -> Self {
        let (hosts, earlier_ends, updates) = Default::default();
        let registry = StandIn::start(None);
        registry.answer_all(200, SCHEMA);
        world.configure(&format!("registry.url = '{}'", registry.url));
        let mut cast = Self { world, servers, failpoints, hosts, registry, earlier_ends, updates };
        cast.refill();
        cast
    }

    /// Sends the traffic up to this many events, and waits until the hosts are through with it.
    pub fn warm_up(&mut self, traffic: &mut Traffic, events: usize, dice: &mut Dice) {
        self.world.send(traffic.grow_to(events, dice));
        self.world.drain();
        self.earlier_ends = traffic.ends();
    }

    /// Sends the traffic up to this many events, and strikes while the hosts are at work on it.
    pub fn inflict(&mut self, fault: Fault, traffic: &mut Traffic, events: usize, dice: &mut Dice) {
        let (world, victim, ends) = (self.world, dice.below(self.hosts.len()), traffic.ends());
        let mut messages = traffic.grow_to(events, dice);
        let later = match fault {
            Fault::RestoreDatabase | Fault::Migrate(_) => messages.split_off(messages.len() / 2),
            _ => Vec::new(),
        };
        let mut lock = world.db.session();
        let blocker = match fault {
            Fault::KillAllWhileStalled => Some(["accounts", "LOCK accounts", ""]),
            Fault::Migrate(migration) => Some(migration.statements()),
            _ => None,
        };
        if fault == Fault::RegistryOutage {
            let (refused, refusals) = mpsc::channel();
            self.registry.answer(move |_, _| refused.send(()).ok().map(|()| (503, String::new())));
            world.send(messages);
            eventually("a host to ask the registry", || refusals.try_recv().is_ok());
        } else if let Some([table, statement, _]) = blocker {
            lock.rows(&format!("BEGIN; {statement}"));
            world.send(messages);
            eventually("a host to stall", || !world.db.waiting_for(table).is_empty());
        } else {
            self.set_to_work(messages);
        }
        world.send_to(&prices_topic(world), traffic.more_prices(dice));
        world.kafka.send(&mirror::topic(world), traffic.stock.more(dice));
        pass(dice.below(200));

        match fault {
            Fault::Kill => drop(self.hosts.swap_remove(victim)),
            Fault::KillAllWhileStalled => {
                pass(1_500);
                self.hosts.clear();
            }
            Fault::Terminate => drop(self.hosts.swap_remove(victim).stop()),
            Fault::Freeze => {
                self.hosts[victim].signal(Signal::STOP);
                pass(2_000 + dice.below(6_000));
                self.hosts[victim].signal(Signal::CONT);
            }
            Fault::Reload => world.install_bytes(
                &stamped(&guest("puppet"), dice.below(1 << 30) as u32),
                "puppet.wasm",
            ),
            Fault::CutConnections => world.db.end_host_sessions(),
            Fault::CrashDatabase => {
                self.count_updates();
                control(self.servers.postgres, &["crash", "start"]);
            }
            Fault::CrashBroker => control(self.servers.broker, &["crash", "start"]),
            Fault::CrashGuard => control(self.servers.guard, &["crash", "start"]),
            Fault::RegistryOutage => self.registry.answer_all(200, SCHEMA),
            Fault::RestoreDatabase => {
                control(self.servers.postgres, &["backup"]);
                self.set_to_work(later);
                self.count_updates();
                control(self.servers.postgres, &["crash", "restore", "start"]);
            }
            Fault::Prune => {
                // A host that has just thawed may still hold the records of the last fault.
                let committed = match world.streams {
                    Some(_) => Vec::from_iter(
                        (0..PARTITIONS).map(|it| checkpoints(world, &world.stream(it as i32))),
                    ),
                    None => world.committed(&world.name).iter().map(|it| *it as usize).collect(),
                };
                let offsets = std::array::from_fn(|it| self.earlier_ends[it].min(committed[it]));
                operator::prune(world, traffic.oldest_from(offsets));
            }
            Fault::DeleteGroup => {
                let stream = world.stream(dice.below(PARTITIONS) as i32);
                world.redis().run(&format!("XGROUP DESTROY {stream} {}", world.name));
            }
            Fault::RetryDeadLetters => operator::retry_dead_letters(world),
            Fault::PauseAndRetune => operator::pause_and_retune(world, &self.hosts[victim]),
            Fault::Migrate(migration) => {
                let steps = world.db.count("steps");
                lock.rows("COMMIT");
                self.set_to_work(later);
                if migration == Migration::AddTrigger {
                    eventually("the trigger to fire", || world.db.count("steps") > steps);
                }
                lock.rows(migration.statements()[2]);
            }
        }
        drop(lock);
        self.earlier_ends = ends;
        self.refill();
    }

    /// No host may have died of its own accord. Gives the row updates in `accounts` and in `counters`
    /// that PostgreSQL counted. A crash loses some of that count, but of both tables alike.
    pub fn finish(mut self) -> [usize; 2] {
        self.hosts.drain(..).for_each(|host| drop(host.stop()));
        self.count_updates();
        self.updates
    }

    fn set_to_work(&self, messages: Vec<Message>) {
        let before = records_with_outcome(self.world);
        self.world.send(messages);
        eventually("the hosts to be at work", || records_with_outcome(self.world) != before);
    }

    fn count_updates(&mut self) {
        let counts = self.world.db.rows(
            "SELECT n_tup_upd FROM pg_stat_user_tables WHERE relname IN ('accounts', 'counters') ORDER BY relname",
        );
        for (sum, count) in self.updates.iter_mut().zip(counts) {
            *sum += count.parse::<usize>().unwrap();
        }
    }

    fn refill(&mut self) {
        self.hosts.iter_mut().for_each(|host| assert!(!host.has_exited(), "a host has died"));
        let running = self.hosts.len();
        let spawn = || Host::spawn(self.world.command(&["run"]).env("FAILPOINTS", self.failpoints));
        self.hosts.resize_with(3, spawn);
        self.hosts[running..].iter().for_each(|host| host.wait_for_log("is running on"));
    }
}

fn control(server: Option<&Server>, actions: &[&str]) {
    let server = server.expect("a server of the test's own");
    actions.iter().for_each(|action| server.control(action));
}

/// The moment or the length of a fault, not a wait for anything.
fn pass(milliseconds: usize) {
    sleep(Duration::from_millis(milliseconds as u64));
}
