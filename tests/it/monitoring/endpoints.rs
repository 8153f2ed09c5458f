//! Tests where the host listens, and what it says of its health.

use std::net::TcpListener;

use super::{Watched, start, world};
use crate::support::{
    Host, Kafka, Message, World,
    events::ITEMS,
    eventually, eventually_eq,
    services::{Proxy, Server},
};

#[track_caller]
fn expect_readiness(watched: &Watched, status: u16, part: &str) {
    eventually(&format!("/readyz to say {part:?}"), || {
        assert_eq!(watched.get("/healthz"), (200, "ok\n".into()));
        let (seen, text) = watched.get("/readyz");
        seen == status && text.contains(part)
    });
}

#[test]
fn database_outage_makes_the_host_unready_and_leaves_it_healthy() {
    let server = Server::postgres();
    let world = World::on(server.database(), Kafka::new(), ITEMS, 1).with_puppet("items");
    world.configure("startup_timeout = '10m'").set("batch_size = 5");
    server.control("stop");
    let watched = start(&world, &["run"]);
    watched.host.wait_for_log("waiting for PostgreSQL");
    expect_readiness(&watched, 503, "starting");
    watched.expect(&[("ready", 0)]);
    server.control("start");
    expect_readiness(&watched, 200, "ready");
    watched.expect(&[("ready", 1), ("lag_records", 0), ("failed_events{status=dead}", 0)]);

    server.control("crash");
    expect_readiness(&watched, 503, "waiting for the database");
    for sent in [50, 100, 150] {
        world.send((sent - 50..sent).map(|n| Message::put(n, n.into(), 0)));
        watched.expect(&[
            ("lag_records", sent),
            ("group_paused{reason=database}", 1),
            ("ready", 0),
        ]);
    }
    assert_eq!(watched.scrape().get("failed_events{status=dead}"), None);

    server.control("start");
    expect_readiness(&watched, 200, "ready");
    watched.expect_outcomes("events_total", [150, 0, 0, 0, 0]);
    watched.expect(&[("lag_records", 0), ("group_paused{reason=database}", 0)]);
    eventually("a report that has the outage behind it", || {
        let report = world.report(&watched.host);
        let error = &report["last_error"];
        report["state"] == "running" && error["message"].is_string() && error["at"].is_string()
    });
}

#[test]
fn silent_database_holds_up_neither_a_scrape_nor_readiness() {
    let world = world(1);
    // So no call to the database ends before the test does.
    world.configure("database_timeout = '1h'");
    let proxy = Proxy::to(&world.db);
    let watched = start(&world, &["run", "--database", &proxy.url]);
    world.send([Message::put(1, 1, 1)]);
    watched.expect(&[("events_total{outcome=applied}", 1), ("ready", 1)]);

    proxy.toggle_silence();
    watched.expect(&[("events_total{outcome=applied}", 1), ("ready", 0)]);
    expect_readiness(&watched, 503, "does not answer");
}

#[test]
fn second_host_takes_a_free_port_unless_it_was_given_one() {
    let world = world(1);
    let mut second = None;
    // Another test's host may hold the usual port, and let go of it at any moment.
    eventually("a host to find the usual port taken", || {
        let _held = TcpListener::bind("127.0.0.1:7363");
        let host = second.insert(Watched::new(world.start(), &world.name));
        host.host.log().contains("127.0.0.1:7363 is taken")
    });
    let second = second.unwrap();
    assert!(second.address.starts_with("127.0.0.1:"));
    eventually_eq("its readiness", || second.get("/readyz").0, 200);

    let taken = format!("cannot listen on {}", second.address);
    world.run(&["run", "--listen", &second.address]).fails(1, &[&taken, "in use", "--listen"]);
}

#[test]
fn listening_can_be_turned_off_and_a_wrong_address_is_refused() {
    let world = world(1);
    for wrong in [":7363", "localhost", "127.0.0.1:70000", "http://127.0.0.1:7363"] {
        world.run(&["run", "--listen", wrong]).fails(2, &[wrong, "HOST:PORT"]);
    }
    let host = Host::spawn(world.command(&["run"]).env("SEMEL_LISTEN", "Off"));
    host.wait_for_log("is running");
    assert!(!host.stop().contains("listening"));
}
