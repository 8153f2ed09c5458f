//! Tests of change events, by example. `tests/it/change_events` has those of a real connector.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    decode::{
        connect::tests::{decimal, structure, wrapped},
        tests::{decode, record, settings},
    },
    model::{Event, Record},
    settings::TopicSettings,
};

const FORMAT: &str = "format = 'debezium'";
const TOAST: &str = "__debezium_unavailable_value";

/// An insert into PostgreSQL, with these values at these JSON pointers.
fn body(edits: &[(&str, Value)]) -> Value {
    let mut body = json!({
        "before": null, "after": { "id": 1, "event_id": 5, "event_time": "soon" }, "op": "c", "ts_ms": 9,
        "transaction": null,
        "source": {
            "connector": "postgresql", "name": "shop", "db": "d", "schema": "s", "table": "t", "txId": 7,
            "lsn": 80, "ts_ms": 1_000, "snapshot": "false", "sequence": "[null,\"80\"]",
            "file": "bin.01", "pos": 4, "row": 0,
        },
    });
    for (pointer, value) in edits {
        *body.pointer_mut(pointer).unwrap() = value.clone();
    }
    body
}

fn change(edits: &[(&str, Value)]) -> Record {
    Record { key: Some(br#"{"id":1}"#.into()), ..record(&[], &body(edits).to_string()) }
}

fn event(record: &Record) -> Event<'_> {
    decode(record, &settings(FORMAT)).unwrap()
}

fn id(record: Record) -> String {
    event(&record).id
}

fn attribute<'a>(event: &'a Event, name: &str) -> Option<&'a str> {
    event.attributes.iter().find(|it| it.0 == name).map(|it| &*it.1)
}

fn payload(event: &Event) -> Value {
    serde_json::from_slice(event.payload.as_deref().unwrap()).unwrap()
}

#[test]
fn envelope_gives_the_kind_and_the_time_whatever_the_row_and_the_headers_say() {
    let headers = record(&[("event_id", "1"), ("event_type", "Paid")], "").headers;
    let record = Record { headers, ..change(&[]) };
    let event = event(&record);
    assert_eq!((event.kind.as_deref(), event.occurred_at), (Some("create"), 1_000_000));
    assert_eq!(event.id, "[lsn/80,e49145aa8e967501]");
    assert_eq!(payload(&event), body(&[])["after"]);
    assert_eq!(attribute(&event, "source.table"), Some("t"));
    assert!(event.key_type.is_some() && event.payload_type.is_none());
}

