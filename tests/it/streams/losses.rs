//! What Redis can lose or undo. None of it may lose an entry that Redis still has.

use rustix::process::Signal;

use super::{add_at, expect_applied, expect_incidents, numbered, world};
use crate::support::{Host, Redis, World, eventually, eventually_eq};

/// Makes a change between two of the host's commands.
fn unnoticed(world: &World, host: &Host, change: impl FnOnce()) {
    world.drain();
    host.signal(Signal::STOP);
    change();
    host.signal(Signal::CONT);
}

#[test]
fn entries_that_are_removed_before_they_apply_are_counted_in_an_incident() {
    let world = world(1);
    let (redis, stream) = (world.redis(), world.stream(0));
    add_at(&world, 1, 1..=3);
    let host = world.start();
    // Trimming what has been applied loses nothing.
    unnoticed(&world, &host, || {
        add_at(&world, 4, 4..=5);
        redis.run(&format!("XTRIM {stream} MAXLEN 2"));
    });
    expect_applied(&world, 1..=5);
    expect_incidents(&world, &[]);

    unnoticed(&world, &host, || {
        add_at(&world, 6, 6..=10);
        redis.run(&format!("XTRIM {stream} MAXLEN 2"));
    });
    expect_incidents(&world, &["3 entries after 0-5 were trimmed"]);
    unnoticed(&world, &host, || {
        add_at(&world, 11, 11..=13);
        redis.run(&format!("XDEL {stream} 0-12"));
    });
    expect_incidents(&world, &["1 entry after 0-10 was trimmed or deleted"]);

    // Redis would deliver these pending entries again with no fields.
    world.drain();
    let mut lock = world.db.session();
    lock.rows("BEGIN; LOCK items");
    add_at(&world, 14, 14..=17);
    eventually_eq("the pending entries", || redis.group(&stream, "pending"), Some(4));
    drop((host, lock));
    redis.run(&format!("XTRIM {stream} MINID 0-16"));
    world.consume();
    expect_incidents(&world, &["2 entries after 0-13 were trimmed"]);
    expect_applied(&world, [1, 2, 3, 4, 5, 9, 10, 11, 13, 16, 17]);
    assert_eq!(world.db.count("semel.failed_event"), 0);
}

#[test]
fn flush_or_deleted_stream_or_group_loses_nothing_even_if_entry_ids_repeat() {
    let world = world(1);
    let (redis, name, stream) = (world.redis(), &world.name, world.stream(0));
    world.configure(&format!("topics.'{stream}'.id = 'position'"));
    add_at(&world, 1, 1..=3);
    let host = world.start();
    let changes = [
        (format!("XGROUP DESTROY {stream} {name}"), 4, 4..=5),
        ("FLUSHALL".into(), 1, 6..=12),
        (format!("DEL {stream}"), 1, 13..=14),
    ];
    for (command, first_id, numbers) in changes {
        unnoticed(&world, &host, || {
            redis.run(&command);
            add_at(&world, first_id, numbers.clone());
        });
        expect_applied(&world, 1..=*numbers.end());
        expect_incidents(&world, &["was deleted"]);
    }
    // An application that finds no group often creates one at the stream's end.
    unnoticed(&world, &host, || {
        redis.run(&format!("DEL {stream}"));
        add_at(&world, 1, 15..=19);
        redis.run(&format!("XGROUP CREATE {stream} {name} $"));
    });
    expect_applied(&world, 1..=19);
    assert_eq!(
        world.run(&["trace", &format!("{stream}/0/0-1")]).ok().matches(": applied").count(),
        4
    );
}

#[test]
fn failover_repeats_no_effect_and_loses_no_entry_of_the_new_primary() {
    let world = world(1);
    let (primary, stream) = (world.redis(), world.stream(0));
    primary.run("CONFIG SET repl-diskless-sync-delay 0");
    let port = primary.server.ports[0];
    let replica = Redis::with(&format!("replicaof 127.0.0.1 {port}\nenable-protected-configs yes"));
    add_at(&world, 1, 1..=3);
    let host = world.start();
    world.drain();
    let mut lock = world.db.session();
    lock.rows("BEGIN; LOCK items");
    add_at(&world, 4, 4..=6);
    eventually_eq("the replica's pending entries", || replica.group(&stream, "pending"), Some(3));
    replica.run("REPLICAOF NO ONE");
    drop(lock);
    add_at(&world, 7, 7..=9);
    world.drain();

    primary.server.control("crash");
    host.wait_until_group_waits_for("Redis at");
    // The new primary has forgotten three acknowledgements, and gives three ids to other events.
    let entry = |(message, id)| (stream.clone(), format!("0-{id}"), message);
    replica.add(numbered(10..=14).zip(7..).map(entry));
    replica.run(&format!("CONFIG SET port {port}"));
    expect_applied(&world, 1..=14);
    expect_incidents(
        &world,
        &["as after a failover or a restart, so the group reads again from 0-4"],
    );
    world.drain();
}

