//! Tests `semel check` and `semel test`, as a handler's author uses them.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Database, Host, Ran, events::ITEMS, eventually, guest, repository, semel};

/// A folder with `h.wasm`, `schema.sql` and `events.jsonl`.
struct Project(TempDir);

impl Project {
    fn orders() -> Self {
        let project = Self(TempDir::new().unwrap());
        for (name, path) in [
            ("h.wasm", "plugins/orders.wasm"),
            ("schema.sql", "examples/orders/schema.sql"),
            ("events.jsonl", "examples/orders/events.jsonl"),
        ] {
            project.write(name, fs::read(repository(path)).unwrap());
        }
        project
    }

    /// The puppet handler on the table `items`, with an event for each write.
    fn puppet(schema: &str, writes: &[Value]) -> Self {
        let project = Self(TempDir::new().unwrap());
        let events = writes
            .iter()
            .enumerate()
            .map(|(id, write)| format!("{}\n", json!({ "event_id": id, "writes": [write] })));
        project.write("h.wasm", fs::read(guest("puppet")).unwrap());
        project.write(
            "semel.toml",
            "[groups.g]\nplugin = 'h.wasm'\ntopics = ['a', 'b']\nsettings.tables = 'items'",
        );
        project.write("schema.sql", schema).write("events.jsonl", events.collect::<String>());
        project
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::write(self.0.path().join(name), content).unwrap();
        self
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn run(&self, arguments: &[&str]) -> Ran {
        Ran::of(semel(self.0.path()).args(arguments))
    }

    fn test(&self, more: &[&str]) -> Ran {
        self.run(&[&TEST, more].concat())
    }
}

const TEST: [&str; 5] = ["test", "h.wasm", "events.jsonl", "--schema", "schema.sql"];
const EVERYTHING: &str =
    "SELECT nspname, relname FROM pg_namespace n LEFT JOIN pg_class ON relnamespace = n.oid
    WHERE nspname !~ '^(pg_|information_)' ORDER BY 1, 2";

fn put(row: i64, n: i64) -> Value {
    json!({ "upsert": "items", "key": { "id": row }, "values": { "n": n } })
}

#[test]
fn check_prints_the_subscription_and_creates_nothing() {
    let (project, db) = (Project::orders(), Database::new());
    let text = project.run(&["check", "h.wasm"]).ok();
    assert!(
        text.contains("order-service")
            && text.contains("orders, payments")
            && text.contains("--schema"),
        "{text}"
    );
    assert_eq!(project.0.path().read_dir().unwrap().count(), 3);

    db.execute(&project.read("schema.sql"));
    let before = db.rows(EVERYTHING);
    let report = project.run(&["check", "h.wasm", "--database", &db.url, "--json"]).json();
    assert_eq!((&report["topics"], &report["problem"]), (&json!(["orders"]), &Value::Null));
    assert_eq!(db.rows(EVERYTHING), before);
}

#[test]
fn check_says_which_path_a_plugin_takes_and_why() {
    let project = Project::orders();
    let path = |more: &[&str]| {
        let report = project.run(&[&["check", "h.wasm", "--json"], more].concat()).json();
        json!([report["path"], report["path_reason"]])
    };
    assert_eq!(path(&[]), json!(["restore", null]));
    let why = "the setting `shortcuts` is false";
    assert_eq!(path(&["--set", "shortcuts=false"]), json!(["new-instance", why]));

    // An empty section of core types changes nothing, but no toolchain writes one.
    let mut unusual = std::fs::read(project.0.path().join("h.wasm")).unwrap();
    unusual.splice(8..8, [3, 1, 0]);
    let text = project.write("h.wasm", unusual).run(&["check", "h.wasm"]).ok();
    assert!(
        text.contains("each event starts in a new instance, because it has a section"),
        "{text}"
    );
}

#[test]
fn check_says_why_a_component_cannot_run() {
    let (project, db) = (Project::orders(), Database::new());
    project.write("core.wasm", b"\0asm\x01\0\0\0").write("other.wasm", b"\0asm\x0d\0\x01\0");
    project.run(&["check", "core.wasm"]).fails(1, &["core WebAssembly module", "semel build"]);
    let other = project.run(&["check", "other.wasm", "--json"]).fails(1, &["another world"]);
    assert!(other.stdout.contains("\"problem\": \"other.wasm was built"));
    project.run(&["check", "absent.wasm"]).fails(2, &["absent.wasm", "Check the path"]);
    project
        .run(&["check", "h.wasm", "--database", "sqlite:absent.db"])
        .fails(1, &["there is no SQLite"]);

    db.execute("CREATE TABLE orders (id uuid PRIMARY KEY); CREATE TABLE payment (id uuid)");
    project
        .run(&["check", "h.wasm", "--database", &db.url])
        .fails(1, &["no table `payments`", "`payment`?"]);
    project.write("keyless.sql", "CREATE TABLE orders (id uuid)");
    project.run(&["check", "h.wasm", "--schema", "keyless.sql"]).fails(1, &["no primary key"]);
}

#[test]
fn test_prints_outcomes_reasons_and_rows() {
    let project = Project::puppet(ITEMS, &[put(17, 4_242), put(2, -1)]);
    let text = project.test(&[]).ok();
    for part in [
        "17  4242",
        "Line 2 is dead: CHECK",
        "1 applied, 0 duplicate, 0 skipped, 0 waiting, 1 dead",
    ] {
        assert!(text.contains(part), "no {part:?} in {text}");
    }
}

#[test]
fn result_is_spelled_the_same_on_both_stores_and_serves_as_an_expectation() {
    let schema = "CREATE TABLE items (id uuid PRIMARY KEY, a numeric(9, 2), b boolean, c double precision,
        d jsonb, e timestamptz, f timestamp, g time, h date, i bytea, j text[], k bigint[], l text)";
    let values = json!({
        "a": 1.5, "b": true, "c": 0.1 + 0.2, "d": { "json": "{\"a\": [1.10]}" }, "e": "2026-01-31T18:30:00+09:00",
        "f": { "time": 1 }, "g": "09:30", "h": "2026-01-31", "i": { "bytes": [0, 255] },
        "j": { "json": "[\"a\\\"}\", null]" }, "k": { "json": "[[1], [2]]" },
    });
    let id = "abcdef00-0000-4000-8000-000000000001";
    let project = Project::puppet(
        schema,
        &[json!({ "upsert": "items", "key": { "id": id }, "values": values })],
    );
    let (result, db) = (project.test(&["--json"]).json(), Database::new());
    let row = format!(
        r#"{{"id": "{id}", "a": "1.50", "b": true, "c": 0.30000000000000004, "d": {{"a": [1.10]}},
        "e": "2026-01-31T09:30:00Z", "f": "1970-01-01T00:00:00.000001", "g": "09:30:00", "h": "2026-01-31",
        "i": "\\x00ff", "j": ["a\"}}", null], "k": [[1], [2]], "l": null}}"#
    );
    assert_eq!(result["tables"]["items"], json!([row.parse::<Value>().unwrap()]));
    assert_eq!(project.test(&["--json", "--database", &db.url]).json(), result);
    project.write("expected.json", result.to_string());
    project.test(&["--expect", "expected.json", "--database", &db.url]).ok();
}

