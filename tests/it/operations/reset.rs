//! `semel reset`.

use super::*;
use crate::support::{Database, Kafka, Redis, eventually_eq};

const TOTALS: &str = "SELECT id, total FROM orders WHERE id < 1000 ORDER BY id";

fn send_history(world: &World) {
    world.send((0..3).map(|order| saved(order, 1, json!({ "total": 10 + order }))));
    world.send([saved(1, 2, json!({ "total": 20 })), saved(4, 1, json!({ "total": -1 }))]);
}

fn rebuilds_under_traffic(world: &World) {
    let _hosts = two_hosts(world);
    send_history(world);
    let sent = under_traffic(world, || {
        let claims = world.db.count("semel.claim");
        world
            .run(&["reset", &world.name])
            .fails(2, &["will forget", "tables are left alone", "--yes"]);
        let plan = world.run(&["reset", &world.name, "--dry-run", "--json"]).json();
        assert_eq!([&plan["dead"], &plan["missing"]], [&json!(1), &json!([])]);
        assert!(world.db.count("semel.claim") >= claims);

        world.run(&["pause", &world.name]).ok();
        world.db.execute("TRUNCATE orders");
        kill_at(world, "while_forgetting", &["reset", &world.name, "--yes"]);
        world.run(&["resume", &world.name]).fails(1, &["`semel reset`", "run it again"]);
        world.run(&["replay", "--group", &world.name, "--force"]).fails(1, &["being reset"]);
        assert!(world.run(&["reset", &world.name, "--yes"]).ok().contains("semel resume"));
        assert_eq!(world.db.count("semel.claim") + world.db.count("semel.failed_event"), 0);
        world.run(&["resume", &world.name]).ok();
    });
    let busy = || world.db.rows("SELECT total, version FROM orders WHERE id >= 1000 ORDER BY id");
    eventually_eq("the busy orders", busy, BUSY.map(|order| format!("{order}|{}", sent / 2)));
    assert_eq!(world.db.rows(TOTALS), ["0|10", "1|20", "2|12"]);
    assert_eq!(world.db.rows("SELECT event_id FROM semel.failed_event"), ["4.1"]);
    assert_eq!(world.db.rows("SELECT message FROM semel.incident"), [""; 0]);
}

#[test]
fn reset_rebuilds_a_read_model_from_kafka() {
    rebuilds_under_traffic(&world());
}

#[test]
fn reset_rebuilds_a_read_model_from_streams_with_the_guard_in_redis() {
    let world = World::on(Database::new(), Kafka::new(), ORDERS, 2).with_streams(Redis::new());
    let world = world.with_puppet("orders");
    world.set("guard = 'redis'");
    rebuilds_under_traffic(&world);
}

#[test]
fn reset_refuses_a_source_that_has_lost_events_and_otherwise_needs_no_pause() {
    let world = world();
    world.set("start = 'latest'");
    let host = world.start();
    eventually("both partitions", || world.report(&host)["partitions"] == 2);
    send_history(&world);
    world.drain();
    world.kafka.delete_before(&world.name, 1);
    world
        .run(&["reset", &world.name, "--yes"])
        .fails(1, &["1 applied events", "such as 0.1", "--force"]);
    world.db.execute("UPDATE semel.claim SET processed_at = now() - interval '9 days'");
    world.run(&["prune", "--older-than", "3d"]).ok();
    world.run(&["reset", &world.name, "--yes"]).fails(1, &["no longer says whether they applied"]);

    world.db.execute("TRUNCATE orders");
    assert_eq!(
        world.run(&["reset", &world.name, "--yes", "--force", "--json"]).json()["stays_paused"],
        false
    );
    eventually_eq("the orders that are left", || world.db.rows(TOTALS), ["1|20", "2|12"]);
}

#[test]
fn reset_refuses_a_topic_that_was_replaced_after_pruning_or_is_no_longer_read() {
    let world = world();
    world.send([saved(0, 1, json!({}))]);
    world.consume();
    let other = format!("groups.{}.topics=['other']", world.name);
    world.run(&["reset", &world.name, "--yes", "--set", &other]).fails(1, &["and no longer does"]);
    world.db.execute("UPDATE semel.claim SET processed_at = now() - interval '9 days'");
    world.run(&["prune", "--older-than", "3d"]).ok();
    world.run(&["reset", &world.name, "--dry-run"]).ok();
    world.kafka.recreate_topic(&world.name, 2);
    world.run(&["reset", &world.name, "--yes"]).fails(1, &["has lost records"]);
}
