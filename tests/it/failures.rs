//! Tests waiting events, dead letters, and the pause on a bad deploy.

use serde_json::{Value, json};

use crate::support::{
    Host, Message, World, events::ITEMS, eventually, eventually_eq, guest, unique_name,
    world::stamped,
};

const ORDER: &str = "36f675cc-81e7-4ef5-a8e2-5d940ed90475";

fn puppet() -> World {
    World::new(ITEMS, 1).with_puppet("items")
}

/// Sets `n` in a row once the handler is mended, and fails until then.
fn failing(id: impl ToString, row: i64, n: i64, reason: &str) -> Message {
    let writes = json!([{ "upsert": "items", "key": { "id": row }, "values": { "n": n } }]);
    Message::body(json!({ "writes": writes, "fail": reason }))
        .header("event_id", id.to_string())
        .key(row.to_string())
}

/// Waits for a row to exist, and then sets its `n`.
fn early(id: impl ToString, row: i64, n: i64) -> Message {
    Message::writes(
        id,
        json!([{ "update": "items", "key": { "id": row }, "values": { "n": n }, "absent": "retry-event" }]),
    )
}

fn mended(world: &World) -> String {
    format!("--set=groups.{}.settings.mended=yes", world.name)
}

fn dead_ids(world: &World, flags: &[&str]) -> Vec<Value> {
    let listed = world.run(&[&["dead", "list", "--json"], flags].concat()).json();
    listed.as_array().unwrap().iter().map(|event| event["event_id"].clone()).collect()
}

fn audited_values(world: &World, row: i64) -> Vec<String> {
    world.db.rows(&format!("SELECT new->>'n' FROM audit WHERE new->>'id' = '{row}' ORDER BY place"))
}

#[test]
fn order_that_arrives_backwards_ends_as_shipped() {
    let world = World::new(include_str!("../../examples/orders/schema.sql"), 1).with_orders();
    world.db.audit("orders");
    let event = |kind: &str, version: i64| {
        let body = json!({ "event_id": kind, "event_type": kind, "order_id": ORDER, "version": version,
            "customer": "customer-1", "total": 10, "currency": "EUR", "payment_id": ORDER, "amount": 10 });
        Message::body(body).key(ORDER)
    };
    let host = world.start();
    world.send([event("OrderShipped", 3), event("OrderPaid", 2)]);
    world.expect_outcomes(&host, [0, 0, 0, 2, 0]);
    // With the backoff out of reach, only an event with their key can wake them.
    let far_off = "UPDATE semel.failed_event SET attempts = 100, retry_at = now() + '1 hour'";
    eventually("both to be put off", || {
        world.db.rows(&format!("{far_off} RETURNING 1")).len() == 2
    });
    world.send([event("OrderPlaced", 1)]);

    eventually_eq(
        "the order",
        || world.db.rows("SELECT status, version FROM orders"),
        ["shipped|3"],
    );
    assert_eq!(
        world.db.rows("SELECT new->>'status' FROM audit ORDER BY place"),
        ["placed", "paid", "shipped"]
    );
    assert_eq!((world.db.count("payments"), world.db.count("semel.failed_event")), (1, 0));
    assert_eq!(world.db.count("semel.processed_event"), 3);
}

#[test]
fn waiting_event_is_tried_again_on_a_backoff_while_the_partition_goes_on() {
    let world = puppet();
    let host = world.start();
    world.send([early("early", 1, 7), Message::put("other", 2, 2)]);
    world.expect_outcomes(&host, [1, 0, 0, 1, 0]);
    assert_eq!(world.db.rows("SELECT event_id, status FROM semel.failed_event"), ["early|waiting"]);

    world.db.execute("INSERT INTO items VALUES (1, 0)");
    eventually_eq("the retry", || world.db.rows("SELECT n FROM items WHERE id = 1"), ["7"]);
}

