//! Applies each event of the traffic to plain maps, and compares the database and the outbox's topic
//! with them. It reads each table once, a page at a time.

use std::collections::{BTreeMap, BTreeSet};

use super::traffic::{Event, Kind, Traffic};
use crate::support::Database;

#[derive(Default)]
struct Expected {
    /// The outcome of each event, or None if it has no id.
    outcomes: Vec<Option<&'static str>>,
    /// The events that change each account, in order.
    history: BTreeMap<usize, Vec<usize>>,
    /// The first and the last event of each counter.
    counters: BTreeMap<usize, (usize, usize)>,
    ledger: BTreeSet<String>,
    /// The events that have visited each profile since it was last erased.
    profiles: BTreeMap<usize, Vec<usize>>,
    /// The last event of each cart that is not deleted.
    carts: BTreeMap<usize, usize>,
    /// The events that each account emits, in order.
    emitted: BTreeMap<String, Vec<u64>>,
}

/// For each kind of thing that is wrong, how often it is, and the first case.
#[derive(Default)]
struct Findings(BTreeMap<String, (usize, String)>);

/// Gives a line for each kind of thing that is wrong. `published` has the events of each account as
/// they first reached the outbox's topic. `in_redis` has the keys of the guard in Redis, if it is there.
pub fn check(
    db: &Database,
    traffic: &Traffic,
    published: &BTreeMap<String, Vec<u64>>,
    in_redis: Vec<String>,
) -> Vec<String> {
    let expected = expect(traffic);
    let mut findings = Findings::default();
    findings.check_history(db, &expected);
    findings.check_outcomes(db, &expected, &in_redis);
    findings.check_rows(db, &expected);
    findings.check_steps(db, traffic);
    let prices = db.rows("SELECT price FROM price_history ORDER BY place");
    if !traffic.prices.iter().map(usize::to_string).eq(prices) {
        findings.note("history of prices is wrong", db.count("price_history"));
    }
    if !traffic.stock.is_in(db) {
        findings.note("mirror has other rows than its topic", db.count("stock"));
    }
    findings.compare_lists("accounts have other events in Kafka", published, &expected.emitted);

    let records = traffic.partitions.iter().flatten();
    let without_id = records.filter(|&&id| traffic.events[id].kind == Kind::HasNoId).count();
    let stored = db.count("semel.failed_event WHERE event_id IS NULL AND status = 'dead'");
    if stored != without_id {
        findings.note("count of dead letters without an id is wrong", stored);
    }
    each_row(
        db,
        "SELECT event_id FROM pruned WHERE processed_at > now() - interval '1 day'",
        |id| {
            findings.note("guard rows were pruned too young", id);
        },
    );

    let count = |outcome| expected.outcomes.iter().filter(|it| **it == Some(outcome)).count();
    let counts = ["applied", "skipped", "waiting", "dead"].map(|it| format!("{} {it}", count(it)));
    println!("checked {}, and {without_id} records without an id", counts.join(", "));
    let line = |(what, (count, first))| format!("{count} {what}, such as {first}");
    findings.0.into_iter().map(line).collect()
}

fn expect(traffic: &Traffic) -> Expected {
    let mut expected = Expected::default();
    for (id, &Event { kind, row }) in traffic.events.iter().enumerate() {
        let outcome = match kind {
            Kind::HasNoId => None,
            Kind::BreaksConstraint | Kind::FailsInHandler => Some("dead"),
            Kind::WaitsForEver | Kind::ComesEarly => Some("waiting"),
            Kind::Open if expected.history.contains_key(&row) => Some("skipped"),
            Kind::Visit | Kind::EraseProfile | Kind::Cart { .. } => Some("applied"),
            Kind::Step(_) => {
                expected.counters.entry(row).or_insert((id, id)).1 = id;
                Some("applied")
            }
            _ => {
                expected.history.entry(row).or_default().push(id);
                Some("applied")
            }
        };
        expected.outcomes.push(outcome);
        match kind {
            Kind::WriteWithLedger => drop(expected.ledger.insert(format!("{id}|{row}"))),
            Kind::WriteWithOutbox => {
                expected.emitted.entry(row.to_string()).or_default().push(id as u64)
            }
            Kind::Visit => expected.profiles.entry(row).or_default().push(id),
            Kind::EraseProfile => drop(expected.profiles.remove(&row)),
            Kind::Cart { gone: true } => drop(expected.carts.remove(&row)),
            Kind::Cart { gone: false } => drop(expected.carts.insert(row, id)),
            Kind::Cause => {
                expected.history.entry(row).or_default().push(id - 1);
                expected.outcomes[id - 1] = Some("applied");
            }
            _ => {}
        }
    }
    expected
}

impl Findings {
    fn note(&mut self, what: &str, case: impl ToString) {
        self.0.entry(what.into()).or_insert_with(|| (0, case.to_string())).0 += 1;
    }

