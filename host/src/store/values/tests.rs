//! Examples of what each kind of column takes and refuses.

use super::*;

pub(super) const TEXT: Kind = Kind::Text { max_chars: None, padded: false };
pub(super) const BIGINT: Kind = Kind::Integer { bits: 64 };
pub(super) const NUMERIC: Kind = Kind::Numeric { limits: None };
pub(super) const DOUBLE: Kind = Kind::Float { bits: 64 };
pub(super) const REAL: Kind = Kind::Float { bits: 32 };
pub(super) const ZONED: Kind = Kind::Timestamp { precision: 6, zoned: true };
const UNZONED: Kind = Kind::Timestamp { precision: 6, zoned: false };
const MONEY: Kind = Kind::Numeric { limits: Some((9, 2)) };

pub(super) fn text(text: &str) -> Value {
    Value::Text(text.into())
}

pub(super) fn json(text: &str) -> Value {
    Value::Json(text.into())
}

pub(super) fn array(element: Kind) -> Kind {
    Kind::Array(Box::new(element))
}

pub(super) fn other(syntax: Syntax) -> Kind {
    let operators = Operators::Order;
    Kind::Other(Box::new(OtherType { syntax, delimiter: ',', operators }))
}

#[track_caller]
pub(super) fn gives(value: Value, kind: &Kind, expected: &str) {
    assert_eq!(convert(&value, kind, Rounding::Allowed), Ok(Some(expected.into())), "{value:?}");
}

#[track_caller]
pub(super) fn refuses(value: Value, kind: &Kind, because: &str) {
    let error = convert(&value, kind, Rounding::Allowed).expect_err(because);
    assert!(error.full().contains(because), "{error:?}");
}

#[track_caller]
pub(super) fn refuses_as_key(value: Value, kind: &Kind) {
    assert!(convert(&value, kind, Rounding::Allowed).is_ok(), "{value:?}");
    let error = convert(&value, kind, Rounding::Refused).unwrap_err();
    assert!(error.full().contains("a key must be exact"), "{error:?}");
}

#[test]
fn integer_columns_take_whole_numbers_in_range() {
    let smallint = Kind::Integer { bits: 16 };
    gives(Value::Integer(-32_768), &smallint, "-32768");
    refuses(Value::Integer(32_768), &smallint, "-32768 to 32767");
    gives(Value::Integer(i64::MIN), &BIGINT, "-9223372036854775808");
    refuses(text("9223372036854775808"), &BIGINT, "range");
    gives(text("+1.20e2"), &BIGINT, "120");
    gives(Value::Float(-0.0), &BIGINT, "0");
    gives(Value::Float(2f64.powi(53)), &BIGINT, "9007199254740992");
    refuses(Value::Float(2f64.powi(53) + 2.0), &BIGINT, "2^53");
    refuses(Value::Float(2.5), &BIGINT, "not a whole number");
    refuses(Value::Boolean(true), &BIGINT, "not a number");
}

#[test]
fn numeric_columns_keep_the_scale_and_never_round() {
    for (given, plain) in
        [("1.50", "1.50"), ("1.500", "1.500"), ("-0.00", "0.00"), (".5", "0.5"), ("5.", "5")]
    {
        gives(text(given), &MONEY, plain);
    }
    gives(text("9999999.99"), &MONEY, "9999999.99");
    gives(Value::Float(19.99), &MONEY, "19.99");
    refuses(Value::Float(0.1 + 0.2), &MONEY, "rounded");
    refuses(text("1.005"), &MONEY, "rounded in numeric(9,2)");
    refuses(text("1e7"), &MONEY, "too large");
    gives(text("12000"), &Kind::Numeric { limits: Some((2, -3)) }, "12000");
    refuses(text("12500"), &Kind::Numeric { limits: Some((2, -3)) }, "rounded");
    gives(text("999e-5"), &Kind::Numeric { limits: Some((3, 5)) }, "0.00999");
    refuses(text("0.01"), &Kind::Numeric { limits: Some((3, 5)) }, "too large");
    refuses(text("1e999999999"), &NUMERIC, "exponent");
    refuses(text(&"9".repeat(131_073)), &NUMERIC, "more digits");
    for unreadable in ["", ".", "-", "1e", "1,5", " 1", "--1", "0x10", "1_0", "NaN", "Infinity"] {
        refuses(text(unreadable), &NUMERIC, "not a number");
    }
}

