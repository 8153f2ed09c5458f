//! Tests the mirror through the real binary.

mod changes;
mod copy;
mod evolve;
mod fields;
mod order;

use std::fs;

use serde_json::{Value, json};

use crate::support::{Message, Ran, World, eventually_eq};

const PRICES: &str = "CREATE TABLE prices (sku text PRIMARY KEY, price numeric CHECK (price >= 0))";

/// A world whose first group mirrors its topic into this table or template.
fn mirroring(table: &str, schema: &str, partitions: i32) -> World {
    let world = World::new(schema, partitions);
    world.set(&format!("mirror = {table:?}")).set(&format!("topics = [{:?}]", world.name));
    world
}

fn price(sku: &str, price: i64) -> Message {
    Message::body(json!({ "price": price })).key(sku)
}

fn tombstone(key: &str) -> Message {
    Message::default().key(key)
}

#[track_caller]
fn expect_rows(world: &World, table: &str, rows: &[&str]) {
    eventually_eq(table, || world.db.rows(&format!("TABLE {table} ORDER BY 1")), rows);
}

/// The status and the reason of each failed event, oldest first.
fn failed(world: &World) -> Vec<String> {
    world.db.rows("SELECT status, reason FROM semel.failed_event ORDER BY id")
}

#[track_caller]
fn assert_all_contain(texts: &[String], parts: &[&str]) {
    let each = texts.iter().zip(parts).all(|(text, part)| text.contains(part));
    assert!(each && texts.len() == parts.len(), "{texts:#?} against {parts:#?}");
}

impl World {
    /// Runs a command for the first group.
    fn run_for_group(&self, arguments: &[&str]) -> Ran {
        self.run(&[arguments, &["--group", &self.name]].concat())
    }

    fn write_events(&self, lines: &[Value]) {
        let lines = lines.iter().map(|line| format!("{line}\n"));
        fs::write(self.path("events.jsonl"), lines.collect::<String>()).unwrap();
    }

    /// What `semel test` says of these lines, on SQLite and on PostgreSQL.
    fn trials(&self, schema: &str, lines: &[Value]) -> [Value; 2] {
        self.write_events(lines);
        fs::write(self.path("schema.sql"), schema).unwrap();
        let test = ["test", &self.name, "events.jsonl", "--schema", "schema.sql", "--json"];
        [&[][..], &["--database", &self.db.url]].map(|on| self.run(&[&test, on].concat()).json())
    }
}

/// The reason of each event of a trial, or else its outcome.
fn outcomes(trial: &Value) -> Vec<String> {
    let events = trial["events"].as_array().unwrap().iter();
    events.map(|it| it["reason"].as_str().or(it["outcome"].as_str()).unwrap().into()).collect()
}

#[test]
fn host_without_a_plugins_folder_mirrors_each_state_once_and_shows_it() {
    let world = mirroring("prices", "", 1);
    fs::remove_dir(world.path("plugins")).unwrap();
    world.send([price("a", 4), price("a", 5), price("b", 1), price("a", 4), tombstone("b")]);
    let host = world.start();
    host.wait_for_log(&format!("`semel ddl --group {}` prints", world.name));
    world.db.execute(PRICES);
    world.expect_outcomes(&host, [5, 0, 0, 0, 0]);
    expect_rows(&world, "prices", &["a|4"]);
    assert_eq!(world.report(&host)["plugin"], "mirror");
    assert!(!host.stop().contains("plugins folder"));

    world.reset_offset(1);
    world.db.execute("UPDATE prices SET price = 9");
    world.send([price("c", 2)]);
    world.consume();
    expect_rows(&world, "prices", &["a|9", "c|2"]);
    let traced = world.run(&["trace", &format!("{}/0/4", world.name)]).ok();
    assert!(traced.contains("applied"), "{traced}");
    assert_eq!(world.run_for_group(&["verify", "--json"]).json()["outcomes"]["applied"], 6);
    assert_eq!(world.run(&["check", &world.name, "--json"]).json()["tables"], json!(["prices"]));
}

#[test]
fn faulty_settings_are_refused_with_the_fix() {
    let world = mirroring("prices", PRICES, 1);
    for (setting, words) in [
        ("mirror=replica.{tabel}", "{topic}, {database}, {schema}, {table}"),
        ("mirror=replica.", "Write a table's name"),
        ("plugin=a.wasm", "both `mirror` and `plugin`"),
        ("topics=[]", "no topic"),
        ("key_from=value", "`record` or `fields`"),
        ("max_columns=1001", "max_columns"),
    ] {
        let setting = format!("groups.{}.{setting}", world.name);
        world.run(&["status", "--set", &setting]).fails(2, &[words]);
    }
    world.run(&["status", "--set", "groups.other.evolve=true"]).fails(2, &["set `mirror` too"]);
    world.run(&["ddl", "--group", "other"]).fails(2, &["is no mirror"]);
}
