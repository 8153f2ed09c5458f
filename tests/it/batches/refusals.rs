//! Tests how a batch finds the events that the database refuses.

use semel::model::Value;

use super::{
    SCHEMA,
    chains::{field, overwrite},
    generate::Event,
    rig::Rig,
};

/// The indexes of the dead among 200 events, of which those at `bad` give the column the value 13.
fn dead(rig: &Rig, column: &str, bad: &[u32]) -> Vec<usize> {
    let event = |id: u32| {
        let value = if bad.contains(&id) { 13 } else { 100 + i64::from(id) };
        let values = vec![field(column, Value::Integer(value))];
        Event { id, writes: vec![overwrite(id.into(), values, Vec::new())] }
    };
    let run = rig.run(&(0..200).map(event).collect::<Vec<_>>(), usize::MAX);
    let indexes = run.outcomes.iter().enumerate().filter(|(_, outcome)| **outcome == "dead");
    let dead: Vec<usize> = indexes.map(|(index, _)| index).collect();
    assert_eq!(run.tables[0].len(), 200 - dead.len());
    dead
}

#[test]
fn values_that_break_a_check_are_found_without_halving() {
    // `n` is also the name of a change's index in the query.
    let rig = Rig::postgres(&format!("{SCHEMA} ALTER TABLE parent ADD n int CHECK (n <> 13)"));
    assert_eq!(dead(&rig, "n", &[0, 37, 38, 150]), [0, 37, 38, 150]);
    assert_eq!(rig.batched(), (2, 200), "one transaction for the first, and one for the rest");
}

#[test]
fn rows_without_their_parent_are_found_without_halving() {
    let rig = Rig::postgres(&format!(
        "{SCHEMA} CREATE TABLE kinds AS SELECT generate_series(100, 299) AS id;
         ALTER TABLE kinds ADD PRIMARY KEY (id); ALTER TABLE parent ADD kind int REFERENCES kinds"
    ));
    assert_eq!(dead(&rig, "kind", &[0, 37, 38, 199]), [0, 37, 38, 199]);
    assert_eq!(rig.batched(), (2, 200), "one transaction for the first, and one for the rest");
}

#[test]
fn parent_counts_only_if_an_earlier_event_inserts_it() {
    let rig = Rig::postgres(&format!("{SCHEMA} ALTER TABLE parent ADD up int REFERENCES parent"));
    let event = |(id, up): (u32, Option<i64>)| {
        let values = vec![field("up", up.map_or(Value::Null, Value::Integer))];
        Event { id, writes: vec![overwrite(id.into(), values, Vec::new())] }
    };
    let events: Vec<_> = (1..).zip([Some(2), None, Some(2), Some(9), Some(3)]).map(event).collect();
    let outcomes = rig.run(&events, usize::MAX).outcomes;
    assert_eq!(outcomes, ["dead", "applied", "applied", "dead", "applied"]);
    assert_eq!(rig.batched(), (2, 5));
}

#[test]
fn more_suspects_than_one_transaction_takes_are_all_found() {
    let bad: Vec<u32> = (20..170).collect();
    let found = dead(&Rig::postgres(SCHEMA), "v", &bad);
    assert_eq!(found, Vec::from_iter(20..170));
}

#[test]
fn fault_that_no_check_shows_is_found_beside_one_that_does() {
    let on_a_default = "ALTER TABLE parent ADD x int DEFAULT 90 CHECK (x <> id)";
    let rig = Rig::postgres(&format!("{SCHEMA} {on_a_default}"));
    assert_eq!(dead(&rig, "v", &[37, 150]), [37, 90, 150]);
}
