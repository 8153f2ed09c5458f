//! Tests `semel replay` and `semel verify`.

use std::{fs, ops::Range};

use serde_json::{Value, json};

use crate::support::{
    Host, Message, World, block_on, documented_sql, events::ITEMS, eventually, guest, sqlite,
};

fn world(partitions: i32) -> World {
    let world = World::new(ITEMS, partitions).with_puppet("items");
    world.db.audit("items");
    world.configure("tables.items.independent_triggers = true");
    world
}

fn send(world: &World, rows: Range<i64>) {
    world.send(rows.map(|n| Message::put(n, n, n)));
}

fn arguments<'a>(world: &'a World, command: &'a str, flags: &[&'a str]) -> Vec<&'a str> {
    [&[command, "--group", &world.name], flags].concat()
}

fn replay(world: &World, flags: &[&str]) -> Value {
    world.run(&[&arguments(world, "replay", flags)[..], &["--json"]].concat()).json()
}

fn counts(summary: &Value) -> [u64; 5] {
    ["applied", "duplicate", "skipped", "waiting", "dead"]
        .map(|name| summary["outcomes"][name].as_u64().unwrap())
}

fn effects(world: &World) -> String {
    world.db.rows("SELECT count(*), count(DISTINCT new) FROM audit").remove(0)
}

#[test]
fn verify_finds_a_hole_and_the_same_range_replayed_twice_fills_it_once() {
    let world = world(2);
    send(&world, 0..50);
    world.send([Message::put("bad", 99, -1), Message::body("no id"), Message::put(3, 3, 3)]);
    world.consume();
    let clean = world.run(&arguments(&world, "verify", &["--json"])).json();
    assert_eq!(
        (&clean["records"], &clean["outcomes"]),
        (&json!(53), &json!({ "applied": 51, "dead": 2 }))
    );

    let offsets = world.committed(&world.name);
    world.db.execute(
        "DELETE FROM semel.processed_event WHERE event_id IN ('7', '8'); DELETE FROM items WHERE id IN (7, 8);
         DELETE FROM audit WHERE new->>'id' IN ('7', '8'); CREATE TABLE outbox_event AS SELECT generate_series(0, 49) event_id",
    );
    send(&world, 50..51);
    let found = world
        .run(&arguments(&world, "verify", &[]))
        .fails(1, &["3 records have no outcome", "semel replay"])
        .stdout;
    let line = |id: &str| {
        found.lines().find(|line| line.starts_with(&format!("{id} "))).unwrap().to_owned()
    };
    assert!(
        line("7").ends_with("has passed it") && line("50").ends_with("has not reached it yet"),
        "{found}"
    );
    let mut in_sql =
        world.db.rows(&documented_sql("guides/replay.md").replace("order-service", &world.name));
    in_sql.sort();
    assert_eq!(in_sql, ["7", "8"]);

    let first = replay(&world, &[]);
    assert_eq!(
        (counts(&first), counts(&replay(&world, &[]))),
        ([3, 51, 0, 0, 0], [0, 54, 0, 0, 0])
    );
    assert_eq!(effects(&world), "51|51");
    let stamped = format!(
        "SELECT event_id, source_type FROM semel.processed_event WHERE run_id = '{}' ORDER BY 1",
        first["run_id"].as_str().unwrap()
    );
    assert_eq!(world.db.rows(&stamped), ["50|replay", "7|replay", "8|replay"]);
    assert_eq!(world.committed(&world.name), offsets);
    world.run(&arguments(&world, "verify", &[])).ok();
}

#[test]
fn range_is_picked_by_offset_partition_and_time() {
    let world = world(2);
    let put = |n: i64| {
        Message { timestamp: Some(1_772_442_000_000 + n * 60_000), ..Message::put(n, n, n) }
            .partition(n as i32 % 2)
    };
    world.send((0..20).map(put));
    let applied = |flags: &[&str]| {
        world.db.execute("DELETE FROM semel.claim; DELETE FROM items");
        replay(&world, flags);
        world.db.rows("SELECT string_agg(id::text, ' ' ORDER BY id) FROM items").remove(0)
    };
    assert_eq!(applied(&["--from", "2", "--to", "3"]), "4 5 6 7");
    assert_eq!(applied(&["--from", "8", "--partition", "1"]), "17 19");
    assert_eq!(applied(&["--from", "2026-03-02T09:05Z", "--to", "2026-03-02 18:08+09"]), "5 6 7");
    assert_eq!(applied(&["--from", "1h"]), "null");

    let refused = |flags: &[&str], part| {
        drop(world.run(&arguments(&world, "replay", flags)).fails(2, &[part]))
    };
    refused(&["--from", "5", "--to", "4"], "Swap them");
    refused(&["--from", "03/02/2026"], "no offset and no time");
    refused(&["--partition", "2"], "has a partition 2");
    refused(&["--topic", "other"], "does not read `other`");
    world.run(&["replay", "--group", "nobody"]).fails(2, &["runs as `nobody`"]);
}

