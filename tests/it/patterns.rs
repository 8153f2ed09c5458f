//! Tests topic patterns: in a running group, in the settings and in the commands.

use std::{fs, ops::Range};

use rdkafka::admin::AdminOptions;
use semel::{settings::TopicSettings, source::kafka::EmbeddedBroker};
use serde_json::json;

use crate::support::{
    Host, Kafka, Message, Ran, World, block_on, events::ITEMS, eventually, eventually_eq, guest,
    load_settings, repository, semel,
};

/// Its group reads `NAME.*`, which the world's own topic does not match.
fn world() -> World {
    let world = World::new(ITEMS, 1);
    world.install(&guest("puppet"), "puppet.wasm");
    world.set("plugin = 'puppet.wasm'").set("settings.tables = 'items'");
    world.set(&format!("topics = ['{}.*']", world.name));
    world.configure("kafka.topic.metadata.refresh.interval.ms = 300");
    world
}

fn topic(world: &World, suffix: &str) -> String {
    format!("{}.{suffix}", world.name)
}

fn send(world: &World, suffix: &str, rows: Range<i64>) {
    world.kafka.send(&topic(world, suffix), rows.map(|n| Message::put(n, n, n)));
}

fn create(world: &World, suffix: &str, rows: Range<i64>) {
    world.kafka.create_topic(&topic(world, suffix), 2);
    send(world, suffix, rows);
}

#[track_caller]
fn expect_rows(world: &World, count: usize) {
    eventually_eq("the rows", || world.db.count("items"), count);
}

#[test]
fn two_hosts_follow_topics_as_they_come_and_go() {
    let world = world();
    world.send([Message::put("other", 999, 1)]);
    let hosts = [world.start(), world.start()];
    let nothing = format!("matches `{}.*`", world.name);
    let says_nothing_matches = || world.report(&hosts[0]).to_string().contains(&nothing);
    let held = |host| world.report(host)["partitions"].as_u64().unwrap_or_default();
    eventually("the status to name the pattern", says_nothing_matches);

    create(&world, "a", 0..50);
    create(&world, "b.c", 50..100);
    send(&world, "a", 100..150);
    expect_rows(&world, 150);
    eventually_eq("each host's partitions", || hosts.each_ref().map(held), [2, 2]);
    assert_eq!(world.db.count("semel.incident"), 0);

    let delete = |suffix| {
        let (name, options) = (topic(&world, suffix), AdminOptions::new());
        block_on(world.kafka.admin.delete_topics(&[&name], &options)).unwrap().remove(0).unwrap();
    };
    delete("b.c");
    eventually_eq("each host's partitions", || hosts.each_ref().map(held), [1, 1]);
    send(&world, "a", 150..160);
    expect_rows(&world, 160);
    delete("a");
    eventually_eq("each host's partitions", || hosts.each_ref().map(held), [0, 0]);

    // The world's producer would go on with the sequence numbers of the deleted topic.
    world.kafka.create_topic(&topic(&world, "a"), 2);
    Kafka::new().send(&topic(&world, "a"), (155..170).map(|n| Message::put(n, n, n)));
    expect_rows(&world, 170);
    let applied = |host| world.report(host)["outcomes"]["applied"].as_u64().unwrap_or_default();
    eventually_eq("the applied events", || hosts.iter().map(applied).sum::<u64>(), 170);
    assert!(world.db.rows("SELECT message FROM semel.incident")[0].contains("recreated"));
}

#[test]
fn late_start_passes_over_only_the_topics_that_were_there_first() {
    let world = world();
    world.set("start = 'latest'");
    create(&world, "old", 1_000..1_010);
    let host = world.start();
    world.wait_for_partitions(&host);
    send(&world, "old", 0..10);
    create(&world, "while-running", 10..20);
    expect_rows(&world, 20);
    host.stop();

    create(&world, "while-stopped", 20..30);
    let host = world.start();
    expect_rows(&world, 30);
    host.stop();
    assert_eq!(world.db.rows("SELECT max(id) FROM items"), ["29"]);
    assert_eq!(world.db.count("semel.incident"), 0);

    world.db.execute("UPDATE semel.claim SET processed_at = now() - interval '9 days'");
    let pruned = world.run(&["prune", "--older-than", "3d", "--json"]).json();
    assert_eq!(pruned["groups"][&world.name]["guard_rows"], 30, "{pruned}");
    world.run(&["resume", &world.name]).ok();
}

#[test]
fn new_topic_is_read_under_the_newer_group_protocol() {
    let world = world();
    let settings = fs::read_to_string(world.path("semel.toml")).unwrap();
    let protocol = settings.replace("heartbeat.interval.ms = 300", "group.protocol = 'consumer'");
    assert_ne!(protocol, settings);
    fs::write(world.path("semel.toml"), protocol).unwrap();
    create(&world, "a", 0..5);
    let _host = world.start();
    expect_rows(&world, 5);
    create(&world, "b", 5..10);
    expect_rows(&world, 10);
}

