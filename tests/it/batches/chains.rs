//! Tests chains: several overwrites of one row in a batch, which are written once.

use crate::support::writes::{
    Action, Comparison, Condition, Fallback, Field, OnConflict, Value, Write,
};
use proptest::{collection::vec, prelude::*};

use super::{
    SCHEMA, check,
    generate::{Event, events, fallback},
    model::Model,
    rig::Rig,
};

pub fn field(column: &str, value: Value) -> Field {
    Field::new(column, value)
}

pub fn overwrite(row: i64, values: Vec<Field>, conditions: Vec<Condition>) -> Write {
    let action =
        Action::Upsert { initial: Vec::new(), on_conflict: OnConflict::OverwriteIf(conditions) };
    Write { table: "parent".into(), key: vec![field("id", Value::Integer(row))], values, action }
}

/// Each sets the column of row 1, if it holds less.
fn versions(column: &str, values: impl IntoIterator<Item = Value>) -> Vec<Event> {
    let event = |(id, value): (u32, Value)| {
        let comparison = Comparison::LessThan(value.clone());
        let newer = Condition { column: column.into(), comparison, otherwise: Fallback::SkipEvent };
        Event { id, writes: vec![overwrite(1, vec![field(column, value)], vec![newer])] }
    };
    (0..).zip(values).map(event).collect()
}

/// Lone writes of one shape, whose values mostly rise, and a few events of any kind among them.
pub fn runs() -> impl Strategy<Value = Vec<Event>> {
    use Comparison::{AtLeast, AtMost, Equals, GreaterThan, LessThan, NotEquals};
    let tests: Vec<fn(Value) -> Comparison> =
        vec![LessThan, LessThan, LessThan, AtMost, Equals, NotEquals, GreaterThan, AtLeast];
    let step = (0..2_i64, -2..2_i64, -1..2_i64, 0..30, fallback());
    let test = prop::option::weighted(0.8, prop::sample::select(tests));
    (test, vec(step, 4..20), events(), 0..4_usize).prop_map(|(test, steps, others, count)| {
        let event =
            |(index, (row, jitter, offset, oddity, otherwise)): (u32, (_, i64, i64, _, _))| {
                let version = i64::from(index) + jitter;
                let condition = test.map(|test| Condition {
                    column: "v".into(),
                    comparison: test(Value::Integer(version + offset)),
                    otherwise,
                });
                let value = if oddity == 0 { Value::Null } else { Value::Integer(version) };
                let conditions = Vec::from_iter(condition);
                let mut write = overwrite(row, vec![field("v", value)], conditions.clone());
                if oddity % 10 == 1 {
                    write.action = Action::UpdateIf { conditions, on_absent: otherwise };
                }
                Event { id: 100 + index, writes: vec![write] }
            };
        let mut events: Vec<Event> = (0..).zip(steps).map(event).collect();
        for other in others.into_iter().take(count) {
            events.insert(other.id as usize % events.len(), other);
        }
        events
    })
}

#[test]
fn runs_of_overwrites_match_the_model() {
    let rig = Rig::postgres(SCHEMA);
    check(200, runs(), |events| {
        prop_assert_eq!(rig.run(&events, usize::MAX), Model::run(&events));
        Ok(())
    });
}

#[test]
fn chain_is_written_once_unless_its_table_is_published() {
    for (change, ctid) in
        [("", "(0,1)"), ("CREATE PUBLICATION all_of_it FOR TABLE parent", "(0,9)")]
    {
        let rig = Rig::postgres(&format!("{SCHEMA} {change}"));
        let run = rig.run(&versions("v", (1..10).map(Value::Integer)), usize::MAX);
        assert_eq!(run.outcomes, ["applied"; 9]);
        assert_eq!(rig.db().rows("SELECT ctid, v FROM parent"), [format!("{ctid}|9")]);
    }
}

