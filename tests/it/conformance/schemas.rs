//! Tables whose types and constraints need more of the database, and scratch tables.

use semel::store::Scratch;

use super::*;
use crate::support::writes::{Comparison, Condition};

fn text(column: &str, value: &str) -> Field {
    Field::new(column, Value::Text(value.into()))
}

fn with_writes(id: &str, writes: &[Write]) -> Item {
    let writes = writes.iter().map(|write| write.clone().packed(&mut Vec::new()));
    Item { writes: Ok(writes.collect()), ..event(id, put(0, 0)) }
}

#[test]
fn keys_that_only_the_database_compares_and_lists_of_text_are_matched() {
    on_each_database(async |mut db| {
        db.store.run_script("CREATE TABLE stays (days daterange PRIMARY KEY, guest text)").await?;
        db.tables = ["stays".into()];
        let stay = |guest, action| {
            let (key, values) = (text("days", "[2026-01-01,2026-02-01)"), text("guest", guest));
            Write { table: "stays".into(), key: vec![key], values: vec![values], action }
        };
        let if_among = |guest: &str| {
            let comparison = Comparison::OneOf(vec![Value::Null, Value::Text(guest.into())]);
            let listed =
                Condition { column: "guest".into(), comparison, otherwise: Fallback::SkipEvent };
            Action::UpdateIf { conditions: vec![listed], on_absent: Fallback::RejectEvent }
        };
        let (awkward, upsert) = (r#"a","\}"#, || put(0, 0).action);
        let events = [
            with_writes("twice", &[stay("a", upsert()), stay("b", upsert())]),
            event("new", stay(awkward, upsert())),
            event("unlisted", stay("b", if_among("a"))),
            event("listed", stay("c", if_among(awkward))),
        ];
        assert_eq!(db.commit(&events).await, ["dead", "applied", "skipped", "applied"]);
        assert_eq!(db.items().await, json!([["[2026-01-01,2026-02-01)", "c"]]));
        Ok(())
    });
}

#[test]
fn value_that_a_later_event_overwrites_is_still_refused() {
    on_each_database(async |db| {
        let events = [event("a", put(1, 1)), event("b", put(1, -1)), event("c", put(1, 3))];
        assert_eq!(db.commit(&events).await, ["applied", "dead", "applied"]);
        assert_eq!(db.items().await, json!([[1, 3]]));
        Ok(())
    });
}

#[test]
fn deferred_constraint_is_checked_at_the_end_of_each_event() {
    on_each_database(async |db| {
        let linked = "DROP TABLE items; CREATE TABLE items (
            id bigint PRIMARY KEY, n bigint REFERENCES items DEFERRABLE INITIALLY DEFERRED)";
        db.store.run_script(linked).await?;
        let events = [
            with_writes("mended", &[put(1, 2), put(2, 1)]),
            event("dangling", put(3, 4)),
            event("too late", put(4, 1)),
        ];
        assert_eq!(db.commit(&events).await, ["applied", "dead", "applied"]);
        assert_eq!(db.items().await, json!([[1, 2], [2, 1], [4, 1]]));
        Ok(())
    });
}

#[test]
fn scratch_tables_take_writes_and_leave_the_real_ones_alone() {
    on_each_database(async |db| {
        let mut scratch = Scratch::open(&db.settings, true).await?;
        scratch.create(ITEMS).await?;
        scratch.choose_tables(&db.tables).await?;
        let events = [event("a", put(1, 1)), event("b", put(2, 2))];
        db.commit_with(&mut Writer::new(scratch.store.clone()), &events).await;
        let named = scratch.rows_named_by(events[1].writes.as_ref().unwrap()).await?;
        assert_eq!(json!(named), json!([[{ "id": 2, "n": 2 }]]));
        assert_eq!(db.items().await, json!([]));
        assert_eq!(db.outcomes(&["a"]).await, ["-"]);
        Ok(())
    });
}
