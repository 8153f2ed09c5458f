//! Tests that an event which comes alone, as most do under a light load, takes the fewest
//! statements.

use crate::support::{Message, World, events::ITEMS, eventually_eq};

fn world() -> World {
    World::new(ITEMS, 1).with_puppet("items")
}

#[test]
fn one_statement_claims_it_and_the_next_inserts_or_updates_its_row() {
    let world = world();
    let _host = world.start();
    for n in [1, 2] {
        world.send([Message::put(n, 7, n)]);
        world.drain();
        // `cmin` counts the transaction's earlier statements that wrote or locked a row.
        let written =
            format!("SELECT c.cmin, i.cmin, n FROM semel.claim c, items i WHERE event_id = '{n}'");
        assert_eq!(world.db.rows(&written), [format!("0|1|{n}")]);
    }
}

#[test]
fn its_duplicate_changes_nothing() {
    let world = world();
    let host = world.start();
    for (id, n) in [("a", 1), ("b", 2), ("a", 1)] {
        world.send([Message::put(id, 7, n)]);
        world.drain();
    }
    assert_eq!(world.db.rows("SELECT n FROM items"), ["2"]);
    world.expect_outcomes(&host, [2, 1, 0, 0, 0]);
}

#[test]
fn a_few_events_are_claimed_by_the_first_statement_too() {
    let world = world();
    world.set("id_conflict = 'dead'");
    let events = [("b", 1), ("a", 2), ("b", 1), ("a", 4), ("c", 3)];
    world.send(events.map(|(id, n)| Message::put(id, 7, n)));
    let host = world.start();
    world.drain();
    let claims = "SELECT event_id, cmin FROM semel.claim WHERE outcome = 'applied' ORDER BY 1";
    assert_eq!(world.db.rows(claims), ["a|0", "b|0", "c|0"]);
    assert_eq!(world.db.rows("SELECT n FROM items"), ["3"]);
    world.expect_outcomes(&host, [3, 1, 0, 0, 1]);
}

#[test]
fn its_upsert_holds_whatever_another_transaction_does_to_the_row_meanwhile() {
    let world = world();
    let (host, mut other) = (world.start(), world.db.session());
    let changes = [
        "INSERT INTO items VALUES (7, 100)",
        "UPDATE items SET n = 100",
        "DELETE FROM items",
        "DELETE FROM items; INSERT INTO items VALUES (7, 100)",
    ];
    for (n, change) in (1..).zip(changes) {
        other.rows(&format!("BEGIN; {change}"));
        world.send([Message::put(n, 7, n)]);
        eventually_eq("the upsert to wait", || world.db.blocked(), 1);
        other.rows("COMMIT");
        world.drain();
        assert_eq!(world.db.rows("TABLE items"), [format!("7|{n}")], "after {change}");
    }
    world.expect_outcomes(&host, [4, 0, 0, 0, 0]);
}
