//! A model of the protocol, run in every order of its steps. Two hosts read two partitions that hold
//! copies of the same two events. Hosts crash, reservations expire, and the database is restored.

use std::collections::BTreeSet;

use foldhash::HashSet;

/// The event of each record of each partition.
const LOG: [[usize; 2]; 2] = [[0, 1], [1, 0]];
/// A token that no normalised state has.
const NEW_TOKEN: u8 = u8::MAX;

/// A part of the protocol that is left out, to show that the model needs it.
#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    None,
    /// Any reservation makes a duplicate, as with a plain `SETNX`.
    TrustsRedis,
    /// A batch that is still open counts as aborted.
    DoesNotWait,
    /// An id is taken over without a look at who holds it by then.
    DoesNotCompare,
    /// A record behind the checkpoint may apply.
    IgnoresCheckpoint,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Database {
    checkpoints: [usize; 2],
    committed: BTreeSet<u8>,
    /// How often each record has been applied.
    effects: [[u8; 2]; 2],
}

/// An open transaction of one record. It holds the lock on its checkpoint, and its token's row.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Batch {
    partition: usize,
    index: usize,
    token: u8,
    step: Step,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Step {
    Reserve { aborted: Option<u8> },
    Resolve { holder: u8 },
    Commit { applies: bool },
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct State {
    database: Database,
    backup: Option<Database>,
    /// The token that holds each event's reservation.
    redis: [Option<u8>; 2],
    hosts: [Option<Batch>; 2],
    /// Each of these faults happens at most once.
    restores: u8,
    expiries: u8,
}

impl State {
    /// The same state with its tokens numbered in order, and without those that nothing names. That
    /// keeps the states few, however many batches have crashed.
    fn normalised(mut self) -> Self {
        self.hosts.sort_by_key(|host| host.map(|batch| batch.partition));
        let mut known = Vec::new();
        let mut renumber = |token: &mut u8| {
            known.extend((!known.contains(token)).then_some(*token));
            *token = known.iter().position(|it| it == token).unwrap() as u8;
        };
        self.redis.iter_mut().flatten().for_each(&mut renumber);
        for Batch { token, step, .. } in self.hosts.iter_mut().flatten() {
            renumber(token);
            if let Step::Reserve { aborted: Some(other) } | Step::Resolve { holder: other } = step {
                renumber(other);
            }
        }
        for Database { committed, .. } in self.backup.iter_mut().chain([&mut self.database]) {
            let kept = known.iter().zip(0..).filter(|(old, _)| committed.contains(old));
            *committed = kept.map(|(_, new)| new).collect();
        }
        self
    }

    fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut next = self.clone();
        change(&mut next);
        next
    }

    /// Each batch that an idle host can begin. It may hold an old record, as after a freeze.
    fn beginnings(&self, host: usize, flaw: Flaw) -> Vec<Self> {
        let is_locked = |partition| self.hosts.iter().flatten().any(|it| it.partition == partition);
        let records = [(0, 0), (0, 1), (1, 0), (1, 1)].into_iter().filter(|&(partition, index)| {
            let checkpoint = self.database.checkpoints[partition];
            !is_locked(partition)
                && (index == checkpoint || index < checkpoint && flaw == Flaw::IgnoresCheckpoint)
        });
        let (token, step) = (NEW_TOKEN, Step::Reserve { aborted: None });
        let begin = |(partition, index)| {
            self.with(|it| it.hosts[host] = Some(Batch { partition, index, token, step }))
        };
        records.map(begin).collect()
    }

    /// The state after the batch's next step. None while it waits for the other host.
    fn after_step(&self, host: usize, batch: Batch, flaw: Flaw) -> Option<Self> {
        let (mut next, event) = (self.clone(), LOG[batch.partition][batch.index]);
        let is_open = |token| self.hosts.iter().flatten().any(|it| it.token == token);
        let step = match batch.step {
            Step::Reserve { aborted } => match self.redis[event] {
                Some(holder)
                    if Some(holder) != aborted
                        && !(aborted.is_some() && flaw == Flaw::DoesNotCompare) =>
                {
                    Step::Resolve { holder }
                }
                _ => {
                    next.redis[event] = Some(batch.token);
                    Step::Commit { applies: true }
                }
            },
            Step::Resolve { holder } if is_open(holder) && flaw != Flaw::DoesNotWait => {
                return None;
            }
            Step::Resolve { holder }
                if self.database.committed.contains(&holder) || flaw == Flaw::TrustsRedis =>
            {
                Step::Commit { applies: false }
            }
            Step::Resolve { holder } => Step::Reserve { aborted: Some(holder) },
            Step::Commit { applies } => {
                let Database { checkpoints, committed, effects } = &mut next.database;
                checkpoints[batch.partition] = checkpoints[batch.partition].max(batch.index + 1);
                committed.extend(applies.then_some(batch.token));
                effects[batch.partition][batch.index] += u8::from(applies);
                next.hosts[host] = None;
                return Some(next);
            }
        };
        next.hosts[host] = Some(Batch { step, ..batch });
        Some(next)
    }

    fn faults(&self) -> Vec<Self> {
        let mut next = Vec::new();
        for index in 0..2 {
            if self.hosts[index].is_some() {
                next.push(self.with(|it| it.hosts[index] = None));
            }
            if self.redis[index].is_some() && self.expiries < 1 {
                next.push(self.with(|it| (it.redis[index], it.expiries) = (None, 1)));
            }
        }
        next.extend(match self.backup.clone() {
            Some(database) => {
                Some(Self { database, backup: None, hosts: [None; 2], restores: 1, ..self.clone() })
            }
            None => {
                (self.restores == 0).then(|| self.with(|it| it.backup = Some(it.database.clone())))
            }
        });
        next
    }

    fn broken_promise(&self) -> Option<&'static str> {
        let Database { checkpoints, effects, .. } = &self.database;
        let applied = |event: usize| effects[0][event] + effects[1][1 - event];
        let mut passed = LOG.iter().zip(checkpoints).flat_map(|(events, next)| &events[..*next]);
        if passed.any(|event| applied(*event) == 0) {
            Some("an event is lost")
        } else if effects.iter().flatten().any(|count| *count > 1) {
            Some("a record is applied twice")
        } else {
            (applied(0).max(applied(1)) > 1 + self.expiries)
                .then_some("a copy is applied within the time to live")
        }
    }
}

