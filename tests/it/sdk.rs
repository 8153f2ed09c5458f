//! Tests what each language's SDK hands to the host, through the handlers in tests/fixtures/probe.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    sync::{LazyLock, Mutex, OnceLock},
};

use semel::{
    handler::{HandleError, Plugin, Runtime},
    model::{Event, Headers, Purpose, Writes},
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
    let set = fields.filter(|(part, _)| part.purpose == Purpose::Value);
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
    let field = |column: &str, value| vec![Field { column: column.into(), value }];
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
    let expected = expected.map(|write| write.packed(&mut Vec::new()));
    assert_eq!(writes(language, &event("Writes", "{}"))[..], expected);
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
        _ => "handler.go",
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

#[test]
fn rust_panic_gives_its_message_and_line() {
    let reason = reason("rust", &event("Panic", "{}"));
    assert!(
        reason.contains("out of order") && reason.contains(&location("rust", "panic!")),
        "{reason}"
    );
}

#[test]
fn error_returned_in_go_or_c_is_the_reason() {
    assert_eq!(reason("go", &event("Refuse", "{}")), "not today");
    assert_eq!(reason("c", &event("Fail", "{}")), "out of stock");
    assert_eq!(reason("c", &event("Values", "{}")), "the JSON object has no `decimal`");
}

#[test]
fn async_javascript_listener_is_awaited() {
    assert_eq!(writes("javascript", &event("Later", r#"{"id": 1}"#)).len(), 1);
}

#[test]
fn javascript_refuses_an_undefined_value_and_a_misspelt_option() {
    let missing = reason("javascript", &event("Later", "{}"));
    assert!(missing.contains("column id is given undefined"), "{missing}");
    let misspelt = reason("javascript", &event("Later", r#"{"id": 1, "options": {"where": []}}"#));
    assert!(misspelt.contains("unknown option where"), "{misspelt}");
    let fallback = r#"{"id": 1, "options": {"when": [
        {"column": "a", "comparison": {"tag": "one-of", "val": []}, "otherwise": "skip"}]}}"#;
    let fallback = reason("javascript", &event("Later", fallback));
    assert!(fallback.contains("skip") && fallback.contains("(handler.ts:"), "{fallback}");
}

#[test]
fn javascript_keeps_a_number_only_where_it_has_every_digit() {
    for (number, expected) in [
        ("59.90", Value::Float(59.9)),
        ("1e3", Value::Integer(1000)),
        ("0.30000000000000004", Value::Float(0.1 + 0.2)),
        ("0.30000000000000001", text("0.30000000000000001")),
        ("9007199254740993", Value::Integer(9_007_199_254_740_993)),
        ("1e400", text("1e400")),
        ("1e-400", text("1e-400")),
    ] {
        let writes = writes("javascript", &event("Later", &format!(r#"{{"id": {number}}}"#)));
        assert_eq!(writes[0].values[0], expected, "{number}");
    }
}

/// The SDK lays out usual writes itself, in blocks of a fixed size, and leaves others to jco.
#[test]
fn javascript_write_arrives_whole_whatever_its_size_and_letters() {
    let batch = load("javascript", Isolation::Batch);
    let mut runner = batch.runner();
    for (columns, letters) in
        [(3, "a"), (3, "é고😀"), (40, "x"), (40, "é고😀"), (400, "a"), (1, "")]
    {
        let cell = |n| (format!("{letters}{n}"), letters.repeat(50 * (n % 40)));
        let row: BTreeMap<_, _> = (0..columns).map(cell).collect();
        let payload = serde_json::json!([row, "ignore"]).to_string();
        let [write] = runner.handle(&event("Copy", &payload)).unwrap().into_inner().unwrap();
        let set = write.form.parts.iter().filter(|part| part.purpose == Purpose::Value);
        assert_eq!(
            BTreeSet::from_iter(set.map(|part| &*part.column)),
            row.keys().map(|it| &**it).collect()
        );
        // The key, the values, and the same values again as the operands of a condition.
        assert_eq!(write.values[1..=columns], write.values[columns + 1..]);
        let names = write.form.parts[1..].iter().map(|part| &*part.column);
        for (name, value) in names.zip(&write.values[1..=columns]) {
            assert_eq!(*value, text(&row[name]));
        }
    }
    assert!(runner.takes_shortcut());

    let failure = |payload| reason("javascript", &event("Copy", payload));
    assert!(failure(r#"[{"a": 1}, "never"]"#).contains("not one of the cases of fallback"));
    assert!(
        failure(r#"[{"a": "\ud800"}, "ignore"]"#).contains("column all is given a lone surrogate")
    );
}
