//! Tests `semel prune`, and taking over from a hand-written consumer.

use std::ops::Range;

use serde_json::json;

use crate::support::{Message, World, documented_sql, events::ITEMS, eventually, eventually_eq};

const DAY: i64 = 86_400_000;

fn world() -> World {
    World::new(ITEMS, 1).with_puppet("items")
}

fn send(world: &World, rows: Range<i64>, days_ago: i64) {
    let timestamp = Some(jiff::Timestamp::now().as_millisecond() - days_ago * DAY);
    world.send(rows.map(|n| Message { timestamp, ..Message::put(n, n, n) }));
}

fn consume(world: &World, days_ago: i64) {
    world.consume();
    world.db.execute(&format!("UPDATE semel.claim SET processed_at = now() - '{days_ago} days'::interval WHERE processed_at > now() - '1 day'::interval"));
}

fn prune(world: &World) -> serde_json::Value {
    world.run(&["prune", "--older-than", "3d", "--json"]).json()["groups"][&world.name].take()
}

#[test]
fn prune_deletes_old_guard_rows_and_a_replay_behind_them_needs_force() {
    let world = world();
    send(&world, 0..10, 5);
    world.send([Message::put("bad", 99, -1)]);
    consume(&world, 5);
    send(&world, 10..15, 0);
    consume(&world, 0);
    world.run(&["prune"]).fails(2, &["--older-than"]);

    assert_eq!(prune(&world)["guard_rows"], 10);
    assert_eq!(
        world.db.rows("SELECT event_id FROM semel.claim ORDER BY 1"),
        ["10", "11", "12", "13", "14", "bad"]
    );
    let replay = |flags: &[&str]| {
        world.run(&[&["replay", "--json", "--group", &world.name], flags].concat())
    };
    replay(&[]).fails(1, &["before offset 10 were pruned", "--force"]);
    std::fs::write(world.path("old.jsonl"), r#"{"event_id": 1}"#).unwrap();
    replay(&["--file", "old.jsonl"]).fails(1, &["were pruned"]);
    assert_eq!(replay(&["--from", "10"]).json()["outcomes"]["duplicate"], 6);
    let verified = world.run(&["verify", "--json", "--group", &world.name]).json();
    assert_eq!(verified["outcomes"], json!({ "applied": 5, "dead": 1, "pruned": 10 }));

    world.reset_offset(0);
    let host = world.start();
    world.expect_outcomes(&host, [0, 6, 0, 0, 0]);
    assert!(host.log().contains("guard rows before 10 were pruned"));
    assert_eq!(replay(&["--force", "--to", "9"]).json()["outcomes"]["applied"], 10);
}

#[test]
fn prune_keeps_the_rows_of_records_past_the_committed_offset() {
    let world = world();
    send(&world, 0..10, 0);
    consume(&world, 5);
    world.reset_offset(6);

    let pruned = prune(&world);
    assert_eq!((&pruned["guard_rows"], &pruned["kept"]), (&json!(6), &json!(4)));
    world.expect_outcomes(&world.start(), [0, 4, 0, 0, 0]);
}

#[test]
fn prune_keeps_the_rows_that_a_stopped_groups_backlog_may_repeat() {
    let world = world();
    send(&world, 0..10, 5);
    consume(&world, 5);
    send(&world, 3..4, 4);

    assert_eq!(prune(&world)["guard_rows"], 0);
    let host = world.start();
    world.expect_outcomes(&host, [0, 1, 0, 0, 0]);
    host.stop();
    assert_eq!(prune(&world)["guard_rows"], 10);
}

#[test]
fn host_prunes_on_a_schedule_in_short_transactions_while_it_consumes() {
    let world = world();
    send(&world, 0..1, 0);
    consume(&world, 0);
    world.db.execute(&format!(
        "INSERT INTO semel.processed_event (consumer_group, event_id, processed_at)
         SELECT '{}', 'old-' || n, now() - '9 days'::interval FROM generate_series(1, 30000) n;
         CREATE TABLE deletes (rows bigint);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
         $$ BEGIN INSERT INTO deletes SELECT count(*) FROM gone; RETURN NULL; END $$;
         CREATE TRIGGER note AFTER DELETE ON semel.claim REFERENCING OLD TABLE AS gone EXECUTE FUNCTION note()",
        world.name
    ));
    world.configure("retention.guard_rows = '3d'");
    send(&world, 1..2, 0);
    consume(&world, 0);
    assert_eq!(world.db.count("semel.claim"), 30_002, "without `every` the host prunes nothing");

    world.configure("retention.every = '1s'");
    let (host, mut sent) = (world.start(), 2);
    eventually("the old rows to go", || {
        send(&world, sent..sent + 20, 0);
        sent += 20;
        world.db.count("semel.claim WHERE event_id LIKE 'old-%'") == 0
    });
    eventually_eq("the new events", || world.db.count("semel.processed_event"), sent as usize);
    assert_eq!(world.db.rows("SELECT sum(rows), max(rows) <= 5000 FROM deletes"), ["30000|t"]);
    host.wait_for_log("pruned");
}

#[test]
fn prune_deletes_old_published_outbox_rows_and_no_others() {
    let world = world();
    world.run(&["outbox", "create"]).ok();
    world.db.execute(
        "INSERT INTO outbox_event (event_id, aggregate_type, aggregate_id, event_type, payload, status, created_at, published_at)
         SELECT gen_random_uuid(), 'Order', 'a', 'Placed', '{}', status, now() - age, now() - age
         FROM (VALUES ('PUBLISHED', '9 days'::interval, 6000), ('PUBLISHED', '1 day', 1), ('NEW', '9 days', 1), ('FAILED', '9 days', 1))
              AS kinds (status, age, rows), generate_series(1, rows)",
    );
    world.configure("retention.outbox_rows = '7d'");

    assert_eq!(world.run(&["prune", "--json"]).json()["outbox_rows"], 6_000);
    assert_eq!(
        world.db.rows("SELECT status FROM outbox_event ORDER BY 1"),
        ["FAILED", "NEW", "PUBLISHED"]
    );
}

/// The old consumer has applied 8 of 10 events, and committed the offset of 5.
fn moved_in(prepare: impl FnOnce(&World), expected: [u64; 5]) {
    let world = world();
    let id = |n: i64| format!("6B0D549B-6F03-475A-9600-A35A0999500{n}");
    world.send((0..10).map(|n| Message::put(id(n), n, n)));
    let old: Vec<String> = (0..8)
        .map(|n| format!("('{}')", if n % 2 == 0 { id(n) } else { id(n).replace('-', "") }))
        .collect();
    world.db.execute(&format!(
        "CREATE TABLE processed_event (event_id varchar(100) PRIMARY KEY, processed_at timestamp DEFAULT now());
         INSERT INTO processed_event VALUES {}, ('no-uuid'); INSERT INTO items SELECT n, n FROM generate_series(0, 7) n",
        old.join(", ")
    ));
    world.db.audit("items");
    prepare(&world);
    let import = documented_sql("guides/moving-in.md").replace("order-service", &world.name);
    world.db.execute(&format!("{import} {import}"));

    world.expect_outcomes(&world.start(), expected);
    assert_eq!(world.db.rows("SELECT new->>'id' FROM audit ORDER BY 1"), ["8", "9"]);
    assert_eq!(world.db.count("semel.incident"), 0);
    world.run(&["verify", "--group", &world.name]).ok();
}

#[test]
fn group_that_keeps_its_name_goes_on_at_the_old_consumers_offsets() {
    moved_in(|world| world.reset_offset(5), [2, 3, 0, 0, 0]);
}

#[test]
fn group_with_a_new_name_reads_everything_and_applies_nothing_again() {
    moved_in(|_| {}, [2, 8, 0, 0, 0]);
}

#[test]
fn group_that_kafka_refuses_keeps_no_other_from_being_pruned() {
    let world = world();
    send(&world, 0..10, 5);
    consume(&world, 5);
    world.db.execute("INSERT INTO semel.position VALUES ('a-first', 'no such name!', 0, 9)");

    let ran = world.run(&["prune", "--older-than", "3d"]).fails(1, &["cannot prune `a-first`"]);
    assert!(ran.stdout.contains("deleted 10 guard rows"), "{}", ran.stdout);
}

#[test]
fn a_group_is_pruned_once_in_a_period_and_only_by_hosts_that_run_it() {
    let world = world();
    send(&world, 0..1, 0);
    consume(&world, 0);
    world.run(&["outbox", "create"]).ok();
    world.configure("retention = { guard_rows = '3d', outbox_rows = '3d', every = '1h' }");
    world.db.execute("INSERT INTO semel.position VALUES ('elsewhere', 'another-clusters', 0, 9)");
    let pass = |id: &str| {
        world.db.execute(&format!(
            "INSERT INTO semel.processed_event (consumer_group, event_id, processed_at)
             SELECT unnest(ARRAY['{}', 'elsewhere']), '{id}', now() - '9 days'::interval;
             INSERT INTO outbox_event (event_id, aggregate_type, aggregate_id, event_type, payload, status, published_at)
             VALUES (gen_random_uuid(), 'Order', 'a', 'Placed', '{{}}', 'PUBLISHED', now() - '9 days'::interval)",
            world.name
        ));
        // The outbox comes last in a pass.
        let _host = world.start();
        eventually_eq("the pass", || world.db.count("outbox_event"), 0);
        world.db.count(&format!("semel.claim WHERE event_id = '{id}'"))
    };
    assert_eq!([pass("first"), pass("second")], [1, 2]);
}
