//! Tests what each language's SDK hands to the host, through the handlers in tests/fixtures/probe.

mod c;
mod go;
mod javascript;
mod python;
mod rust;

use std::{
    collections::BTreeMap,
    fs,
    sync::{LazyLock, Mutex, OnceLock},
};

use semel::{
    handler::{HandleError, Plugin, Runtime},
    model::{self, Contract, Event, Headers, Purpose, Rule, Writes},
    settings::{GroupSettings, Isolation},
};

use crate::{
    projects::{built, cache, for_languages},
    support::{
        repository,
        writes::{Action, Comparison, Condition, Fallback, Field, OnConflict, Value, Write},
    },
};

for_languages!(subscription_reaches_the_host: rust, python, javascript, go, c);
for_languages!(values_arrive_without_loss: rust, python, javascript, go, c);
for_languages!(every_write_and_condition_is_recorded_as_named: rust, python, javascript, go, c);
for_languages!(rules_and_the_fallback_of_newer_are_recorded: rust, python, javascript, go, c);
for_languages!(named_time_zone_gives_the_local_time: rust, python, javascript, go, c);
for_languages!(broken_json_fails_the_event: rust, python, javascript, go, c);
for_languages!(reused_instance_handles_small_and_large_events: rust, python, javascript, go, c);
for_languages!(whole_envelope_is_readable: rust, python, javascript, go);
for_languages!(unregistered_kind_goes_to_the_catch_all: rust, python, javascript, go);
for_languages!(exception_gives_its_message_and_line: rust, python, javascript, go);

const MICROS: i64 = 1_772_442_000_123_456;
const TIME: &str = "2026-03-02T09:00:00.123456Z";
const UUID: &str = "36f675cc-81e7-4ef5-a8e2-5d940ed90475";

/// The Rust probe as it was built for the first contract. Never rebuild it.
const CONTRACT_0_1: &str = "contract-0.1.0.wasm";

fn load(language: &str, isolation: Isolation) -> Plugin {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Runtime::new(Some(&cache().join("compiled")), true).unwrap());
    let path = repository("tests/fixtures/probe").join(language);
    let component = fs::read(if path.is_file() { path } else { built(language, &path) }).unwrap();
    let settings = [("currency".into(), "KRW".into())].into();
    let groups = [("probe".into(), GroupSettings { settings, isolation, ..Default::default() })];
    RUNTIME.load("probe.wasm", &component, None, &groups.into()).unwrap()
}

fn probe(language: &str) -> &'static Plugin {
    static PROBES: Mutex<BTreeMap<String, &OnceLock<Plugin>>> = Mutex::new(BTreeMap::new());
    let slot =
        *PROBES.lock().unwrap().entry(language.into()).or_insert_with(|| Box::leak(Box::default()));
    slot.get_or_init(|| load(language, Isolation::Event))
}

fn event<'a>(kind: &str, payload: &'a str) -> Event<'a> {
    let (kind, payload) = (Some(kind.into()), Some(payload.as_bytes().into()));
    Event {
        id: "event-1".into(),
        kind,
        topic: "one",
        payload,
        occurred_at: MICROS,
        ..Event::default()
    }
}

fn writes(language: &str, event: &Event) -> Writes {
    probe(language).runner().handle(event).unwrap()
}

fn reason(language: &str, event: &Event) -> String {
    match probe(language).runner().handle(event) {
        Err(HandleError::Event(reason)) => reason.full().into(),
        other => panic!("expected a dead letter for {event:?}, got {other:?}"),
    }
}

/// The columns that the event's only write sets.
fn row(language: &str, event: &Event) -> BTreeMap<String, Value> {
    let [write] = writes(language, event).into_inner().unwrap();
    let fields = write.form.parts.iter().zip(write.values);
    let set = fields.filter(|(part, _)| matches!(part.purpose, Purpose::Value(_)));
    set.map(|(part, value)| (part.column.to_string(), value)).collect()
}

fn text(text: &str) -> Value {
    Value::Text(text.into())
}

fn columns<const N: usize>(columns: [(&str, Value); N]) -> BTreeMap<String, Value> {
    columns.map(|(name, value)| (name.to_owned(), value)).into()
}

fn subscription_reaches_the_host(language: &str) {
    let subscription = &probe(language).subscription;
    assert_eq!(subscription.group, "probe");
    assert_eq!(subscription.topics, ["one", "two"]);
    assert_eq!(subscription.tables, ["probe"]);
}

