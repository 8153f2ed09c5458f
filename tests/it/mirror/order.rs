//! No retry and no replay leaves an older state in the place of a newer one.

use std::collections::BTreeMap;

use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng, SeedableRng},
};

use super::*;
use crate::support::{Host, Session};

const ALLOW_ANY_PRICE: &str = "ALTER TABLE prices DROP CONSTRAINT prices_price_check";

/// The model is a map. A refused price or an unknown field holds its key until it is retried.
#[test]
fn table_ends_as_a_map_of_the_records_would_through_dead_letters_kills_and_a_replay() {
    let world = mirroring("prices", PRICES, 3);
    world.set("pause_window = 0").set("batch_size = 300");
    world.configure("kafka.session.timeout.ms = 6000");
    let mut random = ChaCha8Rng::seed_from_u64(17);
    let (mut map, mut until_held, mut held) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    let records = (0..3_000).map(|n: i64| {
        let (sku, choice) = (format!("{:03}", random.next_u32() % 200), random.next_u32() % 200);
        let (record, row) = match choice {
            0 => (price(&sku, -n), Some(-n)),
            1 => (Message::body(json!({ "price": n, "note": "" })).key(&*sku), Some(n)),
            2..40 => (tombstone(&sku), None),
            _ => (price(&sku, n), Some(n)),
        };
        held.extend((choice < 2).then(|| sku.clone()));
        if !held.contains(&sku) {
            until_held.insert(sku.clone(), row);
        }
        map.insert(sku, row);
        record
    });
    world.send(Vec::from_iter(records));
    let expect = |map: &BTreeMap<String, Option<i64>>| {
        let rows = map.iter().filter_map(|(sku, price)| Some(format!("{sku}|{}", (*price)?)));
        let found = || world.db.rows("SELECT sku, price FROM prices ORDER BY 1");
        eventually_eq("the prices", found, Vec::from_iter(rows));
    };

    let crash = "after_commit_before_offset=2*off->return";
    Host::spawn(world.command(&["run"]).env("FAILPOINTS", crash)).wait();
    let _host = world.start();
    world.drain();
    assert!(until_held != map);
    expect(&until_held);
    world.run_for_group(&["replay", "--from", "300"]).ok();
    expect(&until_held);

    world.db.execute(&format!("{ALLOW_ANY_PRICE}, ADD note text"));
    eventually_eq(
        "the retries",
        || {
            world.run_for_group(&["dead", "retry", "--all"]).ok();
            failed(&world).len()
        },
        0,
    );
    expect(&map);
    world.db.execute("TRUNCATE prices");
    world.run_for_group(&["replay"]).ok();
    expect(&map);
}

#[test]
fn dead_letter_that_held_nothing_back_can_only_add_a_missing_row() {
    let world = mirroring("prices", PRICES, 1);
    world.set("hold_key = false");
    let keyless = |sku, price| Message::body(json!({ "sku": sku, "price": price }));
    world.send([
        price("a", -1),
        price("a", 2),
        keyless("b", -1),
        keyless("b", 2),
        keyless("c", -1),
    ]);
    world.consume();
    world.db.execute(ALLOW_ANY_PRICE);
    world.run_for_group(&["dead", "retry", "--all"]);
    expect_rows(&world, "prices", &["a|2", "b|2", "c|-1"]);
    assert_all_contain(&failed(&world), &["may be newer"; 2]);
}

#[test]
fn replay_of_missing_records_is_followed_by_all_newer_ones() {
    let world = mirroring("prices", PRICES, 1);
    world.send([price("a", 1), price("b", 1), price("c", -1), price("d", 1)]);
    world.reset_offset(4);
    world.send([price("a", 2), tombstone("b"), price("c", 2)]);
    world.consume();

    world.run_for_group(&["replay", "--to", "3"]).fails(2, &["Leave out --to"]);
    world.write_events(&[json!({ "$key": "a", "price": 0 })]);
    world.run_for_group(&["replay", "--file", "events.jsonl"]).fails(2, &["`version`"]);
    world.run_for_group(&["replay"]).fails(1, &["1 records that the group had passed"]);
    world.run_for_group(&["verify"]).fails(1, &["1 records have no outcome"]);
    expect_rows(&world, "prices", &["a|2", "c|2", "d|1"]);
    assert_eq!((failed(&world).len(), world.db.count("semel.pause")), (0, 0));
}

#[test]
fn replay_begins_where_the_group_goes_on_and_passes_over_a_resent_old_state() {
    let world = mirroring("prices", PRICES, 1);
    world.configure(&format!("topics.{}.id = 'header:id'", world.name));
    let numbered = |(id, sku, n): (&str, _, _)| price(sku, n).header("id", id);
    world.send([("1", "a", 1), ("2", "a", 2), ("1", "a", 1)].map(numbered));
    world.consume();
    world.run_for_group(&["replay", "--from", "1"]).ok();
    expect_rows(&world, "prices", &["a|2"]);

    world.send([("3", "b", 1), ("4", "b", 2)].map(numbered));
    world.run_for_group(&["replay", "--from", "4"]).ok();
    world.consume();
    expect_rows(&world, "prices", &["a|2", "b|2"]);
}

