//! Tests misbehaving handlers in a running host, beside groups that must not be affected.

use std::{fs, process::Command, thread::sleep, time::Duration};

use rustix::process::Signal;

use super::unruly::{EFFECT, PYTHON, RUST, assert_says, message, new_world, process_status};
use crate::support::{Host, Message, World, eventually, eventually_eq, unique_name};

const OTHER: &str = "CREATE TABLE other (LIKE effect INCLUDING ALL);";

/// The Rust guest as the first group.
fn unruly_world() -> World {
    let world = new_world(&[EFFECT, OTHER].concat(), 1);
    world.install_bytes(&RUST, "unruly.wasm");
    world.add_group(&world.name, "unruly.wasm");
    world
}

/// A group that reads a topic of its own name, and writes the table `other`.
struct Neighbour<'a> {
    world: &'a World,
    name: String,
    sent: usize,
}

impl<'a> Neighbour<'a> {
    fn add(world: &'a World) -> Self {
        let name = unique_name();
        world.kafka.create_topic(&name, 1);
        world.install_bytes(&RUST, "neighbour.wasm");
        let settings = format!("settings = {{ topic = '{name}', table = 'other' }}");
        world.configure(&format!("groups.{name} = {{ plugin = 'neighbour.wasm', {settings} }}"));
        Self { world, name, sent: 0 }
    }

    /// Sends it new events, and waits until it has applied them.
    #[track_caller]
    fn keeps_going(&mut self) {
        let events = (self.sent..self.sent + 20).map(|id| message(id, "ok", ""));
        self.world.kafka.send(&self.name, events);
        self.sent += 20;
        eventually_eq("the neighbour's rows", || self.world.db.count("other"), self.sent);
    }
}

fn healthy(count: usize, kind: &str, argument: &str) -> Vec<Message> {
    (0..count).map(|id| message(id, kind, argument)).collect()
}

fn reason(world: &World, id: &str) -> String {
    let dead = format!("semel.failed_event WHERE status = 'dead' AND event_id = '{id}'");
    world.db.rows(&format!("SELECT reason FROM {dead}")).concat()
}

#[test]
fn each_misbehaviour_makes_one_dead_letter_while_another_group_keeps_going() {
    let misbehaviours = [
        ("loop", "", "`time_limit`"),
        ("sleep-loop", "", "`time_limit`"),
        ("print-loop", "", "`time_limit`"),
        ("recurse", "", "call stack exhausted"),
        ("leak-loop", "", "`memory_limit_mib`"),
        ("leak-handles", "", "handles"),
        ("write-then", "panic", "the order is cursed"),
        ("write-then", "exit", "exited"),
        ("error", "NUL \0 in the reason", "in the reason"),
        ("flood-writes", "1000000000", "`write_limit`"),
        ("flood-bytes", "1000000", "32 MiB"),
        ("table", "other", "not granted"),
        ("table", "semel.processed_event", "not granted"),
        ("table", "effect; DROP TABLE other; --", "not granted"),
        ("column", "note\" = ''; DROP TABLE other; --", "has no column"),
        ("twice", "", "at most once"),
    ];
    let world = unruly_world();
    world.set("time_limit = '500ms'").set("memory_limit_mib = 64");
    let mut neighbour = Neighbour::add(&world);
    let host = world.start();

    for (number, (kind, argument, _)) in misbehaviours.iter().enumerate() {
        let bad = message(format!("bad-{number}"), kind, argument);
        world.send([bad, message(format!("good-{number}"), "sleep", "86400")]);
        neighbour.keeps_going();
    }
    let count = misbehaviours.len();
    world.expect_outcomes(&host, [count as u64, 0, 0, 0, count as u64]);
    for (number, (_, _, cause)) in misbehaviours.iter().enumerate() {
        assert_says(&reason(&world, &format!("bad-{number}")), &[cause]);
    }
    assert_eq!([world.db.count("effect"), world.db.count("effect WHERE id ~ '^good'")], [count; 2]);
    let peak = process_status(&host, "VmHWM");
    assert!(peak < 300 << 10, "the host grew to {peak} KiB");
}

#[test]
fn more_looping_groups_than_processors_stop_neither_another_group_nor_a_shutdown() {
    let world = unruly_world();
    world.set("time_limit = '1h'");
    let stuck = std::thread::available_parallelism().unwrap().get().min(16) + 1;
    for group in (1..stuck).map(|_| unique_name()) {
        world.add_group(&group, "unruly.wasm");
        world.configure(&format!("groups.{group}.time_limit = '1h'"));
    }
    let mut neighbour = Neighbour::add(&world);
    let host = world.start();
    world.send([message("first", "ok", "")]);
    let guards = || world.db.count("semel.processed_event");
    eventually_eq("every group to be reading", guards, stuck);

    world.send([message("endless", "loop", "")]);
    eventually("every group to be looping", || threads(&host, "stat", ") R ") >= stuck);
    neighbour.keeps_going();
    host.stop();
    assert_eq!(world.committed(&world.name), [1]);
    assert_eq!(world.db.count("semel.failed_event"), 0);
}

