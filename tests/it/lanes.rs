//! Tests lanes, in which one host writes a group's partitions side by side.

use serde_json::json;

use crate::support::{Host, Message, World, events::ITEMS, eventually_eq};

/// A host whose two lanes have each written the row with its partition's number.
fn started(world: &World) -> Host {
    let host = world.start();
    world.send([0, 1].map(|n| Message::put(format!("first-{n}"), n.into(), 0).partition(n)));
    world.drain();
    host
}

fn writing(id: &str, rows: &[i64], n: i64) -> Message {
    let write = |row| json!({ "upsert": "items", "key": { "id": row }, "values": { "n": n } });
    Message::writes(id, rows.iter().map(write).collect())
}

#[test]
fn partition_that_waits_for_a_row_does_not_hold_up_the_other_lane() {
    let world = World::new(ITEMS, 2).with_puppet("items");
    let host = started(&world);
    let mut lock = world.db.session();
    lock.rows("BEGIN; SELECT FROM items WHERE id = 0 FOR UPDATE");
    world.send([Message::put("blocked", 0, 1).partition(0)]);
    eventually_eq("the first lane to wait", || world.db.blocked(), 1);

    world.send([Message::put("free", 1, 1).partition(1)]);
    eventually_eq("the offsets", || world.committed(&world.name), [1, 2]);
    assert_eq!(world.db.rows("TABLE items ORDER BY id"), ["0|0", "1|1"]);
    drop(lock);
    world.expect_outcomes(&host, [4, 0, 0, 0, 0]);
}

#[test]
fn each_partition_keeps_its_order_and_an_id_on_all_applies_once() {
    const PARTITIONS: i64 = 5;
    let world = World::new(ITEMS, PARTITIONS as i32).with_puppet("items");
    world.set("lanes = 3").set("batch_size = 20");
    world.configure("tables.items.independent_triggers = true");
    world.db.audit("items");
    let pair = |n: i64, row: i64| {
        let (own, shared) = (format!("{row}-{n}"), format!("shared-{n}"));
        [Message::put(own, row, n), Message::put(shared, 100 + n, n)]
            .map(|message| message.partition(row as i32))
    };
    world.send((0..200).flat_map(|n| (0..PARTITIONS).flat_map(move |row| pair(n, row))));

    let host = world.start();
    world.expect_outcomes(&host, [1_200, 800, 0, 0, 0]);
    let in_order =
        "SELECT array_agg((new->>'n')::int ORDER BY place) = ARRAY(SELECT generate_series(0, 199))
                    FROM audit WHERE (new->>'id')::int < 100 GROUP BY new->>'id'";
    assert_eq!(world.db.rows(in_order), ["t"; PARTITIONS as usize]);
    assert_eq!(world.db.count("audit"), 1_200);
}

#[test]
fn lanes_that_deadlock_over_shared_rows_lose_nothing() {
    let world = World::new(ITEMS, 2).with_puppet("items");
    world.db.execute("INSERT INTO items VALUES (2, 0)");
    let host = started(&world);
    // Each lane takes its own row, waits for the one between, and then wants the other's.
    let mut lock = world.db.session();
    lock.rows("BEGIN; SELECT FROM items WHERE id = 2 FOR UPDATE");
    world
        .send([writing("a", &[0, 2, 1], 7).partition(0), writing("b", &[1, 2, 0], 8).partition(1)]);
    eventually_eq("both lanes to wait", || world.db.blocked(), 2);
    drop(lock);

    world.expect_outcomes(&host, [4, 0, 0, 0, 0]);
    assert!(host.log().contains("40P01"), "there was no deadlock");
    assert_eq!(world.db.rows("SELECT count(DISTINCT n), min(n) > 0 FROM items"), ["1|t"]);
    eventually_eq("the group's state", || world.report(&host)["state"].clone(), "running");
}

#[test]
fn trigger_that_reads_other_rows_never_misses_another_lane_s_write() {
    let world = World::new(ITEMS, 4).with_puppet("items");
    world.set("lanes = 4").set("batch_size = 5");
    world.db.execute(
        "ALTER TABLE items ADD place bigint;
         CREATE FUNCTION number() RETURNS trigger LANGUAGE plpgsql AS
         $$ BEGIN NEW.place := (SELECT count(*) FROM items); RETURN NEW; END $$;
         CREATE TRIGGER number BEFORE INSERT ON items FOR EACH ROW EXECUTE FUNCTION number()",
    );
    world.send((0..400).map(|n| Message::put(n, n, n).partition(n as i32 % 4)));
    world.consume();
    assert_eq!(world.db.rows("SELECT count(DISTINCT place) FROM items"), ["400"]);
}

#[test]
fn bad_deploy_pauses_every_lane() {
    let world = World::new(ITEMS, 4).with_puppet("items");
    world.set("lanes = 4").set("settings.broken = 'yes'");
    world.send((0..4_000).map(|n| Message::put(n, n, n).partition(n as i32 % 4)));
    let host = world.start();
    eventually_eq("the group's state", || world.report(&host)["state"].clone(), "paused");
    host.stop();

    let dead = world.db.count("semel.failed_event");
    assert!((51..=450).contains(&dead), "{dead} dead letters");
    assert_eq!(world.committed(&world.name).iter().map(|at| at.max(&0)).sum::<i64>(), dead as i64);
}

/// The event's second write waits for a lock, between the lookups of its first and its third.
#[test]
fn writes_to_one_row_agree_on_whether_a_row_that_is_inserted_meanwhile_exists() {
    let schema = "CREATE TABLE pairs (id int PRIMARY KEY, a int, b int, c int); INSERT INTO pairs VALUES (2)";
    let world = World::new(schema, 1).with_puppet("pairs");
    let mut holder = world.db.session();
    holder.rows("BEGIN; UPDATE pairs SET b = 0; INSERT INTO pairs VALUES (1)");
    let writes = [(1, "a"), (2, "b"), (1, "c")].map(|(id, column)| {
        serde_json::json!({ "update": "pairs", "key": { "id": id }, "values": { column: 7 }, "absent": "ignore" })
    });
    world.send([Message::writes(1, writes.into())]);
    let _host = world.start();
    eventually_eq("the event to wait for the row", || world.db.blocked(), 1);
    holder.rows("COMMIT");
    world.drain();
    assert_eq!(world.db.rows("TABLE pairs ORDER BY id"), ["1|null|null|null", "2|null|7|null"]);
}
