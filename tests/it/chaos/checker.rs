//! Applies each record of the traffic to plain maps, and compares the database with them.

use std::collections::{BTreeMap, BTreeSet};

use super::traffic::{Kind, Traffic};
use crate::support::Database;

#[derive(Default)]
struct Expected {
    outcomes: BTreeMap<usize, &'static str>,
    /// The events that change each account, in order.
    history: BTreeMap<usize, Vec<usize>>,
    ledger: BTreeSet<String>,
    records_without_id: usize,
}

/// Gives a line for each kind of thing that is wrong.
pub fn check(db: &Database, traffic: &Traffic) -> Vec<String> {
    let expected = expect(traffic);
    let mut findings = Vec::new();
    let mut report = |what: &str, cases: Vec<String>| {
        findings
            .extend(cases.first().map(|first| format!("{} {what}, such as {first}", cases.len())));
    };

    let mut history = BTreeMap::<usize, Vec<usize>>::new();
    let mut effects = BTreeMap::<usize, usize>::new();
    for row in db.rows("SELECT account, event FROM audit ORDER BY place") {
        let (account, event) = row.split_once('|').unwrap();
        history.entry(account.parse().unwrap()).or_default().push(event.parse().unwrap());
        *effects.entry(event.parse().unwrap()).or_default() += 1;
    }
    let repeated = effects.iter().filter(|(_, count)| **count > 1);
    report(
        "events were applied more than once",
        repeated.map(|(event, _)| event.to_string()).collect(),
    );
    let lost = expected.history.values().flatten().filter(|event| !effects.contains_key(event));
    report("events were never applied", lost.map(usize::to_string).collect());
    let accounts: BTreeSet<_> = history.keys().chain(expected.history.keys()).collect();
    let disturbed = accounts
        .into_iter()
        .filter(|account| history.get(account) != expected.history.get(account));
    report("accounts have the wrong history", disturbed.map(usize::to_string).collect());

    let mut compare = |what: &str, sql: &str, wanted: BTreeSet<String>| {
        let rows = db.rows(sql);
        let (count, found) = (rows.len(), BTreeSet::from_iter(rows));
        report(&format!("{what} are missing"), wanted.difference(&found).cloned().collect());
        report(&format!("{what} are not expected"), found.difference(&wanted).cloned().collect());
        report(&format!("{what} are there twice"), vec![String::new(); count - found.len()]);
    };
    let balances = expected
        .history
        .iter()
        .map(|(account, events)| format!("{account}|{}", events.last().unwrap()));
    compare("rows of accounts", "TABLE accounts", balances.collect());
    compare("rows of the ledger", "TABLE ledger", expected.ledger);
    compare(
        "outcomes",
        "SELECT event_id, outcome FROM semel.processed_event
         UNION ALL SELECT event_id, status FROM semel.failed_event WHERE event_id IS NOT NULL",
        expected.outcomes.iter().map(|(event, outcome)| format!("{event}|{outcome}")).collect(),
    );
    compare(
        "counts of dead letters without an id",
        "SELECT count(*) FROM semel.failed_event WHERE event_id IS NULL AND status = 'dead'",
        BTreeSet::from([expected.records_without_id.to_string()]),
    );
    let count = |outcome| expected.outcomes.values().filter(|found| **found == outcome).count();
    let counts = ["applied", "skipped", "waiting", "dead"]
        .map(|outcome| format!("{} {outcome}", count(outcome)));
    println!(
        "checked {}, and {} records without an id",
        counts.join(", "),
        expected.records_without_id
    );
    findings
}

fn expect(traffic: &Traffic) -> Expected {
    let mut expected = Expected::default();
    for &event in &traffic.records {
        let (kind, account) = traffic.events[event];
        let outcome = match kind {
            _ if expected.outcomes.contains_key(&event) => continue,
            Kind::HasNoId => {
                expected.records_without_id += 1;
                continue;
            }
            Kind::BreaksConstraint | Kind::FailsInHandler => "dead",
            Kind::WaitsForEver => "waiting",
            Kind::Open if expected.history.contains_key(&account) => "skipped",
            Kind::Open | Kind::Write | Kind::WriteWithLedger => {
                expected.history.entry(account).or_default().push(event);
                expected
                    .ledger
                    .extend((kind == Kind::WriteWithLedger).then(|| format!("{event}|{account}")));
                "applied"
            }
        };
        expected.outcomes.insert(event, outcome);
    }
    expected
}