#[test]
fn replay_that_races_the_live_group_gives_each_event_one_effect_in_order() {
    let world = world(3);
    world.set("batch_size = 25");
    world.send((0..3_000).map(|n| Message::put(n, n % 30, n)));
    // Both start behind this lock, and then go through the same records.
    let mut lock = world.db.session();
    lock.rows("BEGIN; LOCK semel.claim");
    let (host, mut replaying) =
        (world.start(), Host::spawn(&mut world.command(&arguments(&world, "replay", &[]))));
    eventually("both to be at work", || world.db.waiting_for("semel.claim").len() == 2);
    lock.rows("COMMIT");
    assert!(replaying.wait().success(), "{}", replaying.log());
    world.drain();
    host.stop();

    assert_eq!(effects(&world), "3000|3000");
    assert_eq!(world.db.count("items WHERE n = 2970 + id"), 30);
    let by_replay = world.db.count("semel.processed_event WHERE run_id IS NOT NULL");
    let summary = format!("3000 records: {by_replay} applied, {} duplicate", 3_000 - by_replay);
    assert!(replaying.log().contains(&summary), "{}", replaying.log());
}

/// Kills the replay once it has applied something, and gives how much that was.
fn interrupt(world: &World, flags: &[&str]) -> usize {
    let slow = Host::spawn(
        &mut world.command(&[&arguments(world, "replay", flags)[..], &["--rate", "20"]].concat()),
    );
    eventually("the replay to begin", || world.db.count("audit") >= 4);
    drop(slow);
    eventually("its session to end", || {
        world.db.count(
            "pg_stat_activity WHERE datname = current_database() AND application_name = 'semel'",
        ) == 0
    });
    world.db.count("audit")
}

#[test]
fn killed_replay_goes_on_from_its_checkpoint_to_its_own_end() {
    let world = world(3);
    send(&world, 0..2_000);
    assert!(interrupt(&world, &[]) < 2_000, "the rate limit did not hold");
    send(&world, 2_000..2_010);

    let resumed = replay(&world, &[]);
    assert_eq!(
        counts(&resumed),
        [2_000, 0, 0, 0, 0],
        "nothing is read twice, and nothing past the first end"
    );
    assert_eq!(
        world.db.rows("SELECT DISTINCT run_id FROM semel.processed_event"),
        [resumed["run_id"].as_str().unwrap()]
    );
    assert_eq!(counts(&replay(&world, &[])), [10, 2_000, 0, 0, 0]);
}

#[test]
fn file_is_backfilled_once_also_across_a_kill() {
    let world = world(1);
    let line = |n: i64| json!({ "event_id": n, "writes": [{ "upsert": "items", "key": { "id": n }, "values": { "n": n } }] });
    let lines: String = (0..2_000).chain([5]).map(|n| format!("{}\r\n", line(n))).collect();
    fs::write(world.path("old.jsonl"), format!("\u{feff}{lines}")).unwrap();
    assert!(interrupt(&world, &["--file", "old.jsonl"]) < 2_000);

    assert_eq!(counts(&replay(&world, &["--file", "old.jsonl"])), [2_000, 1, 0, 0, 0]);
    world.send([Message::body(line(7))]);
    world.expect_outcomes(&world.start(), [0, 1, 0, 0, 0]);
    assert_eq!(effects(&world), "2000|2000");
}

fn everything(world: &World) -> Vec<Vec<String>> {
    let tables =
        ["items", "audit", "semel.claim", "semel.failed_event", "semel.position", "semel.replay"];
    tables.map(|table| world.db.rows(&format!("SELECT t::text FROM {table} t ORDER BY 1"))).into()
}

