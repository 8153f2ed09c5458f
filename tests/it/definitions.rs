//! Tests that a batch follows changes to its tables, and that no trigger or default can detect it.

use serde_json::{Value, json};

use crate::support::{Message, World, events::ITEMS, eventually_eq};

fn upsert(table: &str, id: i64, values: Value) -> Value {
    json!({ "upsert": table, "key": { "id": id }, "values": values })
}

/// Sends the events while `change` is uncommitted, to a host that knows the old definition.
fn behind(world: &World, change: &str, events: impl IntoIterator<Item = Message>) {
    let _host = world.start();
    world.send([Message::put("first", 1, 0)]);
    world.drain();
    let mut migration = world.db.session();
    migration.rows(&format!("BEGIN; {change}"));
    world.send(events);
    eventually_eq("the batch to wait", || world.db.blocked(), 1);
    migration.rows("COMMIT");
    world.drain();
}

#[test]
fn batch_behind_a_change_of_type_is_converted_for_the_new_type() {
    let world = World::new(&format!("{ITEMS} ALTER TABLE items ADD amt numeric(12, 2)"), 1);
    let world = world.with_puppet("items");
    let event = Message::writes("a", json!([upsert("items", 1, json!({ "amt": "19.99" }))]));
    behind(&world, "ALTER TABLE items ALTER amt TYPE bigint USING amt * 100", [event]);
    assert_eq!(world.db.rows("SELECT amt FROM items"), ["null"]);
    assert_eq!(world.db.count("semel.failed_event WHERE reason LIKE 'items.amt:%'"), 1);
}

#[test]
fn trigger_that_a_batch_has_waited_for_sees_each_update() {
    let partitioned = "CREATE TABLE items (id bigint PRIMARY KEY, n bigint) PARTITION BY HASH (id);
        CREATE TABLE part PARTITION OF items FOR VALUES WITH (MODULUS 1, REMAINDER 0);";
    for (schema, table) in [(ITEMS, "items"), (partitioned, "part")] {
        let world = World::new(schema, 1).with_puppet("items");
        world.db.execute(
            "CREATE TABLE seen (place serial, n bigint);
             CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN INSERT INTO seen (n) VALUES (NEW.n); RETURN NULL; END $$",
        );
        let change = format!(
            "CREATE TRIGGER see AFTER INSERT OR UPDATE ON {table} FOR EACH ROW EXECUTE FUNCTION see()"
        );
        let events = (1..).zip([1, 1, 2, 1, 1]).map(|(n, row)| Message::put(n, row, n));
        behind(&world, &change, events);
        assert_eq!(world.db.rows("SELECT n FROM seen ORDER BY place"), ["1", "2", "3", "4", "5"]);
    }
}

/// Each event writes an account and then a new invoice, so the third could run ahead of the
/// second. Gives the invoices' ids, ordered by their column `no`, and the host's log.
fn invoices(schema: &str) -> (Vec<String>, String) {
    let tables = "CREATE SEQUENCE s; CREATE TABLE accounts (id int PRIMARY KEY, n int);
        CREATE TABLE invoices (id int PRIMARY KEY);";
    let world = World::new(&format!("{tables} {schema}"), 1).with_puppet("accounts,invoices");
    let events = (1..).zip([1, 1, 2]).map(|(id, account)| {
        let account = upsert("accounts", account, json!({ "n": id }));
        Message::writes(id, json!([account, upsert("invoices", id, json!({}))]))
    });
    let log = in_one_batch(&world, events.collect());
    (world.db.rows("SELECT id FROM invoices ORDER BY no"), log)
}

/// Commits the events in one transaction, by gathering them while the one before is held up.
/// Gives the host's log.
fn in_one_batch(world: &World, events: Vec<Message>) -> String {
    world.configure("log = 'debug'").set(&format!("batch_size = {}", events.len()));
    let (host, mut lock) = (world.start(), world.db.session());
    let claim = format!("INSERT INTO semel.claim VALUES ('{}', 'before')", world.name);
    lock.rows(&format!("BEGIN; {claim}"));
    world.send([Message::writes("before", json!([]))]);
    eventually_eq("the lane to wait", || world.db.blocked(), 1);
    world.send(events);
    host.wait_for_log("the next batch is full");
    drop(lock);
    world.drain();
    host.stop()
}

#[test]
fn rows_are_numbered_in_the_order_of_their_events_whatever_draws_the_number() {
    let function = |body: &str| {
        format!(
            "CREATE FUNCTION next_no() RETURNS bigint LANGUAGE plpgsql AS $$ BEGIN RETURN {body}; END $$;
             ALTER TABLE invoices ADD no bigint DEFAULT next_no()"
        )
    };
    for (schema, is_slow) in [
        (function("nextval('s')"), true),
        (function("(SELECT sum(n) FROM accounts)"), true),
        ("ALTER TABLE invoices ADD no bigint DEFAULT nextval('s'::text)".into(), true),
        (
            "CREATE DOMAIN d AS int DEFAULT nextval('s'); ALTER TABLE invoices ADD no d".into(),
            false,
        ),
        ("ALTER TABLE invoices ADD no timestamptz DEFAULT clock_timestamp()".into(), false),
    ] {
        let (order, log) = invoices(&schema);
        assert_eq!(order, ["1", "2", "3"], "{schema}");
        assert_eq!(log.contains("`independent_functions = true`"), is_slow, "{schema}");
    }
}

