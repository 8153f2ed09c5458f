//! How a value meets the stored one, for each rule and many types.

use semel::store::Replay;

use super::*;
use crate::support::writes::Rule::{self, First, Greatest, Least, Merge, Set, Union};

fn json(text: &str) -> Value {
    Value::Json(text.into())
}

fn text(text: &str) -> Value {
    Value::Text(text.into())
}

/// An event that gives a value to the column `n` of the row 1.
fn give(rule: Rule, value: Value) -> Item {
    let values = vec![Field { rule, ..Field::new("n", value) }];
    event(&uuid::Uuid::new_v4().to_string(), Write { values, ..put(1, 0) })
}

impl Db {
    async fn retype(&self, declared: &str) {
        let sql =
            format!("DROP TABLE items; CREATE TABLE items (id bigint PRIMARY KEY, n {declared})");
        self.store.run_script(&sql).await.unwrap();
    }

    /// Applies the values to a new row, and returns what it then holds.
    async fn after(&self, steps: impl IntoIterator<Item = (Rule, Value)>) -> Json {
        self.store.run_script("DELETE FROM items").await.unwrap();
        let events = Vec::from_iter(steps.into_iter().map(|(rule, value)| give(rule, value)));
        let outcomes = self.commit_with(&mut Writer::new(self.store.clone()), &events).await;
        assert!(outcomes.iter().all(|it| *it == Outcome::Applied), "{outcomes:?}");
        self.items().await[0][1].take()
    }

    async fn refusal(&self, rule: Rule, value: Value) -> String {
        let events = [give(rule, value)];
        let outcomes = self.commit_with(&mut Writer::new(self.store.clone()), &events).await;
        outcomes[0].failure().expect("it fails").reason.clone()
    }
}

