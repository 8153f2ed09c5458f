//! Tests what `semel status` says of a group and its hosts.

use serde_json::{Value, json};

use super::{failing, missing_row};
use crate::support::{Message, World, events::ITEMS, eventually, eventually_eq};

fn group(world: &World) -> Value {
    world.run(&["status", "--json"]).json()["groups"][0].clone()
}

/// The cells of the group's line in the table.
fn cells(world: &World) -> Vec<String> {
    let text = world.run(&["status"]).ok();
    text.lines().nth(1).unwrap().split_whitespace().skip(1).map(String::from).collect()
}

#[test]
fn status_sums_a_group_over_its_hosts() {
    let world = World::new(ITEMS, 2).with_puppet("items");
    let hosts = [world.start(), world.start()];
    eventually("a partition each", || {
        hosts.iter().all(|host| world.report(host)["partitions"] == 1)
    });
    world.send((0..10).chain(0..4).map(|n| Message::put(n, n, n).partition(n as i32 % 2)));
    world.send([missing_row("early", "retry-event"), failing("bad", "no such product")]);
    let outcomes = json!({ "applied": 10, "duplicate": 4, "skipped": 0, "waiting": 1, "dead": 1 });
    let seen = || ["outcomes", "lag", "hosts"].map(|name| group(&world)[name].clone());
    eventually_eq("the sums", seen, [outcomes, json!(0), json!(2)]);

    let version = world.report(&hosts[0])["version"].clone();
    let version = version.as_str().unwrap();
    eventually_eq(
        "the table",
        || cells(&world),
        ["running", "puppet.wasm", version, "0", "10", "4", "0", "1", "1"],
    );
    let text = world.run(&["status"]).ok();
    for part in ["1 waiting, 1 dead", "4 by resend", "dead letter: no such product"] {
        assert!(text.contains(part), "no {part:?} in {text}");
    }
}

#[test]
fn group_that_is_behind_shows_its_lag_and_one_without_a_host_says_so() {
    let world = World::new(ITEMS, 1).with_puppet("items");
    world.send([Message::put("first", 0, 0)]);
    world.consume();
    // A host withdraws its report as it stops, but waits only a second for a busy database.
    world.db.execute("DELETE FROM semel.host");
    assert_eq!(cells(&world), ["stopped", "-", "-", "-", "-", "-", "-", "-", "-"]);

    world.configure("database_timeout = '4s'");
    let mut lock = world.db.session();
    lock.rows("BEGIN; LOCK items IN SHARE MODE");
    world.send((0..25).map(|n| Message::put(n, n, n)));
    let host = world.start();
    let seen = || ["state", "lag"].map(|name| group(&world)[name].clone());
    eventually_eq("the group to wait", seen, [json!("waiting"), json!(25)]);
    assert!(world.run(&["status"]).ok().contains("Another session holds a lock"));

    let pid = host.pid();
    drop(host);
    // The killed host's last report may still be on its way.
    eventually("the group to be down", || {
        world.db.execute("UPDATE semel.host SET seen_at = now() - interval '1 minute'");
        group(&world)["state"] == "down"
    });
    let down = group(&world);
    let reason = down["reason"].as_str().unwrap();
    assert!(
        reason.contains(&format!("Process {pid}")) && reason.contains("the lag was 25"),
        "{reason}"
    );
    assert_eq!([&down["lag"], &down["plugin"]], [&Value::Null, &json!("puppet.wasm")]);
    assert!(down["last_error"]["message"].as_str().unwrap().contains("holds a lock"));
}
