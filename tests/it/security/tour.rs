//! Runs every command that uses the database or the broker, on the connection that a test set up.

use std::fs;

use serde_json::json;

use super::assert_no_password;
use crate::support::{Database, Kafka, Message, World, events::ITEMS, eventually_eq};

const EVENTS: i64 = 200;
const EMITTED: &str = "0e3c1f1e-7a52-4b1c-9f0a-5d2f8c6b7a10";

/// Its tables belong to `postgres`. `items.prepared` counts the writer's named statements.
pub fn world(db: Database, kafka: Kafka) -> World {
    let schema = format!(
        "{ITEMS} CREATE FUNCTION prepared() RETURNS bigint LANGUAGE sql
         AS 'SELECT count(*) FROM pg_prepared_statements';
         ALTER TABLE items ADD prepared bigint DEFAULT prepared()"
    );
    let world = World::on(db, kafka, &schema, 1).with_puppet("items,outbox_event");
    world.run(&["outbox", "create"]).ok();
    world.set("batch_size = 10");
    world.configure(&format!("outbox.relay = true\noutbox.topic = '{}'", world.name));
    world
}

/// Replaces a line of the world's settings.
pub fn reconfigure(world: &World, key: &str, lines: &str) {
    let text = fs::read_to_string(world.path("semel.toml")).unwrap();
    let old = text.lines().find(|line| line.starts_with(&format!("{key} = "))).unwrap();
    fs::write(world.path("semel.toml"), text.replacen(old, lines, 1)).unwrap();
}

pub fn take(world: &World) {
    consume_and_relay(world);
    mend(world);
    look_back(world);
    wind_up(world);
}

fn consume_and_relay(world: &World) {
    let put = |id| json!([{ "upsert": "items", "key": { "id": id }, "values": { "n": 1 } }]);
    let emit = json!([{
        "upsert": "outbox_event",
        "key": { "event_id": EMITTED },
        "values": {
            "aggregate_type": "Item", "aggregate_id": "item-1", "event_type": "Emitted",
            "payload": { "json": json!({ "writes": put(-1) }).to_string() },
        },
        "keep": "ignore",
    }]);
    let early = json!([{
        "update": "items", "key": { "id": 0 }, "values": { "n": 2 }, "absent": "retry-event",
    }]);
    let file = json!({ "event_id": "emits", "writes": emit }).to_string();
    fs::write(world.path("events.jsonl"), file).unwrap();
    world.run(&["send", "--topic", &world.name, "events.jsonl"]).ok();
    world.send([Message::writes("early", early).key("0")]);
    world.send((0..EVENTS).chain([7]).map(|n| Message::put(n, n, n)));
    world.send([Message::put("dead-1", 1_001, -1), Message::put("dead-2", 1_002, -1)]);
    world.db.execute(
        "INSERT INTO outbox_event (event_id, aggregate_type, aggregate_id, event_type, payload)
         SELECT gen_random_uuid(), 'Item', 'large-' || n, 'Large', to_jsonb(repeat('x', 1500000))
         FROM generate_series(1, 2) n",
    );

    let host = world.start();
    let rows = || world.db.rows("SELECT id, n FROM items WHERE id < 2 ORDER BY id");
    eventually_eq("the emitted and the early event", rows, ["-1|1", "0|2", "1|1"]);
    world.drain();
    let outbox = || world.db.rows("SELECT status FROM outbox_event ORDER BY id");
    eventually_eq("the outbox", outbox, ["FAILED", "FAILED", "PUBLISHED"]);
    world.wait_for_partitions(&host);
    assert!(world.run(&["status"]).ok().contains(&world.name));
    let log = host.stop();
    assert!(!log.contains("SQLSTATE 42") && !log.contains("SQLSTATE 26"), "{log}");
    assert_no_password(&log);
    assert_eq!(world.db.count("items"), EVENTS as usize + 1);
}

fn mend(world: &World) {
    assert!(world.run(&["dead", "list"]).ok().contains("dead-2"));
    assert!(world.run(&["dead", "show", "dead-1"]).ok().contains("items_n_check"));
    world.db.execute("ALTER TABLE items DROP CONSTRAINT items_n_check");
    world.run(&["dead", "retry", "dead-1"]).ok();
    world.run(&["dead", "discard", "dead-2"]).ok();
    assert_eq!(world.db.rows("SELECT id FROM items WHERE n < 0"), ["1001"]);
    assert_eq!(world.db.count("semel.failed_event"), 0);

    assert!(world.run(&["outbox", "failed"]).ok().contains("too large"));
    world.run(&["outbox", "retry", "1"]).ok();
    world.run(&["outbox", "discard", "2"]).ok();
    assert_eq!(world.db.rows("SELECT status FROM outbox_event ORDER BY id"), ["NEW", "PUBLISHED"]);
}

fn look_back(world: &World) {
    let on_group = |arguments: &[&str]| {
        world.run(&[arguments, &["--group", &world.name, "--json"]].concat()).json()
    };
    world
        .db
        .execute("DELETE FROM semel.claim WHERE event_id = '9'; DELETE FROM items WHERE id = 9");
    let trace = world.run(&["trace", EMITTED, "--json"]).json();
    assert_eq!(trace["events"][0]["outcome"], "applied", "{trace}");
    assert_eq!(trace["outbox"][0]["status"], "PUBLISHED", "{trace}");
    on_group(&["replay", "--dry-run"]);
    assert_eq!(world.db.count("items WHERE id = 9"), 0);
    assert_eq!(on_group(&["replay"])["outcomes"]["applied"], 1);
    assert_eq!(on_group(&["verify"])["records"], EVENTS + 6);

    world.db.execute(
        "UPDATE semel.claim SET processed_at = now() - interval '9 days';
         UPDATE outbox_event SET published_at = published_at - interval '9 days'",
    );
    let pruned = world.run(&["prune", "--older-than", "3d", "--json"]).json();
    assert!(pruned["groups"][&world.name]["guard_rows"].as_i64() >= Some(EVENTS), "{pruned}");
    assert_eq!(pruned["outbox_rows"], 1);
}

fn wind_up(world: &World) {
    let run = |arguments: &[&str]| world.run(&[arguments, &["--json"]].concat()).json();
    run(&["pause", &world.name]);
    assert_eq!(
        run(&["repair", "--group", &world.name, "--from", "5", "--to", "6", "--yes"])["rows_checked"],
        2
    );
    run(&["erase", "--key", "1", "--yes"]);
    assert_eq!(run(&["reset", &world.name, "--yes"])["stays_paused"], true);
    run(&["retire", &world.name, "--yes"]);
    assert_eq!(world.db.count("semel.position"), 0);
}
