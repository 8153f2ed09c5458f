//! Tests that the web page follows what happens while it is open.

use rustix::process::Signal;
use serde_json::json;

use super::{browser::Browser, failing, page::serve};
use crate::support::{
    Database, Host, Message, World,
    events::ITEMS,
    eventually, eventually_eq,
    services::{Server, free_port},
};

#[track_caller]
fn expect_headline(browser: &mut Browser, part: &str) {
    browser.expect_part("h1", part);
    let title = browser.tell(json!(["evaluate", "document.title"]));
    assert!(title.as_str().unwrap().contains(part), "{title}");
}

#[test]
fn page_follows_an_operators_work_and_keeps_the_scroll_position_and_the_focus() {
    let world = World::new(ITEMS, 1).with_puppet("items");
    let (_host, address) = serve(&world, &[]);
    world.send([
        failing("bad", "no").key("k"),
        Message::put("twice", 1, 1),
        Message::put("twice", 1, 2),
    ]);
    let mut browser = Browser::open(&format!("http://{address}/?id=bad"));
    browser.expect("#trace .state", &["dead"]);
    browser.expect_part("#summary", "1 id conflict");
    world.set("settings.mended = 'yes'");
    world.run(&["dead", "retry", "bad"]).ok();
    browser.expect("#trace .state", &["applied"]);
    // As in `semel status`, an outcome stays counted when its event is no longer stored.
    browser.expect(
        "[data-name=Dead], [data-name=Conflicts], [data-name='Stored now']",
        &["1", "1", "0"],
    );
    world.run(&["erase", "--key", "k", "--yes"]).ok();
    browser.expect_part("#trace", "has been erased");

    world.run(&["pause", &world.name, "--reason", "<b>a migration</b>"]).ok();
    expect_headline(&mut browser, "is paused");
    browser.expect_part("#groups", "<b>a migration</b>");
    browser.expect("#groups .command", &[&format!("semel resume {}", world.name)]);
    world.run(&["resume", &world.name]).ok();
    browser.expect(
        "#actions b",
        &[&format!("resume {}", world.name), &format!("pause {}", world.name), "erase"],
    );

    let refused = |id| Message::put(id, 2, -1);
    world.send([refused("first")]);
    browser.expect("#dead .count", &["1"]);
    browser.tell(json!(["evaluate", "document.querySelector('#dead li a').focus()"]));
    // The focused link gets another address, and moves down.
    world.send([refused("second")].into_iter().chain((0..3).map(|_| Message::body("no id"))));
    browser.expect("#dead .count", &["3", "2"]);
    assert_eq!(browser.tell(json!(["evaluate", "document.activeElement.search"])), "?id=second");

    browser.tell(json!(["size", 360, 400]));
    browser.tell(json!(["open", format!("http://{address}/#dead")]));
    let top = "Math.round(document.getElementById('dead').getBoundingClientRect().top) === 0 && scrollY > 0";
    eventually("the dead letters to be in view", || browser.tell(json!(["evaluate", top])) == true);
    // The link is then in view, so the click does not scroll.
    browser.tell(json!([
        "evaluate",
        "document.querySelector('#dead li a').scrollIntoView({ block: 'center' })"
    ]));
    let scrolled = browser.tell(json!(["evaluate", "scrollY"]));
    browser.tell(json!(["follow", "#dead li:first-child a"]));
    browser.tell(json!(["back"]));
    // Firefox scrolls by fractions of a pixel.
    let is_back = format!("Math.abs(scrollY - {scrolled}) < 1");
    eventually("the scroll position", || browser.tell(json!(["evaluate", is_back])) == true);

    world.configure("lanes = 0");
    expect_headline(&mut browser, "new settings are refused");
    browser.expect_part("#refused", "unknown field");
}

#[test]
fn headline_names_a_late_outbox_a_failed_row_and_a_refused_plugin() {
    let world = World::new(ITEMS, 1).with_puppet("items");
    world.run(&["outbox", "create"]).ok();
    world.configure(&format!("outbox.topic = '{}'", world.name));
    world.send([Message::put(1, 1, 1)]);
    world.consume();
    world.install_bytes(b"no component", "puppet.wasm");
    world.db.execute(
        "INSERT INTO outbox_event (event_id, aggregate_type, aggregate_id, event_type, payload, created_at)
         VALUES (gen_random_uuid(), 'A', 'a', 'Large', to_jsonb(repeat('x', 1500000)), now() - interval '3 hours')",
    );
    let (_host, address) = serve(&world, &[]);
    let mut browser = Browser::open(&format!("http://{address}/"));
    expect_headline(&mut browser, &format!("{} is stopped by a refused plugin", world.name));
    expect_headline(&mut browser, "the outbox is 3 h behind and has no relay");

    world.configure("outbox.relay = true");
    expect_headline(&mut browser, "1 outbox row has failed");
    browser.expect("#outbox .state.bad", &["failing"]);
    browser.expect_part("#outbox .remark", "too large");
    browser.expect_part("#outbox", "semel outbox retry 1");
}

#[test]
fn page_shows_a_gap_a_rebalance_and_an_outage_of_the_broker() {
    let broker = Server::kafka();
    let world = World::on(Database::new(), broker.cluster(), ITEMS, 1).with_puppet("items");
    let listen = format!("127.0.0.1:{}", free_port());
    let start = || {
        Host::spawn(&mut world.command(&[
            "run",
            "--listen",
            &listen,
            "--set",
            "kafka.session.timeout.ms=20000",
        ]))
    };
    let host = start();
    world.wait_for_partitions(&host);
    let mut browser = Browser::open(&format!("http://{listen}/"));
    browser.expect("h1", &["1 group is running"]);
    let lines = |browser: &mut Browser| {
        let path = browser
            .tell(json!(["evaluate", "document.querySelector('.events .line').getAttribute('d')"]));
        path.as_str().unwrap().matches('M').count()
    };
    eventually("a line", || lines(&mut browser) > 0);

    let before = lines(&mut browser);
    host.signal(Signal::STOP);
    let silence = "semel.host WHERE seen_at < now() - interval '12 seconds'";
    eventually_eq("the host to be silent for a while", || world.db.count(silence), 1);
    host.signal(Signal::CONT);
    eventually("the line to begin anew", || lines(&mut browser) > before);

    world.wait_for_partitions(&host);
    drop(host);
    let _host = start();
    browser.expect_part("#groups .remark", "waits for a rebalance");
    browser.expect("#groups .state", &["waiting"]);
    browser.expect("#groups .state", &["running"]);

    broker.control("crash");
    expect_headline(&mut browser, "is waiting");
    browser.expect_part("#groups .remark", "cannot read all its topics");
    browser.expect("#pulse", &["Live"]);
}
