//! `semel repair`. The bad version is the puppet with the setting `zeroes`.

use super::*;
use crate::support::{Database, Kafka, Redis, eventually_eq, guest, sqlite, world::stamped};

const ROWS: &str = "SELECT id, total, status, version FROM orders WHERE id < 1000 ORDER BY id";

fn deploy_bad_version(world: &World) {
    world.install_bytes(&stamped(&guest("puppet"), 1), "puppet.wasm");
    world.set("settings.zeroes = 'total'");
}

fn roll_back(world: &World) {
    edit_settings(world, |text| text.replace("zeroes", "unused"));
    world.install(&guest("puppet"), "puppet.wasm");
}

/// Has the bad version apply the events, and then rolls it back.
fn apply_badly(world: &World, events: impl IntoIterator<Item = Message>) {
    deploy_bad_version(world);
    world.send(events);
    world.consume();
    roll_back(world);
}

/// The exit status and the JSON of a repair.
fn repair(world: &World, flags: &[&str]) -> (i32, Value) {
    let ran = world.run(&[&["repair", "--group", &world.name, "--yes", "--json"], flags].concat());
    assert!(ran.code == Some(0) || ran.stderr.contains("`semel reset"), "{ran:?}");
    (ran.code.unwrap(), serde_json::from_str(&ran.stdout).unwrap())
}

/// Each problem's row or event, with the start of its reason.
fn problems(repaired: &Value) -> Vec<String> {
    let describe = |it: &Value| {
        let words = Vec::from_iter(it["reason"].as_str().unwrap().split(' ').take(5));
        format!(
            "{}: {}",
            it["key"].as_str().or(it["event_id"].as_str()).unwrap_or("-"),
            words.join(" ")
        )
    };
    let mut problems =
        Vec::from_iter(repaired["problems"].as_array().unwrap().iter().map(describe));
    problems.sort();
    problems
}

