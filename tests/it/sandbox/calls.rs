//! Tests what one call of a handler can see and do.

use std::{fs, io::ErrorKind, net::TcpListener, sync::mpsc, thread, time::Duration};

use semel::{
    handler::{Plugin, Runtime, THREAD_STACK},
    model::{Event, Headers},
};

use super::unruly::{PYTHON, RUST, assert_says, call, event, load_as, run, rust};

const TIGHT: &str = "time_limit = '500ms'\nmemory_limit_mib = 96\nwrite_limit = 100";

/// Each misbehaviour fails its own event for the stated reason, and the same runner goes on.
fn assert_each_costs_only_its_event(plugin: &Plugin, misbehaviours: &[(&str, &str, &str)]) {
    let mut runner = plugin.runner();
    for (kind, argument, reason) in misbehaviours {
        assert_says(&run(&mut runner, &event("bad", kind, argument)).expect_err(kind), &[reason]);
        let next = runner.handle(&event("good", "ok", "")).expect(kind);
        assert_eq!(next.len(), 1, "writes of `{kind}` reached the next event");
    }
}

#[test]
fn rust_guest_that_misbehaves_fails_only_its_own_event() {
    for isolation in ["event", "batch"] {
        assert_each_costs_only_its_event(
            &rust(&format!("{TIGHT}\nisolation = '{isolation}'")),
            &[
                ("error", "no such customer", "no such customer"),
                ("error", "", "an empty error"),
                ("write-then", "error", "an empty error"),
                ("write-then", "trap", "unreachable"),
                ("panic", "", "the order is cursed"),
                ("trap", "", "in unruly::misbehave"),
                ("exit", "0", "exited with status 0"),
                ("exit", "1", "exited with status 1"),
                ("loop", "", "ran for more than 500ms"),
                ("sleep-loop", "", "`time_limit`"),
                ("print-loop", "", "`time_limit`"),
                ("recurse", "", "call stack exhausted"),
                ("leak-loop", "", "more than 96 MiB of memory"),
                ("grow", "65536", "`memory_limit_mib`"),
                ("leak-handles", "", "more than 10000 streams, timers"),
                ("random-bytes", "4000000000", "more than 16 MiB of random bytes"),
                ("flood-writes", "1000000000", "more than 100 writes"),
                ("flood-bytes", "99", "writes more than 32 MiB"),
                ("huge-write", "34000000", "too much data"),
                ("table", "refunds", "writes `refunds`, which is not granted"),
                ("table", "semel.processed_event", "not granted"),
                ("table", "effect; DROP TABLE effect", "not granted"),
            ],
        );
    }
}

/// One test, as loading Python takes seconds when it is not in the cache.
#[test]
fn python_guest_is_deterministic_and_cannot_catch_a_broken_rule() {
    let plugin = load_as(&PYTHON, "python", TIGHT).unwrap();
    assert_each_costs_only_its_event(
        &plugin,
        &[
            ("error", "no such customer", "no such customer"),
            ("raise", "bad total", "ValueError: bad total"),
            ("recurse", "", "RecursionError"),
            ("exit", "", "exited with status 1"),
            ("catch-loop", "", "`time_limit`"),
            ("catch-leak", "", "`memory_limit_mib`"),
            ("catch-table", "refunds", "not granted"),
            ("catch-flood", "101", "`write_limit`"),
        ],
    );

    let mut runner = plugin.runner();
    let mut note = |event| run(&mut runner, &event).unwrap();
    let [first, other, again] = ["a", "b", "a"].map(|id| note(event(id, "random", "")));
    assert_eq!(first, again);
    assert!(first.split(' ').zip(other.split(' ')).all(|(a, b)| a != b), "{first} / {other}");
    assert_eq!([note(event("a", "calls", "")), note(event("b", "calls", ""))], ["1", "1"]);
    assert_eq!(note(event("a", "files", env!("CARGO_MANIFEST_DIR"))), "exists False");
    assert_eq!(
        note(Event { occurred_at: 1_700_000_000_000_005, ..event("a", "sleep", "86400") }),
        "slept 86400 s, 2023-11-14T22:13:20.000005+00:00"
    );
}

#[test]
fn guest_just_within_its_limits_succeeds() {
    let plugin = rust("memory_limit_mib = 48\nwrite_limit = 100");
    assert_eq!(plugin.runner().handle(&event("a", "flood-writes", "99")).unwrap().len(), 100);
    assert!(call(&plugin, "flood-writes", "100").is_err());
    assert!(call(&plugin, "flood-bytes", "31").is_ok());
    assert!(call(&plugin, "leak", "46000000").is_ok());
    assert!(call(&plugin, "flood-log", "100000").is_ok());
}

