//! Tests that the host and the commands follow the primary, when `database` names several servers.

use std::{fs, process::Command};

use crate::{
    relay::rig,
    support::{
        Database, Host, Kafka, Message, Ran, Session, World,
        events::ITEMS,
        eventually, eventually_eq, semel,
        services::{Proxy, Server, free_port},
    },
};

fn url(servers: &[&Server], database: &str) -> String {
    let hosts: Vec<_> = servers.iter().map(|it| format!("127.0.0.1:{}", it.ports[0])).collect();
    format!("postgres://postgres@{}/{database}", hosts.join(","))
}

/// Starts a stopped server as a standby that replicates from nowhere.
fn start_as_standby(server: &Server) {
    fs::write(server.folder().join("server/data/standby.signal"), "").unwrap();
    server.control("start");
}

fn standby_of(primary: &Server) -> Server {
    let standby = Server::new("postgres");
    primary.control("stop");
    Ran::of(
        Command::new("cp").arg("-a").arg(primary.folder().join("server")).arg(standby.folder()),
    )
    .ok();
    primary.control("start");
    start_as_standby(&standby);
    replicate(&standby, &url(&[primary], "postgres"));
    standby
}

fn replicate(standby: &Server, from: &str) {
    let mut session = Session::open(&url(&[standby], "postgres"));
    session.rows(&format!("ALTER SYSTEM SET primary_conninfo = '{from}'"));
    session.rows("SELECT pg_reload_conf()");
    let receivers = || session.rows("SELECT pid FROM pg_stat_wal_receiver").len();
    eventually_eq("the receivers", receivers, usize::from(!from.is_empty()));
}

#[test]
fn host_and_relay_follow_a_promoted_standby_that_lacks_the_last_commits() {
    let old = Server::postgres();
    let world = World::on(old.database(), Kafka::new(), ITEMS, 2).with_puppet("items");
    world.db.audit("items");
    world.run(&["outbox", "create"]).ok();
    let new = standby_of(&old);
    let mut on_new = Session::open(&url(&[&new], &world.db.name));
    let audited =
        |session: &mut Session| session.rows("SELECT count(*), count(DISTINCT new) FROM audit");
    let both = url(&[&new, &old], &world.db.name) + "?target_session_attrs=read-write";
    let relay = ["--set", "outbox.relay=true", "--set", &format!("outbox.topic={}", world.name)];
    let host = Host::spawn(world.command(&["run", "--database", &both]).args(relay));

    world.send((1..=10).map(|n| Message::put(n, n, 1)));
    eventually_eq("the replica", || audited(&mut on_new), ["10|10"]);
    replicate(&new, "");
    world.send((11..=20).map(|n| Message::put(n, n, 1)));
    world.drain();
    old.control("crash");
    host.wait_for_log("it is read-only");
    on_new.rows("SELECT pg_promote()");
    eventually_eq("the events that were lost", || audited(&mut on_new), ["20|20"]);

    start_as_standby(&old);
    on_new.rows(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'semel'",
    );
    on_new.rows(&format!(
        r#"{} VALUES (gen_random_uuid(), 'Order', 'order', 'Changed',
           '{{"writes": [{{"upsert": "items", "key": {{"id": 21}}, "values": {{"n": 1}}}}]}}')"#,
        rig::INSERT
    ));
    eventually_eq("the relay's event", || audited(&mut on_new), ["21|21"]);
    host.stop();

    // Only the new primary has this event, and it is found without `target_session_attrs` too.
    let id = on_new.rows("SELECT event_id FROM outbox_event").remove(0);
    let trace = world.run(&["trace", &id, "--database", &url(&[&old, &new], &world.db.name)]);
    assert!(trace.ok().contains("applied"));
    let only_old = url(&[&old], &world.db.name) + "?target_session_attrs=primary";
    world
        .run(&["status", "--database", &only_old, "--set", "startup_timeout=3s"])
        .fails(1, &["it is read-only"]);
}

#[test]
fn primary_that_hangs_is_left_for_the_next_host() {
    let world = World::new(ITEMS, 1).with_puppet("items");
    world.configure("database_timeout = '4s'");
    let proxy = Proxy::to(&world.db);
    let address_of = |url: &str| url.split(['@', '/']).nth(3).unwrap().to_owned();
    let (hanging, healthy) = (address_of(&proxy.url), address_of(&world.db.url));
    let url = world.db.url.replace(&healthy, &format!("{hanging},{healthy}"));
    let host = Host::spawn(&mut world.command(&["run", "--database", &url]));
    world.send([Message::put(1, 1, 1)]);
    world.drain();

    proxy.toggle_silence();
    world.send([Message::put(2, 2, 1)]);
    eventually("the second event", || world.db.count("items") == 2);
    assert!(host.stop().contains(&format!("the primary is {healthy}")));

    let alone = format!("{}?connect_timeout=1", proxy.url);
    world
        .run(&["migrate", "--database", &alone, "--set", "startup_timeout=3s"])
        .fails(1, &["`connect_timeout`"]);
}

#[test]
fn variables_name_several_hosts_and_each_one_that_fails_is_reported() {
    let (db, folder) = (Database::new(), tempfile::tempdir().unwrap());
    let (open, closed) = (db.rows("SHOW port").remove(0), free_port());
    let migrate = |name: &str| {
        let mut command = semel(folder.path());
        command.args(["migrate", "--database", &format!("postgres://postgres@/{name}")]);
        Ran::of(command.env("PGHOST", "::1,127.0.0.1").env("PGPORT", format!("{closed},{open}")))
    };
    migrate(&db.name).ok();
    assert!(db.count("semel.migration") > 0);
    migrate("missing").fails(1, &[&format!("[::1]:{closed}: "), "\"missing\" does not exist"]);
}
