//! The chaos test with Redis. A short run leaves out the faults that do not concern Redis.

use super::{Run, faults::Fault, number, postgres};

const OF_STREAMS: [Fault; 8] = [
    Fault::Kill,
    Fault::KillAllWhileStalled,
    Fault::Terminate,
    Fault::Freeze,
    Fault::CrashBroker,
    Fault::RestoreDatabase,
    Fault::Prune,
    Fault::DeleteGroup,
];

const OF_THE_GUARD: [Fault; 6] = [
    Fault::Kill,
    Fault::Freeze,
    Fault::CutConnections,
    Fault::CrashGuard,
    Fault::RestoreDatabase,
    Fault::RetryDeadLetters,
];

/// A run of these faults. A longer one also has all others that `is_possible` allows.
fn run(own: &[Fault], is_possible: impl Fn(&Fault) -> bool) -> Run {
    let faults = number("CHAOS_FAULTS", own.len());
    let is_added = |fault: &Fault| faults > own.len() && !own.contains(fault) && is_possible(fault);
    Run {
        seed: number("CHAOS_SEED", 1) as u64,
        events: number("CHAOS_EVENTS", 6_000),
        faults,
        deck: Vec::from_iter(own.iter().copied().chain(Fault::ALL.into_iter().filter(is_added)))
            .leak(),
        failpoints: "",
        has_streams: false,
        has_redis_guard: false,
    }
}

#[test]
fn streams_give_every_event_one_outcome_and_one_effect() {
    let run = Run { has_streams: true, ..run(&OF_STREAMS, |_| true) };
    assert_eq!(run.play(Some(&postgres()), None), [""; 0]);
}

/// It reads the Kafka that all tests share, or streams if `CHAOS_STREAMS` is 1.
#[test]
fn guard_gives_every_event_one_outcome_and_one_effect() {
    let has_streams = number("CHAOS_STREAMS", 0) == 1;
    let run = run(&OF_THE_GUARD, |fault| ![Fault::CrashBroker, Fault::Prune].contains(fault));
    let run = Run { has_streams, has_redis_guard: true, ..run };
    assert_eq!(run.play(Some(&postgres()), None), [""; 0]);
}