fn values_arrive_without_loss(language: &str) {
    let document = r#"{"a":[9007199254740993,0.12345678901234567890123,null],"b":"x"}"#;
    let payload = format!(
        r#"{{"decimal": 12345678901234567890.123456789012345, "quoted": "0.10",
            "largest": 9223372036854775807, "huge": 170141183460469231731687303715884105727,
            "text": "\"é\u00e9\ud83d\ude00\n", "flag": true, "nothing": null,
            "document": {document}, "uuid": "{UUID}", "time": "{TIME}"}}"#
    );
    let time = match language {
        "rust" | CONTRACT_0_1 => text("2026-03-02T09:00:00.123456+00:00"),
        "c" => text(TIME),
        _ => Value::Time(MICROS),
    };
    let expected = columns([
        ("decimal", text("12345678901234567890.123456789012345")),
        ("quoted", text("0.10")),
        ("largest", Value::Integer(i64::MAX)),
        ("huge", text(&i128::MAX.to_string())),
        ("text", text("\"éé😀\n")),
        ("flag", Value::Boolean(true)),
        ("nothing", Value::Null),
        ("document", Value::Json(document.into())),
        ("uuid", text(UUID)),
        ("time", time),
        ("float", Value::Float(0.1)),
    ]);
    assert_eq!(row(language, &event("Values", &payload)), expected);
}

fn whole_envelope_is_readable(language: &str) {
    let headers = Headers::from_iter([("trace", Some(&b"first"[..])), ("trace", Some(&[0xff, 0]))]);
    let mut event = Event {
        key: Some(b"".into()),
        payload: None,
        headers: &headers,
        attributes: vec![("subject".into(), "order-1".into())],
        ..event("Envelope", "")
    };
    // Before 1970, where a remainder is negative.
    event.occurred_at = -1_000_001;
    let mut seen = row(language, &event);
    let derived = seen.remove("derived");
    let expected = columns([
        ("event", text("event-1")),
        ("topic", text("one")),
        ("key", Value::Bytes([].into())),
        ("payload", Value::Null),
        ("header", Value::Bytes([0xff, 0].into())),
        ("subject", text("order-1")),
        ("time", Value::Time(-1_000_001)),
        ("setting", text("KRW")),
        ("unset", Value::Null),
    ]);
    assert_eq!(seen, expected);
    assert!(
        matches!(&derived, Some(Value::Text(id)) if id.parse::<uuid::Uuid>().is_ok()),
        "{derived:?}"
    );
}

fn every_write_and_condition_is_recorded_as_named(language: &str) {
    use {Comparison::*, Fallback::*, Value::Integer};
    let field = |column: &str, value| vec![Field::new(column, value)];
    let when = |column: &str, comparison, otherwise| Condition {
        column: column.into(),
        comparison,
        otherwise,
    };
    let write = |id, values, action| Write {
        table: "probe".into(),
        key: field("id", Integer(id)),
        values,
        action,
    };
    let insert =
        |fallback| Action::Upsert { initial: vec![], on_conflict: OnConflict::Keep(fallback) };
    let newer = Action::Upsert {
        initial: field("first", Value::Boolean(true)),
        on_conflict: OnConflict::OverwriteIf(vec![when(
            "version",
            LessThan(Integer(7)),
            SkipEvent,
        )]),
    };
    let conditions = vec![
        when("a", Equals(Integer(1)), Ignore),
        when("b", NotEquals(Integer(2)), SkipEvent),
        when("c", LessThan(Integer(3)), RetryEvent),
        when("d", AtMost(Integer(4)), RejectEvent),
        when("e", GreaterThan(Integer(5)), Ignore),
        when("f", AtLeast(Integer(6)), Ignore),
        when("g", OneOf(vec![Integer(7), Integer(8)]), Ignore),
        when("h", NoneOf(vec![Integer(9)]), Ignore),
    ];
    let expected = [
        write(1, field("version", Integer(7)), newer),
        write(2, vec![], insert(Ignore)),
        write(3, vec![], insert(RejectEvent)),
        write(4, vec![], Action::UpdateIf { conditions: vec![], on_absent: RetryEvent }),
        write(5, vec![], Action::UpdateIf { conditions, on_absent: SkipEvent }),
    ];
    let contract = if language == CONTRACT_0_1 { Contract::V0_1 } else { Contract::V0_2 };
    let expected = expected.map(|write| write.packed_for(contract, &mut Vec::new()));
    assert_eq!(writes(language, &event("Writes", "{}"))[..], expected);
}

