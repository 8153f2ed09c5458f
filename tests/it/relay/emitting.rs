//! Handlers that write the outbox.

use serde_json::{Value, json};

use super::rig::{records, wait_until_published, world};
use crate::support::{Message, World, unique_name};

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
