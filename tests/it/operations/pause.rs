//! `semel pause` and `semel resume`.

use rustix::process::Signal;

use super::*;
use crate::support::{eventually_eq, guest, world::stamped};

#[test]
fn pause_stops_every_host_and_holds_across_a_restart_and_a_deploy() {
    let world = super::world();
    let mut hosts = Vec::from(two_hosts(&world));
    let sent = under_traffic(&world, || {
        let paused = world.run(&["pause", &world.name, "--reason", "a migration", "--json"]).json();
        assert!(paused["actor"].as_str().unwrap().contains('@'), "{paused}");
        let claims = world.db.count("semel.claim");
        let group = &status(&world)["groups"][0];
        assert_eq!([&group["state"], &group["pause"]["detail"]], ["paused", "a migration"]);

        hosts.drain(..).for_each(|host| drop(host.stop()));
        assert!(world.run(&["status"]).ok().contains("a migration"));
        world.install_bytes(&stamped(&guest("puppet"), 1), "puppet.wasm");
        hosts.extend(two_hosts(&world));
        hosts.iter().for_each(|host| host.wait_for_log("the group is paused"));
        eventually("records to wait", || status(&world)["groups"][0]["lag"].as_u64() > Some(10));
        assert_eq!(world.db.count("semel.claim"), claims);

        assert_eq!(world.run(&["resume", &world.name, "--json"]).json()["was_paused"], true);
        expect_progress(&world);
    });
    world.drain();
    assert_eq!(world.db.count("semel.claim WHERE outcome = 'applied'"), sent);
    let actions = "SELECT command FROM semel.operator_action WHERE finished_at IS NOT NULL ORDER BY started_at";
    assert_eq!(world.db.rows(actions), ["pause", "resume"]);
}

#[test]
fn pause_waits_for_an_open_transaction_and_binds_a_host_that_has_not_heard_of_it() {
    let world = super::world();
    world.send([saved(0, 1, json!({ "total": 1 }))]);
    let host = world.start();
    world.drain();
    let mut lock = world.db.session();
    lock.rows("BEGIN; SELECT FROM orders FOR UPDATE");
    world.send([saved(0, 2, json!({ "total": 2 }))]);
    eventually_eq("the batch to wait", || world.db.blocked(), 1);

    let mut pause = Host::spawn(&mut world.command(&["pause", &world.name]));
    eventually_eq("the command to wait too", || world.db.blocked(), 2);
    lock.rows("COMMIT");
    assert!(pause.wait().success(), "{}", pause.log());
    assert_eq!(world.db.rows("SELECT total FROM orders"), ["2"]);

    // This host's next batch begins before the pause, and reaches the database after it.
    world.run(&["resume", &world.name]).ok();
    lock.rows("BEGIN; LOCK orders");
    world.send([saved(0, 3, json!({ "total": 3 }))]);
    eventually_eq("the batch to wait", || world.db.waiting_for("orders").len(), 1);
    host.signal(Signal::STOP);
    let mut pause = Host::spawn(&mut world.command(&["pause", &world.name]));
    eventually_eq("the pause to be stored", || world.db.count("semel.operator_pause"), 1);
    lock.rows("COMMIT");
    host.signal(Signal::CONT);
    assert!(pause.wait().success(), "{}", pause.log());
    assert_eq!(world.db.rows("SELECT total FROM orders"), ["2"]);

    // A command may write all the same.
    assert_eq!(
        world.run(&["replay", "--group", &world.name, "--json"]).json()["outcomes"]["applied"],
        1
    );
    world.run(&["pause", &format!("{}x", world.name)]).fails(2, &["Did you mean"]);
}

#[test]
fn mirror_adds_no_column_for_a_paused_group() {
    let world = World::new("CREATE TABLE prices (id bigint PRIMARY KEY)", 1);
    world
        .set(&format!("topics = ['{}']", world.name))
        .set("mirror = 'prices'")
        .set("evolve = true");
    let host = world.start();
    world.wait_for_partitions(&host);
    // The host asks for a pause only once a second, so the record usually comes first.
    world.run(&["pause", &world.name]).ok();
    world.send([Message::body(json!({ "id": 1, "price": 5 })).key("1")]);
    host.wait_for_log("the group is paused");
    let columns = || world.db.count("information_schema.columns WHERE table_name = 'prices'");
    assert_eq!(columns(), 1);
    world.run(&["resume", &world.name]).ok();
    world.drain();
    assert_eq!(world.db.rows("TABLE prices"), ["1|5"]);
}
