//! Tests the web page: what it shows, what it hides, and which requests it refuses.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use serde_json::{Value, json};

use super::{browser::Browser, failing, missing_row};
use crate::support::{
    Host, Message, World, events::ITEMS, eventually, eventually_eq, services::Proxy,
};

const MARKUP: &str = "<img src=x onerror=alert()><em>";

/// A host, and the address that it listens on.
pub(super) fn serve(world: &World, flags: &[&str]) -> (Host, String) {
    let host =
        Host::spawn(&mut world.command(&[&["run", "--listen", "127.0.0.1:0"], flags].concat()));
    host.wait_for_log("is running on");
    let log = host.log();
    let address = log.split("listening on http://").nth(1).unwrap().split_whitespace().next();
    let address = address.unwrap().to_owned();
    (host, address)
}

/// The whole response, to a request that names the server so.
pub(super) fn request(address: &str, line: &str, name: &str) -> String {
    let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "{line} HTTP/1.1\r\nHost: {name}\r\nConnection: close\r\n\r\n").unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

pub(super) fn overview(address: &str) -> Value {
    let response = request(address, "GET /api/overview", address);
    serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap_or_default()
}

#[test]
fn page_shows_groups_plots_reasons_and_traces_without_payloads_or_markup() {
    let world = World::new(ITEMS, 1).with_puppet("items");
    world
        .set("settings.token = 'hidden-setting'")
        .configure("database_password = 'hidden-password'");
    world.install_bytes(b"no component", &format!("{MARKUP}.wasm"));
    world.run(&["outbox", "create"]).ok();
    let (_host, address) = serve(&world, &[]);
    let mut browser = Browser::open(&format!("http://{address}/"));
    browser.expect("h1", &["1 plugin cannot run"]);
    browser.expect_part("#dead", "No event is dead");

    world.send((0..30).chain(0..7).map(|n| Message::put(n, n, n).key("hidden-key")));
    world.send([missing_row("skipped", "skip-event"), missing_row("early", "retry-event")]);
    world.send([
        Message::put("negative", 987_654_321, -1),
        failing(MARKUP, "<em>no</em><script>alert()</script>"),
    ]);
    let reason =
        |n| format!("order {n} of \"hidden name\" <hidden@example.com> is void\nhidden line");
    world.send((0..3).map(|n| failing(&format!("void-{n}"), &reason(n))));

    // Lag, applied, duplicate, skipped, waiting, dead, conflicts, and what is stored now.
    let cells = ["0", "30", "7", "1", "1", "5", "0", "1 waiting\n5 dead"];
    browser.expect("#groups td.number:not([data-name=Rate])", &cells);
    browser.expect("#groups .name", &[&world.name]);
    browser.expect("#dead .count", &["3", "1", "1"]);
    browser.expect("#dead .reason", &[
        "order … of \"…\" <…> is void",
        "<em>no</em><script>alert()</script>",
        "new row for relation \"items\" violates check constraint \"items_n_check\" (SQLSTATE 23514)",
    ]);
    browser.expect("#refused b", &[&format!("{MARKUP}.wasm")]);
    browser.expect_part("#outbox", "no relay");

    let plotted = |name: &str| {
        let overview = overview(&address);
        let samples = overview["samples"].as_array().unwrap().iter();
        samples.filter_map(|sample| sample["groups"][&world.name][name].as_u64()).sum::<u64>()
    };
    eventually_eq("the samples", || ["events", "duplicates"].map(plotted), [44, 7]);
    browser.tell(json!(["select", "#scope", world.name]));
    let rises = "['events', 'duplicates'].every((name) => document.querySelector(`.${name} .line`).getBBox().height > 0)";
    // A plot that begins with these events rises only once the rate has fallen again.
    eventually("the plots to rise", || browser.tell(json!(["evaluate", rises])) == true);
    browser.expect(".reading strong", &["0", "0", "0"]);

    browser.tell(json!(["follow", "#dead li:first-child a"]));
    browser.expect("#trace h2 code", &["void-2"]);
    browser.expect("#trace .remark", &["order … of \"…\" <…> is void"]);
    browser.search("nobody");
    browser.expect_part("#trace", "No group has an outcome");
    browser.search(" ");
    browser.expect_part("#trace", "the id is empty");
    browser.search("3");
    browser.expect("#trace .state", &["applied"]);
    browser.expect_part("#trace", &format!("kafka {}/0/3", world.name));
    browser.search(MARKUP);
    browser.expect("#trace .state", &["dead"]);
    browser.expect("#trace h2 code", &[MARKUP]);
    browser.expect("#dead .count", &["3", "1", "1"]);
    browser.expect("em, body script, img[onerror]", &[]);

    let mut grounds = Vec::new();
    for (width, scheme) in [(1280, "light"), (360, "dark")] {
        browser.tell(json!(["screen", width, scheme]));
        let used = browser.tell(json!(["evaluate", "document.documentElement.scrollWidth"]));
        assert!(used.as_i64().unwrap() <= width, "{used} pixels at a width of {width}");
        grounds.push(
            browser.tell(json!(["evaluate", "getComputedStyle(document.body).backgroundColor"])),
        );
    }
    // Playwright cannot change the colour scheme of a running Firefox.
    if std::env::var_os("TEST_FIREFOX").is_none() {
        assert_ne!(grounds[0], grounds[1]);
    }

    let seen = browser.tell(json!(["seen"]));
    let others = |list: &str, expected: &str| {
        let lines = seen[list].as_array().unwrap().iter().map(|line| line.as_str().unwrap());
        lines.filter(|line| !line.contains(expected)).collect::<Vec<_>>().join("\n")
    };
    assert_eq!(others("requests", &format!("GET http://{address}/")), "");
    assert_eq!(others("errors", "Failed to load resource"), "");
    for path in ["overview", "trace?id=void-1", "trace?id=negative", "trace?id=early", "trace?id=3"]
    {
        let response = request(&address, &format!("GET /api/{path}"), &address);
        assert!(response.contains(&world.name), "{response}");
        assert!(!response.contains("hidden") && !response.contains("987654321"), "{response}");
    }
}

