//! What operators see and do, with streams in the place of topics.

use std::{collections::BTreeMap, fs};

use serde_json::json;

use super::{add_at, expect_applied, expect_incidents, numbered, world};
use crate::{
    monitoring::scrape::Watched,
    relay::rig::{add, assert_in_order, entries, fill, relay_report, wait_until_published},
    support::{
        Database, Host, Kafka, Message, Ran, Redis, World, events::ITEMS, eventually,
        eventually_eq, services::free_port,
    },
};

#[test]
fn one_host_serves_kafka_and_redis_and_each_command_knows_entry_ids() {
    let world = World::on(Database::new(), Kafka::new(), ITEMS, 1).with_streams(Redis::new());
    let (world, group) = (&world.with_puppet("items"), "of-kafka");
    let (name, stream) = (&*world.name, world.stream(0));
    world.configure(&format!(
        "groups.{group} = {{ plugin = 'puppet.wasm', topics = ['{name}'], settings.tables = 'items' }}"
    ));
    world.kafka.send(name, [Message::put("a", 9, 9)]);
    let broken = Message::body(json!({ "fail": "not yet" })).header("event_id", "c");
    let messages =
        [Message::put("a", 1, 1), Message::put("b", 2, 2), Message::put("a", 1, 1), broken];
    let ids = world.redis().add(messages.map(|it| (stream.clone(), "*".into(), it)));
    let watched = Watched::new(Host::spawn(&mut world.command(&["run", "--listen", "0"])), name);
    world.expect_outcomes(&watched.host, [2, 1, 0, 0, 1]);
    world.drain();
    eventually_eq("the rows", || world.db.rows("TABLE items ORDER BY id"), ["1|1", "2|2", "9|9"]);
    let position = format!("{stream}/0/{}", ids[0]);
    assert_eq!(
        world.db.rows("SELECT source_type, source_position, aggregate_id FROM semel.processed_event WHERE event_id = 'a' ORDER BY 1"),
        [format!("kafka|{name}/0/0|9"), format!("redis|{position}|1")]
    );
    let counts = ["entries-read", "lag", "pending"].map(|it| world.redis().group(&stream, it));
    assert_eq!(counts, [Some(4), Some(0), Some(0)]);
    assert_eq!(world.report(&watched.host)["duplicates"]["resend"], 1);

    let mut lock = world.db.session();
    lock.rows("BEGIN; LOCK items");
    world.send(numbered(1..=7));
    eventually_eq("the lag", || world.report(&watched.host)["lag"].clone(), 7);
    eventually_eq("the metric", || watched.scrape().get("lag_records").copied(), Some(7.0));
    drop(lock);
    eventually_eq("the lag", || world.report(&watched.host)["lag"].clone(), 0);
    assert!(watched.get("/api/trace?id=a").1.contains(&position));
    assert!(watched.get("/api/overview").1.contains(name));

    assert!(world.run(&["trace", "a"]).ok().contains(&format!("redis {position}")));
    let dead = world.run(&["dead", "show", "c", "--json"]).ok();
    assert!(dead.contains(&format!("\"{}\"", ids[3])), "{dead}");
    let mended = format!("groups.{name}.settings.mended=yes");
    world.run(&["dead", "retry", "--all", "--set", &mended]).ok();
    assert_eq!(world.db.count("semel.failed_event"), 0);

    world
        .db
        .execute("DELETE FROM semel.claim WHERE event_id = 'b'; DELETE FROM items WHERE id = 2");
    let verify = world.run(&["verify", "--group", name]).fails(1, &["1 records have no outcome"]);
    assert!(verify.stdout.contains(&ids[1]) && verify.stdout.contains("11 records"), "{verify:?}");
    world.run(&["replay", "--group", name, "--from", "7"]).fails(2, &["is no entry id"]);
    let replay =
        world.run(&["replay", "--group", name, "--from", &ids[1], "--to", &ids[2], "--json"]);
    assert_eq!(replay.json()["records"], 2);
    assert_eq!(world.db.rows("SELECT n FROM items WHERE id = 2"), ["2"]);
    assert_eq!(
        world.run(&["verify", "--group", name, "--from", "1h", "--json"]).json()["records"],
        11
    );
}

#[test]
fn killed_replay_does_not_pass_over_entries_that_were_trimmed_since() {
    let world = world(1);
    world.set("batch_size = 1");
    world.send(numbered(1..=5));
    let replay = ["replay", "--group", &world.name];
    let mut killed = world.command(&replay);
    assert_eq!(Ran::of(killed.env("FAILPOINTS", "before_commit=1*off->return")).code, None);
    world.redis().run(&format!("XTRIM {} MAXLEN 2", world.stream(0)));
    world.run(&replay).fails(1, &["was trimmed"]);
    assert_eq!(world.db.count("semel.processed_event"), 1);
    world.run(&[&replay[..], &["--restart"]].concat()).ok();
    assert_eq!(world.db.count("semel.processed_event"), 3);
}

