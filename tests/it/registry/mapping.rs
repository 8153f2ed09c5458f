//! The JSON that real serializers' records become, to the byte.

use std::fs;

use semel::model::{Event, ValueType};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Apicurio, at, event, record, stand_in::StandIn};
use crate::support::repository;

const AVRO: &str = r#"{
    "event_id": "é \"1\"\n", "smallest": -9223372036854775808, "ratio": 0.1, "weight": "-Infinity",
    "is_gift": true, "token": "AP8=", "total": -1.50,
    "wide": -1234567890123456789012345678901234567890.0123456789,
    "due": "1969-12-31", "opens": "09:30:00.000001", "placed_at": "2026-03-02T09:00:00.120Z",
    "local": "1900-01-01T00:00:01", "uuid": "00000000-0000-0000-0000-000000000007",
    "either": "text", "nothing": null, "steps": [1, -1], "stock": {"a": 1, "b": 2},
    "address": {"city": "Porto", "country": "PT"}, "chain": {"next": {"next": null}}
}"#;

const PROTOBUF: &str = r#"{
    "event_id": "1", "smallest": -9223372036854775808, "largest": 18446744073709551615, "change": -2,
    "debt": -3, "flags": 4294967295, "balance": -4, "ratio": 0.1, "weight": "NaN", "is_gift": true,
    "token": "AP8=", "status": "VOID", "discount": 0, "card": null, "voucher": 0, "steps": [1, -1],
    "tags": ["a", ""], "stock": {"": 2, "a": 1, "b": 0}, "notes": {"-1": {"text": "x"}},
    "address": {"city": "Porto", "floor": 0}, "total": -1.50, "placed_at": "2026-03-02T09:00:00.120Z",
    "delay": "PT-0.500S", "due": "2026-03-02", "opens": "09:00:00.000000001", "points": 0,
    "extra": {"list": [1.5, null, "a", {"b": false}]},
    "fee": {"currency_code": "EUR", "units": 3, "nanos": 0}
}"#;

const PROTOBUF_ZEROS: &str = r#"{
    "event_id": "2", "smallest": 0, "largest": 0, "change": 0, "debt": 0, "flags": 0, "balance": 0,
    "ratio": 0.0, "weight": 0.0, "is_gift": false, "token": "", "status": "NEW", "discount": null,
    "card": null, "voucher": null, "steps": [], "tags": [], "stock": {}, "notes": {}, "address": null,
    "total": null, "placed_at": null, "delay": null, "due": null, "opens": null, "points": null,
    "extra": null, "fee": null
}"#;

#[track_caller]
fn assert_payload(event: &Event, expected: &str) {
    let compact = serde_json::from_str::<Value>(expected).unwrap().to_string();
    assert_eq!(str::from_utf8(event.payload.as_deref().unwrap()).unwrap(), compact);
}

#[track_caller]
fn assert_type(event: &Event, path: &[&str], expected: ValueType) {
    let whole = event.payload_type.as_ref().unwrap();
    assert_eq!(**path.iter().fold(whole, |of, name| of.field(name).unwrap()), expected);
}

#[test]
fn avro_is_exact_in_keys_and_values_and_follows_references() {
    let apicurio = Apicurio::shared();
    let order = record(apicurio.message("avro"));
    let order = event(&at(&apicurio.url), &order).unwrap().unwrap();
    assert_payload(&order, AVRO);
    assert_type(&order, &["total"], ValueType::Decimal { limits: Some((9, 2)) });
    assert_type(&order, &["local"], ValueType::Timestamp { zoned: false });
    assert_type(&order, &["either"], ValueType::Json);
    assert_type(&order, &["address", "country"], ValueType::Text);
    assert_eq!(order.key.as_deref(), Some(&br#"{"id":7}"#[..]));
    assert!(order.key_type.unwrap().field("id").is_some());

    let bare = record(apicurio.message("bytes").header("event_id", "1"));
    let bare = event(&at(&apicurio.url), &bare).unwrap().unwrap();
    assert_payload(&bare, r#""AQID""#);
    assert_eq!((bare.key.as_deref(), bare.key_type), (Some(&b"order-17"[..]), None));
}

#[test]
fn protobuf_keeps_its_zeros_and_names_in_any_message_of_a_file() {
    let apicurio = Apicurio::shared();
    for (name, expected) in [
        ("protobuf", PROTOBUF),
        ("protobuf-zeros", PROTOBUF_ZEROS),
        ("protobuf-nested", r#"{"event_id": "3", "parts": [{"event_id": "", "parts": []}]}"#),
    ] {
        let record = record(apicurio.message(name));
        let event = event(&at(&apicurio.url), &record).unwrap().unwrap();
        assert_payload(&event, expected);
        if name == "protobuf" {
            assert_type(&event, &["largest"], ValueType::Decimal { limits: Some((20, 0)) });
            assert_type(&event, &["points"], ValueType::Integer { bits: 64 });
            assert_type(&event, &["tags"], ValueType::Array(ValueType::Text.into()));
            assert_type(&event, &["stock"], ValueType::Json);
        }
    }
}

#[test]
fn json_schema_gives_types_through_its_references() {
    let apicurio = Apicurio::shared();
    let record = record(apicurio.message("put-json"));
    let event = event(&at(&apicurio.url), &record).unwrap().unwrap();
    assert_eq!(event.payload.as_deref(), record.value.as_ref().map(|value| &value[5..]));
    let of = |name: &str, field: ValueType| ValueType::Record(vec![(name.into(), field.into())]);
    let write = of("key", of("id", ValueType::Integer { bits: 64 }));
    assert_type(&event, &["writes"], ValueType::Array(write.into()));
}

#[test]
fn guids_in_headers_and_protobuf_as_text_give_the_same_json() {
    let apicurio = Apicurio::shared();
    let record = record(apicurio.message("guid"));
    let route = |name: &str| {
        let header = record.headers.last(|it| it == name).unwrap().value.unwrap();
        format!("/schemas/guids/{}", Uuid::from_slice(&header[1..17]).unwrap())
    };
    let file = |name| fs::read_to_string(repository("tests/fixtures/registry").join(name)).unwrap();
    let references = json!([{ "name": "address.proto", "subject": "a/b", "version": 2 }]);
    let order = json!({ "schemaType": "PROTOBUF", "schema": file("order.proto"), "references": references });
    let answers = [
        (route("__key_schema_id"), json!({ "schema": "\"long\"" })),
        (route("__value_schema_id"), order),
        (
            "/subjects/a%2Fb/versions/2?deleted=true".into(),
            json!({ "schema": file("address.proto") }),
        ),
    ];
    let confluent = StandIn::start(None);
    confluent
        .answer(move |path, _| Some((200, answers.iter().find(|it| it.0 == path)?.1.to_string())));
    let order = event(&at(&confluent.url), &record).unwrap().unwrap();
    assert_payload(&order, PROTOBUF);
    assert_eq!(order.key.as_deref(), Some(&b"7"[..]));

    // Apicurio has no route for GUIDs, which must not stop a partition for good.
    let unknown = event(&at(&apicurio.url), &record).unwrap().unwrap_err();
    assert!(unknown.reason.full().contains("has no schema"), "{unknown:?}");
    event(&at(&format!("{}/wrong", apicurio.url)), &record).unwrap_err();
}