#[test]
fn waiting_event_is_dead_after_its_limit() {
    let world = puppet();
    world.set("wait_limit = '2s'");
    let _host = world.start();
    world.send([early("early", 1, 7)]);

    eventually_eq("the dead letter", || dead_ids(&world, &[]), ["early"]);
    assert!(
        world
            .run(&["dead", "show", "early"])
            .ok()
            .contains("after waiting for `wait_limit`, the row of `items` does not exist")
    );
}

#[test]
fn redelivery_of_a_dead_or_waiting_event_does_not_run_it() {
    let world = puppet();
    let no_id = Message::body("{}");
    let records = [failing("dead", 1, 1, "no"), early("early", 2, 2), no_id];
    world.send(records.clone());
    let host = world.start();
    world.expect_outcomes(&host, [0, 0, 0, 1, 2]);
    host.stop();

    // Both would apply now, if they were run.
    world
        .db
        .execute("INSERT INTO items VALUES (2, 0); UPDATE semel.failed_event SET retry_at = NULL");
    world.send(records[..2].to_vec());
    let host = Host::spawn(&mut world.command(&["run", &mended(&world)]));
    world.expect_outcomes(&host, [0, 2, 0, 0, 0]);
    assert_eq!(world.db.rows("TABLE items"), ["2|0"]);
    assert_eq!(world.db.count("semel.failed_event"), 3);
}

#[test]
fn dead_letters_are_listed_shown_and_filtered() {
    let (world, other) = (puppet(), unique_name());
    world.add_puppet(&other, "items");
    world.send([
        failing("a", 1, 1, "Out of stock\u{1b}[2J"),
        failing("b", 2, 2, "100% wrong"),
        Message::body("{}").header("trace", [0xff]),
    ]);
    let _host = world.start();
    world.drain();
    world.drain_group(&other);
    world.db.execute(
        "UPDATE semel.failed_event SET failed_at = '2026-03-02 09:00Z' WHERE event_id = 'a'",
    );

    let ids = |flags: &[&str]| dead_ids(&world, &[&["--group", &world.name], flags].concat());
    assert_eq!(dead_ids(&world, &[]).len(), 6);
    assert_eq!(ids(&[]), [json!("a"), json!("b"), Value::Null]);
    assert_eq!(ids(&["--reason", "OUT OF"]), ["a"]);
    assert_eq!(ids(&["--reason", "%"]), ["b"]);
    assert_eq!(ids(&["--until", "2026-03-03"]), ["a"]);
    assert_eq!(ids(&["--since", "2026-03-02 18:00+09", "--until", "1d"]), ["a"]);
    assert_eq!(ids(&["--since", "1h", "--limit", "1"]), ["b"]);

    let listing = world.run(&["dead", "list"]).ok();
    assert!(
        listing.contains("Out of stock\\u{1b}[2J") && listing.contains("6 of 6 dead events"),
        "{listing}"
    );
    let number =
        &world.db.rows("SELECT '#' || min(id) FROM semel.failed_event WHERE event_id IS NULL")[0];
    let shown = &world.run(&["dead", "show", number, "--json"]).json()[0];
    assert_eq!(
        (&shown["value"], &shown["headers"]),
        (&json!("{}"), &json!([{ "name": "trace", "value": { "hex": "ff" } }]))
    );
    assert!(shown["reason"].as_str().unwrap().contains("trace"));

    world.run(&["dead", "show", "c"]).fails(1, &["no dead event matches"]);
    world.run(&["dead", "list", "--group", "nobody"]).fails(2, &["knows no group `nobody`"]);
    world.run(&["dead", "discard"]).fails(2, &["--all"]);
}

