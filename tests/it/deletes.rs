//! Tests the settings `deleted` and `remove_after` through the real binary.

use std::fs;

use serde_json::{Value, json};

use crate::{
    inspection::browser::Browser,
    monitoring::scrape::Watched,
    support::{Host, Message, World, eventually, eventually_eq, repository},
};

const SCHEMA: &str = "
    CREATE TABLE people (id text PRIMARY KEY, gone boolean NOT NULL DEFAULT false);
    CREATE TABLE addresses (person text REFERENCES people ON DELETE CASCADE);
    CREATE TABLE invoices (person text REFERENCES people);";
/// Makes every mark older than any delay here.
const LET_TIME_PASS: &str =
    "UPDATE semel.marked_row SET marked_at = marked_at - interval '30 days'";

fn world(remove_after: &str) -> World {
    let world = World::new(SCHEMA, 1).with_puppet("people");
    world.configure(&format!(
        "tables.people = {{ deleted = 'gone', remove_after = '{remove_after}' }}"
    ));
    world
}

fn set(person: &str, gone: bool) -> Value {
    json!([{ "upsert": "people", "key": { "id": person }, "values": { "gone": gone } }])
}

fn event(person: &str, gone: bool) -> Message {
    Message::writes(uuid::Uuid::new_v4(), set(person, gone))
}

#[track_caller]
fn expect_people(world: &World, expected: &[&str]) {
    eventually_eq("the people", || world.db.rows("SELECT id FROM people ORDER BY id"), expected);
}

#[test]
fn hosts_remove_due_rows_with_their_children_and_report_one_that_is_held() {
    let world = world("7d");
    let listening = Host::spawn(&mut world.command(&["run", "--set", "listen=127.0.0.1:0"]));
    let (watched, _other) = (Watched::new(listening, &world.name), world.start());
    world.send([event("held-17", true), event("kept", false), event("old", true)]);
    world.drain();
    world.db.execute(
        "INSERT INTO addresses VALUES ('kept'), ('old'); INSERT INTO invoices VALUES ('held-17')",
    );
    let series =
        ["marked", "overdue", "unremovable"].map(|it| format!("{it}_rows{{table=public.people}}"));
    let expect = |counts: [u32; 3]| {
        watched.expect(&Vec::from_iter(series.iter().map(|it| &**it).zip(counts)))
    };
    expect([2, 0, 0]);

    world.db.execute(LET_TIME_PASS);
    world.send([event("recent", true)]);
    expect_people(&world, &["held-17", "kept", "recent"]);
    assert_eq!(world.db.rows("TABLE addresses"), ["kept"]);
    expect([2, 1, 1]);
    let status = world.run(&["status"]).ok();
    let said =
        ["2 rows marked as deleted, 1 overdue. They are removed after 7d", "held-17", "invoices"];
    assert!(said.iter().all(|part| status.contains(part)), "{status}");
    let mut browser = Browser::open(&format!("http://{}/", watched.address));
    browser.expect_part("#marked", "1 row cannot be removed");
    assert!(!watched.get("/api/overview").1.contains("held-17"));

    world.db.execute(
        "DELETE FROM invoices; UPDATE semel.marked_row SET retry_at = now() WHERE reason > ''",
    );
    expect_people(&world, &["kept", "recent"]);
    expect([1, 0, 0]);
}

