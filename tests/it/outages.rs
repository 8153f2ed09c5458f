//! Tests that an outage only delays. The group keeps its partitions, says why it waits, makes no
//! dead letter, and catches up by itself.

use std::{fs, process::Command};

use rustix::process::Signal;
use serde_json::json;

use crate::support::{
    Database, Host, Kafka, Message, Ran, World,
    events::ITEMS,
    eventually, eventually_eq,
    services::{Proxy, Server},
    unique_name,
};

const BATCH: i64 = 300;

fn world_on(db: Database, kafka: Kafka) -> World {
    let world = World::on(db, kafka, ITEMS, 2).with_puppet("items");
    world.db.audit("items");
    // A small inbox, so that an outage backs up all the way to the poller.
    world
        .configure("database_timeout = '4s'\ntables.items.independent_triggers = true")
        .set("batch_size = 20");
    world
}

fn world() -> World {
    world_on(Database::new(), Kafka::new())
}

fn send_batch(world: &World, number: i64) {
    world.send((number * BATCH..(number + 1) * BATCH).map(|n| Message::put(n, n, n)));
}

#[track_caller]
fn assert_each_applied_once(world: &World, batches: i64) {
    world.drain();
    let total = batches * BATCH;
    assert_eq!(
        world.db.rows("SELECT count(*), count(DISTINCT new) FROM audit"),
        [format!("{total}|{total}")]
    );
    assert_eq!(world.db.count("semel.failed_event"), 0);
}

fn rides_out(world: &World, host: &Host, begin: impl FnOnce(), reason: &str, end: impl FnOnce()) {
    send_batch(world, 0);
    world.drain();
    let (members, offsets) = (world.kafka.members(&world.name), world.committed(&world.name));
    begin();
    send_batch(world, 1);
    host.wait_until_group_waits_for(reason);
    assert_eq!(world.committed(&world.name), offsets);
    end();

    assert_each_applied_once(world, 2);
    assert_eq!(world.kafka.members(&world.name), members, "the group left Kafka");
    eventually_eq("the group's state", || world.report(host)["state"].clone(), "running");
}

#[test]
fn database_that_crashes() {
    let server = Server::postgres();
    let world = world_on(server.database(), Kafka::new());
    rides_out(
        &world,
        &world.start(),
        || server.control("crash"),
        "refused",
        || server.control("start"),
    );
}

#[test]
fn database_that_turns_read_only() {
    let world = world();
    let set = |value: &str| {
        let mut session = world.db.session();
        session.rows("SET default_transaction_read_only = off");
        session.rows(&format!(
            "ALTER DATABASE {} SET default_transaction_read_only = {value}",
            world.db.name
        ));
    };
    let fail_over = || {
        set("on");
        world.db.end_host_sessions();
    };
    rides_out(&world, &world.start(), fail_over, "must name the primary", || set("off"));
}

#[test]
fn database_whose_disk_is_full() {
    // Every write to /dev/full fails as on a full disk, and an empty table's file can be a link to it.
    let server = Server::postgres();
    let world = world_on(server.database(), Kafka::new());
    let fill = || {
        let mut session = world.db.session();
        session.rows("CREATE TABLE earlier AS TABLE audit; TRUNCATE audit");
        session.rows("CHECKPOINT");
        let file = server
            .folder()
            .join("server/data")
            .join(&session.rows("SELECT pg_relation_filepath('audit')")[0]);
        fs::remove_file(&file).unwrap();
        std::os::unix::fs::symlink("/dev/full", file).unwrap();
        world.db.end_host_sessions();
    };
    let free = || {
        world
            .db
            .execute("ALTER TABLE audit RENAME TO full_disk; ALTER TABLE earlier RENAME TO audit");
    };
    rides_out(&world, &world.start(), fill, "disk is full", free);
}

#[test]
fn database_that_revokes_a_privilege() {
    let (world, role) = (world(), unique_name());
    world.db.execute(&format!(
        "CREATE ROLE {role} LOGIN; GRANT USAGE ON SCHEMA semel TO {role};
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA semel TO {role};
         GRANT SELECT, INSERT, UPDATE ON items, audit TO {role}"
    ));
    let host = Host::spawn(&mut world.command(&[
        "run",
        "--database",
        &world.db.url.replace("postgres@", &format!("{role}@")),
    ]));
    let revoke = || world.db.execute(&format!("REVOKE INSERT ON items FROM {role}"));
    let grant = || {
        eventually("status to say why", || {
            world.run(&["status"]).ok().contains("permission denied for table items")
        });
        world.db.execute(&format!("GRANT INSERT ON items TO {role}"));
    };
    rides_out(&world, &host, revoke, "Grant the privilege", grant);
}

#[test]
fn table_that_is_away_for_a_while() {
    let world = world();
    let rename =
        |from: &str, to: &str| world.db.execute(&format!("ALTER TABLE {from} RENAME TO {to}"));
    rides_out(
        &world,
        &world.start(),
        || rename("items", "old"),
        "no table `items`",
        || rename("old", "items"),
    );
}