#[test]
fn dry_run_says_what_would_change_and_writes_nothing() {
    let world = world(1);
    send(&world, 0..3);
    world.consume();
    world.send([
        Message::put("a", 1, 7),
        Message::put("same", 2, 2),
        Message::put("b", 5, 5),
        Message::put("c", 5, 6),
        Message::put("bad", 6, -1),
    ]);
    let before = everything(&world);

    let summary = replay(&world, &["--dry-run"]);
    assert_eq!(counts(&summary), [4, 3, 0, 0, 1]);
    assert_eq!(
        summary["tables"],
        json!({ "items": { "inserts": 1, "updates": 2, "removals": 0, "columns": { "n": 2 } } })
    );
    assert!(summary["failures"][0]["reason"].as_str().unwrap().contains("items_n_check"));
    let text = world.run(&arguments(&world, "replay", &["--dry-run"])).ok();
    assert!(text.contains("n: \"1\" to \"7\""), "{text}");
    assert_eq!(everything(&world), before);
}

#[test]
fn dry_run_tries_a_new_version_on_events_that_were_processed() {
    let world = world(1);
    send(&world, 0..3);
    world.consume();
    let (before, plugin) = (everything(&world), guest("puppet"));
    let flags = [
        "--dry-run",
        "--plugin",
        plugin.to_str().unwrap(),
        "--set",
        &format!("groups.{}.settings.broken=yes", world.name),
    ];

    let harmless = replay(&world, &flags[..3]);
    assert_eq!((counts(&harmless), &harmless["tables"]), ([3, 0, 0, 0, 0], &json!({})));
    assert_eq!(counts(&replay(&world, &flags)), [0, 0, 0, 0, 3]);
    assert_eq!(everything(&world), before);
    world.run(&arguments(&world, "replay", &flags[1..3])).fails(2, &["--dry-run"]);
}

#[test]
fn forced_replay_runs_each_processed_event_once_more_and_warns() {
    let world = world(1);
    send(&world, 0..4);
    world.send([Message::put(1, 1, 1), Message::put(2, 2, 999), Message::put("bad", 9, -1)]);
    world.consume();
    // As if the column were new, and had a rule that one old event breaks.
    world
        .db
        .execute("UPDATE items SET n = NULL; TRUNCATE audit; ALTER TABLE items ADD CHECK (n <> 3)");

    let ran = world.run(&arguments(&world, "replay", &["--force", "--json"]));
    let ran = ran.fails(1, &["An old event overwrites", "triggers", "1 processed events failed"]);
    let summary: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!((counts(&summary), &summary["applied_again"]), ([3, 3, 0, 0, 1], &json!(3)));
    assert_eq!(world.db.rows("TABLE items ORDER BY id"), ["0|0", "1|1", "2|2", "3|null"]);
    assert_eq!(effects(&world), "3|3");
    assert_eq!(world.db.count("semel.processed_event"), 4);
    assert_eq!(world.db.rows("SELECT event_id FROM semel.failed_event"), ["bad"]);
}

#[test]
fn replay_with_a_bad_plugin_stops_before_it_fills_the_dead_letters() {
    let world = world(1);
    send(&world, 0..2_000);
    world
        .run(&arguments(
            &world,
            "replay",
            &["--set", &format!("groups.{}.settings.broken=yes", world.name)],
        ))
        .fails(1, &["is interrupted", "this deploy is broken"]);
    assert!(world.db.count("semel.failed_event") <= 150);
}

#[test]
fn replay_and_dry_run_work_on_sqlite() {
    let world = world(1);
    send(&world, 0..5);
    let store = sqlite(&world.path("shop.db"), ITEMS);
    let rows = || block_on(store.rows(&["items".into()])).unwrap()[0].rows.len();
    assert_eq!(
        (counts(&replay(&world, &["--database=sqlite:shop.db", "--dry-run"])), rows()),
        ([5, 0, 0, 0, 0], 0)
    );
    assert_eq!(
        (counts(&replay(&world, &["--database=sqlite:shop.db"])), rows()),
        ([5, 0, 0, 0, 0], 5)
    );
    assert_eq!(replay(&world, &["--database=sqlite:shop.db", "--force"])["applied_again"], 5);
    world.run(&arguments(&world, "verify", &["--database=sqlite:shop.db"])).ok();
}
