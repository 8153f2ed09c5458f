//! Tests relays that die or freeze, brokers that go away, and rows that Kafka will not take.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::rig::{
    add, assert_in_order, fill, first_arrivals, narrow_topic, outbox_status, records, relay,
    relay_report, routing_relay, wait_until_published, world, world_on,
};
use crate::support::{Host, World, eventually, eventually_eq, services::Server, unique_name};

/// Runs this statement whenever a row is about to be marked `PUBLISHED`.
fn before_status_update(world: &World, statement: &str) {
    world.db.execute(&format!(
        "CREATE FUNCTION hinder() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {statement}; RETURN NEW; END $$;
         CREATE TRIGGER hinder BEFORE UPDATE ON outbox_event FOR EACH ROW
         WHEN (NEW.status = 'PUBLISHED') EXECUTE FUNCTION hinder()"
    ));
}

fn wait_until_in_flight(world: &World, id: i64) {
    let noted = format!("semel.outbox_relay WHERE in_flight::jsonb @> '{id}'");
    eventually("a batch in hand", || world.db.count(&noted) == 1);
}

fn statuses(world: &World, aggregate: &str) -> Vec<String> {
    world.db.rows(&format!(
        "SELECT status FROM outbox_event WHERE aggregate_id = '{aggregate}' ORDER BY id"
    ))
}

#[test]
fn status_update_that_fails_after_a_publish_has_one_effect() {
    let world = world(2).with_puppet("items");
    world.db.audit("items");
    before_status_update(&world, "RAISE 'not now'");
    fill(&world, 1, 10, 3);
    let (consumer, first) = (world.start(), relay(&world));
    first.wait_for_log("cannot mark rows that were sent: not now");
    world.expect_outcomes(&consumer, [10, 0, 0, 0, 0]);
    first.stop();
    assert_eq!(records(&world, &world.name).len(), 10);

    world.db.execute("DROP TRIGGER hinder ON outbox_event");
    let _second = relay(&world);
    wait_until_published(&world);
    world.expect_outcomes(&consumer, [10, 10, 0, 0, 0]);
    assert_eq!(world.db.count("audit"), 10);
    assert_eq!(outbox_status(&world)["counts"]["republished"], 10);
}

#[test]
fn rows_that_a_trigger_keeps_from_being_marked_are_not_sent_again() {
    let world = world(1);
    before_status_update(&world, "RETURN NULL");
    fill(&world, 1, 10, 3);
    let host = relay(&world);
    host.wait_for_log("Look for a trigger or a policy");
    world.db.execute("DROP TRIGGER hinder ON outbox_event");
    wait_until_published(&world);
    assert_eq!(records(&world, &world.name).len(), 10);
}

#[test]
fn relay_killed_mid_batch_is_replaced_and_each_row_has_one_effect() {
    let world = world(3).with_puppet("items");
    world.db.audit("items");
    world.configure("outbox.batch_size = 50");
    before_status_update(&world, "PERFORM pg_advisory_xact_lock_shared(1) WHERE NEW.id = 75");
    let mut lock = world.db.session();
    lock.rows("SELECT pg_advisory_lock(1)");
    fill(&world, 1, 200, 7);
    let (consumer, first) = (world.start(), relay(&world));
    let blocked = "pg_locks JOIN pg_database d ON d.oid = database
        WHERE datname = current_database() AND locktype = 'advisory' AND objid = 1 AND NOT granted";
    eventually("the second batch to be half marked", || world.db.count(blocked) == 1);
    // The third goes out meanwhile, and no more.
    world.expect_outcomes(&consumer, [150, 0, 0, 0, 0]);
    let _standby = relay(&world);
    drop((first, lock));

    wait_until_published(&world);
    world.expect_outcomes(&consumer, [200, 100, 0, 0, 0]);
    assert_eq!(world.db.count("audit"), 200);
    assert_in_order(&records(&world, &world.name), 200, 7);
    let counts = &outbox_status(&world)["counts"];
    assert_eq!((&counts["published"], &counts["republished"]), (&json!(200), &json!(100)));
}