fn mends_a_bad_version_under_traffic(world: &World) {
    deploy_bad_version(world);
    let hosts = two_hosts(world);
    let bad = world.report(&hosts[0])["version"].as_str().unwrap().to_owned();
    let sent = under_traffic(world, || {
        world.send(
            (0..4).map(|order| saved(order, 1, json!({ "total": 10 + order, "status": "new" }))),
        );
        eventually_eq("the wrong totals", || world.db.count("orders WHERE total = 0"), 6);
        world.run(&["pause", &world.name]).ok();
        roll_back(world);
        hosts.iter().for_each(|host| host.wait_for_log("the settings are reloaded"));
        eventually("the rollback", || hosts.iter().all(|it| world.report(it)["version"] != bad));
        world.run(&["resume", &world.name]).ok();
        world.send([
            saved(1, 2, json!({ "status": "paid" })),
            saved(2, 2, json!({ "total": 99 })),
            saved(4, 1, json!({ "total": 14 })),
        ]);
        let wrong = ["0|0|new|1", "1|0|paid|2", "2|99|new|2", "3|0|new|1", "4|14|null|1"];
        eventually_eq("the later events", || world.db.rows(ROWS), wrong);
        world.db.execute("UPDATE orders SET total = 41 WHERE id = 4");

        let flags = ["repair", "--group", &world.name, "--version", &bad];
        world.run(&flags).fails(2, &["will overwrite", "--yes"]);
        let dry = world.run(&[&flags[..], &["--dry-run"]].concat()).ok();
        assert!(
            dry.contains(r#"total: "0" to "11""#) && dry.contains("Would change 5 rows"),
            "{dry}"
        );
        assert_eq!(world.db.count("orders WHERE total = 0"), 5);
        world
            .run(&["repair", "--group", &world.name, "--version", "0123", "--yes"])
            .fails(2, &[&bad]);

        kill_at(world, "while_repairing", &[&flags[..], &["--yes"]].concat());
        let (code, repaired) = repair(world, &["--version", &bad]);
        assert_eq!(code, 0, "{repaired}");
        assert_eq!(
            world.db.rows(ROWS),
            ["0|10|new|1", "1|11|paid|2", "2|99|new|2", "3|13|new|1", "4|41|null|1"]
        );
        assert_eq!(repair(world, &["--version", &bad]).1["rows_changed"], 0);
    });
    let busy = || world.db.rows("SELECT total, status FROM orders WHERE id >= 1000 ORDER BY id");
    eventually_eq("the busy orders", busy, BUSY.map(|order| format!("{order}|{}", sent / 2)));

    let traced = &world.run(&["trace", "1.1", "--json"]).json()["events"][0];
    assert_eq!(traced["plugin_version"], bad);
    assert_eq!(traced["repair"]["plugin_version"], world.report(&hosts[0])["version"]);
    assert_eq!(status(world)["actions"][0]["detail"], format!("--version {bad}"));
}

#[test]
fn repair_mends_what_a_bad_version_wrote_from_kafka() {
    mends_a_bad_version_under_traffic(&world());
}

#[test]
fn repair_mends_what_a_bad_version_wrote_from_streams() {
    let world = World::on(Database::new(), Kafka::new(), ORDERS, 2).with_streams(Redis::new());
    mends_a_bad_version_under_traffic(&world.with_puppet("orders"));
}

#[test]
fn repair_lists_what_it_cannot_prove_safe_and_mends_the_rest() {
    let world = World::new(&format!("{ORDERS} ALTER TABLE orders ADD deleted_at timestamptz"), 2);
    let world = world.with_puppet("orders,outbox_event");
    world.configure("tables.orders.deleted = 'deleted_at'\ntables.orders.remove_after = '0s'");
    world.run(&["outbox", "create"]).ok();
    let total = |order, total| saved(order, 1, json!({ "total": total }));
    let emit = json!({
        "upsert": "outbox_event", "key": { "event_id": "0e3c1f1e-7a52-4b1c-9f0a-5d2f8c6b7a10" }, "keep": "ignore",
        "values": { "aggregate_type": "A", "aggregate_id": "a", "event_type": "E", "payload": { "json": "{}" } },
    });
    let mark = json!({ "deleted_at": "2026-03-02T09:00:00Z" });
    apply_badly(
        &world,
        [
            total(0, 10),
            event(1, 1, json!([newer(1, 1, json!({ "total": 11 })), emit])),
            event(
                2,
                1,
                json!([{ "upsert": "orders", "key": { "id": 2 }, "values": { "total": 12 } }]),
            ),
            total(3, 13),
            total(4, 14),
            total(5, -15),
            total(6, 16),
            saved(6, 2, mark.clone()),
            total(7, 17),
            saved(7, 2, mark),
            saved(7, 3, json!({ "status": "back" })),
            total(8, 18),
            saved(8, 5, json!({ "status": "paid" })),
        ],
    );
    world.kafka.delete_before(&world.name, 1);
    world.db.execute("DELETE FROM orders WHERE id = 3; UPDATE orders SET total = 1, version = 9 WHERE id = 4; TRUNCATE outbox_event");

    let (code, repaired) = repair(&world, &[]);
    assert_eq!(
        problems(&repaired),
        [
            "0.1: the source no longer has",
            r#"id = "2": a write that has no"#,
            r#"id = "3": the row does not exist,"#,
            r#"id = "4": the row does not have"#,
            r#"id = "4": the row does not have"#,
            r#"id = "5": the database refuses it: new"#,
            r#"id = "7": a repair never marks a"#,
            r#"id = "7": the row may have been"#,
            r#"id = "8": a later write may be"#,
        ]
    );
    assert_eq!(
        (code, &repaired["rows_removed"], &repaired["columns"]),
        (1, &json!(1), &json!({ "orders": { "total": 1 } }))
    );
    let rows = [
        "0|0|null|1",
        "1|11|null|1",
        "2|0|null|null",
        "4|1|null|9",
        "5|0|null|1",
        "7|null|back|3",
        "8|0|paid|5",
    ];
    assert_eq!(world.db.rows(ROWS), rows);
    assert_eq!(world.db.count("outbox_event"), 0);

    // An event that was lost long before cannot lie between the two versions.
    world.db.execute(
        "UPDATE semel.claim SET processed_at = now() - interval '1 day' WHERE event_id = '0.1'",
    );
    assert_eq!(repair(&world, &["--partition", "0", "--from", "5"]).0, 0);
    assert_eq!(world.db.rows("SELECT total FROM orders WHERE id = 8"), ["18"]);
}

#[test]
fn repair_updates_each_row_once_and_keeps_no_result_that_changes_a_version() {
    let world = World::new(
        &format!(
            "{ORDERS} ALTER TABLE orders ADD most numeric(9,2), ADD notes jsonb, ADD tags text[]"
        ),
        2,
    );
    let world = world.with_puppet("orders");
    let rules = |n: i64| {
        json!({
            "most": { "rule": "greatest", "value": 12 - n },
            "notes": { "rule": "merge", "value": { "json": format!(r#"{{"n{n}": 1, "last": {n}}}"#) } },
            "tags": { "rule": "union", "value": { "json": format!(r#"["t{n}"]"#) } },
            "total": n,
        })
    };
    apply_badly(
        &world,
        (1..=3).flat_map(|version| [0, 1].map(|order| saved(order, version, rules(version)))),
    );
    world.db.audit("orders");
    world.db.execute(
        "CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.version = 7; RETURN NEW; END $$;
         CREATE TRIGGER bump BEFORE UPDATE ON orders FOR EACH ROW WHEN (NEW.id = 1) EXECUTE FUNCTION bump()",
    );
    assert_eq!(problems(&repair(&world, &[]).1), [r#"id = "1": the database refuses it: a"#]);
    assert_eq!(world.db.rows(ROWS), ["0|3|null|3", "1|0|null|3"]);
    assert_eq!(world.db.count("audit"), 1);
}

#[test]
fn repair_erase_reset_and_retire_work_on_sqlite() {
    let world = world();
    let store = sqlite(&world.path("semel.db"), ORDERS);
    edit_settings(&world, |text| text.replace(&world.db.url, "sqlite:semel.db"));
    let rows = || json!(block_on(store.rows(&["orders".into()])).unwrap()[0].rows);
    apply_badly(
        &world,
        [
            saved(0, 1, json!({ "total": 10 })),
            saved(0, 2, json!({ "status": "paid" })),
            saved(1, 1, json!({ "total": 11 })),
        ],
    );
    assert_eq!(
        world.run(&["erase", "--key", "order-1", "--yes", "--json"]).json()["groups"][&world.name]
            ["guard_rows"],
        1
    );
    assert_eq!(repair(&world, &[]).0, 0);
    assert_eq!(rows(), json!([[0, 10, "paid", 2], [1, 0, null, 1]]));
    assert!(world.run(&["trace", "0.1"]).ok().contains("repaired"));

    block_on(store.run_script("DELETE FROM orders")).unwrap();
    assert_eq!(world.run(&["reset", &world.name, "--yes", "--json"]).json()["guard_rows"], 3);
    let host = world.start();
    eventually_eq("the rebuilt rows", rows, json!([[0, 10, "paid", 2], [1, 11, null, 1]]));
    host.stop();
    eventually("the group to be retired", || {
        world.run(&["retire", &world.name, "--yes"]).code == Some(0)
    });
    assert_eq!(status(&world)["groups"], json!([]));
}

#[test]
fn repair_counts_a_copy_of_a_lost_record_and_lists_what_a_selected_event_may_have_overwritten() {
    let world = world();
    let second = || saved(0, 2, json!({ "total": 20 }));
    let events = [
        saved(0, 1, json!({ "total": 10 })),
        second(),
        second(),
        saved(0, 3, json!({ "status": "paid" })),
    ];
    apply_badly(&world, events);
    world.kafka.delete_before(&world.name, 2);
    assert_eq!(
        problems(&repair(&world, &["--from", "3"]).1),
        [r#"id = "0": the value comes from an"#]
    );
    assert_eq!(problems(&repair(&world, &[]).1), ["0.1: the source no longer has"]);
    assert_eq!(world.db.rows(ROWS), ["0|20|paid|3"]);
}

#[test]
fn repair_leaves_what_the_group_writes_meanwhile_without_a_version() {
    let world = world();
    apply_badly(&world, [saved(0, 1, json!({ "total": 10 }))]);
    let _host = world.start();
    // The command asks for this table once it has read the source, and a batch never does.
    let mut lock = world.db.session();
    lock.rows("BEGIN; LOCK semel.operator_action IN SHARE MODE");
    let mut repair = Host::spawn(&mut world.command(&["repair", "--group", &world.name, "--yes"]));
    eventually_eq("the repair to wait", || world.db.blocked(), 1);
    world.send([event(
        0,
        2,
        json!([{ "upsert": "orders", "key": { "id": 0 }, "values": { "total": 77 } }]),
    )]);
    world.drain();
    lock.rows("COMMIT");
    assert!(repair.wait().success(), "{}", repair.log());
    assert_eq!(world.db.rows(ROWS), ["0|77|null|1"]);
}

#[test]
fn repair_brings_back_nothing_of_an_erased_key_whose_guard_rows_were_pruned() {
    let world = world();
    apply_badly(&world, [saved(0, 1, json!({ "total": 10 }))]);
    world.db.execute("UPDATE semel.claim SET processed_at = now() - interval '9 days'");
    world.run(&["prune", "--older-than", "3d"]).ok();
    assert_eq!(repair(&world, &["--dry-run"]).1["rows_changed"], 1);
    world.run(&["erase", "--key", "order-0", "--yes"]).ok();
    assert_eq!(problems(&repair(&world, &[]).1), [r#"id = "0": the event may be that"#]);
}