#[test]
fn times_are_compared_as_instants() {
    let rig = Rig::postgres(&format!("{SCHEMA} ALTER TABLE parent ADD at timestamptz"));
    let times = [
        "0999-01-01T00:00:00Z",
        "2026-03-02T09:00:00Z",
        "2026-03-02T10:30:00+02:00",
        "2026-03-02T09:00:00.5Z",
        "2026-03-02T08:00:00.500-01:00",
        "2026-03-02T08:00:01-01:00",
    ];
    let run = rig.run(&versions("at", times.map(|time| Value::Text(time.into()))), usize::MAX);
    assert_eq!(run.outcomes, ["applied", "applied", "skipped", "applied", "skipped", "applied"]);
    assert_eq!(rig.db().rows("SELECT at = '2026-03-02T09:00:01Z' FROM parent"), ["t"]);
}

#[test]
fn value_that_the_table_refuses_fails_its_event_although_the_next_overwrites_it() {
    let text = |text: &str| Value::Text(text.into());
    let (one, seven) = (Value::Integer(1), Value::Integer(7));
    let noise = (0..1_000_u64).map(|n| format!("{:016x}", n.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
    let cases = [
        ("ALTER TABLE parent ADD x int CHECK (x <> 7)", &one, seven.clone()),
        ("ALTER TABLE parent ADD x int NOT NULL", &one, Value::Null),
        ("ALTER TABLE parent ADD x int, ADD CHECK (x <> 7 * id)", &one, seven.clone()),
        (
            "ALTER TABLE parent ADD x int, ADD y int DEFAULT 7, ADD CHECK (x <> y)",
            &one,
            seven.clone(),
        ),
        (
            "ALTER TABLE parent ADD x int; ALTER TABLE parent ADD CHECK (parent::text !~ '7')",
            &one,
            seven.clone(),
        ),
        (
            "CREATE DOMAIN d AS int CHECK (VALUE <> 7); ALTER TABLE parent ADD x d",
            &one,
            seven.clone(),
        ),
        ("CREATE DOMAIN d AS int NOT NULL; ALTER TABLE parent ADD x d", &one, Value::Null),
        ("CREATE TYPE e AS ENUM ('1'); ALTER TABLE parent ADD x e", &text("1"), text("7")),
        ("ALTER TABLE parent ADD x numeric(4, 2) CHECK (x::text <> '7.00')", &one, seven.clone()),
        (
            "ALTER TABLE parent ADD x int, ADD y int GENERATED ALWAYS AS (1 / (x - 7)) STORED",
            &one,
            seven.clone(),
        ),
        (
            "ALTER TABLE parent ADD x int; CREATE INDEX ON parent (id, (1 / (x - 7)))",
            &one,
            seven.clone(),
        ),
        (
            "ALTER TABLE parent ADD x text; CREATE INDEX ON parent (x)",
            &one,
            text(&noise.collect::<String>()),
        ),
        ("ALTER TABLE parent ADD x int REFERENCES parent", &one, seven.clone()),
    ];
    let rig = Rig::postgres("");
    for (change, good, bad) in cases {
        rig.db().execute(&format!(
            "DROP SCHEMA public CASCADE; CREATE SCHEMA public; {SCHEMA} {change}"
        ));
        let event = |(id, value): (u32, &Value)| Event {
            id,
            writes: vec![overwrite(1, vec![field("x", value.clone())], Vec::new())],
        };
        let events: Vec<Event> = (0..).zip([good, &bad, good]).map(event).collect();
        assert_eq!(
            rig.run(&events, usize::MAX).outcomes,
            ["applied", "dead", "applied"],
            "{change}"
        );
    }
}

#[test]
fn check_that_is_not_enforced_does_not_break_a_chain() {
    // Before PostgreSQL 18, the nearest thing is a check that every value passes.
    let rig = Rig::postgres(&format!(
        "{SCHEMA} DO $$ BEGIN EXECUTE 'ALTER TABLE parent ADD ' || CASE
             WHEN current_setting('server_version_num')::int >= 180000 THEN 'CHECK (v <> 5) NOT ENFORCED'
             ELSE 'CHECK (v <> 50)' END; END $$"
    ));
    let run = rig.run(&versions("v", (1..10).map(Value::Integer)), usize::MAX);
    assert_eq!(run.outcomes, ["applied"; 9]);
    assert_eq!(rig.db().rows("SELECT ctid, v FROM parent"), ["(0,1)|9"]);
}
