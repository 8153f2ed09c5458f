//! Tests that the page and `semel dead` say what to do next, and that the page hides none of that.

use serde_json::json;

use super::{
    browser::Browser,
    failing, missing_row,
    page::{overview, request, serve},
};
use crate::support::{Message, World, events::ITEMS, eventually};

/// Runs the command of this advice that starts so, as a shell would.
#[track_caller]
fn follow(world: &World, advice: &str, start: &str) -> String {
    let command = advice.split('`').find(|part| part.starts_with(start)).expect(advice);
    let words: Vec<_> = command.split(' ').skip(1).map(|word| word.trim_matches('\'')).collect();
    world.run(&words).stdout
}

#[test]
fn page_and_commands_name_the_next_command() {
    let world = World::new(ITEMS, 1).with_puppet("items");
    world.set("pause_window = 4");
    let (host, address) = serve(&world, &[]);
    world.send([missing_row("early", "retry-event")]);
    world.send((0..3).map(|n| failing(&format!("void-{n}"), &format!("order {n} is void"))));
    let group = &world.name;
    let (resume, retry) =
        (format!("semel resume {group}"), format!("semel dead retry --group {group} --all"));

    let mut browser = Browser::open(&format!("http://{address}/"));
    browser.expect("#groups .next code", &[&resume, &retry]);
    let number = &world.db.rows("SELECT id FROM semel.failed_event WHERE event_id = 'void-2'")[0];
    let [show, retry_one, discard] =
        ["show", "retry", "discard"].map(|verb| format!("semel dead {verb} '#{number}'"));
    browser.expect("#dead .next code", &[&retry, &discard]);
    browser.tell(json!(["follow", "#dead li a"]));
    browser.expect("#trace code.command", &[&show, &retry_one, &discard]);
    host.stop();

    let listed = world.run(&["dead", "list"]).ok();
    let shown = follow(&world, &listed, "semel dead show");
    assert!(shown.contains("order 0 is void") && shown.contains(&resume), "{shown}");
    assert!(follow(&world, &shown, "semel dead retry").contains("1 dead"));
    follow(&world, &shown, "semel dead discard");
    follow(&world, &listed, "semel resume");
    let waiting = world.run(&["dead", "list", "--waiting"]).ok();
    follow(&world, &waiting, "semel dead discard");
    assert!(!waiting.contains("semel resume"), "{waiting}");
    let left = world.db.rows("SELECT event_id FROM semel.failed_event ORDER BY id");
    assert_eq!(left, ["void-1", "void-2"]);
}

#[test]
fn page_hides_a_records_values_and_none_of_its_own_advice() {
    let schema = "CREATE TABLE prices2 (id int PRIMARY KEY, amount numeric(9, 2))";
    let world = World::new(schema, 1).with_puppet("prices2");
    world.set("pause_window = 4");
    world.add_puppet("waiter", "prices2");
    let missing = ["--set", "groups.waiter.topics=['absent-topic-7']"];
    let (_host, address) = serve(&world, &missing);
    let price = |id, amount: &str| {
        let values = json!({ "amount": amount });
        Message::writes(id, json!([{ "upsert": "prices2", "key": { "id": 1 }, "values": values }]))
    };
    world.send([
        Message::body(json!({})).header("hidden-header", "x"),
        Message::body(json!({})).header("event_id", "timed").header("event_time", "hidden time"),
        failing("old", "replaced below"),
        price("quotes", "\" hidden\u{0}\u{2}…\" words"),
        price("rounded", "987654.321"),
    ]);
    let paused = || overview(&address).to_string().contains("\"paused\"");
    eventually("the pause", paused);
    world.db.execute(
        "UPDATE semel.failed_event SET reason = '\"hidden\" is past numeric(9,2)', public_reason = NULL
         WHERE event_id = 'old'",
    );

    let section = format!("[topics.\"{}\"]", world.name);
    let rounded = "prices2.amount: \"…\" would be rounded in numeric(9,2).";
    for advice in [
        format!("headers are …. Say where the id is in {section}: `id = \"header:NAME\"`"),
        "dropped as duplicates.".into(),
        "The event's time \"…\" is neither RFC 3339, such as 2026-01-31T09:30:00Z".into(),
        "the text \"…\" is not a number. Write it as 1234.5.".into(),
        format!("3 of its last 3 events failed, the last with: {rounded}"),
        format!("dead letter: {rounded}"),
        "\"…\" is past numeric(…,…)".into(),
        "absent-topic-7".into(),
    ] {
        let escaped = json!(advice).to_string();
        eventually(&advice, || {
            overview(&address).to_string().contains(&escaped[1..escaped.len() - 1])
        });
    }
    let get = |path: &str| request(&address, &format!("GET /api/{path}"), &address);
    assert!(get("trace?id=rounded").contains("numeric(9,2)"));
    for path in
        ["overview", "trace?id=quotes", "trace?id=rounded", "trace?id=timed", "trace?id=old"]
    {
        let response = get(path);
        assert!(!response.contains("hidden") && !response.contains("987654."), "{response}");
    }

    let full = "prices2.amount: \"987654.321\" would be rounded in numeric(9,2).";
    assert_eq!(
        world.db.count(&format!("semel.failed_event WHERE starts_with(reason, '{full}')")),
        1
    );
    let status = || world.run(&["status", "--json"]).ok();
    eventually("the full reason", || status().contains("987654.321"));
    assert!(!status().contains("public_"));
}
