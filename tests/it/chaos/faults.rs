use std::{thread::sleep, time::Duration};

use rustix::process::Signal;

use super::{Dice, settled};
use crate::support::{Host, Message, World, eventually, guest, services::Server, world::stamped};

#[derive(Clone, Copy, Debug)]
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
}

impl Fault {
    pub const ALL: [Self; 8] = [
        Self::Kill,
        Self::KillAllWhileStalled,
        Self::Terminate,
        Self::Freeze,
        Self::Reload,
        Self::CutConnections,
        Self::CrashDatabase,
        Self::CrashBroker,
    ];
}

/// The processes that faults happen to.
pub struct Cast<'a> {
    world: &'a World,
    postgres: Option<&'a Server>,
    kafka: Option<&'a Server>,
    failpoints: &'a str,
    hosts: Vec<Host>,
}

impl<'a> Cast<'a> {
    pub fn new(
        world: &'a World,
        postgres: Option<&'a Server>,
        kafka: Option<&'a Server>,
        failpoints: &'a str,
    ) -> Self {
        let mut cast = Self { world, postgres, kafka, failpoints, hosts: Vec::new() };
        cast.refill();
        cast
    }

    /// Sends the messages, and strikes while the hosts are at work on them.
    pub fn inflict(&mut self, fault: Fault, messages: Vec<Message>, dice: &mut Dice) {
        let (world, victim) = (self.world, dice.below(self.hosts.len()));
        let mut lock = world.db.session();
        let (before, stalls) = (settled(world), matches!(fault, Fault::KillAllWhileStalled));
        if stalls {
            lock.rows("BEGIN; LOCK accounts");
        }
        world.send(messages);
        if stalls {
            eventually("a host to stall", || !world.db.waiting_for("accounts").is_empty());
            pass(1_500);
        } else {
            eventually("the hosts to be at work", || settled(world) != before);
            pass(dice.below(200));
        }

        match fault {
            Fault::Kill => drop(self.hosts.swap_remove(victim)),
            Fault::KillAllWhileStalled => self.hosts.clear(),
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
            Fault::CrashDatabase => restart(self.postgres),
            Fault::CrashBroker => restart(self.kafka),
        }
        drop(lock);
        self.refill();
    }

    /// No host may have died of its own accord.
    pub fn finish(self) {
        self.hosts.into_iter().for_each(|host| drop(host.stop()));
    }

    fn refill(&mut self) {
        self.hosts.iter_mut().for_each(|host| assert!(!host.has_exited(), "a host has died"));
        while self.hosts.len() < 3 {
            self.hosts
                .push(Host::spawn(self.world.command(&["run"]).env("FAILPOINTS", self.failpoints)));
        }
        self.hosts.iter().for_each(|host| host.wait_for_log("is running on"));
    }
}

fn restart(server: Option<&Server>) {
    let server = server.expect("a server of the test's own");
    server.control("crash");
    server.control("start");
}

/// The moment or the length of a fault, not a wait for anything.
fn pass(milliseconds: usize) {
    sleep(Duration::from_millis(milliseconds as u64));
}
