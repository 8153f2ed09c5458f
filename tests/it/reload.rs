//! Tests that changing the plugins folder under load loses no event and repeats none.

mod folder;
mod open_files;

use std::{
    fs,
    os::unix::fs::symlink,
    sync::mpsc::{self, RecvTimeoutError::Timeout},
    thread,
    time::Duration,
};

use rdkafka::consumer::Consumer;

use crate::{
    sandbox::unruly::{EFFECT, labelled, message, new_world, process_status, replace},
    support::{Host, World, eventually, eventually_eq, unique_name},
};

const FILE: &str = "shop.wasm";
const PATH: &str = "plugins/shop.wasm";

fn audited() -> World {
    let world = new_world(EFFECT, 2);
    world.db.audit("effect");
    world.configure("tables.effect.independent_triggers = true");
    world
}

/// A plugin that asks for the world's group and topic, and writes `number` into each row.
fn version(world: &World, number: usize) -> Vec<u8> {
    labelled(&format!("version={number};group={0};topic={0}", world.name))
}

/// Runs `changes` while events flow, a fifth of them twice. Then checks every event's effect.
fn under_load(world: &World, changes: impl FnOnce()) {
    let (stop, stopped) = mpsc::channel::<()>();
    let sent = thread::scope(|scope| {
        let load = scope.spawn(move || {
            let (mut sent, mut session) = (0, world.db.session());
            while stopped.recv_timeout(Duration::from_millis(10)) == Err(Timeout) {
                // On a slow machine, a backlog would grow without end.
                let behind = format!("SELECT {sent} - count(*) > 1000 FROM effect");
                if session.rows(&behind) == ["t"] {
                    continue;
                }
                let ids = (sent..sent + 10).chain([sent / 2, sent]);
                world.send(ids.map(|id| message(id, "ok", "").partition(id % 2)));
                sent += 10;
            }
            sent as usize
        });
        changes();
        drop(stop);
        load.join().unwrap()
    });
    world.drain();

    let counts = ["effect", "audit", "semel.failed_event"].map(|table| world.db.count(table));
    assert_eq!(counts, [sent, sent, 0]);
    // Versions count from 0 to 9 and round again.
    let steps_back = "(SELECT version::int - lag(version::int) OVER (PARTITION BY id::int % 2 \
                      ORDER BY id::int) AS step FROM effect) steps WHERE (step + 10) % 10 > 5";
    assert_eq!(world.db.count(steps_back), 0, "an old version ran after a newer one");
}

/// Waits until this version handles an event that has no row yet.
#[track_caller]
fn expect_running(world: &World, number: usize) {
    let mut session = world.db.session();
    let mut rows =
        || session.rows(&format!("SELECT count(*) FROM effect WHERE version = '{number}'"));
    let before = rows();
    eventually(&format!("version {number} to handle an event"), || rows() != before);
}

#[track_caller]
fn expect_refusal(world: &World, host: &Host, parts: &[&str]) {
    let has_all = |text: &str| parts.iter().all(|part| text.contains(part));
    eventually(&format!("{parts:?} in the status"), || has_all(&world.run(&["status"]).ok()));
    assert_eq!(host.log().lines().filter(|line| has_all(line)).count(), 1, "{parts:?}");
}

fn rebalances(host: &Host) -> usize {
    host.log().matches("has rebalanced").count()
}

#[test]
fn bad_file_keeps_the_old_version_running_and_says_why() {
    let world = audited();
    world.install_bytes(&version(&world, 1), FILE);
    let host = world.start();
    let next = version(&world, 2);
    under_load(&world, || {
        expect_running(&world, 1);
        for (bytes, cause) in [
            (&next[..next.len() / 2], "half-written or invalid"),
            (b"<html>404</html>", "not WebAssembly"),
            (b"\0asm\x01\0\0\0", "core WebAssembly module"),
            (&replace(&next, "occurred-at", "occurred-on"), "another world"),
            (&replace(&next, "table=effect", "table=absent"), "has no table `absent`"),
        ] {
            world.install_bytes(bytes, FILE);
            expect_refusal(&world, &host, &[FILE, cause]);
            expect_running(&world, 1);
        }
        // As cp does it: in place.
        fs::write(world.path(PATH), &next).unwrap();
        expect_running(&world, 2);
    });
    eventually("the refusal to be gone", || !world.run(&["status"]).ok().contains("refused"));
}

