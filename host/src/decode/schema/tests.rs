//! Tests with bytes that usual serializers do not write: rare forms, corrupt ones and the limits.

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::*;
use crate::{
    decode::{
        decode,
        tests::{record, settings},
    },
    model::{Event, Position},
};

const ENCODED: &str = "encoding = 'registry'";

fn prepare(language: &str, text: impl ToString) -> Result<Schemas> {
    let definition =
        Definition { language: language.into(), text: text.to_string(), references: Vec::new() };
    let mut schemas = Schemas::default();
    schemas.insert(SchemaId::Number(1), Ok(Schema::prepare(&definition)?.into()));
    Ok(schemas)
}

fn avro(schema: Value) -> Schemas {
    prepare("AVRO", schema).unwrap()
}

fn proto3(text: &str) -> Schemas {
    prepare("PROTOBUF", format!("syntax = 'proto3'; {text}")).unwrap()
}

fn record_of(fields: Value) -> Value {
    let fields = fields.as_object().unwrap().iter();
    let fields: Value = fields.map(|(name, of)| json!({ "name": name, "type": of })).collect();
    json!({ "type": "record", "name": "R", "fields": fields })
}

fn framed(body: &[u8]) -> Record {
    Record { value: Some([&[0, 0, 0, 0, 1][..], body].concat()), ..record(&[("id", "1")], "") }
}

/// The JSON of a body, or the reason why there is none.
fn read(schemas: &Schemas, body: &[u8]) -> Result<String, String> {
    match to_json(&framed(body), Side::Value, &settings(ENCODED), schemas) {
        Ok((json, _)) => Ok(String::from_utf8(json.unwrap().into()).unwrap()),
        Err(reason) => Err(reason.full().into()),
    }
}

fn type_of(schemas: &Schemas, body: &[u8]) -> Arc<ValueType> {
    to_json(&framed(body), Side::Value, &settings(ENCODED), schemas).unwrap().1.unwrap()
}

#[track_caller]
fn refused(schemas: &Schemas, body: &[u8], because: &str) {
    let reason = read(schemas, body).unwrap_err();
    assert!(reason.contains(because), "{reason}");
}

fn varint(number: u64) -> Vec<u8> {
    match number {
        ..0x80 => vec![number as u8],
        _ => [vec![number as u8 | 0x80], varint(number >> 7)].concat(),
    }
}

fn long(number: i64) -> Vec<u8> {
    varint(((number << 1) ^ (number >> 63)) as u64)
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&long(bytes.len() as i64)[..], bytes].concat()
}

#[test]
fn times_are_exact_before_1970_and_beyond_the_year_9999() {
    for (kind, name, number, expected) in [
        ("long", "timestamp-nanos", -1, "1969-12-31T23:59:59.999999999Z"),
        ("long", "timestamp-micros", 253_402_300_799_999_999, "9999-12-31T23:59:59.999999Z"),
        ("long", "timestamp-millis", i64::MAX, "+292278994-08-17T07:12:55.807Z"),
        ("long", "local-timestamp-millis", 951_782_400_000, "2000-02-29T00:00:00"),
        ("int", "date", -719_162, "0001-01-01"),
        ("int", "date", -719_529, "-000001-12-31"),
        ("int", "time-millis", 86_400_000, "24:00:00"),
    ] {
        let schema = avro(json!({ "type": kind, "logicalType": name }));
        assert_eq!(read(&schema, &long(number)), Ok(format!("\"{expected}\"")));
    }
    let time = avro(json!({ "type": "int", "logicalType": "time-millis" }));
    refused(&time, &long(-1), "out of range");
    refused(&time, &long(86_400_001), "out of range");
}

#[test]
fn decimal_has_as_many_places_as_its_scale() {
    for (unscaled, scale, expected) in [
        (&[0xff, 0x6a][..], 2, "-1.50"),
        (&[0xfb], 3, "-0.005"),
        (&[0, 0x80], 0, "128"),
        (&[], 2, "0.00"),
        (&[12], -2, "1200"),
        (&[0], -2, "0"),
        (&[0xff; 17], 1, "-0.1"),
    ] {
        let fixed = avro(json!({ "type": "bytes", "logicalType": "decimal", "scale": scale }));
        assert_eq!(read(&fixed, &sized(unscaled)).unwrap(), expected);
        let varying = avro(json!({ "type": "bytes", "logicalType": "big-decimal" }));
        let body = sized(&[sized(unscaled), long(scale)].concat());
        assert_eq!(read(&varying, &body).unwrap(), expected);
    }
}