#[test]
fn handler_sees_every_part_of_the_event() {
    let headers = Headers::from_iter([("trace", Some([1, 2])), ("empty", None)]);
    let event = Event {
        id: "주문-1".into(),
        kind: Some("echo".into()),
        topic: "orders",
        key: Some(vec![0, 255].into()),
        payload: None,
        headers: &headers,
        attributes: vec![("subject".into(), "order-7".into())],
        occurred_at: -5,
        ..Event::default()
    };
    assert_eq!(
        run(&mut rust("").runner(), &event).unwrap(),
        r#"Event { id: "주문-1", kind: Some("echo"), topic: "orders", key: Some([0, 255]), "#
            .to_owned()
            + r#"payload: None, headers: [Header { name: "trace", value: Some([1, 2]) }, "#
            + r#"Header { name: "empty", value: None }], attributes: [("subject", "order-7")], "#
            + "occurred-at: -5 }"
    );
}

#[test]
fn long_or_binary_error_becomes_a_short_printable_reason() {
    let reason = call(&rust(""), "error", &"é\0\u{1b}[2J".repeat(100_000)).unwrap_err();
    assert!(reason.starts_with(r"é\u{0}\u{1b}[2J") && reason.len() < 4_200, "{reason}");
}

#[test]
fn globals_last_for_one_event_or_under_batch_isolation_for_one_runner() {
    for (isolation, expected) in [("event", ["1", "1", "1"]), ("batch", ["1", "2", "3"])] {
        let plugin = rust(&format!("isolation = '{isolation}'"));
        for _batch in 0..2 {
            let mut runner = plugin.runner();
            let calls =
                ["a", "b", "c"].map(|id| run(&mut runner, &event(id, "calls", "")).unwrap());
            assert_eq!(calls, expected);
        }
    }
}

#[test]
fn sleep_returns_at_once_and_the_wall_clock_stays_at_the_events_time() {
    let plugin = rust("isolation = 'batch'");
    let mut runner = plugin.runner();
    for (occurred_at, wall_clock) in [(1_700_000_000_123_456, "1700000000123456"), (-1, "0")] {
        let event = Event { occurred_at, ..event("a", "sleep", "31536000") };
        let expected = format!("slept 31536000 s, wall clock {wall_clock}");
        assert_eq!(run(&mut runner, &event).unwrap(), expected);
    }
}

#[test]
fn all_three_random_sources_depend_on_group_and_event_id_alone() {
    let draw = |group: &str, settings: &str, ids: &[&str]| {
        let plugin = load_as(&RUST, group, settings).unwrap();
        let mut runner = plugin.runner();
        let notes = ids.iter().map(|id| run(&mut runner, &event(id, "random", "")).unwrap());
        notes.collect::<Vec<_>>().pop().unwrap()
    };
    let first = draw("shop", "", &["a"]);
    assert_eq!(first, draw("shop", "", &["b", "a"]));
    assert_eq!(first, draw("shop", "isolation = 'batch'", &["b", "a"]));
    for other in [draw("shop", "", &["b"]), draw("mail", "", &["a"]), draw("sho", "", &["pa"])] {
        let differing = first.split(' ').zip(other.split(' ')).filter(|(a, b)| a != b);
        assert_eq!(differing.count(), 3, "{first} / {other}");
    }
}

#[test]
fn nan_has_the_same_bits_on_every_processor() {
    assert_eq!(call(&rust(""), "nan", "").unwrap(), "7ff8000000000000");
}

#[test]
fn derived_id_is_the_same_in_every_group() {
    for group in ["shop", "mail"] {
        let id = call(&load_as(&RUST, group, "").unwrap(), "derive-id", "payment");
        assert_eq!(id.unwrap(), "099bb56d-aee3-52c6-a95f-7740edc5f134");
    }
}

#[test]
fn guest_finds_no_files_environment_or_sockets() {
    let plugin = rust("");
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "kept").unwrap();
    let found = call(&plugin, "files", file.path().to_str().unwrap()).unwrap();
    assert_eq!(found, "read false, write false, list false");
    assert_eq!(fs::read_to_string(&file).unwrap(), "kept");

    let found = call(&plugin, "environment", "").unwrap();
    assert_eq!(found, r#"0 variables, 0 arguments, "" on stdin"#);

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let found = call(&plugin, "sockets", &listener.local_addr().unwrap().to_string()).unwrap();
    assert_eq!(found, "connect false, listen false, udp false");
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn endless_recursion_fits_the_stated_thread_stack() {
    let thread = thread::Builder::new().stack_size(THREAD_STACK);
    let reason = thread.spawn(|| call(&rust(""), "recurse", "")).unwrap().join().unwrap();
    assert_says(&reason.unwrap_err(), &["call stack exhausted"]);
}

#[test]
fn runner_waits_while_the_pool_is_full() {
    let settings = toml::from_str("[g]\nisolation = 'batch'\ntopics = ['events']").unwrap();
    let runtime = Runtime::new(None, true).unwrap();
    let plugin = runtime.load("unruly.wasm", &RUST, Some("g"), &settings).unwrap();
    let mut runners: Vec<_> = (0..128).map(|_| plugin.runner()).collect();
    for runner in &mut runners {
        run(runner, &event("a", "ok", "")).unwrap();
    }
    let (done, finished) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(|| done.send(call(&plugin, "ok", "served")));
        let early = finished.recv_timeout(Duration::from_millis(200));
        runners.pop();
        assert!(early.is_err(), "the call did not wait: {early:?}");
        assert_eq!(finished.recv().unwrap().unwrap(), "served");
    });
}