#[test]
fn large_exponents_are_not_written_out() {
    for (given, kept) in [("1e999", "1e999"), ("+01.50E-40", "1.50e-40"), ("-0e999", "0e999")] {
        gives(text(given), &NUMERIC, kept);
    }
    gives(text("0e999"), &BIGINT, "0");
    gives(Value::Float(1e308), &NUMERIC, "1e308");
    gives(Value::Float(5e-324), &DOUBLE, "5e-324");
    assert_eq!(identity("10.0e39", &NUMERIC), format!("1{}", "0".repeat(40)));

    let many = |number: &str, count| format!("[{}0]", format!("{number},").repeat(count));
    let (fitting, numerics) = (json(&many("1e999", 63_000)), array(NUMERIC));
    assert!(convert(&fitting, &numerics, Rounding::Allowed).unwrap().unwrap().len() < 600_000);
    refuses(json(&many("\"1e999\"", 70_000)), &numerics, "over 64 MiB");
    refuses(json(&many("1e131071", 600)), &Kind::Json, "over 64 MiB");
    refuses(json(&many("1e131071", 600)), &array(Kind::Json), "over 64 MiB");
    let strings = many(r#""\"1e131071""#, 600);
    gives(json(&strings), &Kind::Json, &strings);
}

#[test]
fn float_columns_take_the_nearest_value_unless_they_are_keys() {
    gives(Value::Float(0.1), &REAL, "0.1");
    gives(Value::Float(0.1f32.into()), &REAL, "0.1");
    gives(text("1152921504606846976"), &DOUBLE, "1152921504606847000");
    for (value, kind, nearest) in [
        (Value::Float(0.123_456_789), REAL, "0.12345679"),
        (Value::Integer(16_777_217), REAL, "16777216"),
        (Value::Integer((1 << 53) + 1), DOUBLE, "9007199254740992"),
        (json("3.14159265358979323846"), DOUBLE, "3.141592653589793"),
        (text("1e-400"), DOUBLE, "0"),
    ] {
        gives(value.clone(), &kind, nearest);
        refuses_as_key(value, &kind);
    }
    refuses(Value::Float(1e39), &REAL, "too large");
    refuses(text("-1e309"), &DOUBLE, "too large");
    refuses(Value::Float(f64::NAN), &DOUBLE, "finite");
}

#[test]
fn text_columns_count_characters_and_never_truncate() {
    let three = Kind::Text { max_chars: Some(3), padded: false };
    gives(text("주문서"), &three, "주문서");
    gives(Value::Integer(-17), &three, "-17");
    gives(json("\"a\""), &three, "\"a\"");
    refuses(text("abc "), &three, "4 characters");
    refuses(text("a\0"), &Kind::Label, "NUL");
    refuses(Value::Bytes([0xff].into()), &TEXT, "UTF-8");
}

#[test]
fn uuids_bytes_and_booleans_have_one_spelling() {
    let id = "0b9f6c1e-52a7-4d38-9c41-7e2f8a6d3b05";
    gives(text(&id.to_uppercase().replace('-', "")), &Kind::Uuid, id);
    gives(Value::Bytes(hex::decode(id.replace('-', "")).unwrap().into()), &Kind::Uuid, id);
    refuses(text("order-1"), &Kind::Uuid, "not a UUID");
    gives(Value::Bytes([0, 0xff].into()), &Kind::Bytes, "\\x00ff");
    gives(text("\\x"), &Kind::Bytes, "\\x5c78");
    gives(text("TRUE"), &Kind::Boolean, "true");
    refuses(text("on"), &Kind::Boolean, "not a boolean");
}

#[test]
fn timestamps_are_utc_from_year_1_to_9999() {
    gives(text("2026-01-01 08:00+09"), &ZONED, "2025-12-31T23:00:00.000000Z");
    gives(text("9999-12-31T23:59:59.999999Z"), &ZONED, "9999-12-31T23:59:59.999999Z");
    gives(text("1960-01-01T00:00:59.600Z"), &ZONED, "1960-01-01T00:00:59.600000Z");
    gives(Value::Time(-62_135_596_800_000_000), &ZONED, "0001-01-01T00:00:00.000000Z");
    gives(Value::Time(-1), &UNZONED, "1969-12-31T23:59:59.999999");
    gives(text("2026-01-01T08:00:00"), &UNZONED, "2026-01-01T08:00:00.000000");
    refuses(text("2026-01-01T08:00:00[Asia/Seoul]"), &UNZONED, "not a timestamp");
    refuses(text("2026-01-01T08:00:00"), &ZONED, "no offset");
    refuses(text("0001-01-01T00:00:00+01:00"), &ZONED, "years");
    refuses(Value::Time(i64::MAX), &ZONED, "years");
    refuses(Value::Integer(1_767_225_600), &ZONED, "not a timestamp");
    for leap in ["2016-12-31T23:59:60Z", "20161231T235960Z"] {
        refuses(text(leap), &ZONED, "leap second");
    }
    for keyword in ["now", "infinity", "epoch", "01/02/2026"] {
        refuses(text(keyword), &ZONED, "not a timestamp");
    }
}

#[test]
fn dates_and_times_of_day_drop_no_part() {
    gives(text("2024-02-29"), &Kind::Date, "2024-02-29");
    gives(Value::Time(86_400_000_000), &Kind::Date, "1970-01-02");
    refuses(text("2026-02-29"), &Kind::Date, "not a date");
    refuses(text("2026-01-01T00:00:00+09:00"), &Kind::Date, "time of day");
    let time = Kind::Time { precision: 1 };
    gives(text("09:30"), &time, "09:30:00.000000");
    for other in ["09:30:00+09:00", "2026-01-01T09:30:00", "23:59:60", "allballs"] {
        refuses(text(other), &time, "not a time of day");
    }
}

#[test]
fn times_are_cut_to_the_columns_precision_unless_they_are_keys() {
    let millis = Kind::Timestamp { precision: 3, zoned: true };
    for (value, kind, cut) in [
        (text("9999-12-31T23:59:59.9999999Z"), ZONED, "9999-12-31T23:59:59.999999Z"),
        (text("2026-01-31 18:30:00.123456789 +0900 KST"), ZONED, "2026-01-31T09:30:00.123456Z"),
        (text("2026-01-31T09:30:00.000000000001"), UNZONED, "2026-01-31T09:30:00.000000"),
        (Value::Time(-1), millis, "1969-12-31T23:59:59.999000Z"),
        (text("23:59:59.95"), Kind::Time { precision: 1 }, "23:59:59.900000"),
        (json("[2026,1,31,9,30,5,999]"), UNZONED, "2026-01-31T09:30:05.000000"),
    ] {
        gives(value.clone(), &kind, cut);
        refuses_as_key(value, &kind);
    }
    let zeros = text("2026-01-31T09:30:00.123456000000Z");
    assert!(convert(&zeros, &ZONED, Rounding::Refused).is_ok());
}

#[test]
fn jacksons_arrays_are_local_dates_and_times() {
    let time = Kind::Time { precision: 6 };
    gives(json("[2026, 1, 31]"), &Kind::Date, "2026-01-31");
    gives(text("[2026,1,31,9,30]"), &UNZONED, "2026-01-31T09:30:00.000000");
    gives(json("[9,30,5,1000]"), &time, "09:30:05.000001");
    gives(json("[[2026,1,31],null]"), &array(Kind::Date), r#"{"2026-01-31",NULL}"#);
    gives(json("[[[9,30]]]"), &array(time.clone()), r#"{{"09:30:00.000000"}}"#);
    refuses(json("[2026,1,31,9,30]"), &ZONED, "no offset");
    refuses(json("[2026,1,31,9,30]"), &Kind::Date, "time of day");
    refuses(json("[2026,1,31]"), &time, "not a time of day");
    refuses(json("20260131"), &Kind::Date, "not a date");
    for wrong in [
        "[]",
        "[2026,1]",
        "[2026,2,30]",
        "[2026,1,31,9]",
        "[2026,1,31.5]",
        "[20260,1,31]",
        "[2026,1,31,24,0]",
        "[2026,1,31,9,30,0,1000000000]",
        "[2026,1,31,9,30,0,0,0]",
    ] {
        refuses(json(wrong), &UNZONED, "not a timestamp");
    }
}

#[test]
fn reasons_hide_values_and_show_limits() {
    let shown =
        |value, kind| convert(&value, &kind, Rounding::Allowed).unwrap_err().public().to_owned();
    assert_eq!(
        shown(json("[1, 1.005]"), array(MONEY)),
        "element …: \"…\" would be rounded in numeric(9,2). Make it fit in the handler, or widen \
         the column."
    );
    assert!(shown(Value::Boolean(true), BIGINT).starts_with("the boolean … is not a number"));
}

#[test]
fn json_is_checked_and_passed_untouched() {
    gives(json(" {\"b\": 1.10, \"a\": null} "), &Kind::Json, " {\"b\": 1.10, \"a\": null} ");
    gives(json("null"), &Kind::Json, "null");
    gives(json(" 1.10 "), &MONEY, "1.10");
    refuses(json("{"), &Kind::Json, "not valid JSON");
    refuses(text("{}"), &Kind::Json, "pass it as json");
    let nested = |depth| "[".repeat(depth) + "\"\\\"[\"" + &"]".repeat(depth);
    gives(json(&nested(1_000)), &Kind::Json, &nested(1_000));
    refuses(json(&nested(1_001)), &Kind::Json, "1000 deep");
}

#[test]
fn array_elements_follow_the_rules_of_their_type() {
    gives(json(r#"["a\"\\", "NULL", null]"#), &array(TEXT), r#"{"a\"\\","NULL",NULL}"#);
    gives(json("[12345678901234567890.10]"), &array(NUMERIC), r#"{"12345678901234567890.10"}"#);
    gives(json("[[1], [2]]"), &array(BIGINT), r#"{{"1"},{"2"}}"#);
    gives(json("[[1], {}]"), &array(Kind::Json), r#"{"[1]","{}"}"#);
    gives(json("[]"), &array(BIGINT), "{}");
    refuses(json("[1, 1.005]"), &array(MONEY), "element 2: ");
    refuses(json(r#"["\u0000"]"#), &array(TEXT), "NUL");
    refuses(text("{1}"), &array(BIGINT), "not an array");
    for misshapen in ["[[1], [1, 2]]", "[1, [2]]", "[[]]", "[[[[[[[1]]]]]]]"] {
        refuses(json(misshapen), &array(BIGINT), "one length");
    }
    assert_eq!(array_literal([Some(""), None, Some("\"")]), r#"{"",NULL,"\""}"#);
}

#[test]
fn identity_ignores_what_the_database_ignores() {
    assert_eq!(identity("10.00", &NUMERIC), identity("10", &NUMERIC));
    assert_ne!(identity("10", &NUMERIC), identity("1", &NUMERIC));
    assert_eq!(identity("-0", &DOUBLE), identity("0", &DOUBLE));
    assert_eq!(identity("a ", &Kind::Text { max_chars: Some(2), padded: true }), "a");
    assert_eq!(identity("a ", &TEXT), "a ");
}