#[test]
fn new_file_starts_its_group_and_deleting_it_stops_the_group() {
    let world = audited();
    let host = world.start();
    host.wait_for_log("no plugin is running");
    under_load(&world, || {
        world.install_bytes(&version(&world, 1), FILE);
        expect_running(&world, 1);

        fs::remove_file(world.path(PATH)).unwrap();
        let client = world.kafka.group(&world.name);
        eventually("the group to leave Kafka", || {
            let list = client.fetch_group_list(Some(&world.name), Duration::from_secs(60));
            list.unwrap().groups().iter().any(|group| group.state() == "Empty")
        });
        eventually("the group to leave the status", || world.report(&host).is_null());
        // It handed on the offset of every event that it applied.
        let last = "SELECT max(split_part(source_position, '/', 3)::int) + 1 FROM \
                    semel.processed_event GROUP BY split_part(source_position, '/', 2) \
                    ORDER BY split_part(source_position, '/', 2)";
        for (applied, committed) in world.db.rows(last).iter().zip(world.committed(&world.name)) {
            assert!(applied.parse::<i64>().unwrap() <= committed, "{applied} > {committed}");
        }

        world.install_bytes(&version(&world, 2), FILE);
        expect_running(&world, 2);
    });
}

#[test]
fn second_file_for_a_running_group_is_refused_until_the_first_is_deleted() {
    let world = audited();
    world.install_bytes(&version(&world, 1), FILE);
    let host = world.start();
    under_load(&world, || {
        expect_running(&world, 1);
        world.install_bytes(&version(&world, 2), "another.wasm");
        expect_refusal(&world, &host, &["another.wasm", FILE, "already runs"]);
        expect_running(&world, 1);
        assert_eq!(world.db.count("effect WHERE version = '2'"), 0);

        fs::remove_file(world.path(PATH)).unwrap();
        expect_running(&world, 2);
    });
}

#[test]
fn swapped_symlink_reloads_as_in_a_kubernetes_mount() {
    let world = audited();
    let publish = |number: usize| {
        let folder = format!("..version-{number}");
        let path = |name: &str| world.path("plugins").join(name);
        fs::create_dir(path(&folder)).unwrap();
        fs::write(path(&folder).join(FILE), version(&world, number)).unwrap();
        symlink(&folder, path("..data_tmp")).unwrap();
        fs::rename(path("..data_tmp"), path("..data")).unwrap();
    };
    publish(1);
    symlink(format!("..data/{FILE}"), world.path(PATH)).unwrap();
    let host = world.start();
    under_load(&world, || {
        expect_running(&world, 1);
        publish(2);
        fs::remove_dir_all(world.path("plugins/..version-1")).unwrap();
        expect_running(&world, 2);
    });
    assert!(!host.log().contains("refused"));
}

#[test]
fn change_that_raises_no_notification_is_found_by_the_rescan() {
    let world = audited();
    // Only the plugins folder is watched, and nothing in it changes.
    let target = world.path("elsewhere");
    fs::write(&target, version(&world, 1)).unwrap();
    symlink(&target, world.path(PATH)).unwrap();
    let _host = world.start();
    under_load(&world, || {
        expect_running(&world, 1);
        // The same file, length and modification time, as after `cp -p` of a reproducible build.
        let modified = fs::metadata(&target).unwrap().modified().unwrap();
        fs::write(&target, version(&world, 2)).unwrap();
        fs::File::open(&target).unwrap().set_modified(modified).unwrap();
        expect_running(&world, 2);
    });
}

