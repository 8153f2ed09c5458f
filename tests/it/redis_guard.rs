//! The guard in Redis, for a group that reads Kafka. Each test has a Redis of its own.

use serde_json::json;

use crate::{
    streams::{expect_applied, expect_incidents, numbered},
    support::{Host, Message, Redis, World, events::ITEMS, eventually, eventually_eq},
};

fn world(redis: &Redis) -> World {
    let world = World::new(ITEMS, 1).with_puppet("items");
    world.db.audit("items");
    world.configure(&format!("redis = {:?}\nkafka.session.timeout.ms = 4000", redis.url()));
    world.set("guard = 'redis'");
    world
}

fn key(world: &World, id: &str) -> String {
    format!("semel:{}:id:{id}", world.name)
}

fn claims(world: &World) -> Vec<String> {
    world.db.rows("SELECT event_id, outcome FROM semel.claim ORDER BY 1")
}

#[test]
fn only_failed_events_get_rows_and_the_commands_say_what_they_cannot_know() {
    let redis = Redis::with("maxmemory-policy volatile-lru");
    let world = world(&redis);
    let name = &*world.name;
    let write = |id, write| Message::writes(id, json!([write]));
    let failing = [
        write("stale", json!({ "upsert": "items", "key": { "id": 1 }, "keep": "skip-event" })),
        write(
            "early",
            json!({ "update": "items", "key": { "id": 2 }, "values": { "n": 0 }, "absent": "retry-event" }),
        ),
        Message::put("bad", 3, -1),
    ];
    let events = Vec::from_iter(numbered(1..=150).chain(failing));
    world.send(events.clone());
    let host = world.start();
    world.expect_outcomes(&host, [150, 0, 1, 1, 1]);
    world.send(events.into_iter().chain([Message::put(7, 1, 999)]));
    world.expect_outcomes(&host, [150, 154, 1, 1, 1]);
    let report = world.report(&host);
    assert_eq!([&report["duplicates"]["resend"], &report["conflicts"]], [154, 1]);
    assert!(host.stop().contains("has the eviction policy volatile-lru"));
    expect_applied(&world, 1..=150);
    assert_eq!(claims(&world), ["bad|failed", "early|failed"]);
    assert!((86_000..=86_400).contains(&redis.ask::<u32>(&format!("TTL {}", key(&world, "7")))));

    assert!(world.run(&["trace", "stale"]).ok().contains("applied or skipped"));
    assert!(world.run(&["trace", "bad"]).ok().contains(": dead"));
    redis.run(&format!("DEL {}", key(&world, "150")));
    assert!(world.run(&["trace", "150"]).ok().contains("forgets an id after `guard_ttl`"));
    let verify = world.run(&["verify", "--group", name, "--to", "152", "--json"]);
    assert!(verify.stderr.contains("cannot tell applied from skipped"));
    let outcomes = json!({ "dead": 1, "processed": 150, "pruned": 1, "waiting": 1 });
    assert_eq!(verify.json()["outcomes"], outcomes);

    let replay = |flags: &[&str]| {
        world.run(&[&["replay", "--group", name, "--from", "148", "--to", "149"], flags].concat())
    };
    replay(&[]).fails(1, &["has ids in Redis", "--force"]);
    let changes = || {
        redis
            .ask::<String>("INFO persistence")
            .lines()
            .find(|it| it.contains("changes_since"))
            .map(String::from)
    };
    let before = changes();
    replay(&["--force", "--dry-run"]).ok();
    assert!(before.is_some() && changes() == before);
    replay(&["--force"]).ok();
    expect_applied(&world, (1..=150).chain(149..=150));
}

#[test]
fn crash_between_the_reservation_and_the_commit_loses_nothing_and_an_outage_waits() {
    let redis = Redis::new();
    let world = world(&redis);
    world.send(numbered(1..=3));
    Host::spawn(world.command(&["run"]).env("FAILPOINTS", "before_commit=return")).wait();
    assert_eq!(
        (redis.ask::<u32>(&format!("EXISTS {}", key(&world, "1"))), world.db.count("audit")),
        (1, 0)
    );
    let host = world.start();
    expect_applied(&world, 1..=3);
    assert_eq!(world.db.count("semel.batch WHERE outcome = 'aborted'"), 1);

    redis.server.control("crash");
    world.send(numbered(3..=4));
    host.wait_until_group_waits_for("the guard is in Redis");
    redis.server.control("start");
    expect_applied(&world, 1..=4);
    expect_incidents(&world, &[]);
}

