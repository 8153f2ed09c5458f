//! Running groups and commands on topics whose records have schemas.

use std::fs;

use serde_json::Value;

use super::{Apicurio, stand_in::StandIn};
use crate::support::{Message, World, events::ITEMS, eventually_eq};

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
    send(&["put-again", "put-evolved", "put-protobuf", "put-json"]);
    world.expect_outcomes(&host, [4, 2, 0, 0, 4]);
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
