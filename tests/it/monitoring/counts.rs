//! Tests that the counters are exact, whatever happens to a batch.

use std::fs;

use serde_json::json;

use super::{start, world};
use crate::{
    relay::rig,
    support::{Message, events::ITEMS, eventually, sqlite},
};

fn update(id: &str, row: i64, absent: &str) -> Message {
    let write =
        json!({ "update": "items", "key": { "id": row }, "values": { "n": 1 }, "absent": absent });
    Message::writes(id, json!([write])).key(row.to_string())
}

#[test]
fn outcomes_sum_to_the_deliveries_although_the_batch_is_retried_and_narrowed() {
    let world = world(1);
    // The first three inserts meet an outage, which a rollback does not undo.
    world.db.execute(
        "CREATE SEQUENCE tries;
         CREATE FUNCTION hinder() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF nextval('tries') <= 3 THEN RAISE 'not now' USING ERRCODE = '57P03'; END IF;
             RETURN NEW; END $$;
         CREATE TRIGGER hinder BEFORE INSERT ON items FOR EACH ROW EXECUTE FUNCTION hinder()",
    );
    world.send((0..40).map(|n| Message::put(n, n, n)).chain([
        Message::put(3, 3, 3),
        Message::put(4, 4, 400),
        update("skipped", 100, "skip-event"),
        update("early", 101, "retry-event"),
        Message::body("no id"),
        Message::put("negative", 102, -1),
    ]));
    let watched = start(&world, &["run"]);
    watched.expect_outcomes("events_total", [40, 2, 1, 1, 2]);
    assert!(watched.host.log().contains("not now"));
    watched.expect_duplicates([0, 2, 0, 0]);
    watched.expect(&[
        ("id_conflicts_total", 1),
        ("delay_seconds_count", 46),
        ("failed_events{status=waiting}", 1),
        ("failed_events{status=dead}", 2),
    ]);

    let a_day_ago = jiff::Timestamp::now().as_millisecond() - 86_401_000;
    world.send([Message { timestamp: Some(a_day_ago), ..Message::put("awaited", 101, 0) }]);
    watched.expect(&[("retries_total{outcome=applied}", 1), ("failed_events{status=waiting}", 0)]);
    watched.expect_outcomes("events_total", [41, 2, 1, 1, 2]);
    watched
        .expect(&[("delay_seconds_bucket{le=3600}", 46), ("delay_seconds_bucket{le=86400}", 46)]);
    let scrape = watched.scrape();
    assert_eq!(scrape["delay_seconds_count"], 47.0);
    assert_eq!(scrape["handler_seconds_count"], 48.0 + scrape["retries_total{outcome=waiting}"]);
    assert!(scrape["handler_seconds_sum"] > 0.0 && scrape["commit_seconds_sum"] > 0.0);
    assert!(!scrape.keys().any(|name| name.contains("outbox") || name.contains("relay")));

    eventually("the last dead letter in the report", || {
        let error = &world.report(&watched.host)["last_error"];
        let message = error["message"].as_str().unwrap_or_default();
        message.starts_with("dead letter") && message.contains("check constraint")
    });

    world.send([Message::writes("no writes", json!([]))]);
    watched.expect(&[("events_total{outcome=applied}", 42), ("events_without_writes_total", 1)]);
}

#[test]
fn commit_whose_answer_is_lost_counts_as_what_it_did() {
    let world = world(1);
    world.configure("database_timeout = '2s'");
    world.run(&["migrate"]).ok();
    // The commit outlasts the host's timeout, and then goes through.
    world.db.execute(
        "CREATE TABLE barrier (); CREATE SEQUENCE commits;
         CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             PERFORM nextval('commits');
             WHILE NOT EXISTS (TABLE barrier) LOOP PERFORM pg_sleep(0.02); END LOOP;
             RETURN NULL; END $$;
         CREATE CONSTRAINT TRIGGER linger AFTER INSERT ON semel.claim INITIALLY DEFERRED
         FOR EACH ROW WHEN (NEW.event_id = '0') EXECUTE FUNCTION linger()",
    );
    let others = [Message::put(0, 0, 0), Message::body("no id")];
    world.send((0..5).map(|n| Message::put(n, n, n)).chain(others));
    let watched = start(&world, &["run"]);
    watched.host.wait_for_log("did not answer");
    watched.expect_outcomes("events_total", [0; 5]);
    world.db.execute("INSERT INTO barrier DEFAULT VALUES");

    watched.expect_outcomes("events_total", [5, 1, 0, 0, 1]);
    watched.expect_duplicates([0, 1, 0, 0]);
    assert_eq!(world.db.rows("SELECT last_value FROM commits"), ["1"]);
}