#[test]
fn mended_handler_applies_a_retried_dead_letter_once() {
    let world = puppet();
    world.set("pause_window = 0");
    world.db.audit("items");
    world.send((0..1_200).map(|n| failing(n, n, n, "bug")));
    let host = world.start();
    world.expect_outcomes(&host, [0, 0, 0, 0, 1_200]);

    world.run(&["dead", "retry", "7"]).fails(1, &["1 failed again", "bug"]);
    assert_eq!(
        world.db.rows("SELECT attempts FROM semel.failed_event WHERE event_id = '7'"),
        ["2"]
    );
    assert_eq!(world.run(&["dead", "retry", "7", "--json", &mended(&world)]).json()["applied"], 1);
    // Two operators at once, each as far as the other lets them.
    let retry = || {
        world.run(&["dead", "retry", "--all", "--json", &mended(&world)]).json()["applied"]
            .as_u64()
            .unwrap()
    };
    let applied = std::thread::scope(|scope| {
        [scope.spawn(retry), scope.spawn(retry)].map(|it| it.join().unwrap())
    });
    assert_eq!(applied.iter().sum::<u64>(), 1_199);

    world.send([failing(7, 7, 7, "bug")]);
    world.expect_outcomes(&host, [0, 1, 0, 0, 1_200]);
    assert_eq!(world.db.rows("SELECT count(*), count(DISTINCT new) FROM audit"), ["1200|1200"]);
    assert_eq!(
        (world.db.count("semel.processed_event"), world.db.count("semel.failed_event")),
        (1_200, 0)
    );
}

#[test]
fn record_without_an_id_applies_once_its_id_is_configured() {
    let world = puppet();
    let record = Message { headers: Vec::new(), ..Message::put("", 1, 1) }.header("MessageId", "m");
    world.send([record.clone(), record]);
    world.expect_outcomes(&world.start(), [0, 0, 0, 0, 2]);

    world.configure(&format!("topics.{}.id = 'header:MessageId'", world.name));
    assert!(world.run(&["dead", "retry", "--all"]).ok().contains("1 applied, 1 duplicate"));
    assert_eq!(world.db.rows("SELECT event_id, outcome FROM semel.claim"), ["m|applied"]);
}

#[test]
fn discarded_event_stays_discarded_when_it_is_delivered_again() {
    let world = puppet();
    world.send([failing("a", 1, 1, "spam"), failing("b", 2, 2, "spam"), failing("c", 3, 3, "bug")]);
    let host = world.start();
    world.expect_outcomes(&host, [0, 0, 0, 0, 3]);

    assert_eq!(
        world.run(&["dead", "discard", "--all", "--reason", "spam", "--json"]).json()["discarded"],
        2
    );
    world.send([failing("a", 1, 1, "spam")]);
    world.expect_outcomes(&host, [0, 1, 0, 0, 3]);
    assert_eq!(dead_ids(&world, &[]), ["c"]);
    assert_eq!(world.db.count("semel.processed_event"), 0);
}

#[test]
fn reused_id_is_a_dead_letter_where_the_group_asks_for_that() {
    let world = puppet();
    world.set("id_conflict = 'dead'");
    world.send([
        Message::put("a", 1, 1),
        Message::put("a", 1, 1),
        Message::put("a", 1, 2),
        Message::put("a", 1, 2),
    ]);
    world.expect_outcomes(&world.start(), [1, 2, 0, 0, 1]);

    world.run(&["dead", "retry", "a"]).fails(1, &["another payload"]);
    assert_eq!(world.db.rows("TABLE items"), ["1|1"]);
    assert_eq!(world.db.rows("SELECT event_id, cause FROM semel.failed_event"), ["a|conflict"]);
}

#[test]
fn held_events_run_in_order_once_their_dead_letter_is_retried_or_discarded() {
    let world = puppet();
    world.set("hold_key = true");
    world.db.audit("items");
    let put = |row, n| Message::put(format!("{row}-{n}"), row, n);
    // Key 1 is stopped by its handler, key 2 by a constraint, and key 3 by nothing.
    world.send([
        put(1, 1),
        failing("one", 1, 2, "bug"),
        put(1, 3),
        put(2, -1),
        put(2, 1),
        put(3, 1),
    ]);
    let host = world.start();
    world.expect_outcomes(&host, [2, 0, 0, 2, 2]);
    world.send([put(1, 4), failing("again", 1, 5, "bug"), put(1, 6), put(2, 2), put(3, 2)]);
    world.expect_outcomes(&host, [3, 0, 0, 6, 2]);
    assert_eq!(world.db.rows("TABLE items ORDER BY id"), ["1|1", "3|2"]);

    world.run(&["dead", "retry", "one", &mended(&world)]).ok();
    world.run(&["dead", "discard", "2--1"]).ok();
    eventually_eq("the next dead letter", || dead_ids(&world, &[]), ["again"]);
    eventually_eq("key 2", || audited_values(&world, 2), ["1", "2"]);
    assert_eq!(audited_values(&world, 1), ["1", "2", "3", "4"]);

    world.run(&["dead", "discard", "again"]).ok();
    world.send([put(1, 7)]);
    eventually_eq("key 1", || audited_values(&world, 1), ["1", "2", "3", "4", "6", "7"]);
}

