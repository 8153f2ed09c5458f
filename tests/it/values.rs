//! Tests every column type and kind of table: a value arrives exactly, or its event is dead.

mod nearest;
mod other_types;

use serde_json::{Value, json};

use crate::support::{Database, Kafka, Message, World};

const TYPES: &str = "
    CREATE SCHEMA extra;
    CREATE EXTENSION citext SCHEMA extra;
    CREATE TYPE extra.stage AS ENUM ('placed', 'paid');
    CREATE DOMAIN price AS numeric(6, 2) CHECK (VALUE >= 0);
    CREATE DOMAIN code AS varchar(3);
    CREATE DOMAIN codes AS code[];
    CREATE EXTENSION ltree SCHEMA extra;
    CREATE TYPE extra.fee AS (amount price, due date, note text);
    CREATE DOMAIN term AS interval(0);
";

/// A column type, one value as SQL spells it and in two ways that a handler might, a greater
/// value, and one that does not fit.
fn cases() -> Vec<(&'static str, &'static str, Value)> {
    let uuid = "0b9f6c1e-52a7-4d38-9c41-7e2f8a6d3b05";
    let doc = |text: &str| json!({ "json": text });
    let (year_one, last) =
        (json!({ "time": -62_135_596_800_000_000_i64 }), "9999-12-31T23:59:59.999999Z");
    vec![
        ("smallint", "-32768", json!([-32768, "-32768", 32767, 32768])),
        ("integer", "70", json!([70.0, "7e1", 71, 2.5])),
        (
            "bigint",
            "9223372036854775806",
            json!([i64::MAX - 1, "9223372036854775806", i64::MAX, 1e18]),
        ),
        (
            "numeric",
            "123456789012345678901.50",
            json!(["123456789012345678901.50", "123456789012345678901.5", 1e30, "NaN"]),
        ),
        ("numeric(9, 2)", "19.90", json!([19.9, "19.900", 20, "1.005"])),
        ("numeric(2, -3)", "12000", json!([12000, "12e3", 13000, 12500])),
        ("real", "0.1", json!([0.1, "0.10", 0.2, 1e39])),
        ("double precision", "0", json!([0, -0.0, 5e-324, "1e309"])),
        ("boolean", "f", json!([false, "FALSE", true, "on"])),
        ("text", "a\"\\,{'}; 주문", json!(["a\"\\,{'}; 주문", "a\"\\,{'}; 주문", "b", "a\0"])),
        ("varchar(8)", "12345678", json!([12_345_678, "12345678", "9", "12345678 "])),
        ("char(3)", "a  ", json!(["a", "a ", "b", "abcd"])),
        ("extra.citext", "Éa", json!(["Éa", "ÉA", "Éb", { "bytes": [255] }])),
        (
            "uuid",
            uuid,
            json!([uuid.to_uppercase(), uuid.replace('-', ""), "f".repeat(32), "order-1"]),
        ),
        ("bytea", "\\x005c", json!([{ "bytes": [0, 92] }, "\0\\", { "bytes": [255] }, 1])),
        (
            "jsonb",
            r#"{"a": 1.10}"#,
            json!([
                doc(r#"{"a":1.10}"#),
                doc(r#" {"a":1.1}"#),
                doc(r#"{"a":2}"#),
                doc(r#""\u0000""#)
            ]),
        ),
        (
            "json",
            r#"{"b":1,  "a":2}"#,
            json!([
                doc(r#"{"b":1,  "a":2}"#),
                doc(r#"{"a":2,"b":1}"#),
                doc(r#"{"a":3,"b":3}"#),
                "{}"
            ]),
        ),
        (
            "date",
            "2026-02-01",
            json!(["2026-02-01", { "time": 1_769_904_000_000_000_i64 }, "9999-12-31", "today"]),
        ),
        (
            "time(3)",
            "09:30:00.25",
            json!(["09:30:00.25", "09:30:00.250000", "23:59", "09:30:00+09"]),
        ),
        (
            "timestamp",
            "2026-02-01 00:00:00.000001",
            json!([{ "time": 1_769_904_000_000_001_i64 }, "2026-02-01T00:00:00.000001", last, "now"]),
        ),
        (
            "timestamptz",
            "0001-01-01 00:00:00+00",
            json!([year_one, "0001-01-01T09:00:00+09:00", last, "2026-02-01T00:00:00"]),
        ),
        (
            "timestamptz(0)",
            "2026-02-01 00:00:00+00",
            json!([
                "2026-02-01T00:00:00Z",
                "2026-01-31 19:00-05",
                "2026-02-01T00:00:01Z",
                "2026-02-01T00:00:60Z"
            ]),
        ),
        ("extra.stage", "placed", json!(["placed", doc("\"placed\""), "paid", "lost"])),
        ("inet", "2001:db8::1", json!(["2001:db8::1", "2001:DB8:0::1", "2001:db8::2", "nowhere"])),
        ("price", "1.50", json!([1.5, "1.50", 2, "1.505"])),
        ("code", "abc", json!(["abc", "abc", "b", "abcd"])),
        (
            "numeric(4, 1)[]",
            "{1.0,NULL}",
            json!([doc("[1, null]"), doc("[\"1.00\",null]"), doc("[2]"), doc("[1.25]")]),
        ),
        (
            "text[]",
            r#"{{"a\"b"},{"NULL"}}"#,
            json!([
                doc(r#"[["a\"b"],["NULL"]]"#),
                doc(r#"[["a\u0022b"],["NULL"]]"#),
                doc(r#"[["b"],["b"]]"#),
                "{a}"
            ]),
        ),
        (
            "extra.stage[]",
            "{placed}",
            json!([
                doc("[\"placed\"]"),
                doc("[ \"placed\" ]"),
                doc("[\"paid\"]"),
                doc("[\"lost\"]")
            ]),
        ),
        (
            "codes",
            "{abc}",
            json!([doc("[\"abc\"]"), doc("[ \"abc\" ]"), doc("[\"b\"]"), doc("[\"abc \"]")]),
        ),
        (
            "interval",
            "-1 days +02:00:00",
            json!(["P-1DT2H", "-1 day +2 hours", "1 day", "-1 2:00"]),
        ),
        ("term", "00:01:30", json!(["PT90S", "1.5 minutes", "P1D", "soon"])),
        ("timetz", "09:30:00+09", json!(["09:30+09:00", doc("[9,30,\"+09\"]"), "10:00Z", "09:30"])),
        (
            "tstzrange",
            r#"["2026-02-01 00:00:00+00",)"#,
            json!([
                "[2026-02-01T09:00+09,)",
                "[\"2026-02-01 00:00Z\",]",
                "(2027-01-01T00:00Z,)",
                "[now,)"
            ]),
        ),
        ("int4range", "[1,3)", json!(["[1,2]", "(0,3)", "[2,3)", "[3,1]"])),
        ("extra.ltree", "top.now", json!(["top.now", doc("\"top.now\""), "top.p", "top..now"])),
        ("money", "$19.90", json!([19.9, "19.900", 20, "$19.90"])),
        ("bit(4)", "0101", json!(["0101", "x5", "0110", "0102"])),
        (
            "macaddr8",
            "08:00:2b:01:02:03:04:05",
            json!(["08002b0102030405", "08-00-2B-01-02-03-04-05", "18002b0102030405", "08"]),
        ),
        (
            "extra.fee",
            "(1.50,2026-02-01,now)",
            json!([
                "(1.5,2026-02-01,now)",
                "( 1.50,\"20260201\",\"now\")",
                "(2,,)",
                "(1.5,today,now)"
            ]),
        ),
        (
            "daterange[]",
            r#"{"[2026-02-01,)",NULL}"#,
            json!([
                doc(r#"["[2026-02-01,)", null]"#),
                r#"{"(2026-01-31,)",NULL}"#,
                doc(r#"["[2027-02-01,)"]"#),
                doc(r#"["[01/02/2026,)"]"#)
            ]),
        ),
    ]
}

/// The events for one type. Two apply, and three are dead.
fn events(table: &str, has_key: bool, values: &Value) -> Vec<Message> {
    let [value, respelled, greater, invalid] = [0, 1, 2, 3].map(|index| &values[index]);
    let (key, same_key) = if has_key { (value, respelled) } else { (&json!(1), &json!(1)) };
    let holds = [
        ("equals", respelled),
        ("not-equals", greater),
        ("less-than", greater),
        ("at-most", respelled),
        ("at-least", respelled),
        ("greater-than", &Value::Null),
        ("one-of", &json!([greater, respelled])),
        ("none-of", &json!([greater, null])),
    ]
    .map(|(comparison, operand)| json!(["v", comparison, operand, "reject-event"]));
    let writes = [
        ("insert", json!({ "upsert": table, "key": { "k": key }, "values": { "v": value } })),
        (
            "test",
            json!({ "upsert": table, "key": { "k": same_key }, "if": holds, "values": { "held": true } }),
        ),
        ("invalid key", json!({ "upsert": table, "key": { "k": invalid } })),
        (
            "invalid value",
            json!({ "upsert": table, "key": { "k": key }, "values": { "v": invalid } }),
        ),
        (
            "invalid test",
            json!({ "upsert": table, "key": { "k": key }, "if": [["v", "equals", invalid, "ignore"]] }),
        ),
    ];
    writes.map(|(name, write)| Message::writes(format!("{table} {name}"), json!([write]))).into()
}

fn every_type_arrives_exactly(session: &str) {
    let (mut schema, mut tables) = (String::from(TYPES), vec!["session".to_owned()]);
    // The driver sets its own time zone when it connects, so a trigger changes it afterwards.
    schema += &format!(
        "CREATE TABLE session (id int PRIMARY KEY);
         CREATE FUNCTION configure() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {session} RETURN NULL; END $$;
         CREATE TRIGGER configure AFTER INSERT ON session EXECUTE FUNCTION configure();"
    );
    let mut messages =
        vec![Message::writes(0, json!([{ "upsert": "session", "key": { "id": 1 } }]))];
    let (db, mut cases) = (Database::new(), cases());
    // A negative scale needs PostgreSQL 15.
    if db.rows("SELECT current_setting('server_version_num')::int < 150000") == ["t"] {
        cases.retain(|(kind, ..)| *kind != "numeric(2, -3)");
    }
    for (number, (kind, _, values)) in cases.iter().enumerate() {
        let (table, has_key) = (format!("t{number}"), *kind != "json");
        let key = if has_key { kind } else { "int" };
        schema += &format!("CREATE TABLE {table} (k {key} PRIMARY KEY, v {kind}, held boolean);");
        messages.extend(events(&table, has_key, values));
        tables.push(table);
    }
    let world = World::on(db, Kafka::new(), &schema, 1).with_puppet(&tables.join(","));
    world.configure("database_connections = 1").set("pause_window = 0");
    world.send(messages);
    let _host = world.start();
    world.drain();

    for (number, (kind, stored, _)) in cases.into_iter().enumerate() {
        let dead = format!("FROM semel.failed_event WHERE event_id LIKE 't{number} %' ORDER BY id");
        let reasons = world.db.rows(&format!("SELECT reason {dead}"));
        assert_eq!(
            world.db.rows(&format!("SELECT split_part(event_id, ' ', 3), status, cause {dead}")),
            ["key|dead|write", "value|dead|write", "test|dead|write"],
            "{kind}: {reasons:#?}"
        );
        let key = if kind == "json" { "1" } else { stored };
        let rows = world.db.rows(&format!("SELECT k, v, held FROM t{number}"));
        assert_eq!(rows, [format!("{key}|{stored}|t")], "{kind}");
    }
}

#[test]
fn every_type_arrives_exactly_as_key_value_and_condition() {
    every_type_arrives_exactly("");
}

#[test]
fn time_zone_and_date_style_of_the_session_change_no_value() {
    every_type_arrives_exactly(
        "SET TimeZone = 'Asia/Kathmandu'; SET DateStyle = 'SQL, DMY'; SET extra_float_digits = -3;
         SET bytea_output = 'escape'; SET array_nulls = off; SET IntervalStyle = 'sql_standard';",
    );
}

fn upsert(id: &str, table: &str, key: Value, values: Value) -> Message {
    Message::writes(id, json!([{ "upsert": table, "key": key, "values": values }]))
}

#[test]
fn qualified_mixed_case_reserved_and_partitioned_tables_are_written() {
    let schema = r#"
        CREATE SCHEMA "Sales";
        CREATE TABLE "Sales"."Order Line" ("Order" int, "select" text, "a""b" int, PRIMARY KEY ("select", "Order"));
        CREATE TABLE "user" ("user" text PRIMARY KEY, v int, t int);
        CREATE TABLE readings (day date, id int, n int, PRIMARY KEY (day, id)) PARTITION BY RANGE (day);
        CREATE TABLE january PARTITION OF readings FOR VALUES FROM ('2026-01-01') TO ('2026-02-01');
        CREATE TABLE february PARTITION OF readings FOR VALUES FROM ('2026-02-01') TO ('2026-03-01');
    "#;
    let world = World::new(schema, 1).with_puppet("Sales.Order Line,user,readings");
    let line = |id, select, n| {
        upsert(
            id,
            "Sales.Order Line",
            json!({ "Order": 1, "select": select }),
            json!({ "a\"b": n }),
        )
    };
    let reading =
        |id, day, n| upsert(id, "readings", json!({ "id": 1, "day": day }), json!({ "n": n }));
    world.send([
        line("1", "a", 1),
        line("2", "b", 2),
        line("3", "a", 3),
        upsert("4", "user", json!({ "user": "u" }), json!({ "v": 1, "t": 2 })),
        upsert("5", "user", json!({ "user": "u" }), json!({ "v": 3 })),
        reading("6", "2026-01-31", 1),
        reading("7", "2026-02-01", 2),
        reading("8", "2026-01-31", 3),
        reading("no partition", "2026-03-01", 4),
    ]);
    let host = world.start();

    world.expect_outcomes(&host, [8, 0, 0, 0, 1]);
    assert_eq!(
        world.db.rows(r#"SELECT * FROM "Sales"."Order Line" ORDER BY 2"#),
        ["1|a|3", "1|b|2"]
    );
    assert_eq!(world.db.rows(r#"SELECT * FROM "user""#), ["u|3|2"]);
    assert_eq!(
        world.db.rows("SELECT tableoid::regclass, n FROM readings ORDER BY day"),
        ["january|3", "february|2"]
    );
    assert_eq!(world.db.rows("SELECT event_id FROM semel.failed_event"), ["no partition"]);
}

#[test]
fn generated_and_omitted_columns_are_left_to_the_database() {
    let schema = "CREATE TABLE stock (
        id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, sku text NOT NULL UNIQUE, name text NOT NULL,
        n int NOT NULL DEFAULT 1, doubled int GENERATED ALWAYS AS (n * 2) STORED)";
    let world = World::new(schema, 1).with_puppet("stock");
    world.configure("tables.stock.key = ['sku']");
    let stock = |id, sku, values| upsert(id, "stock", json!({ "sku": sku }), values);
    world.send([
        stock("1", "a", json!({ "name": "first" })),
        stock("2", "a", json!({ "n": 5 })),
        stock("3", "b", json!({ "name": "second" })),
        stock("4", "b", json!({ "doubled": 1 })),
        stock("5", "b", json!({ "id": 9 })),
    ]);
    let host = world.start();

    world.expect_outcomes(&host, [3, 0, 0, 0, 2]);
    assert_eq!(
        world.db.rows("SELECT * FROM stock ORDER BY id"),
        ["1|a|first|5|10", "2|b|second|1|2"]
    );
    assert_eq!(world.db.count("semel.failed_event WHERE reason LIKE '%generates this column%'"), 2);
}

#[test]
fn columns_added_or_changed_while_the_host_runs_are_picked_up() {
    let world =
        World::new("CREATE TABLE notes (id int PRIMARY KEY, n int)", 1).with_puppet("notes");
    let note = |id, values| upsert(id, "notes", json!({ "id": 1 }), values);
    let host = world.start();
    world.send([note("1", json!({ "n": 1 })), note("too early", json!({ "tag": "a" }))]);
    world.expect_outcomes(&host, [1, 0, 0, 0, 1]);

    world.db.execute("ALTER TABLE notes ADD tag varchar(1), ALTER n TYPE numeric(3, 1)");
    world.send([note("2", json!({ "n": 1.5 })), note("3", json!({ "tag": "b" }))]);
    world.expect_outcomes(&host, [3, 0, 0, 0, 1]);
    assert_eq!(world.db.rows("SELECT n, tag FROM notes"), ["1.5|b"]);
}