#[test]
fn duplicates_are_told_apart_by_who_made_the_claim() {
    let world = world(1);
    world.set("id_conflict = 'dead'");
    let replay =
        |flags: &[&str]| world.run(&[&["replay", "--group", &world.name], flags].concat()).ok();
    // "early" ends up claimed by its retry.
    world.send([
        update("early", 1, "retry-event"),
        Message::put("a", 1, 5),
        Message::put("b", 2, 2),
    ]);
    let first = world.start();
    eventually("the retry", || world.db.count("semel.processed_event") == 3);
    world.drain();
    first.stop();

    world.send([Message::put("replayed", 3, 3)]);
    replay(&[]);
    let filed = json!({ "event_id": "filed", "writes": [] });
    fs::write(world.path("events.jsonl"), filed.to_string()).unwrap();
    replay(&["--file", "events.jsonl"]);
    world.db.execute(&format!(
        "INSERT INTO semel.processed_event (consumer_group, event_id, source_type)
         VALUES ('{}', 'imported', 'import')",
        world.name
    ));
    world.send([
        Message::put("replayed", 3, 3),
        Message::body(filed),
        Message::put("imported", 4, 4),
        Message::put("b", 2, 2),
        Message::put("b", 2, 200),
    ]);
    world.reset_offset(0);

    let watched = start(&world, &["run"]);
    watched.expect_outcomes("events_total", [0, 8, 0, 0, 1]);
    watched.expect_duplicates([3, 2, 2, 1]);
    watched.expect(&[("id_conflicts_total", 1), ("incidents_total", 1)]);
    watched.expect_outcomes("replay_events_total", [2, 3, 0, 0, 0]);
    watched.expect(&[("replay_applied_again_total", 0), ("last_applied_again_time_seconds", 0)]);

    replay(&["--force", "--dry-run"]);
    replay(&["--force", "--file", "events.jsonl"]);
    watched.expect_outcomes("replay_events_total", [3, 3, 0, 0, 0]);
    watched.expect(&[("replay_applied_again_total", 1)]);
    let time = |column, table| {
        world
            .db
            .rows(&format!("SELECT floor(extract(epoch FROM max({column}))) FROM semel.{table}"))[0]
            .parse()
            .unwrap()
    };
    watched.expect(&[
        ("last_incident_time_seconds", time("noticed_at", "incident")),
        ("last_applied_again_time_seconds", time("finished_at", "replay")),
    ]);
    watched.expect_outcomes("events_total", [0, 8, 0, 0, 1]);
}

#[test]
fn host_on_sqlite_has_the_same_metrics() {
    let world = world(1);
    sqlite(&world.path("shop.db"), ITEMS);
    world.send([Message::put(1, 1, 1), Message::put(1, 1, 1), Message::body("no id")]);
    let watched = start(&world, &["run", "--database", "sqlite:shop.db"]);
    watched.expect_outcomes("events_total", [1, 1, 0, 0, 1]);
    watched.expect_duplicates([0, 1, 0, 0]);
    watched.expect(&[("failed_events{status=dead}", 1), ("replay_applied_again_total", 0)]);
}

#[test]
fn relay_counts_republishes_failed_rows_and_the_backlog_behind_them() {
    let world = rig::world(1);
    for n in 1..=5 {
        rig::add(&world, &world.name, "healthy", n, 0);
    }
    for n in 1..=3 {
        rig::add(&world, "no topic", "stuck", n, 0);
    }
    world.db.execute(
        "UPDATE outbox_event SET status = 'PROCESSING' WHERE id <= 2;
         UPDATE outbox_event SET created_at = created_at - interval '1 hour' WHERE id = 7",
    );
    let watched = start(&world, &["relay", "--topic", "{aggregate_type}"]);
    let database_wide = [("outbox_failed_rows", 1), ("outbox_backlog_rows", 2)];
    watched.expect(&database_wide);
    watched.expect(&[
        ("outbox_published_total", 5),
        ("outbox_republished_total", 2),
        ("outbox_failures_total", 1),
        ("relay_state{state=publishing}", 1),
    ]);
    let scrape = watched.scrape();
    assert!((3_600.0..4_200.0).contains(&scrape["outbox_backlog_age_seconds"]), "{scrape:?}");
    assert!(!scrape.keys().any(|name| name.contains("plugin") || name.contains("events")));
}
