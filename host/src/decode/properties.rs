//! Tests that decoding never panics, never changes a payload, and never gives two events one id.

use std::collections::HashMap;

use proptest::{collection::vec, option, prelude::*, sample::select, test_runner::RngSeed};
use serde_json::json;

use super::{
    tests::{decode, *},
    *,
};
use crate::model::Headers;

const SETTINGS: [&str; 7] = [
    "",
    "format = 'debezium'",
    "format = 'connect'",
    "format = 'debezium-outbox'\ntime_unit = 'seconds'",
    "id = ['key', 'body:/data/0']\nid_scope = 'topic'",
    "id = 'key'\nkind = 'key'\ntime = 'body:/time'\ntime_zone = '-23:59'",
    "id = 'key'\nformat = 'plain'",
];

const VALUE: &str = concat!(
    r#"null|true|-?[1-9][0-9]{0,40}(\.5|e99)?|\[1\]|\{"type":"bytes"\}|"(\\ud800|\\u0000|é|a)?""#,
    r#"|"(9999-12-31|0000-01-01)[T ]23:59:60( \+| UTC|-23:00|Z)?"|application/cloudevents"#
);

fn any_record() -> impl Strategy<Value = Record> {
    let bytes = || prop_oneof![vec(any::<u8>(), 0..20), VALUE.prop_map(String::into_bytes)];
    let header = "event_(id|type|time)|ce_(id|source|type|time)|id|type|content-type|(?s).{0,4}";
    let headers = vec((header, option::weighted(0.9, bytes())), 0..6);
    let member =
        "event_(id|type|time)|specversion|id|source|data(_base64)?|schema|payload|t(ype|ime)";
    let object = vec((member, VALUE), 0..6).prop_map(|members| {
        let members = members.iter().map(|(name, value)| format!("\"{name}\":{value}"));
        format!("{{{}}}", members.collect::<Vec<_>>().join(",")).into_bytes()
    });
    let value = option::weighted(0.9, prop_oneof![1 => bytes(), 3 => object]);
    (option::of(bytes()), value, headers).prop_map(|(key, value, headers)| Record {
        key,
        value,
        headers: Headers::from_iter(headers),
        ..Record::default()
    })
}

/// The parts are chosen to look like the encoded forms of other ids.
#[test]
fn different_ids_never_share_a_stored_form() {
    let mut parts: Vec<Vec<u8>> =
        vec![b"a".into(), b"b".into(), b"a,b".into(), vec![0], vec![0xff]];
    parts.extend(["00", "a\",\"b", r#"{"hex":"00"}"#, r#"{"topic":"orders"}"#].map(Vec::from));
    let conflict = claim_for_conflict("a", 1);
    let unidentified = claim_without_id(&record(&[], ""));
    parts.extend([conflict.clone().into_bytes(), unidentified.clone().into_bytes()]);
    for encoded in [r#"["a"]"#, r#"["a","b"]"#, r#"[{"hex":"00"}]"#, r#"["a",{"source":"b"}]"#] {
        parts.push(encoded.into());
    }
    let mut seen = HashMap::from([(conflict, "conflict".into()), (unidentified, "no id".into())]);
    let mut claim = |headers: &[(&str, &Vec<u8>)], toml: &str| {
        let headers: Headers = headers.iter().map(|(name, value)| (name, Some(value))).collect();
        let origin = format!("{headers:?} {toml}");
        let record = Record { headers, ..record(&[], "") };
        let Ok(event) = decode(&record, &settings(toml)) else { return };
        assert_eq!(seen.insert(event.id, origin.clone()), None, "{origin}");
    };
    for scope in ["", "id_scope = 'topic'"] {
        for a in &parts {
            claim(&[("event_id", a)], scope);
            for b in &parts {
                let pair = [("ce_id", a), ("ce_source", b)];
                claim(&pair, scope);
                claim(&pair, &format!("id = ['header:ce_id', 'header:ce_source']\n{scope}"));
            }
        }
    }
    assert!(seen.len() > 800, "{}", seen.len());
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2_000,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_record_gives_a_storable_id_or_reason(
        record in any_record(), toml in select(&SETTINGS[..]),
    ) {
        let id = match decode(&record, &settings(toml)) {
            Ok(event) => {
                if toml.contains("plain") {
                    prop_assert_eq!(event.payload.as_deref(), record.value.as_deref());
                }
                event.id
            }
            Err(Undecodable { id, reason }) => {
                prop_assert!(reason.full().len() < 2_000 && !reason.full().contains('\0'));
                id.unwrap_or_else(|| claim_without_id(&record))
            }
        };
        prop_assert!((1..=1_024).contains(&id.len()) && !id.contains('\0'));
    }

    #[test]
    fn records_at_one_position_have_one_claim_only_if_equal(a in any_record(), b in any_record()) {
        prop_assert_eq!(claim_without_id(&a) == claim_without_id(&b), a == b);
    }

    #[test]
    fn id_and_payload_come_out_of_an_envelope_unchanged(id in "id-\\PC*", payload in "(?s).*") {
        let outbox = json!({ "schema": null, "payload": payload }).to_string();
        let cloud = json!({
            "specversion": "1.0", "id": id, "source": "s",
            "datacontenttype": "text/plain", "data": payload,
        });
        for (record, toml) in [
            (record(&[("id", &id)], &outbox), "format = 'debezium-outbox'"),
            (record(&[], &cloud.to_string()), "id = 'attribute:id'"),
        ] {
            let event = decode(&record, &settings(toml)).unwrap();
            prop_assert_eq!(&event.id, &id);
            prop_assert_eq!(event.payload.as_deref(), Some(payload.as_bytes()));
        }
    }
}