#[test]
fn id_of_an_open_batch_is_a_duplicate_only_if_that_batch_commits() {
    let redis = Redis::new();
    let world = world(&redis);
    let _host = world.start();
    let mut other = world.db.session();
    for (number, token, end) in [(1, "commits!", "COMMIT"), (2, "aborts!!", "ROLLBACK")] {
        let bytes = i64::from_be_bytes(token.as_bytes().try_into().unwrap());
        other.rows(&format!(
            "BEGIN; INSERT INTO semel.batch VALUES ({bytes}, 'other', 'committed', 'v', 0, now())"
        ));
        redis.run(&format!("SET {} {token}12345678", key(&world, &number.to_string())));
        world.send(numbered(number..=number));
        eventually("the host to wait for the other batch", || world.db.blocked() > 0);
        other.rows(end);
        world.drain();
    }
    expect_applied(&world, [2]);
}

#[test]
fn copy_applies_again_once_redis_has_forgotten_but_no_record_and_no_dead_letter_does() {
    let redis = Redis::with("save ''");
    let world = world(&redis);
    let bad = || [Message::put("bad", 3, -1)];
    world.send(numbered(1..=2).chain(bad()));
    let host = Host::spawn(&mut world.command(&[
        "run",
        "--set",
        &format!("groups.{}.guard_ttl=1s", world.name),
    ]));
    world.drain();
    host.stop();
    eventually_eq("the keys that are left", || redis.ask::<u32>("DBSIZE"), 1);
    world.reset_offset(0);
    world.send(numbered(2..=3).chain(bad()));
    let host = world.start();
    expect_applied(&world, [1, 2, 2, 3]);
    world.drain();
    assert_eq!(world.db.count("semel.failed_event"), 1);
    expect_incidents(&world, &["offset was reset to 0"]);

    // Redis starts again from a snapshot that has the id 3, and lacks 4.
    redis.run("SAVE");
    world.send(numbered(4..=4));
    world.drain();
    ["crash", "start"].into_iter().for_each(|action| redis.server.control(action));
    world.send(numbered(3..=4));
    expect_applied(&world, [1, 2, 2, 3, 4, 4]);
    expect_incidents(&world, &["Redis has lost the guard's ids"]);
    redis.run("FLUSHALL");
    redis.run("CONFIG SET maxmemory 1");
    world.send(numbered(5..=5));
    host.wait_until_group_waits_for("maxmemory");
    redis.run("CONFIG SET maxmemory 0");
    expect_applied(&world, [1, 2, 2, 3, 4, 4, 5]);
    expect_incidents(&world, &["Redis has lost the guard's ids"]);
}

#[test]
fn switching_between_the_guards_forgets_no_id() {
    let redis = Redis::new();
    let world = world(&redis);
    let consume_with = |guard: &str, numbers| {
        world.send(numbered(numbers));
        let guard = format!("groups.{}.guard={guard}", world.name);
        let host = Host::spawn(&mut world.command(&["run", "--set", &guard]));
        world.drain();
        host.stop();
    };
    consume_with("database", 1..=1);
    consume_with("redis", 1..=2);
    consume_with("database", 1..=3);
    expect_applied(&world, 1..=3);
    assert_eq!(claims(&world), ["1|applied", "3|applied"]);

    // Once its ids there have expired, the group needs Redis no more.
    world.db.execute("UPDATE semel.batch SET needed_until = now() - interval '2 hours'");
    redis.server.control("crash");
    consume_with("database", 3..=4);
    expect_applied(&world, 1..=4);
    world.run(&["prune", "--older-than", "30d"]).ok();
    assert_eq!(world.db.count("semel.batch"), 0);
}
