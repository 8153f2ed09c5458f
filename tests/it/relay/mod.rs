//! Tests what the outbox relay sends, and from which tables.

mod emitting;
mod faults;
pub mod rig;
mod stalls;

use std::{collections::BTreeSet, process::Command};

use jiff::Timestamp;
use semel::{
    settings::{Secret, Settings},
    store::Store,
};

use crate::support::{Host, Ran, World, block_on, eventually, eventually_eq, repository};
use rig::{INSERT, add, fill, outbox_status, records, relay, wait_until_published, world};

#[test]
fn record_has_the_rows_key_headers_and_exact_payload() {
    let world = world(1);
    // Neither another test's host on the usual port, nor a slow machine, may cause a warning.
    world.configure("listen = 'off'");
    let id = "6b0d549b-6f03-475a-9600-a35a099950d8";
    let payload =
        r#"{"a": null, "b": [], "c": 12345678901234567890, "d": 1.10, "e": "주문 \"1\""}"#;
    world.db.execute(&format!(
        "{INSERT} VALUES ('{id}', 'Order', 'order-17', 'OrderPlaced', '{payload}');
         UPDATE outbox_event SET created_at = '2026-03-02 09:00:00.25'"
    ));
    let waiting = outbox_status(&world);
    assert_eq!((&waiting["backlog"], &waiting["leased"]), (&1.into(), &false.into()));
    let age = Timestamp::now().duration_since("2026-03-02T09:00:00Z".parse().unwrap());
    assert!((waiting["backlog_age_seconds"].as_f64().unwrap() - age.as_secs_f64()).abs() < 600.0);

    let arguments = ["relay", "--topic", &world.name, "--set", "outbox.lease=1m"];
    let host = Host::spawn(&mut world.command(&arguments));
    wait_until_published(&world);
    let [sent] = &records(&world, &world.name)[..] else { panic!("not one record") };
    assert_eq!((&*sent.key, &*sent.value), ("order-17", payload));
    let headers: Vec<_> = sent.headers.iter().map(|(name, value)| (&**name, &**value)).collect();
    let time = "2026-03-02T09:00:00.25Z";
    assert_eq!(headers, [("event_id", id), ("event_time", time), ("event_type", "OrderPlaced")]);
    let just_now = "published_at BETWEEN now() - interval '10 min' AND now()";
    assert_eq!(world.db.count(&format!("outbox_event WHERE {just_now}")), 1);
    let status = world.run(&["status"]).ok();
    assert!(status.contains("0 rows wait") && status.contains("1 published"), "{status}");
    let log = host.stop();
    assert!(!log.contains("WARN"), "{log}");
    assert_eq!(outbox_status(&world)["leased"], false);
}

#[test]
fn keys_land_on_the_partitions_that_javas_producer_chooses() {
    let world = world(7);
    fill(&world, 1, 200, 200);
    for key in ["", "a", "ab", "abc", "주문-17", "é"] {
        add(&world, "Order", key, 0, 0);
    }
    let _host = relay(&world);
    wait_until_published(&world);
    let sent = records(&world, &world.name);
    assert_eq!(sent.len(), 206);

    let jars = Ran::of(Command::new(repository("tests/services/debezium")).arg("jars")).ok();
    let mut java = Command::new("java");
    java.args(["-XX:TieredStopAtLevel=1", "-cp", &format!("{}/*", jars.trim())]);
    java.arg(repository("tests/fixtures/Partitions.java")).arg("7");
    let chosen = Ran::of(java.args(sent.iter().map(|it| hex::encode(&it.key)))).ok();
    let chosen: Vec<i32> = chosen.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(sent.iter().map(|it| it.partition).collect::<Vec<_>>(), chosen);
    assert_eq!(BTreeSet::from_iter(chosen).len(), 7);
}

