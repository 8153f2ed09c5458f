//! Tests the claims of large batches, which look up only the ids that their host has seen lately.

use semel::model::Outcome;

use super::{SCHEMA, generate::Event, rig::Rig};

/// Counts each attempt to copy claims, also one that is rolled back.
fn rig() -> Rig {
    Rig::postgres(&format!(
        "{SCHEMA} CREATE SEQUENCE copies;
         CREATE FUNCTION count_copy() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             PERFORM nextval('copies') WHERE current_query() LIKE 'COPY%';
             RETURN NULL; END $$;
         CREATE TRIGGER count_copy BEFORE INSERT ON semel.claim EXECUTE FUNCTION count_copy()"
    ))
}

/// The ids that came out as duplicates, in batches of 200 by a new host.
fn duplicates(rig: &Rig, ids: impl Iterator<Item = u32>) -> Vec<u32> {
    let events: Vec<Event> = ids.map(|id| Event { id, writes: Vec::new() }).collect();
    let outcomes = events.iter().zip(rig.commit(&events, 200));
    outcomes
        .filter(|(_, outcome)| *outcome != Outcome::Applied)
        .map(|(event, _)| event.id)
        .collect()
}

fn copies(rig: &Rig) -> Vec<String> {
    rig.db().rows("SELECT last_value FROM copies WHERE is_called")
}

#[test]
fn duplicates_of_recent_events_are_found_at_the_first_attempt() {
    let rig = rig();
    let ids = (0..2_300).chain([7, 2_250]).chain(2_300..2_598);
    assert_eq!(duplicates(&rig, ids), [7, 2_250]);
    assert_eq!(copies(&rig), ["13"]);
}

#[test]
fn duplicate_of_an_old_event_costs_one_attempt_and_ends_the_guessing() {
    let rig = rig();
    assert_eq!(duplicates(&rig, [7, 250, 2_250, 2_450].into_iter()), [0; 0]);
    assert_eq!(duplicates(&rig, 0..2_600), [7, 250, 2_250, 2_450]);
    // It asks about a partition's first 2,000 ids, so it is the twelfth batch that misses.
    assert_eq!(copies(&rig), ["14"], "one for each of 13 batches, and the miss");
    assert_eq!(rig.db().count("semel.processed_event"), 2_600);
}

#[test]
fn copied_claims_hold_what_inserted_ones_do() {
    let rig = rig();
    duplicates(&rig, 0..201);
    assert_eq!(copies(&rig), ["1"]);
    let kinds = "SELECT DISTINCT to_jsonb(claim) - 'event_id' - 'processed_at' FROM semel.claim";
    assert_eq!(rig.db().rows(kinds).len(), 1);
}
