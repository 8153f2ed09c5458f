//! Tests records as real producers send them, and malformed ones, through Kafka into PostgreSQL.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Message, World, events::ITEMS, eventually_eq, repository};

const PLACED_AT: &str = "2026-03-02T09:00:00Z";

fn uuid(number: usize) -> String {
    format!("abcdef00-0000-4000-8000-{number:012}")
}

/// Each producer, its topic's settings, and two deliveries of one event that places `order`.
fn producers(id: &str, order: &Value) -> Vec<(&'static str, &'static str, [Message; 2])> {
    let (upper, quoted) = (id.to_uppercase(), json!(id).to_string());
    let with = |extra: Value| {
        let mut body = order.clone();
        body.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        Message::body(body)
    };
    let typed = |body: &Value| Message::body(body).header("event_type", "OrderPlaced");
    let twice = |name| [id, &upper].map(|id| typed(order).header(name, id));
    let kinded = |id_name, kind_name| {
        [id, &upper]
            .map(|id| Message::body(order).header(id_name, id).header(kind_name, "OrderPlaced"))
    };
    let structured = json!({
        "specversion": "1.0", "id": id, "source": "/shop", "type": "OrderPlaced", "data": order,
    });
    let binary = [
        ("ce_specversion", "1.0"),
        ("ce_id", id),
        ("ce_source", "/shop"),
        ("ce_type", "OrderPlaced"),
    ];
    let binary = binary
        .iter()
        .fold(Message::body(order), |message, (name, value)| message.header(name, *value));
    let outbox =
        |body: Value| Message::body(body).header("id", id).header("eventType", "OrderPlaced");
    let schema =
        |of, payload| json!({ "schema": { "type": of, "optional": true }, "payload": payload });
    let (text, debezium) = (json!(order.to_string()), "format = 'debezium-outbox'");
    let in_body = |name: &str, id: &str| with(json!({ name: id, "eventType": "OrderPlaced" }));
    vec![
        ("body", "", [in_body("event_id", id), in_body("EventId", &upper.replace('-', ""))]),
        (
            "spring",
            "",
            [
                Message::body(order)
                    .header("eventId", quoted)
                    .header("eventType", "\"OrderPlaced\""),
                typed(order).header("event-id", &*upper),
            ],
        ),
        (
            "cloudevents",
            "",
            [
                binary,
                Message::body(structured).header("content-type", "application/cloudevents+json"),
            ],
        ),
        ("debezium-string", debezium, [outbox(schema("string", text.clone())), outbox(text)]),
        (
            "debezium-expanded",
            debezium,
            [outbox(schema("struct", order.clone())), outbox(order.clone())],
        ),
        ("masstransit", "id = 'header:MessageId'", twice("MessageId")),
        (
            "wolverine",
            "id = 'header:id'\nkind = 'header:message-type'",
            kinded("id", "message-type"),
        ),
        ("watermill", "id = 'header:_watermill_message_uuid'", twice("_watermill_message_uuid")),
        (
            "axon",
            "id = 'header:axon-message-id'\nkind = 'header:axon-message-type'",
            kinded("axon-message-id", "axon-message-type"),
        ),
        (
            "business-key",
            "id = ['key', 'body:/version']",
            [id, &upper].map(|id| typed(order).key(id)),
        ),
    ]
}

#[test]
fn every_producers_event_applies_once_with_its_documented_setting() {
    let world =
        World::new(&fs::read_to_string(repository("examples/orders/schema.sql")).unwrap(), 1);
    world.install(&repository("plugins/orders.wasm"), "orders.wasm");
    let (mut topics, mut names) = (Vec::new(), Vec::new());
    for number in 0..producers("", &json!({})).len() {
        let order = json!({
            "order_id": uuid(number), "version": 1, "customer": "customer-17", "total": "1.10",
            "currency": "EUR", "event_time": PLACED_AT,
        });
        let (name, settings, deliveries) = producers(&uuid(100 + number), &order).remove(number);
        let topic = format!("{}.{name}", world.name);
        for line in settings.lines() {
            world.configure(&format!("topics.{topic:?}.{line}"));
        }
        world.kafka.create_topic(&topic, 1);
        world.kafka.send(&topic, deliveries);
        topics.push(topic);
        names.push(name);
    }
    world.set("plugin = 'orders.wasm'").set(&format!("topics = {topics:?}"));
    world.configure("groups.order-service.topics = ['unused']");
    let host = world.start();

    let count = names.len() as u64;
    world.expect_outcomes(&host, [count, count, 0, 0, 0]);
    assert_eq!(
        world.db.count(&format!("orders WHERE total = 1.10 AND placed_at = '{PLACED_AT}'")),
        names.len()
    );
    // Only the two bodies that hold their own id differ once the envelopes are off.
    assert_eq!(world.report(&host)["conflicts"], 1);
}

#[test]
fn ids_scoped_to_their_topic_do_not_collide() {
    let world = World::new(ITEMS, 1);
    let topics = [world.name.clone(), format!("{}-eu", world.name)];
    world.kafka.create_topic(&topics[1], 1);
    world.install(&crate::support::guest("puppet"), "puppet.wasm");
    world
        .set("plugin = 'puppet.wasm'")
        .set("settings.tables = 'items'")
        .set(&format!("topics = {topics:?}"));
    for (row, topic) in (1..).zip(&topics) {
        world.configure(&format!("topics.{topic}.id_scope = 'topic'"));
        world.kafka.send(topic, [Message::put(7, row, 1), Message::put(7, row, 1)]);
    }
    world.expect_outcomes(&world.start(), [2, 2, 0, 0, 0]);
    assert_eq!(world.db.count("items"), 2);
}

