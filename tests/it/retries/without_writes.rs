//! Tests events for which the handler records no write.

use serde_json::json;

use super::puppet;
use crate::support::{Message, eventually};

const WARNING: &str = "have no kind";

fn blank(id: impl ToString) -> Message {
    Message::writes(id, json!([]))
}

#[test]
fn they_are_counted_and_traced_and_spring_s_header_is_named_once() {
    let world = puppet();
    let spring = |n: u32| blank(n).header("__TypeId__", "com.example.OrderPlaced");
    // A large batch and a small one claim their ids in different ways.
    world.send((0..500).map(spring));
    let host = world.start();
    world.expect_outcomes(&host, [500, 0, 0, 0, 0]);
    world.send([spring(500), spring(0), Message::put("writes", 1, 1)]);
    world.expect_outcomes(&host, [502, 1, 0, 0, 0]);

    assert_eq!(world.run(&["status", "--json"]).json()["groups"][0]["without_writes"], 501);
    assert!(world.run(&["status"]).ok().contains("501 of the applied"));
    for (id, expected) in [("250", true), ("500", true), ("writes", false)] {
        let traced = &world.run(&["trace", id, "--json"]).json()["events"][0];
        assert_eq!(traced["outcome"], "applied");
        assert_eq!(traced["without_writes"] == true, expected);
        assert_eq!(world.run(&["trace", id]).ok().contains("recorded no write"), expected);
    }
    let log = host.stop();
    assert_eq!(log.matches(WARNING).count(), 1, "{log}");
    assert!(log.contains("kind = \"header:__TypeId__\""), "{log}");
}

#[test]
fn only_a_topic_with_neither_kinds_nor_writes_is_warned_of() {
    let world = puppet();
    let topics = ["kinds", "writes", "neither"].map(|name| format!("{}-{name}", world.name));
    let events = [
        vec![blank("a").header("event_type", "Ignored")],
        vec![blank("b"), Message::put("c", 1, 1)],
    ];
    topics.iter().for_each(|topic| world.kafka.create_topic(topic, 1));
    topics.iter().zip(events).for_each(|(topic, events)| world.kafka.send(topic, events));
    let subscribed = format!("--set=groups.{}.topics={topics:?}", world.name);
    let host = crate::support::Host::spawn(&mut world.command(&["run", &subscribed]));
    world.expect_outcomes(&host, [3, 0, 0, 0, 0]);

    world.kafka.send(&topics[2], [blank("d")]);
    eventually("the warning", || host.log().contains(WARNING));
    let log = host.stop();
    let warnings: Vec<_> = log.lines().filter(|line| line.contains(WARNING)).collect();
    assert!(matches!(warnings[..], [only] if only.contains(&topics[2])), "{log}");
}
