//! Tests `semel trace` for every outcome, on both databases.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{failing, missing_row};
use crate::support::{
    Host, Message, Ran, World, block_on, events::ITEMS, eventually, guest, sqlite, world::stamped,
};

const UUID: &str = "6b0d549b-6f03-475a-9600-a35a099950d8";

/// A world whose commands use the database at `url`.
struct Rig<'a> {
    world: &'a World,
    url: &'a str,
}

impl Rig<'_> {
    fn run(&self, arguments: &[&str]) -> Ran {
        self.world.run(&[arguments, &["--database", self.url]].concat())
    }

    fn trace(&self, id: &str) -> Value {
        self.run(&["trace", id, "--json"]).json()
    }

    /// Runs a host until it has read everything, and gives its plugin's version.
    fn consume(&self) -> Value {
        let host = Host::spawn(&mut self.world.command(&["run", "--database", self.url]));
        self.world.drain();
        let version = || {
            let status = self.run(&["status", "--json"]).json();
            let own = status["hosts"].as_array().unwrap().iter().find(|it| it["pid"] == host.pid());
            own.map(|report| report["groups"][0]["version"].clone()).unwrap_or_default()
        };
        eventually("the host to report", || version().is_string());
        let version = version();
        host.stop();
        version
    }
}

/// These members of each event, with `|` between them.
fn lines(trace: &Value, pointers: &[&str]) -> Vec<String> {
    let cell = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let line = |event: &Value| {
        let cells =
            pointers.iter().map(|pointer| cell(event.pointer(pointer).unwrap_or(&Value::Null)));
        cells.collect::<Vec<_>>().join("|")
    };
    let mut lines: Vec<_> = trace["events"].as_array().unwrap().iter().map(line).collect();
    lines.sort();
    lines
}

fn every_outcome_is_traced(rig: &Rig) {
    let (world, name, began) = (rig.world, &rig.world.name, Timestamp::now());
    world.set("id_conflict = 'dead'");
    world.send([
        Message::put(UUID.to_uppercase(), 1, 1),
        Message::put(UUID, 1, 1),
        missing_row("skipped", "skip-event"),
        missing_row("early", "retry-event"),
        failing("dead", "no such product\n\u{1b}[2Jsecond line"),
        failing("dropped", "no"),
        Message::put("reused", 2, 1),
        Message::put("reused", 2, 2),
    ]);
    let first = rig.consume();
    rig.run(&["dead", "discard", "dropped"]).ok();

    let trace = rig.trace(&format!("urn:uuid:{}", UUID.replace('-', "").to_uppercase()));
    let at: Timestamp = trace["events"][0]["at"].as_str().unwrap().parse().unwrap();
    assert!((began..Timestamp::now()).contains(&at), "{at}");
    let applied = json!([{
        "group": name, "event_id": UUID, "outcome": "applied", "at": at, "source": "kafka",
        "position": format!("{name}/0/0"), "plugin_version": first, "replay": null, "failure": null,
        "repair": null, "erased": false, "conflict": false,
    }]);
    assert_eq!(trace["events"], applied);
    let outcome_of =
        |id| lines(&rig.trace(id), &["/outcome", "/failure/cause", "/event_id", "/conflict"]);
    assert_eq!(outcome_of("skipped"), ["skipped|null|skipped|false"]);
    assert_eq!(outcome_of("early"), ["waiting|early|early|false"]);
    assert_eq!(outcome_of("dropped"), ["discarded|null|dropped|false"]);
    assert_eq!(outcome_of("reused"), ["applied|null|reused|false", "dead|conflict|reused|true"]);
    let text = rig.run(&["trace", "dead"]).ok();
    for part in [
        &format!("{name}: dead"),
        &format!("kafka {name}/0/4"),
        "no such product",
        "second line",
        first.as_str().unwrap(),
    ] {
        assert!(text.contains(part) && !text.contains('\u{1b}'), "no {part:?} in {text}");
    }
    assert!(rig.run(&["trace", "dea"]).ok().contains("No group has an outcome for dea"));
    assert_eq!(rig.trace("' OR true --")["absent"], json!([{ "group": name, "pruned": false }]));

    // Another version retries one event, replays a new one, and is forced through an old one.
    world.install_bytes(&stamped(&guest("puppet"), 2), "puppet.wasm");
    world.set("settings.mended = 'yes'");
    rig.run(&["dead", "retry", "dead"]).ok();
    world.send([Message::put("late", 3, 1)]);
    let replay = |flags: &[&str]| {
        let summary = rig.run(&[&["replay", "--group", name, "--json"], flags].concat()).json();
        summary["run_id"].as_str().unwrap().to_owned()
    };
    let (plain, forced) = (replay(&["--from", "8"]), replay(&["--to", "0", "--force"]));
    let second = rig.consume();
    assert_ne!(first, second);
    let second = second.as_str().unwrap();
    let origin = |id| {
        lines(
            &rig.trace(id),
            &["/outcome", "/source", "/plugin_version", "/replay/id", "/replay/forced"],
        )
    };
    assert_eq!(origin("dead"), [format!("applied|retry|{second}|null|null")]);
    assert_eq!(origin("late"), [format!("applied|replay|{second}|{plain}|false")]);
    assert_eq!(origin(UUID), [format!("applied|kafka|{second}|{forced}|true")]);
    assert!(rig.run(&["trace", UUID]).ok().contains(&format!("by the forced replay {forced}")));
}