#[test]
fn reused_id_with_another_payload_is_one_dead_letter_if_so_set() {
    let world = World::new(ITEMS, 1).with_puppet("items");
    world.set("id_conflict = 'dead'");
    world.send([1, 2, 2, 1].map(|n| Message::put("a", 1, n)));
    world.expect_outcomes(&world.start(), [1, 2, 0, 0, 1]);
    assert_eq!(world.db.rows("SELECT event_id, cause FROM semel.failed_event"), ["a|conflict"]);
    assert_eq!(world.db.rows("SELECT n FROM items"), ["1"]);
}

#[test]
fn dead_letter_without_id_applies_once_its_setting_is_added() {
    let world = World::new(ITEMS, 1).with_puppet("items");
    let message =
        Message { headers: Vec::new(), ..Message::put("", 1, 1) }.header("MessageId", "m");
    world.send([message.clone(), message]);
    world.expect_outcomes(&world.start(), [0, 0, 0, 0, 2]);
    let reason = world.db.rows("SELECT reason FROM semel.failed_event").remove(0);
    assert!(
        reason.contains("\"MessageId\"") && reason.contains("`id = \"header:NAME\"`"),
        "{reason}"
    );

    world.configure(&format!("topics.{}.id = 'header:MessageId'", world.name));
    let retried = world.run(&["dead", "retry", "--group", &world.name, "--all", "--json"]).json();
    assert_eq!((&retried["applied"], &retried["duplicate"]), (&json!(1), &json!(1)));
    assert_eq!(world.db.count("semel.failed_event"), 0);
}

fn with_id(id: impl Into<Vec<u8>>) -> Message {
    Message::body("{}").header("event_id", id)
}

/// Bytes that do not compress, as PostgreSQL would otherwise shrink them to fit an index.
fn noise(length: usize) -> Vec<u8> {
    (0..length as u64).map(|n| xxhash_rust::xxh3::xxh3_64(&n.to_le_bytes()) as u8).collect()
}

fn with_broken_header_name(mut message: Message) -> Message {
    // SAFETY: the name is only copied, and then handed to librdkafka as a pointer and a length.
    message.headers.push((unsafe { String::from_utf8_unchecked(vec![0xff, 0xfe]) }, Some(vec![1])));
    message
}

#[test]
fn hostile_records_each_get_an_outcome_and_stall_nothing() {
    let world = World::new(ITEMS, 1).with_puppet("items");
    world.set("pause_window = 0").set("id_conflict = 'dead'");
    let longest_id = hex::encode(noise(512));
    let headers = |count| (0..count).map(|n| (format!("h{n}\0"), None)).collect();
    let applied = [
        with_id([0xff]),
        with_id([0xfe]),
        with_id("\u{fffd}"),
        with_id("a\0"),
        with_id("a"),
        with_id(r#"[{"hex":"ff"}]"#),
        with_id("'); DROP TABLE items; --"),
        with_id(&*longest_id),
        with_id("first").header("event_id", "second"),
        with_id("first"),
        with_id("binary key").key(noise(100_000)),
        with_id("nul key").key("\0"),
        with_id("empty key").key(""),
        with_broken_header_name(with_id("header name")),
        Message { headers: headers(20_000), ..Message::body(r#"{"event_id": "many headers"}"#) },
        Message::body(json!({ "event_id": "large", "padding": "x".repeat(1_048_000) })),
    ];
    let deep =
        format!(r#"{{"event_id": "deep", "a": {}{}}}"#, "[".repeat(400_000), "]".repeat(400_000));
    let undecodable = [
        Message::default(),
        Message::body(""),
        with_id(""),
        with_id("null"),
        with_id(noise(500_000)),
        with_id(longest_id.clone() + "0"),
        Message { headers: vec![("event_id".into(), None)], ..Message::body("{}") },
        Message { headers: headers(20_000), ..Message::body("{}") },
        Message { value: Some(noise(1_048_000)), ..Message::default() },
        Message::body("{\"event_id\": \"raw\0nul\"}"),
        with_broken_header_name(Message::body("{}").key(noise(9))),
        with_id("time").header("event_time", "\0".repeat(9)),
        with_id("kind").header("event_type", [0xff]),
    ];
    let refused = [
        Message { value: None, ..with_id("tombstone") },
        Message { value: Some(vec![0xff, 0]), ..with_id("not UTF-8") },
        Message::body(deep),
        Message::body(json!({ "event_id": "reason", "fail": "\0é".repeat(100_000) })),
    ];
    let conflict = Message::body("{ }").header("event_id", longest_id);
    let counts = [applied.len(), undecodable.len(), refused.len()];
    world.send(
        applied
            .into_iter()
            .chain(undecodable)
            .chain(refused)
            .chain([conflict, Message::put("last", 1, 1)]),
    );
    let host = world.start();

    world.expect_outcomes(
        &host,
        [counts[0] as u64 + 1, 0, 0, 0, (counts[1] + counts[2]) as u64 + 1],
    );
    let causes =
        || world.db.rows("SELECT cause, count(*) FROM semel.failed_event GROUP BY 1 ORDER BY 1");
    let expected =
        ["conflict|1".into(), format!("decode|{}", counts[1]), format!("handler|{}", counts[2])];
    eventually_eq("the dead letters", causes, expected);
    assert_eq!(world.db.count("items"), 1);
    let kept = world.db.rows("SELECT encode(record_value, 'hex') FROM semel.failed_event WHERE length(record_value) = 1048000");
    assert!(kept == [hex::encode(noise(1_048_000))]);
    let listed = world.run(&["dead", "list"]).ok();
    assert!(!listed.contains('\0') && !host.log().contains('\0'));
}
