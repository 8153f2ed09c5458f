//! `semel erase`, and the settings that keep personal data out of semel's tables.

use std::process::Command;

use super::*;
use crate::support::eventually_eq;

const KEY: &str = "ada@example.com";

/// The lines of a dump of semel's tables that hold the text, as it is or as bytes.
fn traces_of(world: &World, text: &str) -> Vec<String> {
    let tables = world.db.rows("SELECT tablename FROM pg_tables WHERE schemaname = 'semel'");
    let rows = tables
        .iter()
        .flat_map(|it| world.db.rows(&format!("SELECT '{it} ' || t::text FROM semel.{it} t")));
    rows.filter(|row| row.contains(text) || row.contains(&hex::encode(text))).collect()
}

#[test]
fn erase_removes_a_key_from_every_group_and_keeps_its_ids_claimed() {
    let world = world();
    world.add_puppet(&format!("{}-b", world.name), "orders");
    let _hosts = two_hosts(&world);
    let early = json!([{ "update": "orders", "key": { "id": 404 }, "values": { "total": 1 }, "absent": "retry-event" }]);
    let events = || {
        let failing =
            |id: &str| Message::body(json!({ "fail": format!("no {KEY}") })).header("event_id", id);
        let named = Message::writes(format!("signup:{KEY}"), json!([]));
        let events = [
            saved(0, 1, json!({ "total": 5 })),
            failing("dead"),
            failing("dropped"),
            Message::writes("early", early.clone()),
            named,
        ];
        events.map(|event| event.key(KEY).partition(0))
    };
    under_traffic(&world, || {
        world.send(events());
        world.send([saved(2, 1, json!({ "total": -1 }))]);
        eventually_eq("the failed events", || world.db.count("semel.failed_event"), 8);
        eventually_eq("the ids", || world.db.count("semel.claim WHERE event_id LIKE 'signup%'"), 2);
        world.run(&["dead", "discard", "dropped"]).ok();
        let listed = world.run(&["dead", "list", "--key", KEY, "--json"]).json();
        assert_eq!(
            Vec::from_iter(listed.as_array().unwrap().iter().map(|it| &it["event_id"])),
            ["dead"; 2]
        );

        world.run(&["erase", "--key", KEY]).fails(2, &["Some ids contain the key", "--yes"]);
        let plan = world.run(&["erase", "--key", KEY, "--dry-run", "--json"]).json();
        let counts = ["guard_rows", "waiting", "dead", "ids_with_key"]
            .map(|it| &plan["groups"][&world.name][it]);
        assert_eq!(counts, [5, 1, 1, 1]);
        kill_at(&world, "while_erasing", &["erase", "--key", KEY, "--yes"]);
        assert!(world.run(&["erase", "--key", KEY, "--yes"]).ok().contains("except in 2 ids"));
        eventually_eq("only the ids to be left", || traces_of(&world, KEY).len(), 2);
        assert_eq!(world.db.rows("SELECT DISTINCT event_id FROM semel.failed_event"), ["2.1"]);
        assert!(world.run(&["trace", "0.1"]).ok().contains("erased"));

        // Neither a second delivery nor a repair brings anything back.
        world.db.execute("UPDATE orders SET total = NULL WHERE id = 0");
        world.send(events().into_iter().chain([saved(6, 1, json!({}))]));
        eventually_eq(
            "both groups to pass them",
            || world.db.count("semel.claim WHERE event_id = '6.1'"),
            2,
        );
        world.run(&["repair", "--group", &world.name, "--to", "5", "--partition", "0", "--yes"]);
        assert_eq!(world.db.rows("SELECT total FROM orders WHERE id = 0"), ["null"]);

        world.run(&["erase", "--key", KEY, "--yes", "--drop-ids"]).ok();
        assert_eq!(traces_of(&world, KEY), [""; 0]);
        assert_eq!(
            world.db.count("semel.claim WHERE event_id IN ('0.1', 'dead', 'dropped', 'early')"),
            8
        );
    });
}

#[test]
fn erase_takes_a_binary_key_and_finds_a_short_one_only_as_a_whole_word() {
    let world = world();
    let event = |id: &str, key: &[u8]| Message::writes(id, json!([])).key(key);
    world.send([
        event("a", &[0, 255]),
        event("17/1", b"17"),
        event("a170", b"17"),
        event("4/17", b"4"),
    ]);
    let long = |end: &str| format!("{}{end}", "k".repeat(300));
    world.send([event("b", long("1").as_bytes()), event("c", long("2").as_bytes())]);
    world.consume();
    assert!(
        world
            .run(&["erase", "--key", &long("1"), "--yes"])
            .ok()
            .contains("2 guard rows that show its start")
    );
    assert_eq!(world.db.count("semel.claim WHERE aggregate_id IS NULL"), 0);
    world.run(&["erase", "--key", &long("1"), "--yes", "--by-prefix"]).ok();
    world.run(&["erase", "--key", "4", "--yes"]).ok();
    world.run(&["erase", "--key", "\\x00FF", "--yes"]).ok();
    let erased = world.run(&["erase", "--key", "17", "--yes", "--drop-ids", "--json"]).json();
    assert_eq!(erased["groups"][&world.name]["ids_of_other_keys"], 1);
    let left = world.db.rows("SELECT event_id, aggregate_id FROM semel.claim ORDER BY 1");
    assert_eq!(left, ["4/17|null", "a|null", "a170|null", "b|null", "c|null"]);
}

#[test]
fn settings_keep_keys_out_of_the_guard_and_limit_the_age_of_dead_letters() {
    let world = world();
    world.set("guard_keys = false");
    // These are enough to be claimed in the fast way, and the last ones go the plain way.
    world.send((0..300).map(|order| saved(order, 1, json!({}))));
    let _host = world.start();
    world.drain();
    world.send([300, 301].map(|order| saved(order, 1, json!({ "total": -1 }))));
    world.drain();
    assert_eq!(world.db.count("semel.claim WHERE aggregate_id IS NULL"), 302);

    world.db.execute("UPDATE semel.failed_event SET failed_at = now() - interval '31 days' WHERE event_id = '300.1'");
    world.configure("retention.dead_letters = '30d'");
    let outcomes = || {
        world
            .db
            .rows("SELECT outcome FROM semel.claim WHERE outcome <> 'applied' ORDER BY event_id")
    };
    eventually_eq("the old one to be discarded", outcomes, ["discarded", "failed"]);
    assert_eq!(traces_of(&world, "order-300"), [""; 0]);
}

#[test]
fn command_on_a_terminal_asks_before_it_destroys() {
    let world = world();
    world.send([saved(0, 1, json!({}))]);
    world.consume();
    for (answer, code, left) in [("n", 1, 1), ("Y", 0, 0)] {
        let script = "import os, pty, subprocess, sys; ours, its = pty.openpty(); \
            os.write(ours, sys.argv[1].encode() + b'\\n'); sys.exit(subprocess.call(sys.argv[2:], stdin=its))";
        let mut command = Command::new("python3");
        command.args(["-c", script, answer]).arg(world.command(&[]).get_program());
        Ran::of(command.args(["erase", "--key", "order-0"]).current_dir(world.path("")))
            .fails(code, &["Go on?"]);
        assert_eq!(world.db.count("semel.claim WHERE aggregate_id IS NOT NULL"), left);
    }
}