#[test]
fn avro_reads_sized_blocks_and_its_rarer_logical_types() {
    let schema = avro(record_of(json!({
        "map": { "type": "map", "values": "int" },
        "id": { "type": "fixed", "name": "U", "size": 16, "logicalType": "uuid" },
        "span": { "type": "fixed", "name": "D", "size": 12, "logicalType": "duration" },
        "other": { "type": "int", "logicalType": "unheard-of" },
    })));
    let map = [3, 6, 2, b'b', 2, 2, b'a', 4, 2, 2, b'b', 6, 0];
    let span = [1_u32, 2, 3_004].map(u32::to_le_bytes).concat();
    assert_eq!(
        read(&schema, &[&map[..], &[0xab; 16], &span, &[2]].concat()).unwrap(),
        r#"{"map":{"a":2,"b":3},"id":"abababab-abab-abab-abab-abababababab","span":"P1M2DT3.004S","other":1}"#
    );
}

#[test]
fn connect_names_are_kept_unless_a_logical_type_covers_them() {
    let parameters = json!({ "length": "3" });
    let bits = json!({ "type": "bytes", "connect.name": "B", "connect.parameters": parameters });
    let decimal = |parameters: Value| {
        json!({
            "type": "bytes", "logicalType": "decimal", "scale": 2, "precision": 64,
            "connect.name": "org.apache.kafka.connect.data.Decimal", "connect.parameters": parameters,
        })
    };
    let schema = avro(record_of(json!({
        "bits": ["null", bits],
        "price": decimal(json!({ "connect.decimal.precision": "9" })),
        "any": decimal(json!({})),
        "small": [{ "type": "int", "connect.type": "int16" }, "null"],
        "next": ["null", "R"],
    })));
    let body = [2, 2, 5, 2, 1, 2, 1, 2, 0];
    let expected = r#"{"bits":"BQ==","price":0.01,"any":0.01,"small":null,"next":null}"#;
    assert_eq!(read(&schema, &body).unwrap(), expected);
    let named = |name: &str| ValueType::Named {
        name: name.into(),
        parameters: [("length".into(), "3".into())].into(),
        raw: ValueType::Bytes.into(),
    };
    let expected = [
        ("bits", named("B")),
        ("price", ValueType::Decimal { limits: Some((9, 2)) }),
        ("any", ValueType::Decimal { limits: None }),
        ("small", ValueType::Integer { bits: 16 }),
        ("next", ValueType::Json),
    ];
    let expected = ValueType::Record(expected.map(|(name, of)| (name.into(), of.into())).into());
    assert_eq!(*type_of(&schema, &body), expected);

    let bits = json!({
        "type": "string", "connect.type": "bytes",
        "title": "io.debezium.data.Bits", "connect.parameters": parameters,
    });
    let schema = json!({
        "properties": { "bits": { "oneOf": [{ "type": "null" }, { "$ref": "#/$defs/bits" }] }, "next": { "$ref": "#" } },
        "$defs": { "bits": bits },
    });
    let found = type_of(&prepare("JSON", schema).unwrap(), b"{}");
    assert_eq!(**found.field("bits").unwrap(), named("io.debezium.data.Bits"));
    assert_eq!(**found.field("next").unwrap(), ValueType::Json);
}

#[test]
fn protobuf_fields_may_come_in_any_order_twice_or_unknown() {
    let schema = proto3(
        "message M { int32 n = 1; repeated int32 list = 2; M inner = 3;
           oneof choice { M one = 4; bool other = 5; } enum E { A = 0; } E e = 6; }",
    );
    let body = [
        &[0][..],
        &[0x10, 1, 0x08, 5, 0x12, 2, 2, 3, 0x08, 6],
        // The halves of `inner` merge, while `other` clears the first half of `one`.
        &[0x1a, 2, 0x08, 7, 0x1a, 2, 0x10, 8],
        &[0x22, 2, 0x08, 9, 0x28, 1, 0x22, 0],
        &[0x30, 4, 0x78, 1],
    ];
    let found: Value = serde_json::from_str(&read(&schema, &body.concat()).unwrap()).unwrap();
    assert_eq!([&found["n"], &found["list"]], [&json!(6), &json!([1, 2, 3])]);
    assert_eq!([&found["inner"]["n"], &found["inner"]["list"]], [&json!(7), &json!([8])]);
    assert_eq!([&found["one"]["n"], &found["other"]], [&json!(0), &Value::Null]);
    assert_eq!(found["e"], "4");
    assert_eq!(found.as_object().unwrap().len(), 6);
}

