//! Three hosts under random faults, judged by a checker that shares no code with them.
//!
//! `tests/chaos` runs it long. A seed picks the traffic and the faults, but not their timing.

mod checker;
mod faults;
mod traffic;

use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng, SeedableRng},
};

use crate::support::{Database, Kafka, World, eventually, services::Server};
use faults::{Cast, Fault};
use traffic::Traffic;

const PARTITIONS: i32 = 6;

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
}

impl Run {
    /// Gives what the checker found wrong.
    fn play(&self, postgres: Option<&Server>, kafka: Option<&Server>) -> Vec<String> {
        println!("seed {}, {} events, {} faults", self.seed, self.events, self.faults);
        let (db, cluster) = (
            postgres.map_or_else(Database::new, Server::database),
            kafka.map_or_else(Kafka::new, Server::cluster),
        );
        let world =
            World::on(db, cluster, traffic::SCHEMA, PARTITIONS).with_puppet("accounts,ledger");
        world.configure(
            "kafka.session.timeout.ms = 4000\nkafka.auto.commit.interval.ms = 200\ndatabase_timeout = '8s'\n\
             startup_timeout = '5m'\ntables.accounts.independent_triggers = true",
        );
        world.set("batch_size = 300");

        let mut dice = Dice(ChaCha8Rng::seed_from_u64(self.seed));
        let mut cast = Cast::new(&world, postgres, kafka, self.failpoints);
        let (mut traffic, mut hand) = (Traffic::default(), Vec::new());
        for round in 1..=self.faults {
            if hand.is_empty() {
                hand = self.deck.to_vec();
            }
            let fault = hand.swap_remove(dice.below(hand.len()));
            let messages = traffic.grow_to(self.events * round / self.faults, &mut dice);
            println!("fault {round}: {fault:?}");
            cast.inflict(fault, messages, &mut dice);
        }
        let records = traffic.records.len();
        // A long run ends with a backlog, so only standing still is a failure.
        while let Some(before) = Some(settled(&world)).filter(|&settled| settled < records) {
            eventually("the hosts to go on", || {
                let now = settled(&world);
                now == records || now > before + 1_000
            });
        }
        world.drain();
        cast.finish();

        let duplicates = records - self.events;
        println!("{records} records, {duplicates} of them duplicates");
        assert!(duplicates * 5 >= records);
        checker::check(&world.db, &traffic)
    }
}

/// How many records have an outcome.
fn settled(world: &World) -> usize {
    world.db.rows("SELECT coalesce(sum(next_offset), 0) FROM semel.position")[0].parse().unwrap()
}

fn number(variable: &str, default: usize) -> usize {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn every_event_has_one_outcome_and_one_effect_through_every_fault() {
    let run = Run {
        seed: number("CHAOS_SEED", 1) as u64,
        events: number("CHAOS_EVENTS", 20_000),
        faults: number("CHAOS_FAULTS", Fault::ALL.len()),
        deck: &Fault::ALL,
        failpoints: "",
    };
    assert_eq!(run.play(Some(&Server::postgres()), Some(&Server::kafka())), [""; 0]);
}

fn sabotaged(failpoints: &'static str) -> String {
    Run { seed: 1, events: 3_000, faults: 1, deck: &[Fault::KillAllWhileStalled], failpoints }
        .play(None, None)
        .join("\n")
}

#[test]
fn checker_fails_when_the_guard_is_off() {
    let findings = sabotaged("guard_off=return");
    assert!(findings.contains("applied more than once"), "{findings}");
}

#[test]
fn checker_fails_when_offsets_are_stored_early() {
    let findings = sabotaged("offsets_early=return");
    assert!(
        findings.contains("never applied") && !findings.contains("more than once"),
        "{findings}"
    );
}
