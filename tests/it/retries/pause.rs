//! Tests which failures pause a group, and which do not.

use serde_json::json;

use super::puppet;
use crate::support::{Message, eventually_eq};

fn rejected(id: i64) -> Message {
    Message::body(json!({ "fail": "no such customer" })).header("event_id", id.to_string())
}

#[test]
fn one_key_neither_pauses_the_group_nor_stops_a_replay() {
    let world = puppet();
    let strays = (300..310).map(|n| rejected(n).key(n.to_string()));
    let one_key = (0..300).map(|n| rejected(n).key("one"));
    world.send(one_key.chain(strays).chain([Message::put("good", 1, 1)]));
    world.run(&["replay", "--group", &world.name]).ok();

    world.db.execute("TRUNCATE semel.claim, semel.failed_event");
    world.expect_outcomes(&world.start(), [1, 0, 0, 0, 310]);
    assert_eq!(world.db.count("semel.pause"), 0);
}

#[test]
fn bad_deploy_pauses_a_group_with_two_keys_a_hot_key_or_none() {
    let keys: [fn(i64) -> Option<i64>; 3] =
        [|n| Some(n % 2), |n| Some(if n % 10 == 0 { n } else { 1 }), |_| None];
    for key in keys {
        let world = puppet();
        let keyed = |n| Message { key: key(n).map(|key| key.to_string().into()), ..rejected(n) };
        world.send((0..1_000).map(keyed));
        let host = world.start();
        eventually_eq("the group's state", || world.report(&host)["state"].clone(), "paused");
        assert!(world.db.count("semel.failed_event") < 400);
    }
}