#[test]
fn send_and_the_group_use_the_fields_that_the_settings_name() {
    let world = world(1);
    let stream = world.stream(0);
    world.configure(&format!(
        "topics.'{}:*' = {{ payload_field = 'data', key_field = 'k' }}",
        world.name
    ));
    let writes = json!([{ "upsert": "items", "key": { "id": 1 }, "values": { "n": 5 } }]);
    let body = json!({ "writes": writes });
    let line =
        json!({ "$topic": stream, "$key": "one", "$headers": { "event_id": "a" }, "$body": body });
    fs::write(world.path("events.jsonl"), line.to_string()).unwrap();
    assert!(world.run(&["send", "events.jsonl"]).ok().starts_with("Sent 1 event to 127.0.0.1"));
    let fields = [("data", body.to_string()), ("event_id", "a".into()), ("k", "one".into())];
    assert_eq!(
        world.redis().entries(&stream),
        [BTreeMap::from(fields.map(|(a, b)| (a.into(), b)))]
    );

    // The handler finds this reason only if the fields have become a JSON object.
    world.redis().run(&format!("XADD {stream} * event_id b k two fail plain-fields"));
    world.consume();
    expect_applied(&world, [5]);
    let dead = world.db.rows(
        "SELECT event_id, aggregate_id, reason LIKE '%plain-fields%' FROM semel.failed_event",
    );
    assert_eq!(dead, ["b|two|t"]);
}

#[test]
fn pruning_keeps_the_rows_of_unread_entries_and_a_replaced_stream_then_waits() {
    let world = world(1);
    let (name, stream) = (&*world.name, world.stream(0));
    world.send(numbered(1..=3));
    world.consume();
    world.db.execute(
        "UPDATE semel.claim SET processed_at = now() - interval '9 days' WHERE event_id < '3'",
    );
    let prune = || world.run(&["prune", "--set", "retention.guard_rows=3d", "--json"]).json();
    // A group that has left the settings is still pruned by what Redis holds.
    fs::write(world.path("empty.toml"), "").unwrap();
    let (redis, database) = (format!("redis={}", world.redis().url()), &world.db.url);
    let flags = ["--config", "empty.toml", "--set", &redis, "--database", database, "--json"];
    let nowhere = ["--brokers", &format!("127.0.0.1:{}", free_port())];
    let pruned =
        world.run(&[&["prune", "--older-than", "3d"], &flags[..], &nowhere].concat()).json();
    assert_eq!(pruned["groups"][name]["guard_rows"], 2);
    world.run(&["replay", "--group", name]).fails(1, &["were pruned", "--force"]);
    let outcomes = world.run(&["verify", "--group", name, "--json"]).json()["outcomes"].clone();
    assert_eq!(outcomes, json!({ "applied": 1, "pruned": 2 }));

    // These unread entries are older than any row, and the first may be an event whose row is gone.
    world.redis().run(&format!("DEL {stream}"));
    add_at(&world, 1, 2..=4);
    world.db.execute("UPDATE semel.claim SET processed_at = now() - interval '9 days'");
    assert_eq!(prune()["groups"][name]["guard_rows"], 0);
    let host = world.start();
    expect_incidents(&world, &["was deleted", "so the stream waits"]);
    eventually_eq("the state", || world.report(&host)["state"].clone(), "waiting");
    world
        .run(&["resume", name, "--partition", &format!("{stream}/0"), "--from", "0-1", "--force"])
        .ok();
    expect_applied(&world, [1, 2, 3, 2, 4]);
}

#[test]
fn relay_publishes_to_streams_in_order_through_a_crash_and_past_a_taken_key() {
    let world = world(1);
    let (redis, stream) = (world.redis(), world.stream(0));
    world.configure(
        "outbox = { relay = true, target = 'redis', topic = '{aggregate_type}', lease = '2s' }",
    );
    world.run(&["outbox", "create"]).ok();
    world.db.execute(&format!(
        "CREATE FUNCTION route() RETURNS trigger LANGUAGE plpgsql AS
         $$ BEGIN NEW.aggregate_type := replace(NEW.aggregate_type, 'Order', '{stream}'); RETURN NEW; END $$;
         CREATE TRIGGER route BEFORE INSERT ON outbox_event FOR EACH ROW EXECUTE FUNCTION route()"
    ));
    redis.run("SET taken text");
    add(&world, "taken", "a", 1, 0);
    fill(&world, 1, 100, 7);
    let host = world.start();
    host.wait_for_log("waiting for the stream `taken`");
    eventually_eq("the rows", || world.db.count("items"), 100);
    redis.server.control("crash");
    fill(&world, 101, 200, 7);
    host.wait_for_log("waiting for Redis");
    redis.server.control("start");
    redis.run("DEL taken");
    wait_until_published(&world);
    assert_in_order(&entries(redis, &stream), 200, 7);
    assert_eq!(redis.entries("taken").len(), 1);
    eventually("the rows", || world.db.count("items") == 200);
    assert_eq!(world.db.count("audit"), 200);

    // Redis refuses this entry only inside its transaction.
    redis.run("SET taken text");
    add(&world, "taken", "a", 2, 0);
    eventually("the relay to wait", || relay_report(&world, &host)["state"] == "waiting");
    redis.run("DEL taken");
    wait_until_published(&world);
    assert_eq!(redis.entries("taken").len(), 1);
}

#[test]
fn mirror_copies_plain_entries_into_a_table_and_replays_them() {
    let world = world(1);
    world.db.execute("CREATE TABLE stock (sku text PRIMARY KEY, count bigint)");
    world.configure(
        "groups.copy = { source = 'redis', topics = ['shop:stock'], mirror = 'stock', key_from = 'fields' }",
    );
    for fields in ["sku a count 1", "sku b count 2", "sku a count 3"] {
        world.redis().run(&format!("XADD shop:stock * {fields}"));
    }
    let _host = world.start();
    let rows = || world.db.rows("TABLE stock ORDER BY 1");
    eventually_eq("the rows", rows, ["a|3", "b|2"]);
    world.db.execute("TRUNCATE stock");
    world.run(&["replay", "--group", "copy"]).ok();
    assert_eq!(rows(), ["a|3", "b|2"]);
    world.run(&["status", "--set", "groups.copy.guard=redis"]).fails(2, &["Remove `guard`"]);
}