/// Starts a replay that waits for the row of the first record, and then sets `a` to 1. It goes on
/// when the session is dropped.
fn blocked_replay(world: &World) -> (Host, Session) {
    world.set("batch_size = 1");
    world.send([price("locked", 1), price("a", 1)]);
    world.consume();
    let mut holder = world.db.session();
    holder.rows("BEGIN; SELECT FROM prices WHERE sku = 'locked' FOR UPDATE");
    let replay = Host::spawn(&mut world.command(&["replay", "--group", &world.name]));
    eventually_eq("the replay to wait", || world.db.blocked(), 1);
    assert_eq!(world.db.count("semel.pause WHERE reason ~ 'semel replay'"), 1);
    (replay, holder)
}

/// Lets the group apply a newer record, as an operator can.
fn overtake(world: &World) {
    world.run(&["resume", &world.name]).ok();
    world.send([price("a", 2)]);
    let _host = world.start();
    expect_rows(world, "prices", &["a|2", "locked|1"]);
}

#[test]
fn replay_pauses_the_group_and_catches_up_with_what_it_applied_anyway() {
    let world = mirroring("prices", PRICES, 1);
    let (mut replay, holder) = blocked_replay(&world);
    overtake(&world);
    drop(holder);
    assert!(replay.wait().success());
    assert_eq!(world.db.rows("SELECT price FROM prices WHERE sku = 'a'"), ["2"]);
}

#[test]
fn replay_fails_if_the_records_to_catch_up_with_are_gone() {
    let world = mirroring("prices", PRICES, 1);
    let (mut replay, holder) = blocked_replay(&world);
    overtake(&world);
    world.kafka.delete_before(&world.name, 3);
    drop(holder);
    assert_eq!(replay.wait().code(), Some(1));
    assert!(replay.log().contains("reached 2"), "{}", replay.log());
}

#[test]
fn replay_keeps_its_pause_and_catches_up_when_another_overtakes_it() {
    let world = mirroring("prices", PRICES, 1);
    let (mut replay, holder) = blocked_replay(&world);
    world.send([price("a", 2)]);
    world.run_for_group(&["replay", "--from", "2"]).ok();
    expect_rows(&world, "prices", &["a|2", "locked|1"]);
    assert_eq!(world.db.count("semel.pause"), 1);
    drop(holder);
    assert!(replay.wait().success());
    assert_eq!(world.db.rows("SELECT price FROM prices WHERE sku = 'a'"), ["2"]);
    assert_eq!(world.db.count("semel.pause"), 0);
}

#[test]
fn file_is_replayed_by_its_versions_and_refused_if_it_deletes() {
    let world = mirroring("prices", PRICES, 1);
    world.set("version = 'price'").db.execute("INSERT INTO prices VALUES ('a', 9), ('b', 1)");
    let mut lines = vec![json!({ "$key": "a", "price": 2 }), json!({ "$key": "b", "price": 2 })];
    world.write_events(&lines);
    world.run_for_group(&["replay", "--file", "events.jsonl"]).ok();
    lines.push(json!({ "$key": "a", "$body": null }));
    world.write_events(&lines);
    world.run_for_group(&["replay", "--file", "events.jsonl"]).fails(2, &["have no version"]);
    expect_rows(&world, "prices", &["a|9", "b|2"]);
}

/// A mirror of three records, whose replay was killed after it had written the first again.
fn after_killed_replay() -> World {
    let world = mirroring("prices", PRICES, 1);
    world.set("batch_size = 1");
    world.send([price("a", 1), price("a", 2), price("b", 1)]);
    world.consume();
    let mut killed = world.command(&["replay", "--group", &world.name]);
    assert_eq!(Ran::of(killed.env("FAILPOINTS", "before_commit=1*off->return")).code, None);
    world
}

#[test]
fn group_stays_paused_until_the_replay_that_was_killed_has_finished() {
    let world = after_killed_replay();
    world.run_for_group(&["replay", "--from", "2"]).ok();
    expect_rows(&world, "prices", &["a|1", "b|1"]);
    assert_eq!(world.db.count("semel.pause"), 1);
    // Another version of the mirror is paused too.
    let other = format!("--set=groups.{}.exclude=['note']", world.name);
    Host::spawn(&mut world.command(&["run", &other])).wait_for_log("is writing its rows again");
    // This key is a word of the pause's reason.
    world.run(&["erase", "--key", "interrupted", "--yes"]).ok();
    assert_eq!(world.db.count("semel.pause WHERE reason LIKE '%interrupted%'"), 0);
    world.run_for_group(&["replay"]).ok();
    expect_rows(&world, "prices", &["a|2", "b|1"]);
    assert_eq!(world.db.count("semel.pause"), 0);
}

#[test]
fn killed_replay_says_if_the_records_that_it_had_left_are_gone() {
    let world = after_killed_replay();
    world.kafka.delete_before(&world.name, 2);
    world.run_for_group(&["replay"]).fails(1, &["reached 1", "begins at 2", "--restart"]);
    assert_eq!(world.db.count("semel.pause"), 1);
    world.run_for_group(&["replay", "--restart"]).ok();
    assert_eq!(world.db.count("semel.pause"), 0);
}