/// The original, the patch and the result of each example in appendix A of RFC 7396.
const MERGES: [[&str; 3]; 15] = [
    [r#"{"a":"b"}"#, r#"{"a":"c"}"#, r#"{"a":"c"}"#],
    [r#"{"a":"b"}"#, r#"{"b":"c"}"#, r#"{"a":"b","b":"c"}"#],
    [r#"{"a":"b"}"#, r#"{"a":null}"#, "{}"],
    [r#"{"a":"b","b":"c"}"#, r#"{"a":null}"#, r#"{"b":"c"}"#],
    [r#"{"a":["b"]}"#, r#"{"a":"c"}"#, r#"{"a":"c"}"#],
    [r#"{"a":"c"}"#, r#"{"a":["b"]}"#, r#"{"a":["b"]}"#],
    [r#"{"a":{"b":"c"}}"#, r#"{"a":{"b":"d","c":null}}"#, r#"{"a":{"b":"d"}}"#],
    [r#"{"a":[{"b":"c"}]}"#, r#"{"a":[1]}"#, r#"{"a":[1]}"#],
    [r#"["a","b"]"#, r#"["c","d"]"#, r#"["c","d"]"#],
    [r#"{"a":"b"}"#, r#"["c"]"#, r#"["c"]"#],
    [r#"{"a":"foo"}"#, "null", "null"],
    [r#"{"a":"foo"}"#, r#""bar""#, r#""bar""#],
    [r#"{"e":null}"#, r#"{"a":1}"#, r#"{"e":null,"a":1}"#],
    ["[1,2]", r#"{"a":"b","c":null}"#, r#"{"a":"b"}"#],
    ["{}", r#"{"a":{"bb":{"ccc":null}}}"#, r#"{"a":{"bb":{}}}"#],
];

#[test]
fn merge_gives_the_results_of_rfc_7396_and_keeps_every_digit() {
    let digits = [
        r#"{"a":{"x":12345678901234567890.123456789012345678900},"\u00e9":1}"#,
        r#"{"a":{"y":9007199254740993},"é":null}"#,
        r#"{"a":{"x":12345678901234567890.123456789012345678900,"y":9007199254740993}}"#,
    ];
    let twice = [r#"{"a":{"x":1}}"#, r#"{"a":null,"a":{"y":2}}"#, r#"{"a":{"x":1,"y":2}}"#];
    let odd_names = [
        r#"{"":1,"NULL":1,"a,\"{\\":1,"é":1,"kept":null,"x":1}"#,
        r#" { "" : null ,"NULL":null,"a,\"{\\":null,"\u00e9":null,"x":"null","y":[null]}"#,
        r#"{"kept":null,"x":"null","y":[null]}"#,
    ];
    on_each_database(async |db| {
        for declared in ["jsonb", "json"] {
            db.retype(declared).await;
            for [original, patch, result] in MERGES.into_iter().chain([digits, twice, odd_names]) {
                let merged = db.after([(Set, json(original)), (Merge, json(patch))]).await;
                assert_eq!(merged, result.parse::<Json>()?, "{original} and {patch} in {declared}");
            }
            assert_eq!(db.after([(Merge, json(r#"{"a":{"b":null}}"#))]).await, json!({ "a": {} }));
            assert_eq!(db.after([(Set, json("{}")), (Merge, Value::Null)]).await, Json::Null);
        }
        Ok(())
    });
}

#[test]
fn merge_takes_a_patch_of_the_stated_depth_and_no_deeper() {
    let nested = |depth, leaf| format!("{}{leaf}{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));
    on_each_database(async |db| {
        db.retype("jsonb").await;
        let steps = [r#"{"x":1,"y":2}"#, r#"{"x":null}"#].map(|it| (Merge, json(&nested(31, it))));
        assert_eq!(db.after(steps).await, nested(31, r#"{"y":2}"#).parse::<Json>()?);
        assert!(db.refusal(Merge, json(&nested(33, "1"))).await.contains("at most 32 deep"));
        assert!(db.refusal(Greatest, json("1")).await.contains("`greatest` needs a column with"));
        Ok(())
    });
}

#[test]
fn union_adds_each_missing_element_once_by_the_equality_of_its_type() {
    let id = "36f675cc-81e7-4ef5-a8e2-5d940ed90475";
    on_each_database(async |db| {
        for (declared, stored, given, expected) in [
            (
                "text[]",
                r#"["b","b",null]"#,
                r#"["a",null,"b","NULL","a","\",{"]"#,
                json!(["b", "b", null, "a", "NULL", "\",{"]),
            ),
            ("numeric[]", "[1.0]", "[1.00, 2, 2.0]", json!([1.0, 2])),
            ("uuid[]", &format!("[{id:?}]"), &format!("[{:?}]", id.to_uppercase()), json!([id])),
            (
                "jsonb[]",
                r#"[{"a":1,"b":2}]"#,
                r#"[{"b":2,"a":1},[1]]"#,
                json!([{ "a": 1, "b": 2 }, [1]]),
            ),
            ("bigint[]", "null", "[]", json!([])),
            ("bigint[]", "[1]", "null", json!([1])),
        ] {
            db.retype(declared).await;
            let united = db.after([(Set, json(stored)), (Union, json(given))]).await;
            // SQLite's rows spell a decimal as text.
            assert_eq!(united.to_string().replace('"', ""), expected.to_string().replace('"', ""));
        }
        db.store.run_script("UPDATE items SET n = '{ 5, 6 }'").await?;
        db.commit(&[give(Union, json("[6, 7]"))]).await;
        assert_eq!(db.items().await, json!([[1, [5, 6, 7]]]));

        assert!(db.refusal(Union, json("[[1], [2]]")).await.contains("one dimension"));
        db.after([(Set, json("[[1, 2], [3, 4]]"))]).await;
        assert!(db.refusal(Union, json("[5, 6]")).await.contains("dimension"));
        Ok(())
    });
}

#[test]
fn greatest_and_least_follow_the_columns_order_whichever_value_comes_first() {
    on_each_database(async |db| {
        for (declared, low, high) in [
            ("bigint", "9", "10"),
            ("numeric(6, 2)", "9.50", "10.25"),
            ("float8", "-2.5", "-1.5"),
            ("boolean", "false", "true"),
            ("text", "10", "9"),
            ("date", "2026-01-31", "2026-02-01"),
            ("timestamptz", "2026-01-01T12:00:00+05:00", "2026-01-01T08:00:00.5Z"),
        ] {
            db.retype(declared).await;
            let alone = [db.after([(Set, text(low))]).await, db.after([(Set, text(high))]).await];
            for (order, first) in [([low, high], 0), ([high, low], 1)] {
                for (rule, expected) in [(Least, 0), (Greatest, 1), (First, first)] {
                    let values = [Value::Null, text(order[0]), text(order[1]), Value::Null];
                    let kept = db.after(values.map(|value| (rule, value))).await;
                    assert_eq!(kept, alone[expected], "{rule:?} of {order:?} in {declared}");
                }
            }
        }
        Ok(())
    });
}

#[test]
fn dry_run_shows_what_a_rule_makes_of_the_stored_value() {
    on_each_database(async |db| {
        for (declared, rule, [stored, harmless, given], after) in [
            ("bigint", Greatest, ["5", "4", "6"], "6"),
            ("jsonb", Merge, [r#"{"a":1}"#, r#"{"b":null}"#, r#"{"b":2}"#], "{a:1,b:2}"),
            ("bigint[]", Union, ["[1]", "[1]", "[2]"], "{1,2}"),
        ] {
            db.retype(declared).await;
            db.after([(Set, json(stored))]).await;
            let mut dry = Writer::new(Store::dry_run(&db.settings).await?);
            dry.replay = Some(Replay::new(false, true));
            assert!(
                dry.commit(&db.context(), &[give(rule, json(harmless))]).await?.changes.is_empty()
            );
            let changes = dry.commit(&db.context(), &[give(rule, json(given))]).await?.changes;
            assert_eq!(
                changes[0].columns[0].after.as_ref().unwrap().replace(['"', ' '], ""),
                after
            );
        }
        Ok(())
    });
}

/// SQLite has none of these types.
#[test]
fn rules_use_the_operators_of_postgresqls_own_types() {
    on_database(DATABASES[0], async |db| {
        let types = "CREATE SCHEMA far; CREATE EXTENSION citext SCHEMA far;
            CREATE TYPE step AS ENUM ('placed', 'paid', 'delivered'); CREATE DOMAIN stage AS step;
            CREATE TYPE pair AS (a int, b int); CREATE DOMAIN word AS text NOT NULL";
        db.store.run_script(types).await?;
        for (declared, rule, values, expected) in [
            ("stage", Greatest, [text("delivered"), text("paid")], json!("delivered")),
            ("far.citext", Least, [text("B"), text("a")], json!("a")),
            ("interval", Greatest, [text("P1D"), text("PT25H")], json!("25:00:00")),
            ("pair", First, [text("(,)"), text("(1,2)")], json!("(,)")),
            (
                "far.citext[]",
                Union,
                [json(r#"["a","A"]"#), json(r#"["B","b"]"#)],
                json!(["a", "B"]),
            ),
            (
                "step[]",
                Union,
                [json(r#"["paid"]"#), json(r#"["placed"]"#)],
                json!(["paid", "placed"]),
            ),
            ("word[]", Union, [json(r#"["a"]"#), json(r#"["a","b"]"#)], json!(["a", "b"])),
            ("varchar(2)[]", Union, [json(r#"["a"]"#), json(r#"["bb"]"#)], json!(["a", "bb"])),
            ("json[]", Union, [json("[1]"), json("[1, 2]")], json!([1, 2])),
            (
                "pair[]",
                Union,
                [json(r#"["(1,2)"]"#), json(r#"["(1,2)"]"#)],
                json!([{ "a": 1, "b": 2 }]),
            ),
            ("xml[]", Union, [json(r#"["<a/>"]"#), json(r#"["<a/>"]"#)], json!(["<a/>"])),
        ] {
            db.retype(declared).await;
            assert_eq!(db.after(values.map(|value| (rule, value))).await, expected, "{declared}");
        }
        Ok(())
    });
}