#[test]
fn reload_that_changes_the_topic_rebalances_and_reads_only_the_new_one() {
    let world = audited();
    let topic = unique_name();
    world.kafka.create_topic(&topic, 1);
    world.kafka.send(&topic, [message("new", "ok", "")]);
    world.send([message("old", "ok", "")]);
    world.install_bytes(&version(&world, 1), FILE);
    let host = world.start();
    world.drain();
    let before = rebalances(&host);

    let moved = labelled(&format!("version=2;group={};topic={topic}", world.name));
    world.install_bytes(&moved, FILE);
    let rows = || world.db.rows("SELECT id, version FROM effect ORDER BY version");
    eventually_eq("the new topic's event", rows, ["old|1", "new|2"]);
    assert!(rebalances(&host) > before);

    // The old topic's records stay in Kafka for a version that wants them.
    world.send([message("late", "ok", "")]);
    world.install_bytes(&version(&world, 3), FILE);
    eventually_eq("the old topic's event", rows, ["old|1", "new|2", "late|3"]);
}

#[test]
fn reload_can_change_the_pattern_that_a_handler_asks_for() {
    let world = audited();
    let topic = |suffix: &str| format!("{}.{suffix}", world.name);
    let install = |number: usize, suffix: &str| {
        let label = format!("version={number};group={};topic={}", world.name, topic(suffix));
        world.install_bytes(&labelled(&label), FILE);
    };
    for id in ["a1", "b1"] {
        world.kafka.create_topic(&topic(id), 1);
        world.kafka.send(&topic(id), [message(id, "ok", "")]);
    }
    install(1, "a*");
    let _host = world.start();
    let rows = || world.db.rows("SELECT id, version FROM effect ORDER BY version");
    eventually_eq("the first pattern's event", rows, ["a1|1"]);
    install(2, "b*");
    eventually_eq("the second pattern's event", rows, ["a1|1", "b1|2"]);

    world.kafka.send(&topic("a1"), [message("late", "ok", "")]);
    install(3, "*1");
    eventually_eq("the event that was left in Kafka", rows, ["a1|1", "b1|2", "late|3"]);
}

/// What an old version would hold if it were kept, each with how much it may vary by chance.
fn footprint(host: &Host) -> [(&'static str, usize, usize); 4] {
    let proc = |name: &str| format!("/proc/{}/{name}", host.pid());
    let maps = fs::read_to_string(proc("maps")).unwrap();
    [
        ("code mappings", maps.matches(" r-xp ").count(), 5),
        ("open files", fs::read_dir(proc("fd")).unwrap().count(), 20),
        ("threads", process_status(host, "Threads"), 20),
        ("KiB of memory", process_status(host, "VmRSS"), 30 << 10),
    ]
}

#[test]
fn hundred_reloads_under_load_need_no_rebalance_and_leave_nothing_behind() {
    let world = audited();
    // Names of this run in the file would make each version a miss in the compile cache.
    world.add_group(&world.name, FILE);
    let reload = |round: usize| {
        let number = round % 10;
        world.install_bytes(&labelled(&format!("version={number}")), FILE);
        expect_running(&world, number);
    };
    let host = world.start();
    under_load(&world, || {
        (1..=10).for_each(reload);
        let (before, rebalanced) = (footprint(&host), rebalances(&host));
        (11..=110).for_each(reload);

        assert_eq!(rebalances(&host), rebalanced);
        for ((what, before, slack), (_, after, _)) in before.into_iter().zip(footprint(&host)) {
            println!("{what}: {before} before, {after} after");
            assert!(after <= before + slack, "{what} grew from {before} to {after}");
        }
    });
    assert_eq!(host.log().matches("plugin reloaded").count(), 109);
}