#[test]
fn expectation_is_compared_by_value_and_each_difference_is_shown() {
    let project = Project::puppet(ITEMS, &[put(1, 10), put(2, 20), put(3, 30)]);
    let expect = |expected: Value| {
        project.write("x.json", expected.to_string()).test(&["--expect", "x.json"])
    };
    expect(json!({ "tables": { "items": [{ "n": "30" }, { "id": 2 }, { "id": 1, "n": 1e1 }] } }))
        .ok();

    let rows = json!([{ "id": 1, "n": 11 }, { "id": 2 }, { "id": 4 }]);
    let diff = expect(json!({ "outcomes": { "dead": 1 }, "tables": { "items": rows } }))
        .fails(1, &["x.json"])
        .stdout;
    for line in [
        "0 dead, expected 1",
        "items (id = 1): n is 10, expected 11",
        "items lacks the row (id = 4)",
        "items has the extra row (id = 3, n = 30)",
    ] {
        assert!(diff.contains(line), "no {line:?} in {diff}");
    }
    expect(json!({ "tables": { "item": [] } })).fails(1, &["`items`?"]);
    expect(json!({ "tables": { "items": [{ "ID": 1 }] } })).fails(1, &["`id`?"]);
    expect(json!({ "items": [] })).fails(1, &["{\"tables\""]);
    expect(json!({})).fails(1, &["expects nothing"]);
}

