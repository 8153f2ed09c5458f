//! Tests which waiting events a host runs again, and how often.

use serde_json::json;

use super::{early, puppet, step, update};
use crate::support::{Message, World, block_on, events::ITEMS, eventually, eventually_eq, sqlite};

/// Stores the events with no host running, and puts their delays out of reach.
fn store_without_delays(world: &World, events: impl IntoIterator<Item = Message>) {
    world.send(events);
    world.run(&["replay", "--group", &world.name]).ok();
    world.db.execute(
        "UPDATE semel.failed_event SET attempts = 100, retry_at = now() + '1 hour' WHERE cause = 'early'",
    );
}

fn expect_row(world: &World, row: i64, n: i64) {
    let read = || world.db.rows(&format!("SELECT n FROM items WHERE id = {row}"));
    eventually_eq("the row", read, [n.to_string()]);
}

#[test]
fn long_queue_that_is_woken_again_and_again_starves_no_other_and_is_seldom_run() {
    const QUEUED: i64 = 3_000;
    let world = puppet();
    let queue = (0..QUEUED).map(|n| early(n, 1_000 + n, n).key("hot"));
    store_without_delays(&world, [early("other", 2, 7).key("other")].into_iter().chain(queue));
    world
        .db
        .execute("UPDATE semel.failed_event SET retry_at = failed_at WHERE event_id <> 'other'");
    let _host = world.start();

    let runs = || -> i64 {
        world.db.rows("SELECT sum(attempts - 100) FROM semel.failed_event")[0].parse().unwrap()
    };
    let started = std::time::Instant::now();
    for n in 0..20 {
        world.send([Message::put(format!("live-{n}"), 1, n).key("hot")]);
        expect_row(&world, 1, n);
    }
    // It is neither among the youngest nor long overdue.
    world.db.execute(
        "INSERT INTO items VALUES (2, 0); UPDATE semel.failed_event SET retry_at = now() WHERE event_id = 'other'",
    );
    expect_row(&world, 2, 7);
    // The budget is 2% of the time after a burst. Even at 10,000 runs a second, that stays below this.
    let allowed = 5_000 + 300 * started.elapsed().as_secs() as i64;
    assert!(runs() < allowed, "{} runs", runs());
}

#[test]
fn event_is_woken_by_the_row_that_it_waits_for_whatever_the_key() {
    let world = puppet();
    let second_write = json!([update(1, 5, "retry-event"), update(2, 7, "retry-event")]);
    let many = (0..30).map(|n| early(format!("many-{n}"), 3, n).key(format!("key-{n}")));
    let others = [Message::writes("two", second_write).key("a"), early("keyless", 4, 9)];
    store_without_delays(
        &world,
        [Message::put("first", 1, 0)].into_iter().chain(many).chain(others),
    );
    let _host = world.start();

    world.send([2, 3, 4].map(|row| Message::put(format!("cause-{row}"), row, 0)));
    eventually_eq("the retries", || world.db.count("semel.failed_event"), 0);
    assert_eq!(world.db.rows("TABLE items ORDER BY id"), ["1|5", "2|7", "3|29", "4|9"]);
}

#[test]
fn woken_queue_is_run_to_its_end_and_in_order() {
    let world = puppet();
    let stuck = (0..20).map(|n| early(format!("stuck-{n}"), 100 + n, n).key("k"));
    store_without_delays(&world, stuck.chain((1..=1_500).map(|n| early(n, 1, n).key("k"))));
    world.db.execute("INSERT INTO items VALUES (1, 0)");
    world.db.audit("items");
    let _host = world.start();

    world.send([Message::put("same key, other row", 2, 0).key("k")]);
    eventually_eq("the retries", || world.db.count("semel.failed_event"), 20);
    let written =
        world.db.rows("SELECT new->>'n' FROM audit WHERE new->>'id' = '1' ORDER BY place");
    assert_eq!(written, Vec::from_iter((1..=1_500).map(|n| n.to_string())));
}

#[test]
fn queue_whose_cause_comes_from_elsewhere_applies_oldest_first() {
    let world = puppet();
    store_without_delays(&world, (1..=200).map(|n| early(n, 1, n).key("k")));
    world.db.execute(
        "INSERT INTO items VALUES (1, 0); UPDATE semel.failed_event SET retry_at = now() WHERE event_id = '150'",
    );
    let _host = world.start();
    eventually_eq("the retries", || world.db.count("semel.failed_event"), 0);
    assert_eq!(world.db.rows("TABLE items"), ["1|200"]);
}

#[test]
fn events_that_each_wait_for_the_next_to_arrive_all_apply() {
    let world = puppet();
    store_without_delays(&world, (1..=40).rev().map(|n| step(1, n)));
    let _host = world.start();
    world.send([Message::put("first", 1, 0)]);
    expect_row(&world, 1, 40);
}

#[test]
fn young_event_does_not_queue_behind_all_that_are_overdue() {
    let world = puppet();
    store_without_delays(&world, (0..5_000).map(|n| early(n, 1_000 + n, n).key(n.to_string())));
    world.db.execute("UPDATE semel.failed_event SET retry_at = now() - interval '1 hour'");
    let _host = world.start();
    world.send([early("young", 1, 7)]);
    eventually("it to wait", || world.db.count("semel.failed_event WHERE event_id = 'young'") == 1);

    world.db.execute("INSERT INTO items VALUES (1, 0)");
    expect_row(&world, 1, 7);
    assert!(world.db.count("semel.failed_event WHERE attempts = 100") > 0);
}

#[test]
fn held_events_are_left_alone_until_their_dead_letter_goes_by_any_means() {
    let world = puppet();
    world.set("hold_key = true").set("pause_window = 0");
    let of_key = |row| (-1..30).map(move |n| Message::put(format!("{row}/{n}"), row, n));
    store_without_delays(&world, (1..=3).flat_map(of_key));
    let host = world.start();

    world.run(&["dead", "discard", "1/-1"]).ok();
    expect_row(&world, 1, 29);
    world.db.execute("DELETE FROM semel.failed_event WHERE event_id = '2/-1'");
    expect_row(&world, 2, 29);
    assert_eq!(world.db.rows("SELECT count(*), max(attempts) FROM semel.failed_event"), ["31|1"]);

    host.stop();
    let unheld = format!("--set=groups.{}.hold_key=false", world.name);
    let _host = crate::support::Host::spawn(&mut world.command(&["run", &unheld]));
    expect_row(&world, 3, 29);
}

#[test]
fn waiting_and_held_events_are_run_again_on_sqlite() {
    let world = puppet();
    world.set("hold_key = true");
    let store = sqlite(&world.path("shop.db"), ITEMS);
    let rows = || json!(block_on(store.rows(&["items".into()])).unwrap()[0].rows);
    let database = "--database=sqlite:shop.db";
    let _host = crate::support::Host::spawn(&mut world.command(&["run", database]));
    let held = (-1..12).map(|n| Message::put(format!("held{n}"), 2, n));
    let waiting = (1..=12).rev().map(|n| step(1, n)).chain([early("timed", 3, 7).key("3")]);
    world.send(held.chain(waiting).chain([Message::put("first", 1, 0)]));
    eventually_eq("the woken events", rows, json!([[1, 12]]));

    world.run(&["dead", "discard", "held-1", database]).ok();
    block_on(store.run_script("INSERT INTO items VALUES (3, 0)")).unwrap();
    eventually_eq("the held and the timed", rows, json!([[1, 12], [2, 11], [3, 7]]));
}