/// The embedded broker makes a thousand topics in a moment.
#[test]
fn group_past_the_limit_keeps_its_topics_and_takes_on_no_more() {
    let (world, broker) = (world(), EmbeddedBroker::start().unwrap());
    world.configure("kafka.session.timeout.ms = 3000");
    let start = || Host::spawn(&mut world.command(&["run", "--brokers", &broker.address()]));
    let (kafka, first) = (Kafka::at(&broker.address()), topic(&world, "first"));
    broker.create_topic(&first, 1).unwrap();
    kafka.send(&first, [Message::put(1, 1, 1)]);
    let host = start();
    expect_rows(&world, 1);
    host.stop();

    (0..1_000).for_each(|n| broker.create_topic(&topic(&world, &n.to_string()), 1).unwrap());
    kafka.send(&first, [Message::put(2, 2, 2)]);
    let host = start();
    host.wait_for_log("1001 topics match, and the limit is 1000");
    expect_rows(&world, 2);
    assert_eq!(world.db.rows("SELECT topic FROM semel.position"), [first]);
}

#[test]
fn replay_and_verify_read_the_topics_that_match() {
    let world = world();
    let run =
        |arguments: &[&str]| world.run(&[arguments, &["--group", &world.name, "--json"]].concat());
    run(&["replay"]).fails(1, &["no topic that this user may see matches"]);
    create(&world, "a1", 0..3);
    create(&world, "a2", 3..7);
    create(&world, "b", 7..12);
    world.configure(&format!("topics.'{}'.id = 'header:absent'", topic(&world, "b*")));

    let applied = |arguments: &[&str]| run(arguments).json()["outcomes"]["applied"].take();
    assert_eq!(applied(&["replay", "--topic", &topic(&world, "a1")]), 3);
    assert_eq!(applied(&["replay", "--topic", &topic(&world, "a*")]), 4);
    run(&["replay", "--topic", &world.name]).fails(2, &["does not read"]);
    assert_eq!(run(&["replay"]).json()["outcomes"]["dead"], 5);
    assert_eq!(run(&["verify"]).json()["records"], 12);
    let reason = &world.db.rows("SELECT reason FROM semel.failed_event")[0];
    assert!(reason.contains(&format!("[topics.\"{}\"]", topic(&world, "b*"))), "{reason}");
}

#[test]
fn event_of_a_file_needs_a_topic_that_matches() {
    let world = world();
    let writes = json!([{ "upsert": "items", "key": { "id": 1 }, "values": { "n": 1 } }]);
    let event = json!({ "event_id": 1, "writes": writes });
    fs::write(world.path("events.jsonl"), event.to_string()).unwrap();
    fs::write(world.path("schema.sql"), ITEMS).unwrap();
    let (plugin, pattern) = ("plugins/puppet.wasm", topic(&world, "*"));
    let test = ["test", plugin, "events.jsonl", "--schema", "schema.sql"];
    for command in [&test[..], &["replay", "--file", "events.jsonl"]] {
        let run = |flags: &[&str]| {
            world.run(&[command, &["--group", &world.name, "--json"], flags].concat())
        };
        run(&[]).fails(1, &["has no topic", "--topic"]);
        run(&["--topic", &pattern]).fails(1, &["is a pattern"]);
        run(&["--topic", "other"]).fails(1, &["other", &pattern]);
        assert_eq!(run(&["--topic", &topic(&world, "a")]).json()["outcomes"]["applied"], 1);
    }
    let checked = world.run(&["check", plugin, "--group", &world.name, "--json"]).json();
    assert_eq!(checked["topics"], json!([pattern]));
}

#[test]
fn dev_reads_each_topic_that_is_sent_to() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path();
    fs::create_dir(root.join("plugins")).unwrap();
    fs::copy(repository("plugins/orders.wasm"), root.join("plugins/orders.wasm")).unwrap();
    fs::copy(repository("examples/orders/schema.sql"), root.join("schema.sql")).unwrap();
    fs::copy(repository("examples/orders/events.jsonl"), root.join("events.jsonl")).unwrap();
    fs::write(root.join("semel.toml"), "groups.order-service.topics = ['orders.*']").unwrap();
    let send = |topic| Ran::of(semel(root).args(["send", "--topic", topic, "events.jsonl"])).ok();

    let dev = Host::spawn(semel(root).arg("dev"));
    dev.wait_for_log("semel send");
    send("orders.eu");
    dev.wait_for_log("customer-42  45000.00  KRW       paid");
    let seen = |dev: &Host| dev.log().matches("These ids were seen before").count();
    let before = seen(&dev);
    send("orders.us");
    eventually("the second topic's duplicates", || seen(&dev) > before);
    dev.stop();
}

#[test]
fn exact_name_wins_and_then_the_most_specific_pattern() {
    let load = |text: &str| load_settings(text, [], &[]);
    let names = ["*", "shop.*", "shop.public.*", "shop.public.a", "*.log", "app.*"];
    let sections = names.map(|name| format!("topics.'{name}'.kind = 'header:{name}'\n"));
    let all = load(&sections.concat()).unwrap().topics;
    for (topic, expected) in [
        ("shop.public.a", Some("shop.public.a")),
        ("shop.public.ab", Some("shop.public.*")),
        ("shop.log", Some("shop.*")),
        ("app.log", Some("*.log")),
        ("Shop.a", Some("*")),
        ("__consumer_offsets", None),
    ] {
        let kind = TopicSettings::of(topic, &all).kind.as_ref().map(ToString::to_string);
        assert_eq!(kind, expected.map(|name| format!("header:{name}")), "{topic}");
    }
    let refusal = load(r"[topics.'^shop\..*']").unwrap_err().to_string();
    assert!(refusal.contains(r#"Write "shop.*""#), "{refusal}");
}
