//! Tests handlers that write to the outbox.

use std::fs;

use serde_json::{Value, json};

use super::rig::{records, wait_until_published, world};
use crate::{
    projects::built,
    support::{Message, World, eventually_eq, repository, unique_name},
};

fn emit(table: &str, n: u128) -> Value {
    json!({
        "upsert": table,
        "key": { "event_id": uuid::Uuid::from_u128(n).to_string() },
        "values": { "aggregate_type": "Item", "aggregate_id": "item-1", "event_type": "Changed",
                    "payload": { "json": format!("{{\"n\": {n}}}") } },
        "keep": "ignore",
    })
}

#[test]
fn handler_emits_with_its_other_writes_or_not_at_all_and_may_only_insert() {
    let world = world(1).with_puppet("items,outbox_event,public.outbox_event");
    let topic = unique_name();
    world.kafka.create_topic(&topic, 1);
    world.configure(&format!("outbox.relay = true\noutbox.topic = {topic:?}"));
    world.configure("outbox.time_zone = 'Asia/Seoul'");
    let put = |n| json!({ "upsert": "items", "key": { "id": 1 }, "values": { "n": n } });
    let mut overwrite = emit("public.outbox_event", 1);
    overwrite["keep"].take();
    let update = json!({ "update": "outbox_event", "key": overwrite["key"],
                         "values": { "status": "NEW" }, "absent": "ignore" });
    world.send([
        Message::writes("good", json!([put(1), emit("outbox_event", 1)])),
        Message::writes("refused", json!([emit("outbox_event", 2), put(-1)])),
        Message::writes("again", json!([emit("outbox_event", 1), emit("public.outbox_event", 3)])),
        Message::writes("overwrite", json!([overwrite])),
        Message::writes("update", json!([update])),
    ]);
    let host = world.start();

    world.expect_outcomes(&host, [2, 0, 0, 0, 3]);
    let broke_the_rule =
        "SELECT event_id FROM semel.failed_event WHERE reason LIKE '%may only insert%' ORDER BY 1";
    assert_eq!(world.db.rows(broke_the_rule), ["overwrite", "update"]);
    wait_until_published(&world);
    let sent = records(&world, &topic);
    assert_eq!(sent.iter().map(|it| &it.value).collect::<Vec<_>>(), [r#"{"n": 1}"#, r#"{"n": 3}"#]);
    let age = jiff::Timestamp::now().duration_since(sent[0].headers["event_time"].parse().unwrap());
    assert_eq!(age.as_hours(), 0);
}

#[test]
fn chain_example_books_each_order_once() {
    let read = |path| fs::read_to_string(repository(path)).unwrap();
    let world = World::new(&read("examples/chain/schema.sql"), 2);
    world.run(&["outbox", "create"]).ok();
    world.db.audit("receivables");
    let (invoices, accounts) = (unique_name(), unique_name());
    world.kafka.create_topic(&invoices, 2);
    for (name, group, topic) in
        [("billing", &world.name, &world.name), ("accounts", &accounts, &invoices)]
    {
        let component = built("python", &repository("examples/chain").join(name));
        // Fills the compile cache, which on a busy machine takes longer than a test waits.
        world.run(&["check", component.to_str().unwrap()]).ok();
        world.install(&component, &format!("{name}.wasm"));
        world.configure(&format!(
            "groups.{name}.topics = ['unused']\ngroups.{group} = {{ plugin = '{name}.wasm', topics = ['{topic}'] }}"
        ));
    }
    world.configure(&format!("{}topic = {invoices:?}", read("examples/chain/semel.toml")));
    let events = read("examples/orders/events.jsonl");
    world.send(events.lines().chain(events.lines()).map(|line| Message::body(line).key("shop")));
    let _host = world.start();

    world.drain();
    let booked = || world.db.rows("SELECT customer, amount FROM receivables ORDER BY amount");
    let expected =
        ["customer-17|18.35", "customer-17|59.90", "customer-23|1250.00", "customer-42|45000.00"];
    eventually_eq("the receivables", booked, expected);
    assert_eq!((world.db.count("outbox_event"), world.db.count("audit")), (4, 4));
}