#[test]
fn tables_that_share_a_sequence_draw_from_it_in_order() {
    let world = World::new(
        "CREATE SEQUENCE s; CREATE TABLE a (id int PRIMARY KEY, no int DEFAULT nextval('s'));
         CREATE TABLE b (LIKE a INCLUDING ALL)",
        1,
    )
    .with_puppet("a,b");
    let event = |(id, table)| Message::writes(id, json!([upsert(table, id, json!({}))]));
    in_one_batch(&world, (1..).zip(["a", "b", "a", "a", "b"]).map(event).collect());
    assert_eq!(world.db.count("(TABLE a UNION TABLE b) t WHERE no = id"), 5);
}

#[test]
fn check_that_reads_another_table_sees_no_later_event() {
    for column in ["item bigint CHECK (is_stocked(item))", "item stocked", "item stocked[]"] {
        let schema = format!(
            "{ITEMS} CREATE FUNCTION is_stocked(bigint) RETURNS boolean IMMUTABLE LANGUAGE sql AS
                 'SELECT EXISTS (SELECT FROM items WHERE id = $1)';
             CREATE DOMAIN stocked AS bigint CHECK (is_stocked(VALUE));
             CREATE TABLE lines (id int PRIMARY KEY, {column})"
        );
        let world = World::new(&schema, 1).with_puppet("items,lines");
        let item = if column.ends_with("[]") { json!({ "json": "[2]" }) } else { json!(2) };
        let line = Message::writes("line", json!([upsert("lines", 1, json!({ "item": item }))]));
        in_one_batch(&world, vec![Message::put("a", 1, 1), line, Message::put("b", 2, 1)]);
        assert_eq!(world.db.rows("SELECT event_id FROM semel.failed_event"), ["line"], "{column}");
    }
}

#[test]
fn usual_defaults_leave_the_shortcuts_on_and_the_setting_turns_them_off() {
    let schema = format!(
        "{ITEMS} ALTER TABLE items ADD place serial, ADD token uuid DEFAULT gen_random_uuid(),
         ADD due timestamptz DEFAULT now() + interval '1 day', ADD day date DEFAULT current_date"
    );
    for (setting, version) in [("true", "(0,1)"), ("false", "(0,5)")] {
        let world = World::new(&schema, 1).with_puppet("items");
        world.configure(&format!("shortcuts = {setting}"));
        in_one_batch(&world, (1..=5).map(|n| Message::put(n, 1, n)).collect());
        assert_eq!(world.db.rows("SELECT ctid, n FROM items"), [format!("{version}|5")]);
    }
}

#[test]
fn trigger_that_reads_other_rows_never_misses_another_host_s_write() {
    let world = World::new(ITEMS, 2).with_puppet("items");
    world.db.execute(
        "ALTER TABLE items ADD place bigint;
         CREATE FUNCTION number() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             NEW.place := (SELECT count(*) FROM items);
             PERFORM pg_advisory_xact_lock_shared(1);
             RETURN NEW;
         END $$;
         CREATE TRIGGER number BEFORE INSERT ON items FOR EACH ROW EXECUTE FUNCTION number()",
    );
    let hosts = [world.start(), world.start()];
    let partitions = || hosts.each_ref().map(|host| world.report(host)["partitions"].as_u64());
    eventually_eq("a partition each", partitions, [Some(1); 2]);
    let mut barrier = world.db.session();
    barrier.rows("SELECT pg_advisory_lock(1)");
    world.send([0, 1].map(|n| Message::put(n, n.into(), 0).partition(n)));
    eventually_eq("both hosts to wait", || world.db.blocked(), 2);
    drop(barrier);
    world.drain();
    assert_eq!(world.db.rows("SELECT place FROM items ORDER BY 1"), ["0", "1"]);
}

#[test]
fn transaction_ends_where_its_converted_values_reach_32_mib() {
    let world = World::new("CREATE TABLE lists (id int PRIMARY KEY, list numeric[])", 1);
    let world = world.with_puppet("lists");
    // On a busy machine, a timeout would halve the batch.
    world.configure("database_timeout = '3m'");
    // 200 KB as a record, and 1.3 MB with all its digits.
    let list = json!({ "list": { "json": format!("[{}1e29]", "1e29,".repeat(39_999)) } });
    let event = |id| Message::writes(id, json!([upsert("lists", id, list.clone())]));
    in_one_batch(&world, (0..30).map(event).collect());
    let sizes = world.db.rows("SELECT count(*) FROM lists GROUP BY xmin::text ORDER BY min(id)");
    assert_eq!(sizes, ["26", "4"]);
}
