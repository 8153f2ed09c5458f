//! Tests that what a release left behind still opens and runs: its database, offsets, settings and
//! compiled handler. These are in `tests/fixtures/releases`, and are never made again.

mod record;
mod site;

use std::{fs, process::Command};

use rdkafka::consumer::{CommitMode, Consumer};
use serde_json::{Value, json};

use crate::support::{Database, Ran, eventually, eventually_eq, kafka};
use site::{GROUPS, INTERRUPTED, Site, UNPRUNED, keyed_by_order};

const FAILED: &str = "SELECT coalesce(event_id, 'no id') || ' ' || status FROM semel.failed_event
                      WHERE consumer_group = 'order-service' ORDER BY id";

#[test]
fn postgres_database_of_59c951a_opens_and_runs() {
    opens_and_runs(&Site::new("59c951a", Some(Database::new())));
}

#[test]
fn sqlite_database_of_59c951a_opens_and_runs() {
    opens_and_runs(&Site::new("59c951a", None));
}

fn opens_and_runs(site: &Site) {
    let state: Value = serde_json::from_slice(&fs::read(site.state_file()).unwrap()).unwrap();
    restore(site, &state["offsets"]);
    assert_holds("the answers", &site.answers(), &state["answers"]);
    replay_goes_on_and_verify_finds_every_outcome(site);

    let host = site.start();
    duplicates_stay_duplicates(site);
    waiting_events_are_retried_and_woken(site);
    retried_dead_letter_releases_its_key(site);
    pause_holds_until_it_is_lifted(site);
    relay_sends_the_row_that_was_in_flight(site);
    host.stop();
    assert_eq!(
        site.sql("SELECT count(*) FROM semel.incident"),
        ["1"],
        "the upgrade is no incident"
    );
}

fn restore(site: &Site, offsets: &Value) {
    if let Some(db) = &site.postgres {
        let flags = ["--set=ON_ERROR_STOP=1", "--file"];
        Ran::of(Command::new("psql").args(flags).arg(site.fixture("postgres.sql")).arg(&db.url))
            .ok();
    } else {
        fs::copy(site.fixture("sqlite.db"), site.path("semel.db")).unwrap();
    }
    for (group, topic) in GROUPS {
        site.kafka.send(topic, site.records(topic));
        // Kafka draws a new id for each topic that it creates.
        let id = site.topic_id(topic);
        site.sql(&format!("UPDATE semel.position SET topic_id = '{id}' WHERE topic = '{topic}'"));
        let list = kafka::at(topic, offsets[group]["offset"].as_i64().unwrap());
        list.elements()[0].set_metadata(offsets[group]["metadata"].as_str().unwrap());
        let client = site.kafka.group(group);
        eventually("the offset to be set", || client.commit(&list, CommitMode::Sync).is_ok());
    }
    // With its timer far off, only an event of its key can bring it on.
    site.sql("UPDATE semel.failed_event SET retry_at = expires_at WHERE event_id = 'woken'");
}

/// Asserts that `new` says all that `old` said. It may have more fields.
fn assert_holds(path: &str, new: &Value, old: &Value) {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            for (name, old) in old {
                let new = new.get(name).unwrap_or_else(|| panic!("{path} lost `{name}`"));
                if !["backlog_age_seconds", "leased", "retry_at"].contains(&name.as_str()) {
                    assert_holds(&format!("{path}/{name}"), new, old);
                }
            }
        }
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            new.iter().zip(old).for_each(|(new, old)| assert_holds(path, new, old));
        }
        _ => assert_eq!(new, old, "{path}"),
    }
}

