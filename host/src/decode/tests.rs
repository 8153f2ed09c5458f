//! Tests of decoding, by example: ids, envelopes, kinds and times.

use serde_json::json;

use super::*;
use crate::model::{Cursor, Headers, Position};

const UUID: &str = "0b9f6c1e-52a7-4d38-9c41-7e2f8a6d3b05";
const RECORD_TIME: Micros = 42;
/// 2026-01-31T09:30:00Z
const STATED_TIME: Micros = 1_769_851_800_000_000;

pub(super) fn record(headers: &[(&str, &str)], body: &str) -> Record {
    Record {
        position: Position { topic: "orders".into(), partition: 2, cursor: Cursor::from_raw(7) },
        timestamp: RECORD_TIME,
        key: Some(b"order-1".into()),
        value: Some(body.into()),
        headers: headers.iter().map(|(name, value)| (name, Some(value))).collect(),
        ..Record::default()
    }
}

/// Decodes a record that needs no schema.
pub(super) fn decode<'a>(
    record: &'a Record,
    settings: &TopicSettings,
) -> Result<Event<'a>, Undecodable> {
    super::decode(record, settings, &Schemas::default())
}

pub(super) fn settings(toml: &str) -> TopicSettings {
    toml::from_str(toml).unwrap()
}

#[track_caller]
fn id(record: &Record, toml: &str) -> String {
    decode(record, &settings(toml)).unwrap().id
}

#[track_caller]
fn refused(record: &Record, toml: &str, because: &str) -> Undecodable {
    let error = decode(record, &settings(toml)).unwrap_err();
    assert!(error.reason.full().contains(because), "{:?}", error.reason);
    error
}

#[test]
fn uuid_is_one_id_in_any_spelling_of_name_and_value() {
    let upper = UUID.to_uppercase();
    let spellings = [
        upper.replace('-', ""),
        format!("{{{upper}}}"),
        format!("URN:UUID:{upper}"),
        format!("\"{UUID}\""),
        upper,
    ];
    for name in ["event_id", "eventId", "event-id", "EVENT_ID", "EventID"] {
        for value in &spellings {
            assert_eq!(id(&record(&[(name, value)], ""), ""), UUID);
            assert_eq!(id(&record(&[], &json!({ name: value }).to_string()), ""), UUID);
        }
    }
}