fn wait_for_pause(world: &World, host: &Host) {
    eventually_eq("the group's state", || world.report(host)["state"].clone(), "paused");
}

#[test]
fn bad_deploy_pauses_the_group_across_restarts_until_it_is_resumed() {
    let world = puppet();
    // A paused group must go on polling, or Kafka would throw it out.
    world
        .configure("kafka.session.timeout.ms = 6000\nkafka.max.poll.interval.ms = 6000")
        .set("batch_size = 500");
    world.send((0..5_000).map(|n| Message::put(n, n, n)));
    let broken = format!("--set=groups.{}.settings.broken=yes", world.name);
    let host = Host::spawn(&mut world.command(&["run", &broken]));
    wait_for_pause(&world, &host);
    assert!(world.report(&host)["reason"].as_str().unwrap().contains("this deploy is broken"));
    assert!(host.stop().contains(&format!("semel resume {}", world.name)));
    let dead = world.db.count("semel.failed_event");
    assert!((51..=150).contains(&dead), "{dead} dead letters");

    let host = world.start();
    wait_for_pause(&world, &host);
    world.wait_for_partitions(&host);
    let member = world.kafka.members(&world.name);
    let longer_than_the_poll_interval = world.db.rows("SELECT now() + '8s'").remove(0);
    eventually("the host to outlast the poll interval", || {
        world.db.count(&format!("semel.host WHERE seen_at > '{longer_than_the_poll_interval}'")) > 0
    });
    assert_eq!(world.kafka.members(&world.name), member);
    assert!(!host.log().contains("poll interval"), "{}", host.log());
    assert_eq!((world.db.count("items"), world.db.count("semel.failed_event")), (0, dead));

    world.run(&["resume", &world.name]).ok();
    world.expect_outcomes(&host, [5_000 - dead as u64, 0, 0, 0, 0]);
    world.run(&["dead", "retry", "--all"]).ok();
    assert_eq!(world.db.count("items"), 5_000);
    assert!(world.run(&["resume", &world.name]).ok().contains("was not paused"));
}

#[test]
fn writes_that_mostly_fail_pause_the_group_until_a_new_plugin_comes() {
    let world = puppet();
    world.set("pause_window = 10");
    world
        .send((0..6).map(|n| Message::put(n, n, -1)).chain((6..50).map(|n| Message::put(n, n, n))));
    let host = world.start();
    wait_for_pause(&world, &host);
    assert_eq!(world.db.count("items"), 0);

    world.install_bytes(&stamped(&guest("puppet"), 1), "puppet.wasm");
    world.expect_outcomes(&host, [44, 0, 0, 0, 6]);
    assert_eq!(world.report(&host)["state"], "running");
}

#[test]
fn undecodable_and_waiting_events_do_not_pause_the_group() {
    let world = puppet();
    world.set("pause_window = 10").set("wait_limit = '1s'");
    world.send((0..40).flat_map(|n| [Message::body("no id"), early(n, n, n)]));
    let host = world.start();
    eventually_eq(
        "the waiting events to expire",
        || world.db.count("semel.failed_event WHERE status = 'dead'"),
        80,
    );

    world.send([Message::put("good", 100, 1)]);
    world.expect_outcomes(&host, [1, 0, 0, 40, 40]);
    assert_eq!(world.db.count("semel.pause"), 0);
}