/// A trigger holds the events' transaction open while the rows become due.
#[test]
fn row_that_an_event_is_bringing_back_or_marking_anew_is_not_taken() {
    let world = world("7d");
    world.send(["back", "again", "old", "z"].map(|person| event(person, true)));
    world.consume();
    world.db.execute(&format!(
        "{LET_TIME_PASS}; CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS
         $$ BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END $$;
         CREATE CONSTRAINT TRIGGER hold AFTER UPDATE ON people FOR EACH ROW WHEN (NEW.id = 'z') EXECUTE FUNCTION hold()"
    ));
    world.configure("database_timeout = '10m'");
    let mut holder = world.db.session();
    holder.rows("SELECT pg_advisory_lock(1)");
    let writes =
        [set("back", false), set("again", true), set("z", false)].map(|mut it| it[0].take());
    fs::write(world.path("back.jsonl"), json!({ "event_id": "1", "writes": writes }).to_string())
        .unwrap();
    let independent = "tables.people.independent_triggers=true";
    let replay = ["replay", "--group", &world.name, "--file", "back.jsonl", "--set", independent];
    let mut replay = Host::spawn(&mut world.command(&replay));
    eventually_eq("the event to hold its rows", || world.db.blocked(), 1);

    let _host = world.start();
    expect_people(&world, &["again", "back", "z"]);
    drop(holder);
    assert!(replay.wait().success());
    world.send([event("next", true)]);
    world.drain();
    world.db.execute(&format!("{LET_TIME_PASS} WHERE row_key ~ 'next'"));
    expect_people(&world, &["again", "back", "z"]);
    assert_eq!(world.db.rows("SELECT row_key FROM semel.marked_row"), [r#"{"id":"again"}"#]);
}

#[test]
fn test_and_a_dry_run_show_removals_and_nothing_is_removed_without_the_settings() {
    let world = World::new(SCHEMA, 1).with_puppet("people");
    let line = |(id, gone)| format!("{}\n", json!({ "event_id": id, "writes": set("a", gone) }));
    fs::write(world.path("events.jsonl"), [(1, false), (2, true)].map(line).concat()).unwrap();
    fs::write(world.path("schema.sql"), SCHEMA).unwrap();
    let test = ["test", "plugins/puppet.wasm", "events.jsonl", "--schema", "schema.sql"];
    let replay = ["replay", "--group", &world.name, "--file", "events.jsonl", "--dry-run"];
    let run = |command: &[&str], delay: &str| {
        let delay = format!("tables.people.remove_after={delay}");
        world.run(&[command, &["--set", "tables.people.deleted=gone", "--set", &delay]].concat())
    };
    for (delay, seconds, rows, words) in
        [("0s", 0, 0, "\"a\" removed"), ("7d", 604_800, 1, "\"a\" marked, to be removed after 7d")]
    {
        for command in [&test[..], &replay] {
            let shown = run(command, delay).ok();
            assert!(Vec::from_iter(shown.split_whitespace()).join(" ").contains(words), "{shown}");
        }
        let tested = run(&[&test[..], &["--json"]].concat(), delay).json();
        assert_eq!(tested["events"][1]["removals"][0]["after_seconds"], seconds);
        assert_eq!(tested["tables"]["people"].as_array().unwrap().len(), rows);
        let replayed = run(&[&replay[..], &["--json"]].concat(), delay).json();
        assert_eq!(replayed["tables"]["people"]["removals"], 1);
    }
    world.run(&replay[..5]).ok();
    assert_eq!(world.db.rows("TABLE people"), ["a|t"]);
    assert_eq!(world.db.count("semel.marked_row"), 0);
    world
        .run(&["status", "--set", "tables.people.remove_after=1d"])
        .fails(2, &["nothing marks a row"]);
}

/// The settings spell the table in another way than the handler does.
#[test]
fn handler_built_for_0_1_deletes_too() {
    let world = World::new("CREATE TABLE probe (id text PRIMARY KEY)", 1);
    world.db.execute(
        "ALTER TABLE probe ADD decimal text, ADD quoted text, ADD largest text, ADD huge text, ADD text text,
         ADD flag boolean, ADD nothing text, ADD document jsonb, ADD uuid uuid, ADD time text, ADD float text",
    );
    world.install(&repository("tests/fixtures/probe/contract-0.1.0.wasm"), "probe.wasm");
    world.add_group(&world.name, "probe.wasm");
    world.configure("groups.probe.topics = ['unused']");
    world.configure("tables.'public.probe' = { deleted = 'flag', remove_after = '0s' }");
    let _host = world.start();
    for (flag, rows) in [(false, 1), (true, 0)] {
        let body = json!({
            "event_id": format!("{flag}"), "event_type": "Values", "decimal": 1, "quoted": "1", "largest": 1, "huge": 1,
            "text": "", "flag": flag, "nothing": null, "document": {}, "uuid": uuid::Uuid::nil().to_string(),
            "time": "2026-03-02T09:00:00Z",
        });
        world.send([Message::body(body)]);
        eventually("the row to come or go", || world.db.count("probe") == rows);
    }
}

#[test]
fn row_that_a_trigger_silently_keeps_makes_a_dead_letter() {
    let world = world("0s");
    world.db.execute(
        "CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NULL; END $$;
         CREATE TRIGGER keep BEFORE DELETE ON people FOR EACH ROW WHEN (OLD.id = 'a') EXECUTE FUNCTION keep()",
    );
    world.send([event("a", false), event("b", false), event("a", true), event("b", true)]);
    world.consume();
    assert_eq!(world.db.rows("TABLE people"), ["a|f"]);
    assert_eq!(world.db.count("semel.failed_event WHERE reason ~ 'keeps the row'"), 1);
}
