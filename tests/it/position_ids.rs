//! `id = "position"`: one id for every delivery of a record, and another where an offset is reused.

use std::{fs, sync::LazyLock};

use serde_json::json;

use crate::support::{Message, World, events::ITEMS, eventually_eq};

fn world() -> World {
    let world = World::new(ITEMS, 1).with_puppet("items");
    world.configure(&format!("topics.{}.id = 'position'", world.name));
    world.db.audit("items");
    world
}

/// Two records with one price are the same in every byte, and in their timestamps.
fn prices(prices: &[i64]) -> impl Iterator<Item = Message> {
    static NOW: LazyLock<jiff::Timestamp> = LazyLock::new(jiff::Timestamp::now);
    let timestamp = Some(NOW.as_millisecond());
    prices.iter().map(move |price| Message { timestamp, ..Message::put("same", 1, *price) })
}

fn history(world: &World) -> Vec<String> {
    world.db.rows("SELECT new->>'n' FROM audit ORDER BY xid, ctid")
}

#[test]
fn record_keeps_its_id_in_a_redelivery_a_retry_and_a_replay() {
    let world = world();
    let group = ["--json", "--group", &world.name];
    let run = |command: &[&str]| world.run(&[command, &group].concat()).json();
    world.send(prices(&[4, 5, 4, -1]));
    world.consume();
    assert_eq!(history(&world), ["4", "5", "4"]);
    let ids = || world.db.rows("SELECT event_id FROM semel.claim ORDER BY 1");
    let first = ids();

    world.db.execute("ALTER TABLE items DROP CONSTRAINT items_n_check");
    run(&["dead", "retry", "--all"]);
    assert_eq!(run(&["replay"])["outcomes"]["duplicate"], 4);
    assert_eq!(run(&["verify"])["outcomes"], json!({ "applied": 4 }));
    world.reset_offset(0);
    let host = world.start();
    world.expect_outcomes(&host, [0, 4, 0, 0, 0]);
    assert_eq!(history(&world), ["4", "5", "4", "-1"]);
    assert_eq!(ids(), first);

    for typed in [&format!("{}/0/2", world.name), &first[2]] {
        let trace = world.run(&["trace", typed, "--json"]).json();
        assert_eq!(trace["events"].as_array().unwrap().len(), 1);
        assert_eq!(trace["events"][0]["event_id"], first[2]);
    }

    // Pruning keeps the rows of records whose offsets Kafka does not have yet.
    world.drain();
    world.db.execute("UPDATE semel.claim SET processed_at = now() - '5 days'::interval");
    let pruned = world.run(&["prune", "--older-than", "3d", "--json"]).json();
    assert_eq!(pruned["groups"][&world.name]["guard_rows"], 4);
    world.run(&["replay", "--group", &world.name]).fails(1, &["were pruned"]);
}

#[test]
fn recreated_topic_has_new_ids_even_for_the_same_bytes_and_timestamps() {
    let world = world();
    world.send(prices(&[4, 5]));
    world.consume();
    world.kafka.recreate_topic(&world.name, 1);
    world.send(prices(&[4]));
    let _host = world.start();
    eventually_eq("the prices", || history(&world).join(" "), "4 5 4");
    let trace = world.run(&["trace", &format!("{}/0/0", world.name), "--json"]).json();
    assert_eq!(trace["events"].as_array().unwrap().len(), 2);
}

#[test]
fn file_applies_once_and_another_file_with_the_same_line_applies_too() {
    let world = world();
    let replay = |numbers: &[i64]| {
        let lines = prices(numbers).map(|it| String::from_utf8(it.value.unwrap()).unwrap() + "\n");
        fs::write(world.path("prices.jsonl"), lines.collect::<String>()).unwrap();
        world.run(&["replay", "--group", &world.name, "--file", "prices.jsonl"]).ok();
    };
    for numbers in [&[4, 5, 4, 6][..], &[4, 5, 4, 6], &[4]] {
        replay(numbers);
    }
    assert_eq!(history(&world), ["4", "5", "4", "6", "4"]);
    assert_eq!(world.db.count("semel.claim WHERE event_id LIKE '[file/0,%'"), 2);
}
