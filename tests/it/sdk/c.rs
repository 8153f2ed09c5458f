//! Tests what is particular to C's SDK.

use semel::model::{Event, Purpose, Rule};

use super::{Value, event, location, reason, row, text, writes};

#[test]
fn c_failure_names_the_line_of_the_call() {
    for (kind, payload, message, call) in [
        ("Fail", "{}", "out of stock", "out of %s"),
        ("Values", "{}", "the JSON object has no `decimal`", "semel_get(given, names"),
        ("Items", "[", "the JSON is broken 1 bytes into a value", "items(semel_payload"),
        ("Nested", "{}", "the JSON object has no `inner`", "\"inner\""),
        ("Nested", r#"{"inner": {}}"#, "the JSON object has no `middle`", "\"middle\""),
    ] {
        let expected = format!("{message} ({})", location("c", call));
        assert_eq!(reason("c", &event(kind, payload)), expected);
    }
    let through_pointer = event("Nested", r#"{"inner": {"middle": {}}}"#);
    assert_eq!(reason("c", &through_pointer), "the JSON object has no `outer`");
}

#[test]
fn c_trap_names_its_place() {
    let aborted = reason("c", &event("Abort", "{}"));
    assert!(aborted.contains("in semel_handle"), "{aborted}");
    let asserted = reason("c", &event("Assert", "{}"));
    let line = location("c", "assert(!").replace(':', ": semel_handle: ");
    assert!(asserted.contains(&line), "{asserted}");
}

#[test]
fn c_bindings_take_plain_fields_as_values() {
    let writes = writes("c", &event("Direct", "{}"));
    assert_eq!(writes.len(), 2);
    for write in writes.iter() {
        let parts = write.form.parts.iter().map(|part| (&*part.column, part.purpose));
        let set = Purpose::Value(Rule::Set);
        assert_eq!(Vec::from_iter(parts), [("id", Purpose::Key), ("a", set), ("b", set)]);
        assert_eq!(write.values[..], [1, 2, 3].map(Value::Integer));
    }
}

#[test]
fn c_local_time_has_its_offset_and_refuses_what_it_cannot_give() {
    let payload = r#"{"zone": "America/New_York", "format": "%F %T %z %%Z"}"#;
    let before_1970 = Event { occurred_at: -1, ..event("LocalTime", payload) };
    assert_eq!(row("c", &before_1970)["text"], text("1969-12-31 18:59:59 -0500 %Z"));
    for (payload, expected) in [
        (r#"{"zone": "UTC", "format": "%R %Z"}"#, "use %z"),
        (r#"{"zone": "UTC", "format": "%Q"}"#, "`%Q` is no format"),
        (r#"{"zone": null}"#, "must be text"),
    ] {
        let reason = reason("c", &event("LocalTime", payload));
        assert!(reason.contains(expected), "{reason}");
    }
}

#[test]
fn c_library_ignores_no_zone_or_locale_in_silence() {
    for payload in [
        "{}",
        r#"{"TZ": "UTC", "LC_ALL": "", "new": "C", "sort": "B"}"#,
        r#"{"LC_ALL": "en_US.UTF-8"}"#,
        r#"{"LC_CTYPE": "de_DE.UTF-8"}"#,
    ] {
        assert_eq!(row("c", &event("Library", payload))["text"], text("March 09:00"));
    }
    for (payload, expected) in [
        (r#"{"TZ": "Asia/Seoul"}"#, "use semel_local_time"),
        (r#"{"LC_ALL": "de_DE.UTF-8"}"#, "no locale `de_DE.UTF-8`"),
        (r#"{"LC_CTYPE": "ko_KR.EUC-KR"}"#, "no locale `ko_KR.EUC-KR`"),
        (r#"{"new": "sv_SE.UTF-8"}"#, "no locale `sv_SE.UTF-8`"),
        (r#"{"LC_ALL": "en_US.UTF-8", "sort": "B"}"#, "use strcmp"),
    ] {
        let reason = reason("c", &event("Library", payload));
        assert!(reason.contains(expected), "{reason}");
    }
}

#[test]
fn c_library_converts_to_utf8_in_any_locale() {
    let event = Event { payload: Some(b"\x80 caf\xe9"[..].into()), ..event("Recode", "") };
    assert_eq!(row("c", &event)["text"], text("€ café"));
}