#[test]
fn frozen_relay_loses_the_lease_and_on_waking_neither_reorders_nor_marks() {
    let world = world(3);
    fill(&world, 1, 40, 4);
    let mut command = world.command(&["relay", "--topic", &world.name]);
    let frozen = Host::spawn(command.env("FAILPOINTS", "relay_before_send=1*sleep(5000)"));
    wait_until_in_flight(&world, 40);
    frozen.signal(Signal::STOP);
    fill(&world, 41, 80, 4);
    let standby = relay(&world);
    wait_until_published(&world);
    let row_versions = || world.db.rows("SELECT xmin FROM outbox_event ORDER BY id");
    let before = row_versions();

    frozen.signal(Signal::CONT);
    frozen.wait_for_log("standing by");
    assert_eq!(row_versions(), before);
    assert_eq!(outbox_status(&world)["counts"]["published"], 80);
    standby.stop();
    fill(&world, 81, 120, 4);
    wait_until_published(&world);
    assert_in_order(&records(&world, &world.name), 120, 4);
}

#[test]
fn three_relays_that_freeze_in_turn_keep_each_aggregate_in_order() {
    let world = world(3);
    world.configure("outbox.batch_size = 25");
    let relays = [relay(&world), relay(&world), relay(&world)];
    let published = || world.db.count("outbox_event WHERE status = 'PUBLISHED'");
    for round in 0..4 {
        let mut leader = None;
        eventually("one relay to publish while two stand by", || {
            let states = relays.each_ref().map(|it| relay_report(&world, it)["state"].clone());
            leader = states.iter().position(|state| state == "publishing");
            leader.is_some() && states.iter().filter(|state| *state == "standby").count() == 2
        });
        fill(&world, round * 1_000 + 1, (round + 1) * 1_000, 5);
        eventually("the first batches", || published() > round * 1_000);
        let leader = &relays[leader.unwrap()];
        leader.signal(Signal::STOP);
        let stalled_at = published();
        eventually("a standby to go on", || {
            published() >= (stalled_at + 50).min((round + 1) * 1_000)
        });
        leader.signal(Signal::CONT);
        wait_until_published(&world);
    }
    assert_in_order(&records(&world, &world.name), 4_000, 5);
}

#[test]
fn row_that_is_too_large_fails_and_holds_back_only_its_aggregate() {
    let world = world(1);
    let topic = narrow_topic(&world, "20000");
    // For the broker, as an aggregate's first row and in its middle; for the client; for the relay.
    let cases = [
        ("first", 1, 30_000),
        ("broker", 3, 30_000),
        ("client", 3, 1_100_000),
        ("relay", 3, 17 << 20),
    ];
    for n in 1..=6 {
        add(&world, &topic, "healthy", n, 0);
        for (aggregate, bad, padding) in cases {
            add(&world, &topic, aggregate, n, if n == bad { padding } else { 0 });
        }
    }
    // Each record is a request of its own, so later ones are on their way when one is refused.
    world.configure("kafka.batch.num.messages = 1");
    let host = routing_relay(&world);
    eventually_eq("the failed rows", || outbox_status(&world)["failed_now"].clone(), 4);
    eventually_eq("the healthy rows", || statuses(&world, "healthy"), ["PUBLISHED"; 6]);

    let arrivals = || json!(first_arrivals(&records(&world, &topic)));
    let all = [1, 2, 3, 4, 5, 6];
    assert_eq!(
        arrivals(),
        json!({ "healthy": all, "broker": [1, 2], "client": [1, 2], "relay": [1, 2] })
    );
    let held = ["PUBLISHED", "PUBLISHED", "FAILED", "NEW", "NEW", "NEW"];
    assert_eq!(["broker", "client", "relay"].map(|it| statuses(&world, it)), [held; 3]);
    let failed = world.run(&["outbox", "failed", "--json"]).json();
    let ids: Vec<String> =
        failed.as_array().unwrap().iter().map(|it| it["id"].to_string()).collect();
    for row in failed.as_array().unwrap() {
        assert!(row["reason"].as_str().unwrap().contains("too large"), "{row}");
    }
    host.wait_for_log(&format!("outbox row {} is FAILED", ids[1]));
    assert_eq!(outbox_status(&world)["counts"]["failed"], 4);

    world.run(&["outbox", "discard", &ids[1]]).ok();
    world
        .db
        .execute("UPDATE outbox_event SET payload = payload - 'padding' WHERE status = 'FAILED'");
    assert_eq!(world.run(&["outbox", "retry", "--all", "--json"]).json()["retried"], 3);
    wait_until_published(&world);
    let broker = [1, 2, 4, 5, 6];
    assert_eq!(
        arrivals(),
        json!({ "healthy": all, "first": all, "broker": broker, "client": all, "relay": all })
    );
    assert_eq!(world.db.count("semel.outbox_failure"), 0);
}