#[test]
fn stored_spelling_of_ids_never_changes() {
    for (header, stored) in [
        ("Order-1 ", "Order-1 "),
        ("\"a\"", "\"a\""),
        ("[\"a\",\"b\"]", r#"["[\"a\",\"b\"]"]"#),
        ("a\0", r#"[{"hex":"6100"}]"#),
    ] {
        assert_eq!(id(&record(&[("event_id", header)], ""), ""), stored);
    }
    let body = r#"{"event_id": 12345678901234567890123456789012, "a/b": [0, {"v": 1.10}]}"#;
    let record = record(&[], body);
    assert_eq!(id(&record, ""), "12345678901234567890123456789012");
    assert_eq!(id(&record, "id = ['key']"), "order-1");
    assert_eq!(id(&record, "id = ['key', 'body:/a~1b/1/v']"), r#"["order-1","1.10"]"#);
    assert_eq!(id(&record, "id = 'key'\nid_scope = 'topic'"), r#"["order-1",{"topic":"orders"}]"#);
    assert_eq!(claim_for_conflict("a", -1), r#"[{"reuses":"a","hash":"ffffffffffffffff"}]"#);
    assert!(claim_without_id(&record).starts_with(r#"[{"record":"orders/2/7","hash":""#));
}

#[test]
fn last_header_comes_before_cloud_event_and_body() {
    let headers = [("ce_id", "c"), ("ce_source", "/s"), ("event_id", "a"), ("eventId", "b")];
    let body = r#"{"event_id": "d"}"#;
    assert_eq!(id(&record(&headers, body), ""), "b");
    assert_eq!(id(&record(&headers[..2], body), ""), r#"["c",{"source":"/s"}]"#);
    assert_eq!(id(&record(&headers[..2], body), "format = 'plain'"), "d");
    assert_eq!(id(&record(&[("event_id", "")], body), ""), "d");
}

#[test]
fn record_without_usable_id_is_refused_with_its_headers_and_the_setting() {
    for unusable in ["", " ", "null", "\"\"", "undefined", &"0".repeat(32), &"\0".repeat(16)] {
        let error = refused(&record(&[("event_id", unusable)], "{}"), "", "identifies nothing");
        assert_eq!(error.id, None);
    }
    for unusable in ["null", "true", "{}", "[1]", r#""\ud800""#] {
        refused(&record(&[], &format!("{{\"event_id\": {unusable}}}")), "", "identifies nothing");
    }
    let other = record(&[("MessageId", "m")], "{");
    for part in ["headers are \"MessageId\"", "not JSON", "[topics.\"orders\"]: `id = "] {
        refused(&other, "", part);
    }
    refused(&other, "id = ['key', 'body:/version']", "`body:/version`");
    refused(&record(&[], r#"{"event_id": 1, "eventId": 2}"#), "", "more than once");
    refused(&record(&[("ce_id", "1")], ""), "", "no source");
}

#[test]
fn id_past_the_limit_is_refused() {
    assert_eq!(id(&record(&[("event_id", &"x".repeat(1_024))], ""), "").len(), 1_024);
    refused(&record(&[("event_id", &"x".repeat(1_025))], ""), "", "limit is 1024");
}

#[test]
fn body_may_be_deep_or_absent_or_have_a_byte_order_mark() {
    let deep = format!(r#"{{"a": {}{}, "event_id": "e"}}"#, "[".repeat(99_999), "]".repeat(99_999));
    assert_eq!(id(&record(&[], &deep), ""), "e");
    let with_bom = record(&[], "\u{feff}{\"event_id\": 1}");
    assert_eq!(*decode(&with_bom, &settings("")).unwrap().payload.unwrap(), *b"{\"event_id\": 1}");
    let tombstone = Record { value: None, ..record(&[("event_id", "e")], "") };
    let event = decode(&tombstone, &settings("")).unwrap();
    assert_eq!((event.payload, event.kind, event.occurred_at), (None, None, RECORD_TIME));
}

#[test]
fn both_modes_of_a_cloud_event_give_the_same_event() {
    let headers = [
        ("ce_specversion", "1.0"),
        ("ce_id", "7"),
        ("ce_source", "\"/shop\""),
        ("ce_type", "placed"),
        ("ce_time", "2026-01-31T09:30:00Z"),
        ("content-type", "application/json"),
    ];
    let binary = record(&headers, r#"{"total": 1.10}"#);
    let expected = Event { headers: Headers::NONE, ..decode(&binary, &settings("")).unwrap() };
    assert_eq!(expected.id, r#"["7",{"source":"/shop"}]"#);
    assert_eq!((expected.kind.as_deref(), expected.occurred_at), (Some("placed"), STATED_TIME));
    assert_eq!(expected.attributes.len(), 6);

    let body = r#"{"id": "7", "source": "/shop", "specversion": "1.0", "type": "placed",
        "time": "2026-01-31T09:30:00Z", "subject": null, "datacontenttype": "application/json",
        "data": {"total": 1.10}}"#;
    for headers in [&[][..], &[("Content-Type", "Application/CloudEvents+json; charset=UTF-8")]] {
        let structured = record(headers, body);
        assert_eq!(
            Event { headers: Headers::NONE, ..decode(&structured, &settings("")).unwrap() },
            expected
        );
        assert_eq!(id(&structured, "id = ['attribute:id', 'body:/total']"), r#"["7","1.10"]"#);
    }
}

#[test]
fn structured_data_is_decoded_by_its_content_type() {
    let with = |data| {
        record(&[], &format!(r#"{{"specversion": "1.0", "id": "7", "source": "s", {data}}}"#))
    };
    for (data, payload) in [
        (r#""data": "a""#, Some(&b"\"a\""[..])),
        (r#""data": "a", "datacontenttype": "text/plain""#, Some(b"a")),
        (r#""data_base64": "AP8=""#, Some(b"\0\xff")),
        (r#""data": null"#, None),
    ] {
        assert_eq!(decode(&with(data), &settings("")).unwrap().payload.as_deref(), payload);
    }
    assert!(refused(&with(r#""data_base64": "?""#), "", "not base64").id.is_some());
    let batch = record(&[("content-type", "application/cloudevents-batch+json")], "[]");
    refused(&batch, "", "one event per record");
}

#[test]
fn debezium_outbox_gives_the_same_event_from_every_converter() {
    let (expanded, string) = (json!({ "total": 5 }), json!(r#"{"total":5}"#));
    let with_schema = |of, payload| json!({ "schema": { "type": of }, "payload": payload });
    let enveloped = json!({ "payload": string, "eventType": "placed" });
    let headers = [("id", UUID), ("type", "placed")];
    for (headers, body) in [
        (&headers[..], expanded.clone()),
        (&headers, string.clone()),
        (&headers, with_schema("struct", expanded)),
        (&headers, with_schema("string", string)),
        (&headers, with_schema("bytes", json!("eyJ0b3RhbCI6NX0="))),
        (&headers[..1], enveloped.clone()),
        (&headers[..1], with_schema("struct", enveloped)),
    ] {
        let quoted = json!("order-1");
        for key in ["order-1".into(), quoted.to_string(), with_schema("string", quoted).to_string()]
        {
            let record = Record { key: Some(key.into()), ..record(headers, &body.to_string()) };
            let event = decode(&record, &settings("format = 'debezium-outbox'")).unwrap();
            assert_eq!((&*event.id, event.kind.as_deref()), (UUID, Some("placed")), "{body}");
            assert_eq!(*event.key.unwrap(), *b"order-1");
            assert_eq!(*event.payload.unwrap(), *br#"{"total":5}"#, "{body}");
        }
    }
}

#[test]
fn debezium_payload_keeps_its_own_field_named_payload() {
    let body = r#"{"type": "parcel", "payload": 3}"#;
    let record = record(&[("id", "1"), ("eventType", "shipped")], body);
    let event = decode(&record, &settings("format = 'debezium-outbox'")).unwrap();
    assert_eq!(*event.payload.unwrap(), *body.as_bytes());
}

fn timed(time: &str) -> Record {
    record(&[("event_id", "e"), ("event_time", time)], "")
}

#[test]
fn time_is_the_same_however_it_is_spelled() {
    for (time, toml) in [
        ("2026-01-31T09:30:00Z", ""),
        ("\"2026-01-31t09:30:00.000000999z\"", ""),
        ("2026-01-31 18:30+09", ""),
        ("2026-01-31 09:30:00 UTC", ""),
        ("2026-01-31 04:30:00 -0500 EST", ""),
        ("2026-01-31T18:30:00+09:00[Asia/Seoul]", ""),
        ("2026-01-31T18:30:00", "time_zone = '+09:00'"),
        ("2026-01-31T09:30:00", "time_zone = 'UTC'"),
        ("2026-01-31T09:30:00.000000999999Z", ""),
        ("[2026,1,31,18,30]", "time_zone = '+09:00'"),
        ("[2026, 1, 31, 9, 30, 0, 999]", "time_zone = 'UTC'"),
        ("[2026,1,31]", "time_zone = '-09:30'"),
        ("1769851800", ""),
        ("1769851800.000000001", ""),
        ("1.7698518E9", ""),
        ("1769851800000", ""),
        ("1769851800000000", ""),
        ("1769851800000000000", ""),
    ] {
        assert_eq!(
            decode(&timed(time), &settings(toml)).unwrap().occurred_at,
            STATED_TIME,
            "{time}"
        );
    }
    let early = timed("-1.5");
    assert_eq!(decode(&early, &settings("time_unit = 'seconds'")).unwrap().occurred_at, -1_500_000);
}

#[test]
fn ambiguous_time_is_refused_with_the_setting_that_resolves_it() {
    for (time, toml, fix) in [
        ("2026-01-31T09:30:00", "", "`time_zone`"),
        ("2026-11-01T01:30:00", "time_zone = 'EST5EDT,M3.2.0,M11.1.0'", "clocks changed"),
        ("[2026,1,31,9,30]", "", "`time_zone`"),
        ("[2026,3,8,2,30]", "time_zone = 'EST5EDT,M3.2.0,M11.1.0'", "clocks changed"),
        ("[2026,2,30]", "time_zone = 'UTC'", "nor an array"),
        ("20260131", "", "`time_unit`"),
        ("1769851800000", "time_unit = 'seconds'", "years 1 to 9999"),
        ("01/02/2026", "", "RFC 3339"),
    ] {
        assert_eq!(refused(&timed(time), toml, fix).id.as_deref(), Some("e"));
        let record = timed(time);
        assert_eq!(decode(&record, &settings("time = 'record'")).unwrap().occurred_at, RECORD_TIME);
    }
}

#[test]
fn kind_and_time_come_from_the_body_or_a_named_place() {
    let body =
        r#"{"eventId": 1, "eventType": "a", "eventTime": 1769851800, "at": [2026,1,31,9,30,1]}"#;
    let record = record(&[("message-type", "\"b\"")], body);
    let read = |toml| decode(&record, &settings(toml)).map(|e| (e.kind.unwrap(), e.occurred_at));
    assert_eq!(read(""), Ok(("a".into(), STATED_TIME)));
    let named = "kind = 'header:message-type'\ntime = 'body:/at'\ntime_zone = 'UTC'";
    assert_eq!(read(named), Ok(("b".into(), STATED_TIME + 1_000_000)));
}

#[test]
fn wrong_topic_setting_says_what_to_write() {
    for (toml, fix) in [
        ("id = 'MessageId'", "\"header:NAME\""),
        ("id = 'body:order.id'", "body:/json/pointer"),
        ("id = []", "empty"),
        ("id = 1", "a list of them"),
        ("time = 'now'", "\"record\""),
        ("time_zone = 'Seoul'", "Asia/Seoul"),
        ("format = 'outbox'", "debezium-outbox"),
    ] {
        let error = toml::from_str::<TopicSettings>(toml).unwrap_err();
        assert!(error.message().contains(fix), "{error}");
    }
}