#[test]
fn existing_table_with_other_names_and_local_times_is_published_unchanged() {
    let world = World::new(
        r#"CREATE SCHEMA shop; CREATE TYPE state AS ENUM ('it''s new', 'PROCESSING', 'PUBLISHED', 'FAILED');
           CREATE TABLE shop."Out <id> box" (seq serial PRIMARY KEY, event_id text, aggregate_type text,
               aggregate_id bigint, event_type text, "Body" bytea, state state DEFAULT 'it''s new',
               created_at timestamp, published_at timestamptz);
           INSERT INTO shop."Out <id> box" (event_id, aggregate_id, "Body", created_at, state) VALUES
               ('old', 7, 'a', now(), 'PUBLISHED'), ('stuck', 7, 'b', '2026-03-02 18:00', 'PROCESSING'),
               ('gone', 7, NULL, NULL, DEFAULT)"#,
        1,
    );
    let start = || world.run(&["relay", "--topic", &world.name]);
    start().fails(1, &["no table `outbox_event`", "semel outbox create"]);
    world.configure("outbox.table = 'shop.Out <id> box'\noutbox.pending_status = \"it's new\"");
    start().fails(1, &["no column `id`", "`columns.id` in [outbox]"]);
    world.configure("outbox.columns = { id = 'seq', payload = 'Body', status = 'state' }");
    let advice = world.run(&["outbox", "create"]).ok();

    let mut command = world.command(&["relay", "--topic", &world.name]);
    let host = Host::spawn(command.env("SEMEL_OUTBOX__TIME_ZONE", "Asia/Seoul"));
    host.wait_for_log("no index on its status");
    eventually_eq("the rows", || outbox_status(&world)["counts"]["published"].clone(), 2);
    let sent = records(&world, &world.name);
    let seen: Vec<_> = sent.iter().map(|it| (&*it.key, &*it.value, it.headers.len())).collect();
    assert_eq!(seen, [("7", "b", 2), ("7", "(null)", 1)]);
    assert_eq!(sent[0].headers["event_time"], "2026-03-02T09:00:00Z");
    assert_eq!(outbox_status(&world)["counts"]["republished"], 1);

    advice.lines().filter(|line| line.starts_with("CREATE")).for_each(|it| world.db.execute(it));
    assert!(!world.run(&["outbox", "create"]).ok().contains("CREATE"));
}

#[test]
fn wrong_settings_are_refused_with_the_fix() {
    let world = world(1);
    world.run(&["relay", "--topic", "{type}"]).fails(2, &["no topic name", "{aggregate_type}"]);
    world.run(&["relay", "--set", "kafka.acks=1"]).fails(2, &["`acks`", "Remove it"]);
    for name in ["topic.acks", "request.required.acks", "topic.delivery.timeout.ms"] {
        world.run(&["relay", "--set", &format!("kafka.{name}=1")]).fails(2, &[name, "Remove it"]);
    }
    world.run(&["relay", "--set", "outbox.pending_status=FAILED"]).fails(2, &["pending_status"]);
    world.run(&["relay", "--set", "outbox.columns.id=event_id"]).fails(1, &["must be an integer"]);
    world.run(&["outbox", "retry", "5"]).fails(1, &["no FAILED row", "[5]"]);
}

#[test]
fn row_that_commits_behind_a_higher_id_is_still_published() {
    let world = world(1);
    let _host = relay(&world);
    let mut slow = world.db.session();
    slow.rows(&format!("BEGIN; {INSERT} VALUES (gen_random_uuid(), 'Order', 'slow', 'X', '{{}}')"));
    add(&world, "Order", "quick", 2, 0);
    wait_until_published(&world);
    slow.rows("COMMIT");
    wait_until_published(&world);
    let keys: Vec<_> = records(&world, &world.name).into_iter().map(|it| it.key).collect();
    assert_eq!(keys, ["quick", "slow"]);
}

#[test]
fn batch_of_large_rows_ends_at_its_bytes() {
    let world = world(1);
    world.db.execute(&format!(
        "{INSERT} SELECT gen_random_uuid(), 'Order', n, 'X', to_jsonb(repeat('x', 900000))
         FROM generate_series(1, 40) n"
    ));
    let _host = relay(&world);
    wait_until_published(&world);
    let batches = "SELECT count(*) FROM outbox_event GROUP BY published_at ORDER BY min(id)";
    assert_eq!(world.db.rows(batches), ["19", "19", "2"]);
}

