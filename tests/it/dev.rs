//! Tests `semel dev`, with `semel send` feeding it from another process.

use std::{fs, path::Path};

use serde_json::json;

use crate::support::{Host, Ran, World, events::ITEMS, eventually, repository, semel};

fn start(folder: &Path) -> Host {
    let dev = Host::spawn(semel(folder).arg("dev"));
    dev.wait_for_log("semel send");
    dev
}

#[test]
fn events_sent_from_another_terminal_show_as_rows() {
    let folder = tempfile::tempdir().unwrap();
    let (root, inner) = (folder.path(), folder.path().join("handler"));
    fs::create_dir(&inner).unwrap();
    fs::copy(repository("examples/orders/schema.sql"), root.join("schema.sql")).unwrap();
    fs::copy(repository("examples/orders/events.jsonl"), inner.join("events.jsonl")).unwrap();
    // These are for `semel run`.
    fs::write(
        root.join("semel.toml"),
        "database = 'sqlite:real.db'\nkafka.security.protocol = 'SSL'",
    )
    .unwrap();
    let send = |file| Ran::of(semel(&inner).args(["send", "--topic", "orders", file]));

    let dev = start(root);
    Ran::of(semel(root).arg("dev")).fails(1, &["already running"]);
    assert!(send("events.jsonl").ok().contains("Sent 12 events"));
    fs::copy(repository("plugins/orders.wasm"), root.join("plugins/orders.wasm")).unwrap();
    dev.wait_for_log("customer-42  45000.00  KRW       paid");

    dev.wait_for_log("The page is at http://127.0.0.1:");
    send("events.jsonl").ok();
    dev.wait_for_log("These ids were seen before");
    fs::write(inner.join("bad.jsonl"), r#"{"event_id": "broken", "event_type": "OrderPlaced"}"#)
        .unwrap();
    send("bad.jsonl").ok();
    dev.wait_for_log("has 1 dead");
    let run = |line: &str| Ran::of(semel(root).args(line.split(' ')));
    assert!(run("dead list").ok().contains("broken"));
    // This setting only begins like `database`.
    assert!(run("dead list --set database_timeout=1m").ok().contains("broken"));
    run("reset order-service --set database_timeout=1m").fails(2, &["`semel dev` runs here"]);
    run("dead list --set database=sqlite:other.db").fails(1, &["other.db"]);
    fs::write(inner.join("large.jsonl"), "{}\n".repeat(40_000)).unwrap();
    send("large.jsonl").fails(1, &["4 MiB", "Nothing was sent"]);
    dev.stop();
    assert!(!root.join("real.db").exists());

    // Killed, it leaves its files behind, and the next one starts empty all the same.
    drop(start(root));
    let dev = start(root);
    let status = || Ran::of(semel(root).args(["status", "--json"])).json();
    eventually("the topic to be made", || status()["hosts"][0]["groups"][0]["partitions"] == 1);
    send("events.jsonl").ok();
    dev.wait_for_log("customer-42  45000.00  KRW       paid");
}

#[test]
fn send_produces_all_of_a_file_in_order_or_none_of_it() {
    let world = World::new(ITEMS, 4).with_puppet("items");
    // What a `semel dev` that was killed leaves behind.
    fs::create_dir(world.path(".semel")).unwrap();
    fs::write(world.path(".semel/dev.json"), r#"{"brokers": "gone", "database": null}"#).unwrap();
    let put = |n| json!({ "event_id": n, "writes": [{ "upsert": "items", "key": { "id": 1 }, "values": { "n": n } }] });
    let events: String = (0..200).map(|n| format!("{}\r\n", put(n))).collect();
    let send = |content: &str| {
        fs::write(world.path("events.jsonl"), content).unwrap();
        world.run(&["send", "--topic", &world.name, "events.jsonl", "--json"])
    };
    send(&format!("{events}{{")).fails(1, &["line 201 of events.jsonl"]);
    send(&format!("{events}{}", json!({ "a": "x".repeat(1_000_000) })))
        .fails(1, &["line 201", "message.max.bytes"]);
    assert_eq!(send(&events).json()["sent"], 200);

    let host = world.start();
    world.expect_outcomes(&host, [200, 0, 0, 0, 0]);
    world.drain();
    assert_eq!(world.db.rows("SELECT n FROM items"), ["199"]);
    assert_eq!(world.committed(&world.name).iter().filter(|offset| **offset > 0).count(), 1);
}
