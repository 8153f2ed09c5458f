//! The page and `semel dead` say what to do next, and the page hides no word of semel's own.

use serde_json::json;

use super::{browser::Browser, failing, missing_row, page::serve};
use crate::support::{World, events::ITEMS};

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