    fn check_history(&mut self, db: &Database, expected: &Expected) {
        let mut history = BTreeMap::<usize, Vec<usize>>::new();
        let mut effects = vec![0; expected.outcomes.len()];
        each_row(db, "SELECT account, event FROM audit ORDER BY place", |row| {
            let (account, event) = numbers(row);
            history.entry(account).or_default().push(event);
            effects[event] += 1;
        });
        for &event in expected.history.values().flatten() {
            match effects[event] {
                0 => self.note("events were never applied", event),
                1 => {}
                _ => self.note("events were applied more than once", event),
            }
        }
        self.compare_lists("accounts have the wrong history", &history, &expected.history);
    }

    fn check_outcomes(&mut self, db: &Database, expected: &Expected, in_redis: &[String]) {
        let mut remaining = expected.outcomes.clone();
        let outcomes = "SELECT event_id, outcome FROM semel.processed_event WHERE event_id NOT LIKE '[%'
                        UNION ALL SELECT event_id, outcome FROM pruned
                        UNION ALL SELECT event_id, status FROM semel.failed_event WHERE event_id IS NOT NULL";
        each_row(db, outcomes, |row| {
            let (event, outcome) = row.split_once('|').unwrap();
            match remaining[event.parse::<usize>().unwrap()].take() {
                None => self.note("outcomes are one too many", row),
                Some(wanted) if wanted != outcome => self.note("outcomes are wrong", row),
                Some(_) => {}
            }
        });
        for event in
            in_redis.iter().filter_map(|key| key.rsplit_once(":id:")?.1.parse::<usize>().ok())
        {
            remaining[event].take_if(|outcome| matches!(*outcome, "applied" | "skipped"));
        }
        for (event, _) in remaining.iter().enumerate().filter(|(_, outcome)| outcome.is_some()) {
            self.note("outcomes are missing", event);
        }
    }

    fn check_rows(&mut self, db: &Database, expected: &Expected) {
        let accounts =
            expected.history.iter().map(|(id, events)| format!("{id}|{}", events.last().unwrap()));
        let counters =
            expected.counters.iter().map(|(id, (first, last))| format!("{id}|{first}|{last}"));
        let tables = [
            ("accounts", accounts.collect()),
            ("counters", counters.collect()),
            ("ledger", expected.ledger.clone()),
            ("profiles", expected.profiles.iter().map(profile).collect()),
            ("carts", expected.carts.iter().map(|(id, last)| format!("{id}|{last}|f")).collect()),
        ];
        for (table, mut wanted) in tables {
            each_row(db, &format!("TABLE {table}"), |row| {
                if !wanted.remove(row) {
                    self.note(&format!("rows of {table} are not expected"), row);
                }
            });
            wanted.iter().for_each(|row| self.note(&format!("rows of {table} are missing"), row));
        }
    }

    /// From the moment that a trigger is on `counters`, it must see each event by itself.
    fn check_steps(&mut self, db: &Database, traffic: &Traffic) {
        each_row(db, "TABLE steps", |row| {
            let (previous, event) = numbers(row);
            if traffic.events[event].kind != Kind::Step(Some(previous)) {
                self.note("updates were folded under a new trigger", row);
            }
        });
    }

    fn compare_lists<K: Ord + ToString, V: PartialEq>(
        &mut self,
        what: &str,
        found: &BTreeMap<K, V>,
        wanted: &BTreeMap<K, V>,
    ) {
        let keys: BTreeSet<&K> = found.keys().chain(wanted.keys()).collect();
        for key in keys.into_iter().filter(|key| found.get(key) != wanted.get(key)) {
            self.note(what, key.to_string());
        }
    }
}

/// The row that these visits leave, as PostgreSQL spells it.
fn profile((id, visits): (&usize, &Vec<usize>)) -> String {
    let mut known = BTreeSet::new();
    let seen = visits.iter().map(|visit| visit % 7).filter(|it| known.insert(*it));
    let seen = Vec::from_iter(seen.map(|it| it.to_string())).join(",");
    let last = BTreeMap::from_iter(visits.iter().map(|visit| ((visit % 3).to_string(), visit)));
    format!("{id}|{}|{}|{{{seen}}}|{last:?}|null", visits[0], visits[visits.len() - 1])
}

fn each_row(db: &Database, query: &str, mut visit: impl FnMut(&str)) {
    let mut session = db.session();
    session.rows(&format!("BEGIN; DECLARE page CURSOR FOR {query}"));
    while let rows @ [_, ..] = &session.rows("FETCH 50000 FROM page")[..] {
        rows.iter().for_each(|row| visit(row));
    }
}

fn numbers(row: &str) -> (usize, usize) {
    let (first, second) = row.split_once('|').unwrap();
    (first.parse().unwrap(), second.parse().unwrap())
}
