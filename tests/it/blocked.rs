//! Tests that an event, row or table that cannot be written holds up only its own partition.

use serde_json::json;

use crate::support::{
    Host, Kafka, Message, World, events::ITEMS, eventually, eventually_eq, services::Server,
    unique_name,
};

fn world(partitions: i32) -> World {
    let world = World::new(ITEMS, partitions).with_puppet("items");
    world.configure("database_timeout = '4s'");
    world
}

/// Adds a trigger that runs these statements for a row with `n = 13`.
fn on_13(world: &World, statements: &str) {
    world.db.execute(&format!(
        "CREATE OR REPLACE FUNCTION on_13() RETURNS trigger LANGUAGE plpgsql AS
         $$ BEGIN IF NEW.n = 13 THEN {statements} END IF; RETURN NEW; END $$;
         DROP TRIGGER IF EXISTS on_13 ON items;
         CREATE TRIGGER on_13 BEFORE INSERT OR UPDATE ON items FOR EACH ROW EXECUTE FUNCTION on_13()"
    ));
}

/// The ids of the events that `semel status` names as blocked.
fn blocked(world: &World) -> Vec<String> {
    let status = world.run(&["status", "--json"]).json();
    let events = status["groups"][0]["blocked"].as_array().into_iter().flatten();
    let mut ids: Vec<String> = events.map(|it| it["event_id"].as_str().unwrap().into()).collect();
    ids.sort();
    ids
}

fn dead_letters(world: &World) -> Vec<String> {
    world.db.rows("SELECT event_id FROM semel.failed_event WHERE status = 'dead' ORDER BY 1")
}

fn locked_rows_hold_up_only_their_partitions(world: &World) {
    const BACKLOG: i64 = 600;
    world.set("lanes = 1").set("batch_size = 100");
    world.db.execute("INSERT INTO items VALUES (-1, 0), (-2, 0)");
    let mut lock = world.db.session();
    lock.rows("BEGIN; SELECT FROM items FOR UPDATE");
    let event = |n: i64, partition: i64| {
        let row = if n == 7 && partition < 2 { -1 - partition } else { partition };
        Message::put(format!("{partition}-{n}"), row, n).partition(partition as i32)
    };
    world.send((0..BACKLOG).flat_map(|n| (0..3).map(move |partition| event(n, partition))));

    let host = world.start();
    eventually_eq("the offsets", || world.committed(&world.name), [7, 7, BACKLOG]);
    eventually_eq("the blocked events", || blocked(world), ["0-7", "1-7"]);
    let status = world.run(&["status"]).ok();
    assert!(status.contains(&format!("1-7 at {}/1/7", world.name)), "{status}");

    drop(lock);
    world.expect_outcomes(&host, [3 * BACKLOG as u64, 0, 0, 0, 0]);
    let rows = world.db.rows("TABLE items ORDER BY id");
    assert_eq!(rows, ["-2|7", "-1|7", "0|599", "1|599", "2|599"]);
    eventually_eq("the group's state", || world.report(&host)["state"].clone(), "running");
    assert_eq!(blocked(world), [""; 0]);
}

#[test]
fn locked_rows_with_a_backlog_behind_them() {
    locked_rows_hold_up_only_their_partitions(&world(3));
}

#[test]
fn locked_rows_of_a_table_that_has_one_writer_at_a_time() {
    let world = world(3);
    on_13(&world, "NULL;");
    locked_rows_hold_up_only_their_partitions(&world);
}

#[test]
fn skip_makes_the_blocked_event_a_dead_letter_that_can_be_retried() {
    let (world, id) = (world(1), "6b0d549b-6f03-475a-9600-a35a099950d8");
    on_13(&world, "PERFORM FROM no_such_table;");
    world.send([Message::put("a", 1, 1), Message::put(id, 2, 13), Message::put("c", 3, 3)]);
    let host = world.start();
    eventually_eq("the blocked event", || blocked(&world), [id]);
    host.wait_until_group_waits_for(&format!("`semel skip --group {} {id}`", world.name));

    let skip = |id: &str| world.run(&["skip", "--group", &world.name, id]);
    for other in ["a", "c"] {
        skip(other).fails(1, &["is not blocked at the event"]);
    }
    assert!(skip(&id.to_uppercase()).ok().contains("semel dead retry"));
    world.expect_outcomes(&host, [2, 0, 0, 0, 1]);
    assert_eq!(world.db.count("semel.failed_event WHERE reason LIKE '%skip%no_such_table%'"), 1);
    assert_eq!(world.db.count("semel.skip_request"), 0);

    on_13(&world, "NULL;");
    world.run(&["dead", "retry", id]).ok();
    assert_eq!(world.db.rows("TABLE items ORDER BY id"), ["1|1", "2|13", "3|3"]);
}