#[test]
fn lock_that_is_held_past_the_poll_interval() {
    let world = world();
    world.configure("kafka.session.timeout.ms = 6000\nkafka.max.poll.interval.ms = 6000");
    let (host, lock) = (world.start(), std::cell::RefCell::new(world.db.session()));
    let hold = || drop(lock.borrow_mut().rows("BEGIN; LOCK items"));
    let release = || drop(lock.borrow_mut().rows("SELECT pg_sleep(9); COMMIT"));
    rides_out(&world, &host, hold, "holds a lock", release);
    assert!(!host.log().contains("poll interval"), "{}", host.log());
}

#[test]
fn statement_that_takes_too_long() {
    let world = world();
    let set_trigger = |body: &str| {
        world.db.execute(&format!(
            "CREATE OR REPLACE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN {body} RETURN NULL; END $$;"
        ));
    };
    set_trigger("");
    world.db.execute("CREATE TRIGGER dawdle BEFORE INSERT ON items EXECUTE FUNCTION dawdle()");
    rides_out(
        &world,
        &world.start(),
        || set_trigger("PERFORM pg_sleep(60);"),
        "57014). If it is only slow, raise `database_timeout`",
        || set_trigger(""),
    );
}

#[test]
fn host_that_starts_while_its_table_is_locked_says_so_and_runs_once_it_is_free() {
    let world = world();
    let mut lock = world.db.session();
    lock.rows("BEGIN; LOCK items");
    send_batch(&world, 0);
    let host = world.start();
    host.wait_for_log("holds a lock");
    eventually("the server to end the wait too", || world.db.waiting_for("items").is_empty());
    lock.rows("COMMIT");
    assert_each_applied_once(&world, 1);
}

#[test]
fn database_that_goes_silent_without_closing_the_connection() {
    let world = world();
    let proxy = Proxy::to(&world.db);
    let host = Host::spawn(&mut world.command(&["run", "--database", &proxy.url]));
    rides_out(
        &world,
        &host,
        || proxy.toggle_silence(),
        "did not answer",
        || proxy.toggle_silence(),
    );
}

#[test]
fn connection_that_is_cancelled_mid_transaction_is_never_used_again() {
    let world = world();
    world.configure("database_connections = 1");
    let mut lock = world.db.session();
    lock.rows("BEGIN; LOCK items IN SHARE MODE");
    send_batch(&world, 0);
    let host = world.start();
    let mut backend = Vec::new();
    eventually("the host to wait for the lock", || {
        backend = world.db.waiting_for("items");
        !backend.is_empty()
    });
    // The frozen backend will answer, but only after the host has given up on it.
    let pid = rustix::process::Pid::from_raw(backend[0].parse().unwrap()).unwrap();
    rustix::process::kill_process(pid, Signal::STOP).unwrap();
    host.wait_for_log("did not answer");
    lock.rows("COMMIT");
    rustix::process::kill_process(pid, Signal::CONT).unwrap();

    assert_each_applied_once(&world, 1);
    eventually_eq(
        "the backend to end",
        || world.db.count(&format!("pg_stat_activity WHERE pid = {}", backend[0])),
        0,
    );
}

#[test]
fn server_messages_in_another_language_are_judged_by_their_codes() {
    let mut server = Server::new("postgres");
    let locale = server.folder().join("de_DE.UTF-8");
    Ran::of(Command::new("localedef").args(["-i", "de_DE", "-f", "UTF-8"]).arg(locale)).ok();
    server
        .variables
        .push(("LOCPATH", format!("{}:/usr/lib/locale", server.folder().display()).into()));
    let server = server.started();
    let world = world_on(server.database(), Kafka::new());
    world.db.execute(&format!("ALTER DATABASE {} SET lc_messages = 'de_DE.UTF-8'", world.db.name));
    let (host, lock) = (world.start(), std::cell::RefCell::new(world.db.session()));
    let run = |sql| drop(lock.borrow_mut().rows(sql));
    rides_out(&world, &host, || run("BEGIN; LOCK items"), "Zeitüberschreitung", || run("COMMIT"));

    world.send([Message::put("bad", -1, -1)]);
    eventually_eq(
        "the dead letter",
        || world.db.count("semel.failed_event WHERE reason LIKE '%verletzt%'"),
        1,
    );
}

#[test]
fn broker_that_restarts() {
    let server = Server::kafka();
    let world = world_on(Database::new(), server.cluster());
    let host = world.start();
    send_batch(&world, 0);
    world.drain();

    server.control("crash");
    eventually_eq("the group's state", || world.report(&host)["state"].clone(), "waiting");
    server.control("start");
    send_batch(&world, 1);
    assert_each_applied_once(&world, 2);
    eventually_eq("the group's state", || world.report(&host)["state"].clone(), "running");
}