#[test]
fn slow_answer_is_no_outage_and_a_restart_or_a_demotion_only_delays() {
    let world = world(1);
    let redis = world.redis();
    let host = Host::spawn(&mut world.command(&["run", "--set", "redis_timeout=1m"]));
    world.drain();
    // This is longer than the client library would wait by default.
    redis.run("CLIENT PAUSE 1200");
    world.send(numbered(1..=3));
    expect_applied(&world, 1..=3);
    assert!(!host.log().contains("waits"), "{}", host.log());

    redis.server.control("crash");
    eventually_eq("the state", || world.report(&host)["state"].clone(), "waiting");
    redis.server.control("start");
    redis.run(&format!("REPLICAOF 127.0.0.1 {}", redis.server.ports[1]));
    host.wait_until_group_waits_for("read only replica");
    redis.run("REPLICAOF NO ONE");
    world.send(numbered(4..=6));
    expect_applied(&world, 1..=6);
    eventually("the group to run", || world.report(&host)["state"] == "running");
    expect_incidents(&world, &[]);
}

#[test]
fn stream_that_cannot_be_read_waits_and_holds_up_no_other() {
    let world = world(3);
    let (redis, [first, second, third]) = (world.redis(), [0, 1, 2].map(|it| world.stream(it)));
    redis.run(&format!("SET {second} text"));
    let ids = ["5-1", "5-1000000", "6-0"].map(String::from);
    redis.add(
        ids.into_iter().zip(numbered(1..=3)).map(|(id, message)| (first.clone(), id, message)),
    );
    let host = world.start();
    expect_applied(&world, [1]);
    host.wait_for_log("the entry 5-1000000 has an id that semel cannot store");
    redis.add(numbered(4..=4).map(|message| (third.clone(), "*".into(), message)));
    expect_applied(&world, [1, 4]);
    redis.run(&format!("XDEL {first} 5-1000000"));
    expect_applied(&world, [1, 4, 3]);
    host.wait_for_log(&format!("the stream `{second}` waits"));
    redis.run(&format!("DEL {second}"));
    host.wait_for_log("reads all its streams again");
}

/// Redis starts without its volume, and then with it.
#[test]
fn pruned_entries_that_come_back_after_a_flush_make_the_stream_wait() {
    let world = world(1);
    let redis = world.redis();
    add_at(&world, 1, 1..=3);
    world.consume();
    world.db.execute("UPDATE semel.claim SET processed_at = now() - interval '9 days'");
    let pruned = world.run(&["prune", "--older-than", "3d", "--json"]).json();
    assert_eq!(pruned["groups"][&world.name]["guard_rows"], 3);
    redis.run("SWAPDB 0 1");
    let host = world.start();
    expect_incidents(&world, &["was deleted"]);
    host.stop();
    redis.run("SWAPDB 0 1");
    let host = world.start();
    host.wait_for_log("so the stream waits");
    expect_applied(&world, 1..=3);
}

#[test]
fn deleted_group_goes_on_at_its_checkpoint_although_the_last_entry_was_deleted_too() {
    let world = world(1);
    let (redis, name, stream) = (world.redis(), &world.name, world.stream(0));
    world.set("start = 'latest'");
    add_at(&world, 1, 1..=1);
    let host = world.start();
    world.wait_for_partitions(&host);
    add_at(&world, 2, 2..=3);
    expect_applied(&world, 2..=3);
    unnoticed(&world, &host, || {
        redis.run(&format!("XDEL {stream} 0-3"));
        redis.run(&format!("XGROUP DESTROY {stream} {name}"));
        add_at(&world, 4, 4..=4);
    });
    expect_applied(&world, 2..=4);
}