fn replay_goes_on_and_verify_finds_every_outcome(site: &Site) {
    site.run(&["replay", "--group", "order-service"]).fails(1, &["were pruned"]);
    let outcomes = site.ask(&INTERRUPTED)["outcomes"].take();
    assert_holds("the replay", &outcomes, &json!({ "applied": 0, "duplicate": 11, "dead": 0 }));
    assert_eq!(site.sql("SELECT count(*) FROM semel.replay"), ["2"], "it began another run");

    assert_eq!(
        site.ask(&["verify", "--group", "order-service", "--from", UNPRUNED])["outcomes"],
        json!({ "applied": 4, "skipped": 1, "waiting": 3, "dead": 2, "discarded": 1 })
    );
}

fn duplicates_stay_duplicates(site: &Site) {
    let tables = || {
        [
            FAILED,
            "SELECT status || version FROM orders ORDER BY id",
            "SELECT count(*) FROM payments",
        ]
        .map(|sql| site.sql(sql))
    };
    let before = tables();
    // The first has lost its guard row, and the last has no id.
    site.kafka.send("orders", site.records("orders").drain(1..11));
    let backfill = fs::read_to_string(site.fixture("backfill.jsonl")).unwrap();
    site.kafka.send("orders", backfill.lines().map(keyed_by_order));

    eventually_eq(
        "the duplicates",
        || group(site, "order-service")["outcomes"]["duplicate"].take(),
        11,
    );
    assert_eq!(group(site, "order-service")["conflicts"], 0, "a payload has another hash");
    assert_eq!(tables(), before);
}

fn waiting_events_are_retried_and_woken(site: &Site) {
    let order = |number: u32| format!("00000000-0000-4000-8000-{number:012}");
    // This order comes by no event, so only the timer can bring its payment on.
    site.sql(&format!(
        "INSERT INTO orders SELECT '{}', customer, total, currency, 'placed', 1, placed_at, updated_at
         FROM orders LIMIT 1",
        order(2)
    ));
    site.sql("UPDATE semel.failed_event SET retry_at = failed_at WHERE event_id = 'waiting'");
    site.wait_for(FAILED, &["woken waiting", "dead dead", "held waiting", "no id dead"]);

    let placed = json!({ "event_id": "cause", "event_type": "OrderPlaced", "order_id": order(3),
                         "version": 1, "customer": "customer-17", "total": 10, "currency": "EUR" });
    site.kafka.send("orders", [keyed_by_order(&placed.to_string())]);
    site.wait_for(FAILED, &["dead dead", "held waiting", "no id dead"]);
    let paid = site.sql("SELECT id FROM orders WHERE status = 'paid' ORDER BY id");
    assert_eq!(paid, [order(2), order(3)]);
}

fn retried_dead_letter_releases_its_key(site: &Site) {
    site.sql("UPDATE orders SET status = 'placed' WHERE status = 'shipped'");
    assert_eq!(site.ask(&["dead", "retry", "dead"])["applied"], 1);
    site.wait_for(FAILED, &["no id dead"]);
    assert_eq!(site.sql("SELECT status FROM orders WHERE version = 5"), ["paid"]);
}

fn pause_holds_until_it_is_lifted(site: &Site) {
    let unread = "SELECT outcome FROM semel.claim WHERE event_id = 'unread'";
    eventually_eq("the group's state", || group(site, "bad-deploy")["state"].take(), "paused");
    assert_eq!(site.sql(unread), [""; 0]);
    site.run(&["resume", "bad-deploy"]).ok();
    site.wait_for(unread, &["applied"]);
}

fn relay_sends_the_row_that_was_in_flight(site: &Site) {
    let statuses = ["PUBLISHED", "FAILED", "PUBLISHED"];
    site.wait_for("SELECT status FROM outbox_event ORDER BY id", &statuses);
    let counts = json!({ "published": 2, "republished": 1, "failed": 1 });
    assert_holds("the counts", &site.ask(&["status"])["outbox"]["counts"], &counts);
}

fn group(site: &Site, name: &str) -> Value {
    let status = site.ask(&["status"]);
    status["groups"].as_array().unwrap().iter().find(|it| it["group"] == name).unwrap().clone()
}
