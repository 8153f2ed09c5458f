//! Running groups and commands on topics whose records have schemas.

use std::fs;

use serde_json::Value;

use super::{Apicurio, stand_in::StandIn};
use crate::{
    monitoring::scrape::Watched,
    support::{Host, Message, World, events::ITEMS, eventually, eventually_eq},
};

const ROWS: &str = "SELECT id, n FROM items ORDER BY id";

fn world(url: &str) -> World {
    let world = World::new(ITEMS, 1).with_puppet("items");
    world
        .configure(&format!("registry.url = {url:?}\ntopics.{}.encoding = 'registry'", world.name));
    world
}

fn shown(world: &World, id: &str) -> Value {
    world.run(&["dead", "show", id, "--json"]).json()[0].take()
}

#[test]
fn every_language_and_each_new_version_applies_once_and_bad_records_are_kept() {
    let apicurio = Apicurio::shared();
    let world = world(&apicurio.url);
    world.set("id_conflict = 'dead'");
    let send = |names: &[&str]| world.send(names.iter().map(|name| apicurio.message(name)));
    let host = world.start();
    send(&["put", "put-refused"]);
    world.expect_outcomes(&host, [1, 0, 0, 0, 1]);

    let value = apicurio.message("put").value.unwrap();
    let valued = |bytes: &[u8]| Message { value: Some(bytes.into()), ..Message::default() };
    let in_header = valued(&value[5..]).header("__value_schema_id", &value[..5]);
    let (cut, unknown) = (&value[..value.len() - 1], b"\0\x7f\0\0\x01");
    world.send([in_header, valued(cut), valued(unknown), Message::put("plain", 9, 9)]);
    // Binary data can look like any id, and none may pass for an outage.
    world.send([valued(&[0; 8]), valued(b"\0\xff\xff\xff\xff")]);
    send(&["put-again", "put-evolved", "put-protobuf", "put-json"]);
    world.expect_outcomes(&host, [4, 2, 0, 0, 6]);
    assert_eq!(world.report(&host)["conflicts"], 0);
    assert_eq!(world.db.rows(ROWS), ["1|0", "2|20", "3|9223372036854775807"]);

    let refused =
        r#"{"event_id":"r","writes":[{"upsert":"items","key":{"id":1},"values":{"n":-1}}]}"#;
    assert_eq!(shown(&world, "r")["decoded_value"], refused);
    assert!(world.run(&["dead", "show", "r"]).ok().contains(&format!("decoded value {refused}")));
    let dead = world.run(&["dead", "list", "--json"]).json();
    for (index, part) in
        [(1, "ends too early"), (2, "has no schema 2130706433"), (3, "no schema id")]
    {
        assert!(dead[index]["reason"].as_str().unwrap().contains(part), "{dead}");
    }
    let kept = shown(&world, &format!("#{}", dead[1]["number"]));
    assert_eq!(kept["value"].as_str().unwrap().as_bytes(), cut);
    assert_eq!(kept["decode_error"], dead[1]["reason"]);

    world.drain();
    host.stop();
    assert_eq!(
        world.run(&["verify", "--group", &world.name, "--json"]).json()["without_outcome"],
        0
    );
    world.db.execute("DELETE FROM items");
    world.run(&["replay", "--group", &world.name, "--force"]).ok();
    assert_eq!(world.db.count("items"), 3);
}

