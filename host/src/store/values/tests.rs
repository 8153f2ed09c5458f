use super::*;

pub(super) const TEXT: Kind = Kind::Text { max_chars: None, padded: false };
pub(super) const BIGINT: Kind = Kind::Integer { bits: 64 };
pub(super) const NUMERIC: Kind = Kind::Numeric { limits: None };
pub(super) const DOUBLE: Kind = Kind::Float { bits: 64 };
pub(super) const REAL: Kind = Kind::Float { bits: 32 };
pub(super) const ZONED: Kind = Kind::Timestamp { precision: 6, zoned: true };
const UNZONED: Kind = Kind::Timestamp { precision: 6, zoned: false };
const MONEY: Kind = Kind::Numeric { limits: Some((9, 2)) };

fn text(text: &str) -> Value {
    Value::Text(text.into())
}

fn json(text: &str) -> Value {
    Value::Json(text.into())
}

pub(super) fn array(element: Kind) -> Kind {
    Kind::Array(Box::new(element))
}

#[track_caller]
fn gives(value: Value, kind: &Kind, expected: &str) {
    assert_eq!(convert(&value, kind), Ok(Some(expected.into())), "{value:?}");
}

#[track_caller]
fn refuses(value: Value, kind: &Kind, because: &str) {
    let error = convert(&value, kind).expect_err(because);
    assert!(error.contains(because), "{error}");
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
fn float_columns_take_what_reads_back_the_same() {
    gives(Value::Float(0.1), &REAL, "0.1");
    gives(Value::Float(0.1f32.into()), &REAL, "0.1");
    gives(text("1152921504606846976"), &DOUBLE, "1152921504606847000");
    refuses(Value::Float(0.123_456_789), &REAL, "rounded");
    refuses(Value::Float(1e39), &REAL, "rounded");
    refuses(Value::Integer((1 << 53) + 1), &DOUBLE, "rounded");
    refuses(text("1e-400"), &DOUBLE, "rounded");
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
    refuses(text("2026-01-01T00:00:00.0000001Z"), &ZONED, "rounded");
    refuses(Value::Time(1), &Kind::Timestamp { precision: 3, zoned: true }, "3 digits");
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
    refuses(text("09:30:00.25"), &time, "rounded");
    for other in ["09:30:00+09:00", "2026-01-01T09:30:00", "23:59:60", "allballs"] {
        refuses(text(other), &time, "not a time of day");
    }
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