#[test]
fn early_events_are_retried_until_none_can_go_on() {
    let step = |row, from: i64| {
        let early = json!([["n", "equals", from, "retry-event"]]);
        json!({ "update": "items", "key": { "id": row }, "values": { "n": from + 1 }, "if": early, "absent": "retry-event" })
    };
    let (project, db) =
        (Project::puppet(ITEMS, &[step(1, 2), step(1, 1), step(9, 0), put(1, 1)]), Database::new());
    for store in [&["--json"][..], &["--json", "--database", &db.url]] {
        let result = project.test(store).json();
        let events = result["events"].as_array().unwrap().iter();
        let outcomes: Vec<_> =
            events.map(|event| json!([event["outcome"], event["waited"]])).collect();
        assert_eq!(
            json!(outcomes),
            json!([["applied", true], ["applied", true], ["waiting", true], ["applied", false]])
        );
        assert_eq!(result["tables"]["items"], json!([{ "id": 1, "n": 3 }]));
    }
}

#[test]
fn row_that_changes_on_a_repeat_fails_the_test() {
    let schema = "CREATE TABLE items (id bigint PRIMARY KEY, n bigint, total bigint DEFAULT 0);
        CREATE TRIGGER sum AFTER UPDATE OF n ON items BEGIN UPDATE items SET total = total + new.n; END";
    let failed = Project::puppet(schema, &[put(1, 5)]).test(&[]).fails(1, &["changed a row"]);
    assert!(
        failed.stdout.contains("line 1: items (id = 1): total is 5, was 0"),
        "{}",
        failed.stdout
    );
}