fn outbox_row_is_traced(rig: &Rig, execute: impl Fn(&str)) {
    assert_eq!(rig.trace(UUID)["outbox"], Value::Null);
    rig.run(&["outbox", "create"]).ok();
    execute(&format!(
        "INSERT INTO outbox_event (event_id, aggregate_type, aggregate_id, event_type, payload)
         VALUES ('{}', 'no topic', 'order-17', 'OrderPlaced', '{{}}')",
        UUID.to_uppercase()
    ));
    let row = || rig.trace(&format!("{{{UUID}}}"))["outbox"][0].clone();
    assert_eq!([&row()["id"], &row()["event_type"]], [&json!(1), &json!("OrderPlaced")]);
    let relay = ["relay", "--topic", "{aggregate_type}", "--database", rig.url];
    let _relay = Host::spawn(&mut rig.world.command(&relay));
    eventually("the row to fail", || row()["status"] == "FAILED");
    let text = rig.run(&["trace", UUID]).ok();
    assert!(text.contains("row 1: FAILED") && text.contains("is no topic name"), "{text}");
    assert_eq!(rig.trace("no-uuid")["outbox"], json!([]));
}

#[test]
fn trace_tells_each_outcome_on_postgres() {
    let world = World::new(ITEMS, 1).with_puppet("items");
    let rig = Rig { world: &world, url: &world.db.url };
    every_outcome_is_traced(&rig);
    outbox_row_is_traced(&rig, |sql| world.db.execute(sql));
}

#[test]
fn trace_tells_each_outcome_on_sqlite() {
    let world = World::new("", 1).with_puppet("items");
    let store = sqlite(&world.path("shop.db"), ITEMS);
    let rig = Rig { world: &world, url: "sqlite:shop.db" };
    every_outcome_is_traced(&rig);
    outbox_row_is_traced(&rig, |sql| block_on(store.run_script(sql)).unwrap());
}

#[test]
fn bare_id_finds_its_scoped_forms_in_every_group() {
    let world = World::new(ITEMS, 1).with_puppet("items");
    let (name, other) = (&world.name, format!("{}-other", world.name));
    world.add_puppet(&other, "items");
    world.configure(&format!("topics.{name}.id_scope = 'topic'"));
    let cloud_event = |source: &str| {
        let event = Message::body("{}").header("ce_specversion", "1.0").header("ce_type", "T");
        event.header("ce_id", "7").header("ce_source", source)
    };
    world.send([Message::put(7, 1, 1), Message::put(70, 1, 1), cloud_event("/shop")]);
    world.send((0..21).map(|n| cloud_event(&format!("/{n}")).header("ce_id", "many")));
    let _host = world.start();
    world.drain();
    world.drain_group(&other);
    world.db.execute(
        "INSERT INTO semel.processed_event (consumer_group, event_id) VALUES ('imported', '7');
         INSERT INTO semel.position VALUES ('pruned', 'orders', 0, 9, NULL, 5)",
    );

    let rig = Rig { world: &world, url: &world.db.url };
    let plain = format!(r#"["7",{{"topic":"{name}"}}]"#);
    let cloud = format!(r#"["7",{{"source":"/shop"}},{{"topic":"{name}"}}]"#);
    let found = |id| lines(&rig.trace(id), &["/event_id", "/group"]);
    let in_both = |id| [format!("{id}|{name}"), format!("{id}|{other}")];
    assert_eq!(
        found("7"),
        [&["7|imported".to_owned()][..], &in_both(&cloud), &in_both(&plain)].concat()
    );
    assert_eq!(found(&plain), in_both(&plain));
    assert_eq!(rig.trace("7")["absent"], json!([{ "group": "pruned", "pruned": true }]));
    assert_eq!((found("many").len(), &rig.trace("many")["more"]), (40, &json!(true)));
    rig.run(&["trace", " "]).fails(2, &["the id is empty"]);
    rig.run(&["trace", &"x".repeat(5_000)]).fails(2, &["4096 bytes"]);
}
