//! Property tests that conversion never panics or changes a value, checked with other arithmetic.

use bigdecimal::BigDecimal;
use jiff::{Timestamp, tz::Offset};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};

use super::{
    tests::{BIGINT, DOUBLE, NUMERIC, REAL, TEXT, ZONED, array, other},
    *,
};
use crate::model::YEARS_1_TO_9999;

const DECIMAL: &str = "[-+]?[0-9]{0,12}[0-9](\\.[0-9]{0,6}0{0,3})?([eE][-+]?[0-9])?";

fn any_kind() -> impl Strategy<Value = Kind> {
    let scalar = select(vec![
        Kind::Boolean,
        Kind::Integer { bits: 16 },
        BIGINT,
        NUMERIC,
        Kind::Numeric { limits: Some((5, 2)) },
        REAL,
        DOUBLE,
        TEXT,
        Kind::Text { max_chars: Some(4), padded: true },
        Kind::Uuid,
        Kind::Bytes,
        Kind::Json,
        Kind::Date,
        Kind::Time { precision: 0 },
        ZONED,
        Kind::Timestamp { precision: 3, zoned: false },
        Kind::Label,
        other(Syntax::TimeWithZone { precision: 2 }),
        other(Syntax::Interval(Interval::with_modifier(0x7fff_0000))),
        other(Syntax::Multirange(Syntax::Known(NUMERIC).into())),
        other(Syntax::Composite(vec![Syntax::Plain, Syntax::Known(REAL)])),
    ]);
    prop_oneof![4 => scalar.clone(), 1 => scalar.prop_map(array)]
}

fn any_value() -> impl Strategy<Value = Value> {
    let time = "([0-9]{4}-[01][0-9]-[0-3][0-9][T ])?[0-2][0-9]:[0-6]0:[56][09](Z|-23:59)?";
    let container = r#"[({]\[?[1é"\\ ]{0,3},[1 ]?\)\}?"#;
    let (first, past) = (YEARS_1_TO_9999.start, YEARS_1_TO_9999.end);
    let text = prop_oneof!["(?s).{0,80}", "[-+.eE0-9\0é]{0,8}", DECIMAL, time, container];
    let json = prop_oneof![
        "[\\[\\]{}\",:1 ]{0,8}",
        r#" ?\[((null|true|-1e3|"\\ud800"|"é"|\[1\]|\{\}),){0,2}0\]"#
    ];
    prop_oneof![
        1 => any::<bool>().prop_map(Value::Boolean),
        1 => any::<i64>().prop_map(Value::Integer),
        1 => select(vec![-32_769, -32_768, 32_767, 32_768]).prop_map(Value::Integer),
        1 => select(vec![first - 1, first, past - 1, past]).prop_map(Value::Time),
        1 => "[0-9a-fA-F]{32}".prop_map(|uuid| Value::Text(uuid.into())),
        1 => any::<u64>().prop_map(|bits| Value::Float(f64::from_bits(bits))),
        1 => any::<Box<[u8]>>().prop_map(Value::Bytes),
        1 => (any::<i64>(), 0..9).prop_map(|(micros, shift)| Value::Time(micros >> shift)),
        4 => text.prop_map(|text| Value::Text(text.into())),
        2 => json.prop_map(|json| Value::Json(json.into())),
    ]
}

fn converted(value: &Value, kind: &Kind) -> Option<String> {
    convert(value, kind, Rounding::Allowed).ok().flatten().map(Cow::into_owned)
}

fn decimal(text: &str) -> BigDecimal {
    text.parse().unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_value_gives_stable_text_or_a_short_reason(value in any_value(), kind in any_kind()) {
        match convert(&value, &kind, Rounding::Allowed) {
            Err(reason) => prop_assert!(reason.full().len() < 1_000 && !reason.full().contains('\0')),
            Ok(None) => prop_assert!(matches!(value, Value::Json(_))),
            Ok(Some(text)) => {
                prop_assert!(!text.contains('\0'));
                if !matches!(kind, Kind::Bytes | Kind::Json | Kind::Array(_)) {
                    let again = converted(&Value::Text(text.to_string().into()), &kind).unwrap();
                    prop_assert_eq!(identity(&again, &kind), identity(&text, &kind));
                }
            }
        }
    }

    #[test]
    fn cell_is_what_the_text_says(value in any_value(), kind in any_kind()) {
        let cell = Cell::of(&value, &kind, Rounding::Allowed);
        let text = cell.as_ref().map(|cell| cell.as_ref().map(Cell::text)).map_err(Message::clone);
        prop_assert_eq!(text, convert(&value, &kind, Rounding::Allowed));
    }

    #[test]
    fn decimal_is_kept_exactly_when_it_fits(
        text in DECIMAL, precision in 1..24_u16, scale in -3..9_i16,
    ) {
        let exact = decimal(&text);
        let bound = decimal(&format!("1e{}", precision as i16 - scale));
        let fits = exact.with_scale(scale.into()) == exact && exact.abs() < bound;
        let kind = Kind::Numeric { limits: Some((precision, scale)) };
        let kept = converted(&Value::Text(text.into()), &kind);
        prop_assert_eq!(kept, fits.then(|| {
            exact.with_scale(exact.fractional_digit_count().max(0)).to_plain_string()
        }));
    }

    #[test]
    fn any_exponent_keeps_the_value_and_adds_few_digits(text in "-?[0-9]{1,3}(\\.[0-9]{1,3})?e-?[0-9]{1,3}") {
        let kept = converted(&Value::Text(text.as_str().into()), &NUMERIC).unwrap();
        prop_assert!(kept.len() < 40);
        prop_assert_eq!(decimal(&kept), decimal(&text));
        prop_assert_eq!(decimal(&identity(&kept, &NUMERIC)), decimal(&text));
    }

    #[test]
    fn integer_is_kept_exactly_when_it_fits(text in DECIMAL) {
        let exact = decimal(&text);
        let range = BigDecimal::from(i32::MIN)..=BigDecimal::from(i32::MAX);
        let fits = exact.is_integer() && range.contains(&exact);
        let kept = converted(&Value::Text(text.into()), &Kind::Integer { bits: 32 });
        prop_assert_eq!(kept, fits.then(|| exact.with_scale(0).to_plain_string()));
    }

    #[test]
    fn numerics_share_an_identity_exactly_when_equal(
        a in "-?[01]{1,2}(\\.[01]{1,2})?", b in "-?[01]{1,2}(\\.[01]{1,2})?",
    ) {
        let id = |text: &str| {
            identity(&converted(&Value::Text(text.into()), &NUMERIC).unwrap(), &NUMERIC).into_owned()
        };
        prop_assert_eq!(id(&a) == id(&b), decimal(&a) == decimal(&b));
    }

    #[test]
    fn finite_float_reads_back_the_same(float in any::<f64>()) {
        for kind in [DOUBLE, NUMERIC, TEXT] {
            let kept = converted(&Value::Float(float), &kind).unwrap();
            prop_assert_eq!(kept.parse(), Ok(float));
        }
    }

    #[test]
    fn instant_is_the_same_at_any_offset(
        micros in -60_000_000_000_000_000..250_000_000_000_000_000_i64, minutes in -900..900,
    ) {
        let instant = Timestamp::from_microsecond(micros).unwrap();
        let local = instant.display_with_offset(Offset::from_seconds(minutes * 60).unwrap());
        for value in [Value::Time(micros), Value::Text(local.to_string().into())] {
            prop_assert_eq!(converted(&value, &ZONED), Some(format!("{instant:.6}")));
        }
    }
}