/// Visits every state that can be reached. Returns how many there are, or the first broken promise.
fn explore(flaw: Flaw) -> Result<usize, &'static str> {
    let (mut seen, mut unvisited) = (HashSet::default(), vec![State::default()]);
    while let Some(state) = unvisited.pop() {
        state.broken_promise().map_or(Ok(()), Err)?;
        let moves = (0..2).flat_map(|host| match state.hosts[host] {
            Some(batch) => Vec::from_iter(state.after_step(host, batch, flaw)),
            None => state.beginnings(host, flaw),
        });
        let moves = Vec::from_iter(moves);
        if moves.is_empty() && state.database.checkpoints != [2, 2] {
            return Err("the hosts are stuck");
        }
        unvisited.extend(
            moves
                .into_iter()
                .chain(state.faults())
                .map(State::normalised)
                .filter(|next| seen.insert(next.clone())),
        );
    }
    Ok(seen.len())
}

#[test]
fn no_order_of_steps_and_faults_loses_an_event_or_repeats_one_in_time() {
    let states = explore(Flaw::None).unwrap();
    assert!(states > 1_000, "{states}");
    println!("{states} states");
}

#[test]
fn each_part_of_the_protocol_is_needed() {
    for (flaw, broken) in [
        (Flaw::TrustsRedis, "an event is lost"),
        (Flaw::DoesNotWait, "a copy is applied within the time to live"),
        (Flaw::DoesNotCompare, "a copy is applied within the time to live"),
        (Flaw::IgnoresCheckpoint, "a record is applied twice"),
    ] {
        assert_eq!(explore(flaw), Err(broken));
    }
}