#[test]
fn deadlock_between_two_hosts_is_retried() {
    let world = World::new(ITEMS, 2).with_puppet("items");
    world.db.audit("items");
    // Otherwise only one host at a time would write the table.
    world.configure("tables.items.independent_triggers = true");
    // Each event inserts one row, waits at the barrier, and then inserts the other's.
    world.db.execute(
        "CREATE FUNCTION barrier() RETURNS trigger LANGUAGE plpgsql AS
         $$ BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NEW; END $$;
         CREATE TRIGGER barrier BEFORE INSERT ON items FOR EACH ROW WHEN (NEW.id <> NEW.n) EXECUTE FUNCTION barrier()",
    );
    let hosts = [world.start(), world.start()];
    eventually_eq(
        "a partition each",
        || hosts.each_ref().map(|host| world.report(host)["partitions"].as_u64()),
        [Some(1); 2],
    );
    let mut barrier = world.db.session();
    barrier.rows("SELECT pg_advisory_lock(1)");
    let write =
        |row: i32, n: i32| json!({ "upsert": "items", "key": { "id": row }, "values": { "n": n } });
    world.send(
        [0, 1].map(|n| Message::writes(n, json!([write(n, n), write(1 - n, n)])).partition(n)),
    );
    let waiting = "pg_locks l JOIN pg_database d ON d.oid = l.database WHERE NOT granted AND datname = current_database()";
    eventually_eq("both hosts at the barrier", || world.db.count(waiting), 2);
    drop(barrier);
    world.drain();

    assert!(hosts.iter().any(|host| host.log().contains("40P01")), "there was no deadlock");
    assert_eq!((world.db.count("audit"), world.db.count("semel.failed_event")), (4, 0));
    assert_eq!(world.db.rows("SELECT count(DISTINCT n) FROM items"), ["1"]);
}

#[test]
fn row_that_another_session_inserts_at_the_same_moment_is_updated() {
    let world = World::new(ITEMS, 1).with_puppet("items");
    let (host, mut other) = (world.start(), world.db.session());
    other.rows("BEGIN; INSERT INTO items VALUES (1, 0)");
    world.send([Message::put("a", 1, 7)]);
    eventually_eq(
        "the host's insert to wait",
        || {
            world.db.count("pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'")
        },
        1,
    );
    other.rows("COMMIT");

    world.expect_outcomes(&host, [1, 0, 0, 0, 0]);
    assert_eq!(world.db.rows("TABLE items"), ["1|7"]);
}

#[test]
fn thirty_groups_share_the_budget_of_connections_beside_busy_and_blocked_ones() {
    let world = World::new(&format!("{ITEMS} CREATE TABLE locked (id bigint PRIMARY KEY)"), 1)
        .with_puppet("items");
    // More than there are connections, so they must not all get to wait for their lock at once.
    const BLOCKED: usize = 6;
    let role = unique_name();
    // The server itself refuses a fifth connection.
    world.db.execute(&format!(
        "CREATE ROLE {role} LOGIN CONNECTION LIMIT 4; GRANT USAGE ON SCHEMA semel TO {role};
         GRANT ALL ON ALL TABLES IN SCHEMA semel, public TO {role}"
    ));
    world.configure("database_connections = 4\ndatabase_timeout = '4s'").set("batch_size = 1");
    let quiet: Vec<String> = (0..29).map(|_| unique_name()).collect();
    for (index, group) in quiet.iter().enumerate() {
        world.kafka.create_topic(group, 1);
        let table = if index < BLOCKED { "locked" } else { "items" };
        world.configure(&format!("groups.{group} = {{ plugin = 'puppet.wasm', topics = ['{group}'], settings.tables = '{table}' }}"));
    }
    let mut lock = world.db.session();
    lock.rows("BEGIN; LOCK locked IN SHARE MODE");
    for (row, group) in (0..).zip(&quiet[..BLOCKED]) {
        world.kafka.send(
            group,
            [Message::writes("a", json!([{ "upsert": "locked", "key": { "id": row } }]))],
        );
    }
    world.send((0..100_000).map(|n| Message::put(n, -1, n)));
    let host = Host::spawn(&mut world.command(&[
        "run",
        "--database",
        &world.db.url.replace("postgres@", &format!("{role}@")),
    ]));
    eventually("the busy group to start", || world.db.count("items") > 0);

    for (row, group) in (0..).zip(&quiet[BLOCKED..]) {
        world.kafka.send(group, [Message::put("a", row, 1)]);
    }
    eventually_eq("the quiet groups", || world.db.count("items WHERE id >= 0"), 29 - BLOCKED);
    assert_eq!(
        world.db.count("items WHERE id = -1 AND n < 99999"),
        1,
        "the quiet groups waited for the busy one"
    );
    lock.rows("COMMIT");
    eventually_eq("the blocked groups", || world.db.count("locked"), BLOCKED);
    assert!(!host.log().contains("53300"), "{}", host.log());
}