#[test]
fn page_says_when_the_database_or_the_host_does_not_answer() {
    let world = World::new(ITEMS, 1).with_puppet("items");
    let proxy = Proxy::to(&world.db);
    let (host, address) =
        serve(&world, &["--database", &proxy.url, "--set", "database_timeout=5s"]);
    let mut browser = Browser::open(&format!("http://{address}/"));
    browser.expect("#pulse", &["Live"]);

    proxy.toggle_silence();
    world.send([Message::put("a", 1, 1)]);
    browser.expect("#alarm strong", &["The database does not answer"]);
    browser.expect("h1", &[&format!("{} is waiting", world.name)]);
    browser.expect_part("#dead", "Unknown");
    browser.expect_part("#outbox", "Unknown");
    browser.search("a");
    browser.expect_part("#trace", "The database does not answer");

    proxy.toggle_silence();
    browser.expect("#trace .state", &["applied"]);
    browser.expect("#groups [data-name=Applied]", &["1"]);
    browser.expect("#alarm strong", &[]);

    drop(host);
    browser.expect("#alarm strong", &["The host does not answer"]);
    browser.expect("main.stale [data-name=Applied]", &["1"]);
}

#[test]
fn page_is_read_only_and_refuses_a_foreign_name() {
    let world = World::new("", 1);
    let (_host, address) = serve(&world, &["--set", "page_hosts=a.example, Ops.example"]);
    for name in
        [&*address, "[::1]:80", "localhost:8080", "semel:7363", "app.localhost", "ops.example:443"]
    {
        let response = request(&address, "GET /", name);
        assert!(response.starts_with("HTTP/1.1 200"), "{name}: {response}");
        assert!(response.contains("content-security-policy: default-src 'none'"));
    }
    for name in [
        "rebound.example",
        "localhost.rebound.example",
        "127.0.0.1.rebound.example",
        "example.",
        "",
    ] {
        for line in ["GET /", "GET /api/overview", "GET /api/trace?id=1"] {
            let response = request(&address, line, name);
            assert!(
                response.starts_with("HTTP/1.1 403") && response.contains("page_hosts"),
                "{response}"
            );
        }
    }
    assert!(request(&address, "GET /healthz", "probe.example").starts_with("HTTP/1.1 200"));
    for line in ["POST /", "PUT /api/overview", "DELETE /api/trace?id=1"] {
        assert!(request(&address, line, &address).starts_with("HTTP/1.1 405"), "{line}");
    }
}
