//! `semel retire`, and how a group that has gone is shown until then.

use super::*;
use crate::support::{Database, Kafka, Redis, eventually_eq};

const GONE: &str = "-gone";

fn states(world: &World) -> Vec<String> {
    let status = status(world);
    let groups = status["groups"].as_array().unwrap().iter();
    groups.map(|it| it["state"].as_str().unwrap().into()).collect()
}

fn remove_section(world: &World, group: &str) {
    edit_settings(world, |text| {
        text.lines().filter(|it| !it.contains(group)).map(|it| format!("{it}\n")).collect()
    });
}

/// Runs two groups, and retires the second. Returns its name.
fn retires_one_of_two(world: &World) -> String {
    let group = format!("{}{GONE}", world.name);
    world.add_puppet(&group, "orders");
    let _hosts = two_hosts(world);
    let own = format!("WHERE consumer_group = '{group}'");
    let sent = under_traffic(world, || {
        world.send([saved(4, 1, json!({ "total": -1 }))]);
        eventually_eq("a dead letter in each group", || world.db.count("semel.failed_event"), 2);
        world.run(&["retire", &group, "--yes"]).fails(1, &["runs", "Remove the group's plugin"]);

        remove_section(world, &group);
        eventually_eq("the group to stop", || states(world), ["running", "stopped"]);
        world.run(&["retire", &group]).fails(2, &["will lose", "1 dead letters", "--yes"]);
        // A host's report no longer has the group a moment before the source has seen it leave.
        eventually("the source to let go", || {
            let mut retire = world.command(&["retire", &group, "--yes"]);
            Ran::of(retire.env("FAILPOINTS", "while_forgetting=return")).code.is_none()
        });
        world.run(&["retire", &group, "--yes", "--json"]).json();
        assert_eq!(states(world), ["running"]);
    });
    for table in ["claim", "failed_event", "position", "operator_pause", "group_run"] {
        assert_eq!(world.db.count(&format!("semel.{table} {own}")), 0, "{table}");
    }
    eventually_eq("the other group's events", || world.db.count("semel.claim"), sent + 1);
    assert_eq!(status(world)["actions"][0]["command"], "retire");
    group
}

#[test]
fn retire_removes_a_stopped_group_from_the_database_and_kafka() {
    let world = world();
    let group = retires_one_of_two(&world);
    assert_eq!(world.committed(&group), [0, 0]);
}

#[test]
fn retire_removes_a_stopped_group_from_its_streams() {
    let world = World::on(Database::new(), Kafka::new(), ORDERS, 2).with_streams(Redis::new());
    let world = world.with_puppet("orders");
    retires_one_of_two(&world);
    let groups: Vec<redis::Value> = world.redis().ask(&format!("XINFO GROUPS {}", world.stream(0)));
    assert_eq!(groups.len(), 1);
}

#[test]
fn group_that_was_removed_is_not_blamed_on_a_host_that_was_replaced() {
    let world = world();
    let [before, after] = ["-a", "-b"].map(|suffix| format!("{}{suffix}", world.name));
    [&before, &after].iter().for_each(|group| world.add_puppet(group, "orders"));
    world.configure("kafka.session.timeout.ms = 6000");
    let killed = world.start();
    eventually_eq("three groups", || states(&world).len(), 3);
    let silence = format!(
        "UPDATE semel.host SET seen_at = seen_at - interval '1 minute' WHERE report LIKE '%\"pid\":{},%'",
        killed.pid()
    );
    drop(killed);
    eventually("all to be down", || {
        world.db.execute(&silence);
        states(&world) == ["down"; 3]
    });

    remove_section(&world, &before);
    let host = world.start();
    eventually("the group that was removed first to stop", || states(&world)[1] == "stopped");
    remove_section(&world, &after);
    eventually_eq("the other to stop", || states(&world), ["running", "stopped", "stopped"]);
    world.run(&["retire", &before, "--yes", "--keep-offsets"]).ok();
    host.stop();
    assert!(!states(&world).contains(&"down".into()) && states(&world).len() == 2);
}