#[test]
fn rows_that_are_too_large_only_together_do_not_fail() {
    let world = world(1);
    let topic = narrow_topic(&world, "2000");
    fill(&world, 1, 300, 3);
    let _host = Host::spawn(&mut world.command(&["relay", "--topic", &topic]));
    wait_until_published(&world);
    assert_in_order(&records(&world, &topic), 300, 3);
}

#[test]
fn illegal_topic_fails_a_row_and_a_missing_topic_only_delays_its_rows() {
    let world = world(1);
    world.configure("outbox.batch_size = 2");
    let missing = unique_name();
    for n in 1..=3 {
        add(&world, &missing, "early", n, 0);
        add(&world, "Sales Order", "illegal", n, 0);
        add(&world, &world.name, "healthy", n, 0);
    }
    let host = routing_relay(&world);
    eventually_eq("the healthy rows", || statuses(&world, "healthy"), ["PUBLISHED"; 3]);
    assert_eq!(statuses(&world, "illegal"), ["FAILED", "NEW", "NEW"]);
    assert!(world.run(&["outbox", "failed"]).ok().contains("\"Sales Order\" is no topic name"));
    assert_eq!(statuses(&world, "early"), ["NEW"; 3]);
    eventually("the reason", || {
        relay_report(&world, &host)["reason"].to_string().contains(&missing)
    });

    world.kafka.create_topic(&missing, 1);
    eventually_eq("the early rows", || statuses(&world, "early"), ["PUBLISHED"; 3]);
    assert_eq!(first_arrivals(&records(&world, &missing))["early"], [1, 2, 3]);
}

#[test]
fn broker_outage_fails_no_row_and_counts_the_retries() {
    let server = Server::kafka();
    let world = world_on(server.cluster(), 3);
    world.configure("outbox.send_timeout = '2s'");
    // This one's producer rides the outage out by itself.
    let long_timeout = world_on(server.cluster(), 3);
    long_timeout.configure("outbox.send_timeout = '10m'");
    let (host, _other) = (relay(&world), relay(&long_timeout));
    for world in [&world, &long_timeout] {
        fill(world, 1, 50, 5);
        wait_until_published(world);
    }

    // Frozen first, so that it dies with requests unanswered.
    let pid = fs::read_to_string(server.folder().join("server/pid")).unwrap();
    kill_process(Pid::from_raw(pid.trim().parse().unwrap()).unwrap(), Signal::STOP).unwrap();
    fill(&long_timeout, 51, 100, 5);
    wait_until_in_flight(&long_timeout, 100);
    fill(&world, 51, 100, 5);
    host.wait_for_log("waiting for Kafka");
    server.control("crash");
    eventually("the report", || relay_report(&world, &host)["state"] == "waiting");
    let status = outbox_status(&world);
    assert_eq!((&status["backlog"], &status["failed_now"]), (&json!(50), &json!(0)));

    server.control("start");
    for world in [&world, &long_timeout] {
        wait_until_published(world);
        assert_in_order(&records(world, &world.name), 100, 5);
        let count = |name| outbox_status(world)["counts"][name].as_u64();
        eventually("the retries to be counted", || count("producer_retries") > Some(0));
        assert_eq!(count("failed"), Some(0));
    }
    assert_eq!(records(&long_timeout, &long_timeout.name).len(), 100);
}

#[test]
fn relay_goes_on_after_its_database_sessions_are_ended() {
    let world = world(2);
    world.configure("outbox.batch_size = 20");
    let _host = relay(&world);
    fill(&world, 1, 600, 3);
    for reached in [20, 200, 400] {
        let published = || world.db.count("outbox_event WHERE status = 'PUBLISHED'");
        eventually("some batches", || published() >= reached);
        world.db.end_host_sessions();
    }
    wait_until_published(&world);
    assert_in_order(&records(&world, &world.name), 600, 3);
    assert_eq!(outbox_status(&world)["counts"]["published"], 600);
}