#[test]
fn change_that_is_sent_again_has_its_id_with_or_without_a_schema() {
    let first = id(change(&[]));
    let again =
        [("/ts_ms", json!(10)), ("/source/sequence", json!("[]")), ("/after/event_id", json!(0))];
    assert_eq!(id(change(&again)), first);
    let value = Some(wrapped(&structure(&[]), &body(&[]).to_string()).into());
    let key = Some(wrapped(&structure(&[]), r#"{"id":1}"#).into());
    assert_eq!(id(Record { key, value, ..Record::default() }), first);
}

#[test]
fn distinct_changes_have_distinct_ids() {
    let one = |pointer, value| change(&[(pointer, value)]);
    let mysql = |pointer, value| change(&[("/source/connector", json!("mysql")), (pointer, value)]);
    let keyless = |pointer, value| Record { key: None, ..one(pointer, value) };
    let records = [
        change(&[]),
        Record { key: Some(br#"{"id":2}"#.into()), ..change(&[]) },
        one("/op", json!("d")),
        one("/source/lsn", json!(81)),
        one("/source/table", json!("u")),
        one("/source/name", json!("other")),
        one("/source/ts_ms", json!(2_000)),
        keyless("/after/id", json!(1)),
        keyless("/after/id", json!(2)),
        keyless("/transaction", json!({ "data_collection_order": 2 })),
        mysql("/source/row", json!(0)),
        mysql("/source/row", json!(1)),
        mysql("/source/pos", json!(5)),
        mysql("/source/file", json!("bin.02")),
        mysql("/after/event_id", json!(6)),
    ];
    let mut ids = BTreeSet::from_iter(records.clone().map(id));
    ids.insert(
        decode(&records[0], &settings("format = 'debezium'\nid_scope = 'topic'")).unwrap().id,
    );
    assert_eq!(ids.len(), records.len() + 1);
}

#[test]
fn snapshot_row_has_its_position_and_another_database_needs_a_setting() {
    let incremental = change(&[("/op", json!("r")), ("/source/lsn", Value::Null)]);
    assert!(id(incremental).starts_with("[orders/2/7,"));
    let other = change(&[("/source/connector", json!("sqlserver"))]);
    let reason = decode(&other, &settings(FORMAT)).unwrap_err().reason;
    assert!(reason.full().contains("attribute:source.NAME"), "{reason:?}");
    let stated = settings("format = 'debezium'\nid = ['attribute:source.lsn', 'body:/id']");
    assert_eq!(decode(&other, &stated).unwrap().id, r#"["80","1"]"#);
    let mirrored = TopicSettings { is_mirrored: true, ..settings(FORMAT) };
    assert!(decode(&other, &mirrored).unwrap().id.starts_with("[orders/2/7,"));
}

#[test]
fn records_that_change_no_row_are_ignored_whatever_the_id_setting() {
    let marker = r#"{"status":"END","id":"7:80","event_count":1,"data_collections":[],"ts_ms":1}"#;
    let stated =
        TopicSettings { is_mirrored: true, ..settings("format = 'debezium'\nid = 'body:/id'") };
    for (record, kind) in [
        (Record { value: None, ..change(&[]) }, "tombstone"),
        (record(&[], r#"{"schema":null,"payload":null}"#), "tombstone"),
        (record(&[], r#"{"ts_ms":1}"#), "heartbeat"),
        (record(&[], marker), "transaction"),
        (record(&[], r#"{"source":{},"databaseName":"d","ddl":"DROP TABLE t"}"#), "schema"),
        (change(&[("/op", json!("m"))]), "message"),
    ] {
        let event = decode(&record, &stated).unwrap();
        assert!(event.is_ignored && event.id.starts_with("[orders/2/7,"));
        assert_eq!(event.kind.unwrap(), kind);
    }
}

#[test]
fn unchanged_value_is_left_out_unless_the_row_before_really_has_it() {
    let large = "x".repeat(3_000);
    let after = json!({ "id": 1, "a": TOAST, "b": [TOAST], "c": TOAST, "d": format!("{TOAST} ") });
    let before = json!({ "id": 1, "a": large, "b": [TOAST], "c": "a default" });
    let record = change(&[("/op", json!("u")), ("/after", after), ("/before", before)]);
    let event = event(&record);
    assert_eq!(payload(&event), json!({ "id": 1, "a": large, "d": format!("{TOAST} ") }));
    assert_eq!(attribute(&event, "unchanged"), Some(r#"["b","c"]"#));
    assert!(!attribute(&event, "before").unwrap().contains(TOAST));
}

#[test]
fn delete_gives_the_row_before_or_else_its_key() {
    let row = structure(&[("id", decimal(2))]);
    let schema = structure(&[("before", row.clone()), ("after", row.clone())]);
    for before in [json!({ "id": "/2o=" }), Value::Null] {
        let body = body(&[("/op", json!("d")), ("/before", before), ("/after", Value::Null)]);
        let key = Some(wrapped(&row, r#"{"id":"/2o="}"#).into());
        let record = Record { key, ..record(&[], &wrapped(&schema, &body.to_string())) };
        let event = event(&record);
        assert_eq!(event.payload.as_deref(), Some(&br#"{"id":-1.50}"#[..]));
        assert_eq!((event.key, event.key_type), (event.payload, event.payload_type));
    }
}

#[test]
fn what_is_no_change_is_refused_and_a_known_id_is_kept() {
    for (record, has_id, cause) in [
        (record(&[], r#"{"id":1,"ts_ms":2}"#), false, "format = \"connect\""),
        (record(&[], ""), false, "no change event"),
        (change(&[("/op", json!("x"))]), false, "unknown `op`"),
        (change(&[("/after", Value::Null)]), true, "no row in `after`"),
        (change(&[("/after/id", json!(TOAST))]), true, "REPLICA IDENTITY FULL"),
    ] {
        let error = decode(&record, &settings(FORMAT)).unwrap_err();
        assert!(error.id.is_some() == has_id && error.reason.full().contains(cause), "{error:?}");
    }
}