#[test]
fn outage_fails_no_event_and_a_missing_schema_or_setting_can_be_made_good() {
    let (apicurio, front) = (Apicurio::shared(), StandIn::start(None));
    let world = World::new(ITEMS, 1).with_puppet("items");
    world.configure(&format!("registry.url = {:?}", front.url));
    world.send([apicurio.message("put"), apicurio.message("put-protobuf").header("event_id", "c")]);
    world.consume();
    assert_eq!(
        world.db.count(r#"semel.failed_event WHERE reason LIKE '%`encoding = "registry"`%'"#),
        2
    );

    world.configure(&format!("topics.{}.encoding = 'registry'", world.name));
    let outage = "cannot use the schema registry";
    world.run(&["dead", "retry", "--all"]).fails(1, &[outage]);
    world.run(&["verify", "--group", &world.name]).fails(1, &[outage]);
    assert!(shown(&world, "c")["decode_error"].as_str().unwrap().contains(outage));

    // A file holds JSON, and needs the registry only for a line that names a schema.
    fs::write(world.path("schema.sql"), ITEMS).unwrap();
    let test = |line: Value| {
        fs::write(world.path("events.jsonl"), line.to_string()).unwrap();
        let files = ["test", "plugins/puppet.wasm", "events.jsonl", "--schema", "schema.sql"];
        world.run(&[&files[..], &["--group", &world.name]].concat())
    };
    test(serde_json::json!({ "event_id": "1" })).ok();
    let framed = String::from_utf8(apicurio.message("put").value.unwrap()).unwrap();
    let framed = serde_json::json!({ "$body": framed });
    test(framed.clone()).fails(1, &[outage]);

    let host = world.start();
    world.send([apicurio.message("put-evolved")]);
    host.wait_until_group_waits_for(outage);
    front.answer_all(401, "");
    let is_refused =
        || world.report(&host)["reason"].to_string().contains("refuses the credentials");
    eventually_eq("the reason in the status", is_refused, true);
    assert_eq!(world.report(&host)["state"], "waiting");
    front.forward_to(&apicurio.url);
    world.expect_outcomes(&host, [1, 0, 0, 0, 0]);
    assert_eq!(world.report(&host)["state"], "running");
    test(framed).ok();

    // The host keeps the schemas that it has, and does not remember a miss.
    front.answer_all(404, r#"{"error_code": 40403}"#);
    world.send(["put-evolved", "put-json"].map(|name| apicurio.message(name)));
    world.expect_outcomes(&host, [1, 1, 0, 0, 1]);
    front.forward_to(&apicurio.url);
    world.send([apicurio.message("put-again")]);
    world.send([apicurio.message("put-json")]);
    world.expect_outcomes(&host, [3, 1, 0, 0, 1]);
    let retried = world.run(&["dead", "retry", "--all", "--json"]).json();
    assert_eq!([&retried["applied"], &retried["duplicate"], &retried["dead"]], [1, 2, 0]);
    assert_eq!(world.db.rows(ROWS), ["1|0", "2|20", "3|9223372036854775807"]);
}

#[test]
fn operator_sees_an_outage_and_a_retry_has_the_position_id_in_a_topic_of_a_pattern() {
    let (world, registry) = (World::new(ITEMS, 1), StandIn::start(None));
    let (name, pattern) = (&world.name, format!("{}*", world.name));
    world.install(&crate::support::guest("puppet"), "puppet.wasm");
    world.set("plugin = 'puppet.wasm'").set("settings.tables = 'items'");
    world.set(&format!("topics = ['{pattern}']")).configure(&format!(
        "registry = {{ url = '{}', token = 'horse' }}
         topics.'{pattern}' = {{ encoding = 'registry', id = 'position' }}",
        registry.url
    ));
    let price = |schema, n| Message::put("same", 1, n).framed(schema);
    let serve = || registry.answer_all(200, r#"{"schemaType": "JSON", "schema": "{}"}"#);
    let host = Host::spawn(&mut world.command(&["run", "--listen", "127.0.0.1:0"]));
    let watched = Watched::new(host, name);
    serve();
    world.send([price(1, 4), Message::put("plain", 1, 9)]);
    world.expect_outcomes(&watched.host, [1, 0, 0, 0, 1]);
    let reason = &shown(&world, "#1")["reason"];
    assert!(reason.as_str().unwrap().contains(&format!("[topics.{pattern:?}]")), "{reason}");

    registry.answer_all(503, "");
    world.send([price(1, 5), price(2, 4)]);
    watched.expect(&[("group_paused{reason=registry}", 1), ("group_paused{reason=database}", 0)]);
    let names_cause = |text: &str| text.contains("schema registry") && !text.contains("horse");
    eventually("the page to name the cause", || names_cause(&watched.get("/api/overview").1));
    eventually("the status to name the cause", || names_cause(&world.run(&["status"]).stdout));
    let traced = |offset| {
        let trace = world.run(&["trace", &format!("{name}/0/{offset}"), "--json"]).json();
        trace["events"].as_array().unwrap().len()
    };
    assert_eq!(traced(2), 1);

    registry.answer_all(404, r#"{"error_code": 40403}"#);
    world.expect_outcomes(&watched.host, [2, 0, 0, 0, 2]);
    watched.expect(&[("group_paused{reason=registry}", 0)]);
    serve();
    world.run(&["dead", "retry", "--all", "--reason", "has no schema 2"]).ok();
    assert_eq!((traced(3), world.db.rows(ROWS)), (1, vec!["1|4".to_owned()]));
    let replayed = world.run(&["replay", "--group", name, "--json"]).json();
    assert_eq!(replayed["outcomes"]["duplicate"], 4, "{replayed}");
}