#[test]
fn waiting_event_that_is_blocked_holds_up_no_live_one_and_can_be_skipped() {
    let world = world(1);
    on_13(&world, "PERFORM FROM no_such_table;");
    let early = json!({ "update": "items", "key": { "id": 1 }, "values": { "n": 13 }, "absent": "retry-event" });
    world.send([Message::writes("early", json!([early])).key("1"), Message::put("a", 1, 1)]);
    let _host = world.start();
    eventually_eq("the blocked event", || blocked(&world), ["early"]);
    world.send([Message::put("b", 2, 2)]);
    world.drain();

    let skipped = world.run(&["skip", "--group", &world.name, "early", "--json"]).json();
    assert_eq!(skipped["outcome"], "dead");
    assert_eq!(dead_letters(&world), ["early"]);
}

#[test]
fn error_that_a_trigger_raises_is_its_events_fault_unless_it_tells_of_the_server() {
    let world = world(1);
    let _host = world.start();
    for code in ["U0001", "42501", "55000", "28000", "0A000", "XX000"] {
        on_13(&world, &format!("RAISE 'no' USING ERRCODE = '{code}';"));
        world.send([Message::put(code, 1, 13)]);
        eventually(code, || dead_letters(&world).contains(&code.into()));
    }
    for code in ["53100", "08006", "57P01"] {
        on_13(&world, &format!("RAISE 'no' USING ERRCODE = '{code}';"));
        world.send([Message::put(code, 1, 13)]);
        eventually_eq("the blocked event", || blocked(&world), [code]);
        on_13(&world, "NULL;");
        let applied = format!("semel.processed_event WHERE event_id = '{code}'");
        eventually_eq(code, || world.db.count(&applied), 1);
    }
    assert_eq!(dead_letters(&world).len(), 6);
}

#[test]
fn server_at_its_limit_on_multixacts_makes_no_dead_letter() {
    let mut server = Server::new("postgres");
    server.variables.push(("POSTGRES_OPTIONS", "-c max_prepared_transactions=1".into()));
    let server = server.started();
    let world = World::on(server.database(), Kafka::new(), ITEMS, 1).with_puppet("items");
    world.db.execute("INSERT INTO items VALUES (1, 0); CREATE TABLE unvacuumed ()");
    // The row's lock makes its update need a multixact, and the table's keeps vacuum from freeing any.
    world.db.execute(
        "BEGIN; LOCK unvacuumed; SELECT FROM items FOR KEY SHARE; PREPARE TRANSACTION 'p'",
    );
    ["stop", "exhaust", "start"].into_iter().for_each(|action| server.control(action));

    world.send([Message::put("a", 1, 1)]);
    world.start().wait_until_group_waits_for("SQLSTATE 54000");
    assert_eq!(world.db.count("semel.claim"), 0);
}

#[test]
fn row_that_a_policy_refuses_is_a_dead_letter() {
    let (world, role) = (world(1), unique_name());
    // Privileges on columns alone do not allow LOCK TABLE.
    world.db.execute(&format!(
        "ALTER TABLE items ENABLE ROW LEVEL SECURITY;
         CREATE POLICY lucky ON items USING (true) WITH CHECK (n <> 13);
         CREATE ROLE {role} LOGIN; GRANT USAGE ON SCHEMA semel TO {role};
         GRANT ALL ON ALL TABLES IN SCHEMA semel TO {role};
         GRANT SELECT, INSERT (id, n), UPDATE (n) ON items TO {role}"
    ));
    let events = [("a", 1, 1), ("inserts", 2, 13), ("updates", 1, 13), ("b", 3, 3)];
    world.send(events.map(|(id, row, n)| Message::put(id, row, n)));
    let url = world.db.url.replace("postgres@", &format!("{role}@"));
    let host = Host::spawn(&mut world.command(&["run", "--database", &url]));
    world.expect_outcomes(&host, [2, 0, 0, 0, 2]);
    assert_eq!(dead_letters(&world), ["inserts", "updates"]);
}

#[test]
fn locks_on_other_tables_hold_up_no_group_not_even_at_start() {
    let schema = format!(
        "{ITEMS} CREATE TABLE unrelated (id serial, x int CHECK (x > 0));
         CREATE TABLE locked (id bigint PRIMARY KEY CHECK (id > 0), place serial);
         CREATE PUBLICATION everything FOR ALL TABLES"
    );
    let world = World::new(&schema, 1).with_puppet("items,locked");
    // Long enough that a wait for either lock would fail the test.
    world.configure("database_timeout = '1h'");
    let mut lock = world.db.session();
    lock.rows("BEGIN; ALTER TABLE unrelated ADD y int; ALTER TABLE locked ADD y int");
    // Its name sorts first, so it is also loaded first.
    let (other, topic) = (format!("a{}", world.name), unique_name());
    world.kafka.create_topic(&topic, 1);
    world.configure(&format!(
        "groups.{other} = {{ plugin = 'puppet.wasm', topics = ['{topic}'], settings.tables = 'locked' }}"
    ));
    let write = json!([{ "upsert": "locked", "key": { "id": 1 } }]);
    world.kafka.send(&topic, [Message::writes("a", write)]);
    world.send([Message::put("a", 1, 1)]);

    let _host = world.start();
    world.drain();
    assert_eq!(world.run(&["status", "--json"]).json()["hosts"][0]["refused"], json!({}));
    eventually_eq("the other group to wait", || world.db.waiting_for("locked").len(), 1);
    drop(lock);
    eventually_eq("the other group", || world.db.count("locked"), 1);
}
