//! Tests what is particular to JavaScript's SDK.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    process::Command,
};

use semel::{
    model::{Event, Purpose, Value},
    settings::Isolation,
};
use serde_json::json;
use tempfile::TempDir;

use super::{event, load, reason, row, text, writes};
use crate::{
    projects::run,
    support::{Ran, repository},
};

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
    let alone =
        reason("javascript", &event("Later", r#"{"id": 1, "options": {"ifStale": "ignore"}}"#));
    assert!(alone.contains("pass newer too"), "{alone}");
    let stale = r#"{"id": 1, "options": {"newer": {"a": 1}, "ifStale": "skip"}}"#;
    assert!(
        reason("javascript", &event("Later", stale)).contains("not one of the cases of fallback")
    );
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
        let payload = json!([row, "ignore"]).to_string();
        let [write] = runner.handle(&event("Copy", &payload)).unwrap().into_inner().unwrap();
        let set = write.form.parts.iter().filter(|part| matches!(part.purpose, Purpose::Value(_)));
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

#[test]
fn javascript_rules_are_the_same_through_the_generated_bindings() {
    let own = writes("javascript", &event("Rules", "{}"));
    let generated = writes("javascript", &Event { key: Some(b"k".into()), ..event("Rules", "{}") });
    assert_eq!(generated.len(), 3);
    for (own, generated) in own.iter().zip(generated.iter()) {
        assert_eq!(generated.values[0], Value::Bytes((*b"k").into()));
        assert_eq!(
            (&own.form.parts, &own.values[1..]),
            (&generated.form.parts, &generated.values[1..])
        );
    }
}

#[test]
fn javascript_refuses_a_rule_outside_the_values() {
    for place in ["key", "initial", "newer", "condition", "rule", "object", "json"] {
        let reason = reason("javascript", &event("MisplacedRule", &json!(place).to_string()));
        assert!(reason.contains("greatest()") && reason.contains("a rule can only"), "{reason}");
    }
}

/// Node.js in a folder, with the locale that a plugin has, and a time zone of the caller's choice.
fn node(folder: &Path, zone: &str, arguments: &[&str]) -> Ran {
    let mut node = Command::new("node");
    Ran::of(node.args(arguments).current_dir(folder).env("TZ", zone).env("LC_ALL", "en_US.UTF-8"))
}

/// What the probe's group of calls in locale-calls.js gives.
fn locale_results(group: &str) -> Vec<serde_json::Value> {
    match &row("javascript", &event("Locale", &json!(group).to_string()))["results"] {
        Value::Json(results) => serde_json::from_str(results).unwrap(),
        other => panic!("expected JSON, got {other:?}"),
    }
}

#[test]
fn javascript_locale_calls_give_what_node_gives() {
    let calls = fs::read_to_string(repository("tests/fixtures/probe/javascript/locale-calls.js"));
    let script = calls.unwrap() + "console.log(JSON.stringify(results(process.argv[1])));";
    for group in ["en-US", "en-GB", "en-CA", "sv-SE", "dates", "numbers", "order", "text"] {
        let arguments = ["--input-type=module", "--eval", &script, group];
        let expected = node(Path::new("."), "UTC", &arguments).json();
        assert!(!expected.to_string().contains("thrown"), "{expected}");
        assert_eq!(json!(locale_results(group)), expected, "{group}");
    }
}

#[test]
fn javascript_locale_call_that_cannot_be_right_names_a_fix() {
    let names_a_fix = |error: &str| {
        ["use ", "compare the strings", "polyfill", "in a literal"]
            .iter()
            .any(|fix| error.contains(fix))
    };
    for result in locale_results("refused") {
        let result = result.as_str().unwrap();
        assert!(result.starts_with("thrown: ") && names_a_fix(result), "{result}");
    }
    for code in ["'a'.normalize()", r"new RegExp('\\p{L}', 'u')", "Object.keys(Intl)"] {
        let reason = reason("javascript", &event("Evaluate", &json!(code).to_string()));
        assert!(names_a_fix(&reason), "{reason}");
    }
}

#[test]
fn javascript_library_that_tests_for_a_feature_finds_none() {
    let code = json!("[typeof Intl, typeof ''.normalize, ...Object.keys(Array.prototype)].join()");
    let found = row("javascript", &event("Evaluate", &code.to_string()));
    assert_eq!(found["result"], text("undefined,undefined"));
}

#[test]
fn javascript_project_has_a_unit_test_that_notices_a_broken_handler() {
    let folder = TempDir::new().unwrap();
    run(folder.path(), &["new", "shop", "--lang", "javascript"]).ok();
    let project = folder.path().join("shop");
    let test = || node(&project, "Asia/Seoul", &["--test", "--test-reporter=tap"]);
    assert!(test().ok().contains("# pass 1\n"));

    let kit_tests = project.join("kit.test.js");
    fs::copy(repository("tests/fixtures/probe/javascript/kit.test.js"), &kit_tests).unwrap();
    assert!(test().ok().contains("an error reaches the test"));
    fs::remove_file(kit_tests).unwrap();

    let handler = project.join("handler.js");
    let broken = fs::read_to_string(&handler).unwrap().replace("{ total }", "{ total: 0 }");
    fs::write(handler, broken).unwrap();
    let failed = test().fails(1, &[]).stdout;
    assert!(failed.contains("# fail 1\n") && failed.contains("59.9"), "{failed}");
}