fn rules_and_the_fallback_of_newer_are_recorded(language: &str) {
    use {Fallback::*, Rule::*, Value::Integer};
    let less_than = |otherwise| {
        let test = model::Comparison::LessThan;
        Purpose::Condition(model::Condition { test, operands: 1, otherwise })
    };
    let json = |text: &str| Value::Json(text.into());
    let expected = [
        vec![
            ("id", Purpose::Key, Integer(1)),
            ("version", Purpose::Value(Set), Integer(7)),
            ("version", less_than(Ignore), Integer(7)),
        ],
        vec![
            ("id", Purpose::Key, Integer(1)),
            ("a", Purpose::Value(Greatest), Value::Time(MICROS)),
            ("b", Purpose::Value(Least), Integer(2)),
            ("c", Purpose::Value(First), text("web")),
            ("d", Purpose::Value(Merge), json(r#"{"x":null}"#)),
            ("e", Purpose::Value(Union), json(r#"["t"]"#)),
        ],
        vec![
            ("id", Purpose::Key, Integer(2)),
            ("a", Purpose::Value(Greatest), Value::Null),
            ("version", Purpose::Value(Set), Integer(8)),
            ("version", less_than(RejectEvent), Integer(8)),
        ],
    ];
    let writes = writes(language, &event("Rules", "{}"));
    let parts = writes.iter().map(|write| {
        let parts = write.form.parts.iter().zip(&write.values);
        Vec::from_iter(parts.map(|(part, value)| (&*part.column, part.purpose, value.clone())))
    });
    assert_eq!(Vec::from_iter(parts), expected);
}

fn named_time_zone_gives_the_local_time(language: &str) {
    let mut runner = probe(language).runner();
    for (zone, time, local) in [
        ("Asia/Seoul", "2026-03-02T20:00:00Z", "2026-03-03 05:00"),
        ("Europe/Oslo", "2026-03-29T00:59:00Z", "2026-03-29 01:59"),
        ("Europe/Oslo", "2026-03-29T01:00:00Z", "2026-03-29 03:00"),
        ("Asia/Kathmandu", "2026-12-31T18:15:00Z", "2027-01-01 00:00"),
        ("America/St_Johns", "2040-07-01T02:00:00Z", "2040-06-30 23:30"),
    ] {
        let payload = format!(r#"{{"zone": "{zone}"}}"#);
        let occurred_at = time.parse::<jiff::Timestamp>().unwrap().as_microsecond();
        let writes = runner.handle(&Event { occurred_at, ..event("LocalTime", &payload) }).unwrap();
        assert_eq!(writes[0].values.last(), Some(&text(local)), "{zone}");
    }
    assert!(runner.takes_shortcut());
    let unknown = reason(language, &event("LocalTime", r#"{"zone": "Europe/Olso"}"#));
    assert!(unknown.contains("Europe/Olso"), "{unknown}");
}

fn unregistered_kind_goes_to_the_catch_all(language: &str) {
    // In JavaScript every object has a `constructor`.
    let unknown = event("constructor", "{}");
    assert_eq!(row(language, &unknown), columns([("other", text("constructor"))]));
    assert_eq!(row(language, &Event { kind: None, ..unknown }), columns([("other", Value::Null)]));
}

fn broken_json_fails_the_event(language: &str) {
    assert_eq!(writes(language, &event("Items", " [ \"a\" , \"b\" ]\r\n")).len(), 2);
    let deep = "[".repeat(100_000);
    for payload in ["", r#"["a""#, r#"["a",]"#, r#"["a"] ["b"]"#, r#"["\x"]"#, "[01]", &deep] {
        assert!(!reason(language, &event("Items", payload)).is_empty());
    }
    let tombstone = Event { payload: None, ..event("Items", "") };
    assert!(reason(language, &tombstone).contains("tombstone"));
}

/// The sizes outgrow Rust's arena, and make Go collect garbage while the host writes an event.
fn reused_instance_handles_small_and_large_events(language: &str) {
    let plugin = load(language, Isolation::Batch);
    let mut runner = plugin.runner();
    for (round, size) in [1, 20_000, 3, 1_000_000, 500].into_iter().cycle().take(20).enumerate() {
        let items = [format!("{round}"), "x".repeat(size), "last".into()];
        let payload = serde_json::to_string(&items).unwrap();
        let writes = runner.handle(&event("Items", &payload)).unwrap();
        let keys = writes.iter().map(|write| &write.values[0]);
        assert!(keys.eq(&items.map(|item| Value::Text(item.into()))), "round {round}");
    }
}

/// `file:line` of the probe's line that holds `marker`.
fn location(language: &str, marker: &str) -> String {
    let file = match language {
        "rust" => "src/lib.rs",
        "python" => "handler.py",
        "javascript" => "handler.ts",
        "go" => "handler.go",
        _ => "handler.c",
    };
    let source =
        fs::read_to_string(repository("tests/fixtures/probe").join(language).join(file)).unwrap();
    format!("{file}:{}", 1 + source.lines().position(|line| line.contains(marker)).unwrap())
}

fn exception_gives_its_message_and_line(language: &str) {
    let reason = reason(language, &event("Fail", "{}"));
    let expected = format!("out of stock ({})", location(language, "out of stock"));
    assert!(reason.ends_with(&expected), "{reason}");
}

#[test]
fn handler_built_for_0_1_still_runs() {
    assert_eq!(probe(CONTRACT_0_1).version, "19c0b08d09ee", "the fixture must never be rebuilt");
    subscription_reaches_the_host(CONTRACT_0_1);
    values_arrive_without_loss(CONTRACT_0_1);
    whole_envelope_is_readable(CONTRACT_0_1);
    every_write_and_condition_is_recorded_as_named(CONTRACT_0_1);
    assert!(reason(CONTRACT_0_1, &event("Fail", "{}")).starts_with("out of stock"));
}

#[test]
fn error_inside_the_sdk_names_the_line_that_called_it() {
    for (language, call) in
        [("rust", "json::<Vec"), ("python", "in event.json()"), ("javascript", "json<string[]>")]
    {
        let reason = reason(language, &event("Items", "["));
        assert!(reason.ends_with(&format!("({})", location(language, call))), "{reason}");
    }
}