#[test]
fn backlog_that_comes_after_an_empty_table_is_read_through_the_indexes() {
    let world = world(1);
    world
        .db
        .execute("ALTER TABLE outbox_event SET (autovacuum_enabled = off); ANALYZE outbox_event");
    let host = relay(&world);
    add(&world, "Order", "first", 0, 0);
    eventually_eq("the first row", || outbox_status(&world)["backlog"].clone(), 0);
    fill(&world, 1, 3_000, 1_000);
    let published = || world.db.rows("SELECT published FROM semel.outbox_relay");
    eventually_eq("the backlog", published, ["3001"]);
    host.stop();

    // A session reports what it has read when it ends.
    let read = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables
                WHERE relname = 'outbox_event' AND n_tup_upd >= 3001";
    eventually("the statistics", || !world.db.rows(read).is_empty());
    let rows_read: u64 = world.db.rows(read)[0].parse().unwrap();
    assert!(rows_read < 10 * 3_000, "{rows_read} rows were read");
}

#[test]
fn prune_deletes_only_old_published_rows_on_both_stores() {
    let world = World::new("", 1);
    let sqlite = format!("sqlite:{}", world.path("outbox.db").display());
    for url in [&world.db.url, &sqlite] {
        let mut settings = Settings { database: Secret::new(url), ..Settings::default() };
        settings.outbox.time_zone = Some(jiff::tz::TimeZone::get("Asia/Seoul").unwrap());
        let store = block_on(Store::open(&settings)).unwrap();
        let before = "2026-03-02T09:00:00Z".parse().unwrap();
        let prune = |limit| block_on(store.prune_outbox(&settings.outbox, before, limit)).unwrap();
        assert_eq!(prune(10), 0);

        block_on(store.create_outbox(&settings.outbox)).unwrap();
        let rows = [
            "'PUBLISHED', '2026-03-02 17:59:59'",
            "'PUBLISHED', '2026-01-01 00:00:00'",
            "'PUBLISHED', NULL",
            "'PUBLISHED', '2026-03-02 18:00:01'",
            "'NEW', NULL",
            "'FAILED', NULL",
        ];
        for row in rows {
            let id = uuid::Uuid::new_v4();
            let insert = format!(
                "INSERT INTO outbox_event (event_id, aggregate_type, aggregate_id, event_type, payload,
                 created_at, status, published_at) VALUES ('{id}', 'T', 'a', 'X', '{{}}', '2025-01-01 00:00:00', {row})"
            );
            block_on(store.run_script(&insert)).unwrap();
        }
        assert_eq!([prune(2), prune(2), prune(2)], [2, 1, 0]);
        let run = |arguments: &[&str]| world.run(&[arguments, &["--database", url]].concat());
        assert_eq!(run(&["outbox", "failed", "--json"]).json()[0]["id"], 6);
        run(&["outbox", "retry", "6"]).ok();
        assert_eq!(run(&["status", "--json"]).json()["outbox"]["backlog"], 2);
    }
}

#[test]
fn relay_on_sqlite_publishes_and_fails_rows_alike() {
    let world = World::new("", 1);
    let url = format!("sqlite:{}", world.path("outbox.db").display());
    let command = |arguments: &[&str]| world.command(&[arguments, &["--database", &url]].concat());
    Ran::of(&mut command(&["outbox", "create"])).ok();
    let settings = Settings { database: Secret::new(&url), ..Settings::default() };
    let topic = &world.name;
    let insert = format!(
        "{INSERT} VALUES ('a', 'no topic', 'x', 'X', '{{}}'), ('b', '{topic}', 'y', 'X', '[12345678901234567890]')"
    );
    block_on(block_on(Store::open(&settings)).unwrap().run_script(&insert)).unwrap();

    let _host = Host::spawn(&mut command(&["relay", "--topic", "{aggregate_type}"]));
    let status = || Ran::of(&mut command(&["status", "--json"])).json();
    eventually("the rows", || status()["outbox"]["backlog"] == 0);
    assert_eq!(records(&world, topic)[0].value, "[12345678901234567890]");
    assert!(Ran::of(&mut command(&["outbox", "failed"])).ok().contains("is no topic name"));
}
