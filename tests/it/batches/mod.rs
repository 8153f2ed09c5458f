//! Tests that random writes give the same tables and outcomes, however they are cut into batches.

mod chains;
mod claims;
mod drawn;
mod generate;
mod model;
mod refusals;
mod rig;
mod rules;
mod schemas;
mod types;

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed, TestRunner},
};
use semel::model::Outcome;
use serde_json::json;

use crate::support::writes::{
    Action, Comparison, Condition, Fallback, Field, OnConflict, Rule, Value, Write,
};
use generate::{Event, events};
use model::Model;
use rig::Rig;

const SCHEMA: &str = "
    CREATE TABLE parent (id int PRIMARY KEY, code int UNIQUE, v int CHECK (v <> 13));
    CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent, v int CHECK (v <> 13));";

fn check<S: Strategy>(
    cases: u32,
    strategy: S,
    test: impl Fn(S::Value) -> Result<(), TestCaseError>,
) {
    check_salted(0, cases, strategy, test);
}

/// Draws the cases from `MODEL_SEED`, and other cases for each `salt`.
fn check_salted<S: Strategy>(
    salt: u64,
    cases: u32,
    strategy: S,
    test: impl Fn(S::Value) -> Result<(), TestCaseError>,
) {
    let seed: u64 = std::env::var("MODEL_SEED").map_or(7, |seed| seed.parse().unwrap());
    // A test's output is shown when it fails.
    println!("MODEL_SEED={seed}");
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(seed ^ (salt << 56)),
        failure_persistence: None,
        max_shrink_iters: 300,
        max_shrink_time: 30_000,
        ..Config::default()
    };
    if let Err(failure) = TestRunner::new(config).run(&strategy, test) {
        panic!("{failure}");
    }
}

#[test]
fn both_stores_match_the_model_batched_and_one_at_a_time() {
    let (postgres, sqlite) = (Rig::postgres(SCHEMA), Rig::sqlite(SCHEMA));
    check(150, events(), |events| {
        let expected = Model::run(&events);
        for (name, rig, size) in [
            ("batched", &postgres, usize::MAX),
            ("singly", &postgres, 1),
            ("on SQLite", &sqlite, usize::MAX),
        ] {
            prop_assert_eq!(&rig.run(&events, size), &expected, "{}", name);
        }
        Ok(())
    });
    let (transactions, events) = postgres.batched();
    assert!(
        events > 3 * transactions,
        "{events} events in {transactions} transactions is hardly a batch"
    );
}

#[test]
fn event_cannot_take_a_unique_value_that_only_a_later_one_frees() {
    let set_code = |id, row, code| {
        let field = |column: &str, number| vec![Field::new(column, Value::Integer(number))];
        let action = Action::Upsert { initial: Vec::new(), on_conflict: OnConflict::Overwrite };
        Event {
            id,
            writes: vec![Write {
                table: "parent".into(),
                key: field("id", row),
                values: field("code", code),
                action,
            }],
        }
    };
    let rig = Rig::postgres(SCHEMA);
    rig.commit(&[set_code(0, 1, 10)], 1);
    // The second event must wait for the first, which would let the third run ahead of it.
    let outcomes =
        rig.commit(&[set_code(1, 2, 20), set_code(2, 2, 10), set_code(3, 1, 30)], usize::MAX);
    assert_eq!(
        outcomes.iter().map(Outcome::name).collect::<Vec<_>>(),
        ["applied", "dead", "applied"]
    );
}

#[test]
fn repeat_without_the_guard_row_changes_nothing() {
    for rig in [Rig::postgres(SCHEMA), Rig::sqlite(SCHEMA)] {
        check(40, events(), |events| {
            rig.assert_repeats_change_nothing(&events);
            Ok(())
        });
    }
}

#[test]
fn broken_write_rules_fail_their_event_alone_and_name_the_rule() {
    let field = |column: &str, value| Field::new(column, value);
    let id = |id| vec![field("id", Value::Integer(id))];
    let upsert = |table: &str, key, values| Write {
        table: table.into(),
        key,
        values,
        action: Action::Upsert { initial: Vec::new(), on_conflict: OnConflict::Overwrite },
    };
    let check_only = Write {
        action: Action::UpdateIf { conditions: Vec::new(), on_absent: Fallback::Ignore },
        ..upsert("parent", vec![field("id", Value::Text("1.0".into()))], vec![])
    };
    let set_v =
        |rule| upsert("parent", id(1), vec![Field { rule, ..field("v", Value::Integer(1)) }]);
    let other = |initial, on_conflict| Write {
        action: Action::Upsert { initial, on_conflict },
        ..upsert("parent", id(1), vec![])
    };
    let comparison = Comparison::Equals(Value::Null);
    let on_v = vec![Condition { column: "v".into(), comparison, otherwise: Fallback::Ignore }];
    let cases = [
        (vec![set_v(Rule::Set), check_only], "must all be updates, or all be upserts"),
        (
            vec![set_v(Rule::Set), other(vec![], OnConflict::Keep(Fallback::Ignore))],
            "none may be an insert",
        ),
        (
            vec![set_v(Rule::Greatest), set_v(Rule::Least)],
            "parent.v: no two writes to one row may set",
        ),
        (
            vec![other(set_v(Rule::Set).values, OnConflict::Overwrite), set_v(Rule::First)],
            "no two writes",
        ),
        (
            vec![other(vec![], OnConflict::OverwriteIf(on_v)), set_v(Rule::Set)],
            "parent.v: no write may have a condition",
        ),
        (vec![set_v(Rule::Merge)], "parent.v: the rule `merge` needs a json"),
        (vec![set_v(Rule::Union)], "parent.v: the rule `union` needs an array"),
        (vec![upsert("parent", id(1), id(1))], "named once"),
        (vec![upsert("parent", id(1), vec![field("cod", Value::Null)])], "Did you mean `code`?"),
        (
            vec![upsert("parent", id(1), vec![field("v\"; DROP TABLE child; --", Value::Null)])],
            "has no column",
        ),
        (
            vec![upsert("parent", vec![field("code", Value::Integer(1))], vec![])],
            "the key of `parent` is (id)",
        ),
        (vec![upsert("parent", vec![field("id", Value::Null)], vec![])], "no null"),
        (vec![upsert("parent", id(1), vec![field("v", Value::Float(2.5))])], "parent.v"),
        (vec![upsert("semel.claim", id(1), vec![])], "not granted"),
    ];
    for rig in [Rig::postgres(SCHEMA), Rig::sqlite(SCHEMA)] {
        let mut events: Vec<_> = (0..)
            .zip(&cases)
            .map(|(id, (writes, _))| Event { id, writes: writes.clone() })
            .collect();
        events.push(Event { id: 99, writes: vec![upsert("parent", id(2), vec![])] });
        let outcomes = rig.commit(&events, usize::MAX);
        for (outcome, (_, rule)) in outcomes.iter().zip(&cases) {
            assert!(
                matches!(outcome, Outcome::Dead(failure) if failure.reason.contains(rule)),
                "{rule}: {outcome:?}"
            );
        }
        assert_eq!(json!(rig.tables()), json!([[[2, null, null]], []]));
    }
}
