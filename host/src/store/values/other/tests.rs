//! Examples of the texts that other types take and refuse.

use super::*;
use crate::store::values::tests::{
    ZONED, array, gives, json, other, refuses, refuses_as_key, text,
};

fn span() -> Syntax {
    Syntax::Range(Syntax::Known(ZONED).into())
}

#[test]
fn bounds_follow_the_rules_of_their_type_however_they_are_quoted() {
    let span = other(span());
    let end_of_day = text(r#" ( "2026-01-31 09:30+09" ,2026-01-31T23:59:59.9999999Z] "#);
    let cut = r#"("2026-01-31T00:30:00.000000Z","2026-01-31T23:59:59.999999Z"]"#;
    gives(end_of_day.clone(), &span, cut);
    refuses_as_key(end_of_day, &span);
    gives(text("[-Infinity,)"), &span, r#"["-Infinity",)"#);
    gives(text(" EMPTY "), &span, "empty");
    for now in ["[now,)", "[ NOW ,)", r#"["n"ow,)"#, r"[n\ow,)", r#"(,"today 10:00+00")"#] {
        refuses(text(now), &span, "not a timestamp");
    }
    refuses(text("[2026-01-31,)"), &span, "no offset");
    for malformed in ["", "[,", "[,,)", "[,)x", "[\",)", "[\\", "emptyish", "é"] {
        refuses(text(malformed), &span, "not a range");
    }
}

#[test]
fn nested_parts_are_checked_and_plain_ones_keep_every_character() {
    let days = Syntax::Array { element: Syntax::Known(Kind::Date).into(), delimiter: ',' };
    let stay = other(Syntax::Composite(vec![Syntax::Plain, days, span()]));
    gives(text("(now,,)"), &stay, r#"("now",,)"#);
    gives(text(r#"( a",""\\",,empty)"#), &stay, r#"(" a,\"\\",,"empty")"#);
    gives(
        text(r#"("","[0:1]={ 20260131 , null}",)"#),
        &stay,
        r#"("","[0:1]={\"2026-01-31\",NULL}",)"#,
    );
    refuses(text(r#"(a,"{2026-01-31,to\\day}",)"#), &stay, "field 2: ");
    refuses(text(r#"(a,,"[""now"",)")"#), &stay, "field 3: lower bound: ");
    refuses(text("(a,)"), &stay, "3 fields");
    refuses(text("(a,,,)"), &stay, "3 fields");

    let spans = other(Syntax::Multirange(Syntax::Known(Kind::Date).into()));
    gives(text("{ [2026-01-31,) , empty }"), &spans, r#"{["2026-01-31",),empty}"#);
    gives(text("{ }"), &spans, "{}");
    refuses(text("{empty,(,tomorrow]}"), &spans, "upper bound: ");
    refuses(json(r#"["[now,)"]"#), &array(other(span())), "element 1: ");
    refuses(text(r#"{"[now,)"}"#), &array(other(span())), "lower bound: ");
}

#[test]
fn time_with_zone_needs_its_offset() {
    let timetz = other(Syntax::TimeWithZone { precision: 3 });
    gives(text("09:30:00.123999999+05:30"), &timetz, "09:30:00.123000+05:30");
    gives(text("09:30 UTC"), &timetz, "09:30:00.000000+00");
    gives(json(r#"[9,30,"-03:00"]"#), &timetz, "09:30:00.000000-03");
    gives(json(r#"[[9,30,"Z"]]"#), &array(timetz.clone()), r#"{"09:30:00.000000+00"}"#);
    for local in ["09:30", "09:30 America/New_York", "09:30 EST", "now", "[9,30]"] {
        refuses(text(local), &timetz, "with an offset");
    }
}

#[test]
fn interval_is_read_the_same_under_every_style() {
    let interval = |modifier| other(Syntax::Interval(Interval::with_modifier(modifier)));
    for same in ["-1 day", "-1 days +02:03:04", "-1-2", "-02:03", "P-1DT2H", "1.1234567 days", "5"]
    {
        gives(text(same), &interval(-1), same);
    }
    for ambiguous in ["-1 2:03:04", "@ - 1 day 2 hours", "-1-2 3"] {
        refuses(text(ambiguous), &interval(-1), "IntervalStyle");
    }
    gives(text("PT1.999999999S"), &interval(-1), "PT1.9999990S");
    gives(text("00:00:01.5 ago"), &interval(0x7fff_0000), "00:00:01.0 ago");
    refuses_as_key(text("1.5 seconds"), &interval(0x7fff_0000));
    refuses(json("90"), &interval(-1), "no unit");
    // `interval day`, and `interval minute to second`.
    refuses(text("5"), &interval(0x8_ffff), "all its units");
    refuses(text("1:30"), &interval(0x1800_ffff), "all its units");
}

#[test]
fn names_money_and_unknown_input_functions_take_only_what_means_one_thing() {
    gives(text(r#""Sales".orders"#), &other(Syntax::ObjectName), r#""Sales".orders"#);
    for searched in ["orders", r#""a.b""#, "pg_temp.orders", "a.f(mood)", "1259"] {
        refuses(text(searched), &other(Syntax::ObjectName), "search path");
    }
    refuses(text("$1.50"), &other(Syntax::Money { scale: 2 }), "not a number");
    refuses(text("1.5"), &other(Syntax::Money { scale: 0 }), "rounded");
    refuses(text("1.50"), &other(Syntax::WholeMoney), "lc_monetary");
    refuses(text("é"), &other(Syntax::Short { max_bytes: 1 }), "1 bytes");
    gives(text("snow"), &other(Syntax::Mutable), "snow");
    refuses(text("1@Now"), &other(Syntax::Mutable), "clock");
}
