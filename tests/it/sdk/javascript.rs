//! Tests what is particular to JavaScript's SDK.

use std::collections::{BTreeMap, BTreeSet};

use semel::{
    model::{Purpose, Value},
    settings::Isolation,
};

use super::{event, load, reason, text, writes};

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