#[test]
fn handler_that_keeps_state_fails_the_test_only_where_its_instance_is_reused() {
    let project =
        Project::puppet("CREATE TABLE items (id text PRIMARY KEY, note text, version text)", &[]);
    project.write("h.wasm", fs::read(guest("unruly")).unwrap());
    project.write("events.jsonl", r#"{"event_id": 1, "event_type": "calls"}"#);
    let test =
        |isolation| project.test(&["--set", "groups.g.settings.table=items", "--set", isolation]);
    test("groups.g.isolation=event").ok();
    let failed = test("groups.g.isolation=batch").fails(1, &["keep no state"]);
    assert!(failed.stdout.contains(r#"note is "2", was "1""#), "{}", failed.stdout);
}

#[test]
fn shuffle_fails_only_where_order_matters() {
    let schema =
        "CREATE TABLE items (id bigint PRIMARY KEY, n bigint, luck bigint DEFAULT (random()))";
    let last_wins = Project::puppet(schema, &[put(1, 1), put(1, 2)]);
    let failed = last_wins.test(&["--shuffle"]).fails(1, &["order of the events matters"]).stdout;
    assert!(failed.contains("in the order 2, 1") && failed.contains("n is 1, was 2"), "{failed}");

    let newest_wins = [1, 2, 3].map(|n| {
        json!({ "upsert": "items", "key": { "id": 1 }, "values": { "n": n }, "if": [["n", "less-than", n, "skip-event"]] })
    });
    let text = Project::puppet(schema, &newest_wins).test(&["--shuffle=4", "--seed", "7"]).ok();
    assert!(text.contains("the same in 4 other orders"), "{text}");
}

#[test]
fn test_on_postgres_leaves_real_tables_and_the_guard_alone() {
    let schema = format!(
        "BEGIN;\nDROP TABLE IF EXISTS items;\n{ITEMS}\nCREATE TYPE mood AS ENUM ('a');\nCOMMIT;"
    );
    let (project, db) =
        (Project::puppet(&schema, &[put(1, 1), put(2, -1), put(3, 3)]), Database::new());
    db.execute(&format!("{ITEMS} INSERT INTO items VALUES (1, 99)"));
    project.run(&["migrate", "--database", &db.url]).ok();
    let before = db.rows(EVERYTHING);
    let test =
        |schema: &str| project.write("schema.sql", schema).test(&["--json", "--database", &db.url]);

    assert_eq!(
        test(&schema).json()["tables"]["items"],
        json!([{ "id": 1, "n": 1 }, { "id": 3, "n": 3 }])
    );
    test("").fails(1, &["no table `items`"]);
    test("DROP TABLE public.items").fails(1, &["already has"]);
    test("DELETE FROM public.items; COMMIT; SELECT 1").fails(1, &["transaction"]);
    let trigger = "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN DELETE FROM public.items; RETURN NULL; END $$;
        CREATE TRIGGER f AFTER INSERT ON items EXECUTE FUNCTION f()";
    test(&format!("{ITEMS} {trigger}")).ok();
    // With an extension in it, `public` is on the search path.
    db.execute("CREATE EXTENSION citext");
    test("CREATE TABLE items (id citext PRIMARY KEY, n int)").ok();
    test("").fails(1, &["a real table"]);

    assert_eq!(db.rows(EVERYTHING), before);
    assert_eq!(db.rows("SELECT * FROM items"), ["1|99"]);
    assert_eq!(db.count("semel.processed_event") + db.count("semel.failed_event"), 0);
}

#[test]
fn killed_test_leaves_no_schema_behind() {
    let (project, db) =
        (Project::puppet(&format!("{ITEMS} SELECT pg_sleep(2)"), &[put(1, 1)]), Database::new());
    let before = db.rows(EVERYTHING);
    let sessions =
        format!("pg_stat_activity WHERE datname = '{}' AND application_name = 'semel'", db.name);
    let test = Host::spawn(semel(project.0.path()).args(TEST).args(["--database", &db.url]));
    eventually("the schema to be made", || {
        db.count(&format!("{sessions} AND wait_event = 'PgSleep'")) > 0
    });
    drop(test);
    eventually("its session to end", || db.count(&sessions) == 0);
    assert_eq!(db.rows(EVERYTHING), before);
}

#[test]
fn files_as_editors_save_them_give_the_same_rows() {
    let project = Project::orders();
    let clean = project.test(&["--json"]).json();
    project.write("expected.json", format!("{clean:#}"));
    for name in ["events.jsonl", "schema.sql", "expected.json"] {
        project
            .write(name, format!("\u{feff}\r\n{}", project.read(name).replace('\n', " \r\n\r\n")));
    }
    let saved = project.test(&["--json", "--expect", "expected.json"]).json();
    assert_eq!(saved["tables"], clean["tables"]);
    assert_eq!(saved["events"][1]["line"], 4);
}

#[test]
fn bad_line_is_named_by_its_number() {
    let project = Project::puppet(ITEMS, &[]);
    project.test(&[]).fails(1, &["holds no event"]);
    for (bad, why) in [
        (&b"{\"event_id\": 2"[..], "not JSON"),
        (b"[{}]", "no JSON object"),
        (b"{\"a\": \"\xe9\"}", "not UTF-8"),
        (b"{\"$headers\": []}", "must be an object"),
        (b"{\"$body\": 1, \"a\": 1}", "Move it inside"),
        (b"{\"$topic\": \"c\"}", "reads a, b"),
    ] {
        project.write("events.jsonl", [b"{}\n\n", bad, b"\n{}\n"].concat());
        project.test(&[]).fails(1, &["line 3 of events.jsonl", why]);
    }
    project
        .write("events.jsonl", "{\"orderId\": 1}")
        .test(&["--key", "order_id"])
        .fails(1, &["line 1", "`orderId`?"]);
}

#[test]
fn line_can_set_its_topic_key_headers_and_body() {
    let project = Project::puppet(ITEMS, &[]);
    let line = json!({ "$topic": "b", "$key": 7, "$headers": { "n": "x" }, "$body": { "writes": [put(1, 1)] } });
    project.write(
        "events.jsonl",
        format!("{line}\n{{\"k\": 8, \"$topic\": \"b\", \"$headers\": {{\"n\": 9}}}}"),
    );
    let result =
        project.test(&["--json", "--key", "k", "--set", "topics.b.id=['key', 'header:n']"]).json();
    assert_eq!(result["events"][0]["event_id"], r#"["7","x"]"#);
    assert_eq!(result["events"][1]["event_id"], r#"["8","9"]"#);
    assert_eq!(result["tables"]["items"], json!([{ "id": 1, "n": 1 }]));
}

#[test]
fn schema_with_carriage_returns_runs_and_one_with_a_nul_is_refused() {
    let project = Project::puppet(&format!("-- a comment\r{ITEMS}\r"), &[put(1, 1)]);
    project.test(&[]).ok();
    project.write("schema.sql", format!("{ITEMS}\n\0"));
    project.test(&[]).fails(1, &["line 2 of schema.sql", "NUL"]);
}

#[test]
fn schema_for_postgres_says_which_flag_it_needs() {
    let project = Project::puppet("CREATE TYPE mood AS ENUM ('a')", &[put(1, 1)]);
    project.test(&[]).fails(1, &["schema.sql fails in SQLite", "--database"]);
}
