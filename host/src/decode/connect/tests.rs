//! Tests of Connect's envelope, and of the named types at their edges.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};

use super::*;
use crate::{
    decode::tests::{decode, record, settings},
    model::Record,
};

const SETTINGS: &str = "format = 'connect'\nid = 'position'";

/// The schema of a struct with these fields.
pub fn structure(fields: &[(&str, Value)]) -> Value {
    let mut fields = fields.to_vec();
    fields.iter_mut().for_each(|(name, schema)| schema["field"] = json!(name));
    json!({ "type": "struct", "name": "Value", "fields": Vec::from_iter(fields.iter().map(|it| &it.1)) })
}

pub fn decimal(scale: i32) -> Value {
    let parameters = json!({ "scale": scale.to_string(), "connect.decimal.precision": "9" });
    json!({ "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": parameters })
}

fn named(name: &str) -> Value {
    json!({ "type": "int64", "name": format!("io.debezium.{name}") })
}

pub fn wrapped(schema: &Value, payload: &str) -> String {
    format!(r#"{{"schema":{schema},"payload":{payload}}}"#)
}

/// The payload that the handler gets, or the reason why it gets none.
fn plain(schema: &Value, payload: &str) -> Result<String, String> {
    let record = record(&[], &wrapped(schema, payload));
    let event =
        decode(&record, &settings(SETTINGS)).map_err(|error| error.reason.full().to_owned())?;
    Ok(String::from_utf8(event.payload.unwrap().into()).unwrap())
}

#[test]
fn decimals_keep_every_digit() {
    for (scale, written, expected) in [
        (2, r#""/2o=""#, "-1.50"),
        (4, r#""/nEW8Ak8jB8RscD1LQ==""#, "-12345678901234567890123456.7891"),
        (3, r#""/w==""#, "-0.001"),
        (2, r#""AA==""#, "0.00"),
        (0, r#""AIA=""#, "128"),
        (-2, r#""BQ==""#, "500"),
        (-2, r#""AA==""#, "0"),
        (2, "1.10", "1.10"),
    ] {
        assert_eq!(plain(&decimal(scale), written).unwrap(), expected);
    }
    let variable = named("data.VariableScaleDecimal");
    assert_eq!(plain(&variable, r#"{"scale":4,"value":"AQ=="}"#).unwrap(), "0.0001");
}

#[test]
fn dates_and_times_are_iso_8601() {
    for (name, written, expected) in [
        ("Date", "-1", "1969-12-31"),
        ("Date", "-735160", "-000043-03-15"),
        ("Date", "3789391", "+012345-01-01"),
        ("Date", "2146033979", "infinity"),
        ("Date", "-2147472691", "-infinity"),
        ("Time", "3723450", "01:02:03.450"),
        ("MicroTime", "86400000000", "24:00:00"),
        ("MicroTime", "-3020399000000", "-838:59:59"),
        ("NanoTime", "10000000001", "00:00:10.000000001"),
        ("Timestamp", "9223372036825200000", "infinity"),
        ("MicroTimestamp", "-1", "1969-12-31T23:59:59.999999"),
        ("MicroTimestamp", "253402300799999999", "9999-12-31T23:59:59.999999"),
        ("MicroTimestamp", "-9223372036854775808", "-infinity"),
        ("NanoTimestamp", "1769851800000000000", "2026-01-31T09:30:00"),
        ("MicroDuration", "-1500000", "PT-1.500S"),
        ("IsoDate", r#""1969-12-31Z""#, "1969-12-31"),
        ("IsoDate", r#""+5877611-06-21Z""#, "infinity"),
        ("IsoTimestamp", r#""2026-01-31T09:30:00.123Z""#, "2026-01-31T09:30:00.123"),
        ("IsoTimestamp", r#""-292275055-05-16T23:00:00Z""#, "-infinity"),
    ] {
        let schema = named(&format!("time.{name}"));
        assert_eq!(plain(&schema, written).unwrap(), json!(expected).to_string());
    }
    let instant = json!({ "type": "int64", "name": "org.apache.kafka.connect.data.Timestamp" });
    assert_eq!(plain(&instant, "1").unwrap(), r#""1970-01-01T00:00:00.001Z""#);
}

#[test]
fn named_types_are_found_in_arrays_maps_and_structs_and_a_null_stays_null() {
    let map = |keys: Value| json!({ "type": "map", "keys": keys, "values": decimal(2) });
    let schema = structure(&[
        ("a\"", json!({ "type": "array", "items": structure(&[("d", named("time.Date"))]) })),
        ("m", map(json!({ "type": "string" }))),
        ("pairs", map(named("time.Date"))),
        ("t", json!({ "type": "string", "default": "none" })),
    ]);
    let written =
        r#"{"t":null,"a\"":[{"d":0},null],"m":{"k":"AQ=="},"pairs":[[1,"Ag=="]],"more":1.0}"#;
    assert_eq!(
        plain(&schema, written).unwrap(),
        r#"{"t":null,"a\"":[{"d":"1970-01-01"},null],"m":{"k":0.01},"pairs":[["1970-01-02",0.02]],"more":1.0}"#
    );
}

#[test]
fn default_rules_apply_within_the_envelope_and_a_schema_is_parsed_once() {
    let schema = structure(&[("event_id", decimal(0))]);
    let body = wrapped(&schema, r#"{"event_id":"Bw==","event_type":"Paid"}"#);
    let record = Record { key: Some(body.clone().into()), ..record(&[], &body) };
    let [first, second] =
        [(); 2].map(|()| decode(&record, &settings("format = 'connect'")).unwrap());
    assert_eq!(
        (&*first.id, first.kind.as_deref(), &first.key),
        ("7", Some("Paid"), &first.payload)
    );
    let fields = vec![("event_id".into(), ValueType::Decimal { limits: Some((9, 0)) }.into())];
    assert_eq!(first.key_type.as_deref(), Some(&ValueType::Record(fields)));
    assert!(Arc::ptr_eq(&first.payload_type.unwrap(), &second.payload_type.unwrap()));
}

#[test]
fn null_payload_is_a_tombstone_and_a_key_needs_no_envelope() {
    let wrapped_null = record(&[], r#"{"schema":null,"payload":null}"#);
    for record in [Record { value: None, ..wrapped_null.clone() }, wrapped_null] {
        let event = decode(&record, &settings(SETTINGS)).unwrap();
        assert_eq!((event.key.as_deref(), event.payload), (Some(&b"order-1"[..]), None));
    }
}

#[test]
fn type_from_a_registry_is_made_plain_however_often_it_refers_to_another() {
    let raw = Arc::new(ValueType::Integer { bits: 32 });
    let name = "io.debezium.time.Date".into();
    let mut known = Arc::new(ValueType::Named { name, parameters: BTreeMap::new(), raw });
    let mut json = "0".to_owned();
    for _ in 0..60 {
        known = ValueType::Record(vec![("a".into(), known.clone()), ("b".into(), known)]).into();
        json = format!(r#"{{"b":{json}}}"#);
    }
    let converted = Converted::read(Some(json.as_bytes()), Some(&known)).unwrap();
    let expected = json.replace('0', r#""1970-01-01""#);
    assert_eq!(converted.to_plain().unwrap().0.unwrap(), expected.as_bytes());
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let in_field = |schema| structure(&[("price", schema)]);
    let array = |items| json!({ "type": "array", "items": items });
    let deep = (0..200).fold(decimal(0), |items, _| array(items));
    let many = json!(vec!["AQ=="; 5_000]).to_string();
    for (schema, payload, cause) in [
        (in_field(decimal(2)), r#"{"price":"1.50"}"#, r#"field "price" holds"#),
        (in_field(decimal(40_000)), r#"{"price":"AQ=="}"#, "too large"),
        (in_field(named("time.Date")), r#"{"price":1.5}"#, "no value of the type"),
        (in_field(named("data.Json")), r#"{"price":"1,\"b\":2"}"#, "no value of the type"),
        (in_field(decimal(2)), "[]", "no value of the type"),
        (array(decimal(16_000)), &*many, "more than 32 MiB"),
        (json!({ "type": "object" }), "{}", "unknown type"),
        (json!({ "type": "array" }), "[]", "has no `items`"),
        (deep, "[]", "recursion limit"),
    ] {
        let reason = plain(&schema, payload).unwrap_err();
        assert!(reason.contains(cause), "{reason}");
    }
    let error = decode(&record(&[], "{}"), &settings(SETTINGS)).unwrap_err();
    assert!(error.id.is_some() && error.reason.full().contains("schemas.enable=true"));
}