#[test]
fn slow_handler_with_a_backlog_starves_no_partition() {
    let world = new_world(EFFECT, 2);
    world.install_bytes(&RUST, "unruly.wasm");
    world.add_group(&world.name, "unruly.wasm");
    // Each event takes longer than the host waits before it drops what it has fetched ahead.
    world.set("time_limit = '1200ms'").set("batch_size = 1");
    world.send((0..40).map(|id| message(id, "loop", "").partition(id % 2)));
    let _host = world.start();

    let dead = |partition| {
        world.db.count(&format!("semel.failed_event WHERE event_id::int % 2 = {partition}"))
    };
    eventually("both partitions to move", || dead(0).min(dead(1)) > 0 || dead(0).max(dead(1)) > 15);
    assert!(dead(0).min(dead(1)) > 0, "one partition starved the other");
}

#[test]
fn plugin_that_asks_for_a_host_table_or_fails_to_load_stops_no_other_group() {
    let world = new_world(&[EFFECT, OTHER].concat(), 1);
    let plugins = [
        ("table = 'semel.processed_event'", "semel.processed_event"),
        ("table = 'effect; DROP TABLE other'", "has no table"),
        ("subscribe = 'loop'", "fails in `subscribe`"),
    ];
    for (number, (setting, _)) in plugins.iter().enumerate() {
        let (group, file) = (unique_name(), format!("{number}.wasm"));
        world.install_bytes(&RUST, &file);
        world.add_group(&group, &file);
        world.configure(&format!("groups.{group}.settings.{setting}"));
    }
    let mut neighbour = Neighbour::add(&world);
    world.send([message("a", "ok", "")]);
    let host = world.start();
    neighbour.keeps_going();

    let log = host.stop();
    for (number, (_, cause)) in plugins.iter().enumerate() {
        let line = log.lines().find(|line| line.contains(&format!("{number}.wasm")));
        assert_says(line.unwrap(), &["plugin refused", cause]);
    }
    assert_eq!(world.db.count("semel.processed_event"), neighbour.sent);
}