#[test]
fn proto2_gives_null_for_what_is_not_set_and_a_map_may_be_spelt_out() {
    let text = "message M { optional int32 n = 1 [default = 4]; repeated Pair pairs = 2;
        message Pair { option map_entry = true; optional bool key = 1; optional int32 value = 2; }
        extensions 100 to max; extend M { optional int32 more = 100; } }";
    let json = read(&prepare("PROTOBUF", text).unwrap(), &[0, 0x12, 2, 0x08, 1]);
    assert_eq!(json.unwrap(), r#"{"n":null,"pairs":{"true":0}}"#);
}

#[test]
fn protobuf_needs_no_file_for_its_options_and_cannot_replace_a_built_in_type() {
    let (deep, long) = ("{ a ".repeat(20_000) + &"}".repeat(20_000), "x ".repeat(200_000));
    let schema = proto3(&format!(
        "import 'buf/validate/validate.proto'; option (unknown) = {deep}; /* {long} */ // {long}
         message M {{ map<string, int32> map = 3 [(rule).text = '{long}']; message Inner {{ bool is = 1; }}
           int32 user_id = 2; int32 userId = 1; }}"
    ));
    assert_eq!(read(&schema, &[0, 0x08, 1]).unwrap(), r#"{"map":{},"user_id":0,"userId":1}"#);
    // The entry of a `map` has no index among the nested messages.
    assert_eq!(read(&schema, &[4, 0, 0]).unwrap(), r#"{"is":false}"#);

    let own = proto3("package google.protobuf; message Int32Value { Int32Value value = 1; }");
    assert_eq!(read(&own, &[0, 0x08, 7]).unwrap(), "7");
}

#[test]
fn corrupt_bodies_are_refused_with_the_cause() {
    let schema = avro(record_of(json!({ "text": ["null", "string"] })));
    refused(&schema, &[2, 4, b'a'], "does not fit its schema 1: it ends too early");
    refused(&schema, &[0, 0], "left over");
    refused(&schema, &[4], "no such choice");
    refused(&schema, &[2, 2, 0xff], "not UTF-8");
    refused(&schema, &[2, 1], "out of range");
    refused(&schema, &[0xff; 11], "out of range");
    let schema = proto3("message M { string text = 1; }");
    refused(&schema, &[0, 0x08, 1], "another type");
    refused(&schema, &[2, 2], "names a message");
    refused(&prepare("JSON", "{}").unwrap(), b"{\"a\":", "not JSON");
}

#[test]
fn unusable_schemas_are_refused_with_the_cause() {
    let deep = "message M {".repeat(5_000);
    let long = "a.".repeat(501) + "a";
    let fields: String = (1..=100_000).map(|number| format!("A{number} = 1;")).collect();
    for (language, text, cause) in [
        ("AVRO", &*record_of(json!({ "a": "Gone" })).to_string(), "field `a`: the type `Gone`"),
        ("AVRO", r#"["null", ["int"]]"#, "a union holds a union"),
        ("PROTOBUF", "message M {\n = 1; }", "line:2:2: expected"),
        ("PROTOBUF", "message M { optional other.Gone a = 1; }", "'other.Gone' is not defined"),
        ("PROTOBUF", &format!("package {long};"), "limit of 1000 bytes"),
        ("AVRO", &json!({ "type": "enum", "name": long }).to_string(), "limit of 1000 bytes"),
        ("PROTOBUF", &format!("enum E {{ {fields} }}"), "limit of 100000 declarations"),
        ("PROTOBUF", "edition = \"2023\";", "found 'edition'"),
        ("PROTOBUF", "message M { optional group G = 1 {} }", "a group"),
        ("PROTOBUF", &deep, "nest"),
        ("XML", "", "its type is XML"),
    ] {
        let error = format!("{:#}", prepare(language, text).err().unwrap());
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn depth_and_size_have_limits() {
    let chain = avro(record_of(json!({ "next": ["null", "R"] })));
    let links = |count: usize| [vec![2; count - 1], vec![0]].concat();
    assert_eq!(read(&chain, &links(100)).unwrap().matches('{').count(), 100);
    refused(&chain, &links(101), "limit of 100");
    let wrap = |inner: Vec<u8>, _| [vec![0x0a], varint(inner.len() as u64), inner].concat();
    let nested = |count| [vec![0], (1..count).fold(Vec::new(), wrap)].concat();
    let chain = proto3("message M { M next = 1; }");
    assert_eq!(read(&chain, &nested(100)).unwrap().matches('{').count(), 100);
    refused(&chain, &nested(101), "limit of 100");

    let item = record_of(json!({ "n".repeat(10_000): "null" }));
    refused(&avro(json!({ "type": "array", "items": item })), &long(i64::MAX), "limit of 32 MiB");

    // Each map has 20 MB in a member that a second one replaces.
    let map = json!({ "type": "map", "values": { "type": "array", "items": item } });
    let replaced = [&[4, 0][..], &long(2_000), &[0, 0, 0, 0]].concat();
    let body = [&[4][..], &replaced, &replaced, &[0]].concat();
    refused(&avro(json!({ "type": "array", "items": map })), &body, "limit of 32 MiB");
}

#[test]
fn envelopes_open_on_the_decoded_json() {
    let (outbox, record) = ("format = 'debezium-outbox'", framed(b"{}"));
    let topic = settings(&format!("{ENCODED}\n{outbox}"));
    let Event { payload, payload_type, .. } =
        decode(&record, &topic, &avro(json!("bytes"))).unwrap();
    assert_eq!((payload.as_deref(), payload_type), (Some(&b"{}"[..]), None));

    let fields = json!({ "specversion": "int", "id": "int", "source": "int", "data": "boolean" });
    let record = framed(&[2, 4, 6, 1]);
    let event = decode(&record, &settings(ENCODED), &avro(record_of(fields))).unwrap();
    assert_eq!(event.payload.as_deref(), Some(&b"true"[..]));
    assert_eq!(event.payload_type.as_deref(), Some(&ValueType::Boolean));
}

#[test]
fn tombstone_needs_no_schema_and_plain_json_passes_only_from_a_file() {
    let (topic, none) = (settings(ENCODED), Schemas::default());
    let mut plain = record(&[("event_id", "1")], "{}");
    let error = decode(&plain, &topic, &none).unwrap_err();
    assert!(error.id.is_none() && error.reason.full().contains("has no schema id"));
    assert_eq!(decode(&Record { value: None, ..plain.clone() }, &topic, &none).unwrap().id, "1");
    plain.position.partition = Position::NO_PARTITION;
    assert_eq!(decode(&plain, &topic, &none).unwrap().payload.as_deref(), Some(&b"{}"[..]));
}

#[test]
fn hint_names_the_setting_only_for_what_looks_framed() {
    let hint =
        |record: &Record, toml| with_hint("No.".into(), record, &settings(toml)).into_parts().0;
    let framed_key = Record { key: framed(b"").value, ..record(&[], "{}") };
    assert!(hint(&framed_key, "").contains("`key_encoding = \"registry\"` in [topics.\"orders\"]"));
    assert_eq!(hint(&framed(b""), ENCODED), "No.");
    assert_eq!(hint(&Record { key: Some(7_u64.to_be_bytes().into()), ..framed_key }, ""), "No.");
}

#[test]
fn any_bytes_give_json_or_a_reason() {
    let decimal = json!({ "type": "bytes", "logicalType": "big-decimal" });
    let time = json!({ "type": "long", "logicalType": "timestamp-millis" });
    let map = json!({ "type": "map", "values": ["null", "R", "string", "float", decimal, time] });
    let schemas = [
        avro(record_of(json!({ "map": map }))),
        proto3(
            "message M { map<sint32, M> map = 1; google.protobuf.Value any = 2; repeated float f = 3;
               oneof o { google.protobuf.Duration d = 4; confluent.type.Decimal n = 5; } }",
        ),
    ];
    let config = ProptestConfig {
        cases: 5_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let tags = prop::sample::select(vec![0_u8, 0, 2, 2, 4, 8, 10, 16, 18, 26, 34, 42]);
    proptest!(config, |(body in vec(prop_oneof![6 => tags, 1 => any::<u8>()], 0..12))| {
        for json in schemas.iter().flat_map(|schema| read(schema, &body)) {
            prop_assert!(serde_json::from_str::<Value>(&json).is_ok(), "{}", json);
        }
    });
}
