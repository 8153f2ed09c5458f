//! Tests the log's JSON format and its rate limits.

use serde_json::{Value, json};

use super::{start, world};
use crate::{
    sandbox::unruly::{EFFECT, RUST, message, new_world},
    support::{Host, Message},
};

const TRACEPARENT: &str = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01";

fn entries(log: &str) -> Vec<Value> {
    let entry = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("no JSON: {line}"));
    log.lines().map(entry).collect()
}

#[test]
fn every_line_about_a_record_has_its_group_id_position_and_traceparent() {
    let world = new_world(EFFECT, 1);
    world.install_bytes(&RUST, "unruly.wasm");
    world.add_group(&world.name, "unruly.wasm");
    let id = "a \"quoted\" id";
    let records = [
        message(id, "say", "hello\u{1b}"),
        message("panicker", "panic", ""),
        message(id, "ok", "another payload"),
    ];
    world.send(records.map(|record| record.header("TraceParent", TRACEPARENT)));
    world.send([Message::body("no id")]);
    let mut command = world.command(&["run", "--set", "log=debug"]);
    let host = Host::spawn(command.env("SEMEL_LOG_FORMAT", "JSON"));
    world.drain();
    let entries = entries(&host.stop());

    let at = |offset: u32| -> Vec<&Value> {
        let position = format!("{}/0/{offset}", world.name);
        entries.iter().filter(|entry| entry["position"] == position).collect()
    };
    let said = |entry: &Value| json!([entry["level"], entry["source"], entry["message"]]);
    assert_eq!(
        at(0).into_iter().map(said).collect::<Vec<_>>(),
        [
            json!(["error", "log", "log hello\u{1b}"]),
            json!(["info", "stdout", "out hello\u{1b}"]),
            json!(["warn", "stderr", "err hello\u{1b}"]),
            json!(["debug", null, "applied"]),
        ]
    );
    for (offset, id, last) in
        [(0, id, "applied"), (1, "panicker", "dead letter"), (2, id, "conflict")]
    {
        assert!(at(offset).last().unwrap()["message"].as_str().unwrap().starts_with(last));
        for entry in at(offset) {
            let about = json!([entry["group"], entry["event"], entry["traceparent"]]);
            assert_eq!(about, json!([world.name, id, TRACEPARENT]));
            entry["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        }
    }
    let [nameless] = at(3)[..] else { panic!("{entries:?}") };
    assert_eq!((nameless.get("event"), nameless.get("traceparent")), (None, None));
}

#[test]
fn one_failure_again_and_again_is_counted_but_does_not_fill_the_log() {
    let world = world(1);
    world.set("batch_size = 2").set("pause_window = 0");
    let failing = |id: String, reason: String| {
        Message::body(json!({ "fail": reason }))
            .header("event_id", id)
            .header("traceparent", TRACEPARENT)
    };
    world.send((0..100).map(|n| failing(n.to_string(), format!("no customer-{n}"))));
    world.send([failing("last".into(), "another reason".into())]);
    let watched = start(&world, &["run"]);
    watched.expect_outcomes("events_total", [0, 0, 0, 0, 101]);
    let log = watched.host.stop();

    let lines: Vec<&str> = log.lines().filter(|line| line.contains("no customer")).collect();
    // A slow machine earns one more each minute.
    assert!((10..15).contains(&lines.len()), "{log}");
    assert!(lines.last().unwrap().ends_with("throttled=true"), "{log}");
    let name = &world.name;
    let other = format!(
        r#" WARN dead letter: another reason group="{name}" event="last" position="{name}/0/100" traceparent="{TRACEPARENT}""#
    );
    assert!(log.contains(&other), "{log}");
}

#[test]
fn reason_for_an_exit_is_json_too() {
    let ran = world(1).run(&[
        "run",
        "--set",
        "log_format=json",
        "--listen",
        "off",
        "--plugins",
        "missing",
    ]);
    let [entry] = &entries(&ran.fails(2, &[]).stderr)[..] else { panic!("not one line") };
    assert_eq!(entry["level"], "error");
    assert!(entry["message"].as_str().unwrap().contains("missing"), "{entry}");
}