#[test]
fn guest_output_is_logged_with_group_and_event_escaped_and_bounded() {
    let world = unruly_world();
    world.set("isolation = 'batch'");
    world.send([
        message("lines", "flood-log", "100000"),
        message("bytes", "flood-stdout", "10000000"),
        message("talker", "say", "hello\u{1b}[2J\rthere"),
        message("forger", "say", "first\nERROR forged"),
        message("panicker", "panic", ""),
    ]);
    let host = world.start();
    world.expect_outcomes(&host, [4, 0, 0, 0, 1]);
    let log = host.stop();

    let of_event = |id: &str| {
        let tag = format!("group={:?} event={id:?}", world.name);
        let printed = log.lines().filter(|line| !line.contains("dead letter"));
        printed.filter(|line| line.contains(&tag)).collect::<Vec<_>>()
    };
    let [logged, out, err] = of_event("talker")[..] else { panic!("{log}") };
    assert_says(logged, &["ERROR", r"log hello\u{1b}[2J\rthere", r#"source="log""#]);
    assert_says(out, &["INFO", r"out hello\u{1b}", r#"source="stdout""#]);
    assert_says(err, &["WARN", r"err hello\u{1b}", r#"source="stderr""#]);
    assert_eq!(of_event("forger").len(), 5);
    assert!(log.lines().all(|line| line.starts_with(|first: char| first.is_ascii_digit())));
    // Its first run, in the used instance, leaves no trace.
    assert_eq!(of_event("panicker").concat().matches("the order is cursed").count(), 1);

    assert_eq!(of_event("lines").len(), 101);
    assert_says(of_event("lines")[100], &["was dropped"]);
    assert_says(of_event("bytes")[1], &["was dropped"]);
    assert!(log.len() < 50_000, "the log has {} bytes", log.len());
}

#[test]
fn leaking_handler_under_batch_isolation_applies_200_000_events_in_bounded_memory() {
    let world = unruly_world();
    // It leaks 3 GB in all, and reaches its limit several times in each batch.
    world.set("isolation = 'batch'").set("memory_limit_mib = 8");
    world.send(healthy(200_000, "leak", "16000"));
    let host = world.start();
    world.drain();

    world.expect_outcomes(&host, [200_000, 0, 0, 0, 0]);
    assert_eq!(world.db.count("effect"), 200_000);
    let peak = process_status(&host, "VmHWM");
    assert!(peak < 300 << 10, "the host grew to {peak} KiB");
}

#[test]
fn host_frozen_past_the_time_limit_fails_no_event() {
    let world = unruly_world();
    world.set("time_limit = '1s'");
    // The handler is busy nearly all the time, so the freezes fall inside events.
    world.send(healthy(60, "work", "50000000"));
    let host = world.start();
    for _ in 0..2 {
        let applied = world.db.count("effect");
        eventually("the handler to be at work", || world.db.count("effect") > applied);
        host.signal(Signal::STOP);
        sleep(Duration::from_millis(1_200));
        let frozen_at = world.db.count("effect");
        host.signal(Signal::CONT);
        assert!(frozen_at < 60, "the work was done before the freeze");
    }
    world.expect_outcomes(&host, [60, 0, 0, 0, 0]);
}

#[test]
fn one_plugin_as_two_groups_has_separate_settings_limits_and_grants() {
    let world = unruly_world();
    let second = unique_name();
    world.set("settings.currency = 'KRW'").set("tables = ['effect']");
    world.add_group(&second, "unruly.wasm");
    for line in ["settings = { currency = 'EUR', table = 'other' }", "memory_limit_mib = 4"] {
        world.configure(&format!("groups.{second}.{line}"));
    }
    world.send([
        message("a", "setting", "currency"),
        message("b", "leak", "8000000"),
        message("c", "table", "effect"),
    ]);
    let _host = world.start();
    world.drain();
    world.drain_group(&second);

    let notes = |table| world.db.rows(&format!("SELECT id, note FROM {table} ORDER BY id"));
    assert_eq!(notes("effect"), [r#"a|Some("KRW")"#, "b|8000000", "c|effect", "stray|"]);
    assert_eq!(notes("other"), [r#"a|Some("EUR")"#]);
    assert_says(&reason(&world, "b"), &["more than 4 MiB"]);
    assert_says(&reason(&world, "c"), &["not granted"]);
}

#[test]
fn host_without_address_space_for_the_pool_still_runs_and_limits_handlers() {
    let world = unruly_world();
    world.send([message("bad", "leak-loop", ""), message("good", "leak", "100000000")]);
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -v 33554432 && exec "$0" run"#, env!("CARGO_BIN_EXE_semel")]);
    let host = Host::spawn(command.current_dir(world.path("")));

    world.expect_outcomes(&host, [1, 0, 0, 0, 1]);
    assert_says(&host.log(), &["cannot reserve address space"]);
    assert_says(&reason(&world, "bad"), &["`memory_limit_mib`"]);
}

#[test]
fn python_plugin_compiles_while_a_rust_one_keeps_going_and_then_both_run() {
    let world = World::new(&[EFFECT, OTHER].concat(), 1);
    world.configure(&format!("cache = {:?}", world.path("empty-cache")));
    world.add_group(&world.name, "python.wasm");
    let mut neighbour = Neighbour::add(&world);
    let host = world.start();
    neighbour.keeps_going();

    world.install_bytes(&PYTHON, "python.wasm");
    let is_compiling = || threads(&host, "comm", "plugin-compile") > 0;
    eventually("the compile to start", is_compiling);
    for _ in 0..3 {
        neighbour.keeps_going();
    }
    assert!(is_compiling(), "the neighbour's events waited for the compile");

    world.send([
        message("a", "say", "hello"),
        message("a", "say", "hello"),
        message("table", "catch-table", "other"),
        message("column", "catch-column", "colour"),
    ]);
    world.expect_outcomes(&host, [1, 1, 0, 0, 2]);
    neighbour.keeps_going();
    assert_eq!(world.db.rows("SELECT * FROM effect"), ["a|hello|python"]);
    assert_says(&reason(&world, "table"), &["not granted"]);
    assert_says(&reason(&world, "column"), &["has no column", "colour"]);
    assert_says(&host.log(), &[&format!("out hello group={:?} event=\"a\"", world.name)]);
}

/// How many of the host's threads have `part` in this file of theirs in `/proc`.
fn threads(host: &Host, file: &str, part: &str) -> usize {
    let threads = fs::read_dir(format!("/proc/{}/task", host.pid())).unwrap().flatten();
    let texts = threads.filter_map(|thread| fs::read_to_string(thread.path().join(file)).ok());
    texts.filter(|text| text.contains(part)).count()
}
