//! Tests the gauges: lag, pauses and versions.

use rdkafka::consumer::Consumer;
use rdkafka::producer::Producer;

use super::{start, world};
use crate::{
    sandbox::unruly::{EFFECT, labelled, new_world},
    support::{Host, Message, eventually, eventually_eq, guest, kafka, world::stamped},
};

fn puts(rows: std::ops::Range<i64>) -> impl Iterator<Item = Message> {
    rows.map(|n| Message::put(n, n, n))
}

#[test]
fn lag_of_a_paused_group_grows_although_nothing_is_fetched() {
    let world = world(2);
    world.set("batch_size = 5").set("pause_window = 4").set("settings.broken = 'yes'");
    world.send(puts(0..100));
    let watched = start(&world, &["run"]);
    watched.expect(&[
        ("group_paused{reason=failures}", 1),
        ("group_paused{reason=database}", 0),
        ("group_paused{reason=kafka}", 0),
        ("partitions", 2),
    ]);
    let dead = world.db.count("semel.failed_event") as u32;
    // The inbox is full by now, so fetching is paused.
    for sent in [100, 200, 300, 400] {
        watched.expect(&[("lag_records", sent - dead), ("events_total{outcome=dead}", dead)]);
        world.send(puts(i64::from(sent)..i64::from(sent) + 100));
        let lag = || world.report(&watched.host)["lag"].clone();
        eventually_eq("the lag in the report", lag, sent + 100 - dead);
    }
}

#[test]
fn markers_and_aborted_records_at_the_end_are_no_lag() {
    let world = world(1);
    let producer = world.kafka.transactional_producer(&world.name);
    producer.begin_transaction().unwrap();
    kafka::send(&producer, &world.name, puts(0..2));
    producer.commit_transaction(kafka::TIMEOUT).unwrap();
    producer.begin_transaction().unwrap();
    kafka::send(&producer, &world.name, puts(2..5));
    producer.abort_transaction(kafka::TIMEOUT).unwrap();
    let client = world.kafka.group(&world.name);
    let end = || client.fetch_watermarks(&world.name, 0, kafka::TIMEOUT).unwrap().1;
    eventually_eq("both markers", end, 7);

    let watched = start(&world, &["run"]);
    watched.expect(&[("events_total{outcome=applied}", 2), ("lag_records", 0)]);
    watched.host.stop();
    start(&world, &["run"]).expect(&[("events_total{outcome=applied}", 0), ("lag_records", 0)]);
}

#[test]
fn group_without_its_topic_waits_for_kafka_and_claims_no_lag() {
    let world = world(1);
    let topics = format!("--set=groups.{0}.topics=['{0}-missing']", world.name);
    let watched = start(&world, &["run", &topics]);
    watched.expect(&[("group_paused{reason=kafka}", 1), ("ready", 1)]);
    assert_eq!(watched.scrape().get("lag_records"), None);
}

#[test]
fn reloads_and_refusals_are_counted_and_only_the_running_version_is_a_label() {
    let world = world(1);
    let watched = start(&world, &["run"]);
    watched.expect(&[("plugin_reloads_total", 0), ("plugins_refused", 0)]);
    for stamp in 1..=2 {
        world.install_bytes(&stamped(&guest("puppet"), stamp), "puppet.wasm");
        watched.expect(&[("plugin_reloads_total", stamp)]);
    }
    world.install_bytes(b"<html>", "puppet.wasm");
    watched.expect(&[("plugin_reloads_total", 2), ("plugins_refused", 1)]);

    let scrape = watched.scrape();
    let versions: Vec<_> = scrape.keys().filter(|name| name.starts_with("plugin_info")).collect();
    let running = last_version(&watched.host);
    assert_eq!(versions, [&format!("plugin_info{{version={running}}}")]);
}

fn last_version(host: &Host) -> String {
    host.log().rsplit_once("version=\"").unwrap().1[..12].into()
}

#[test]
fn guest_that_takes_new_names_adds_no_series() {
    let world = new_world(EFFECT, 1);
    let watched = start(&world, &["run"]);
    for round in 0..3 {
        let group = format!(r#"{}"}}\{round}"#, world.name);
        world.install_bytes(&labelled(&format!("group={group};topic={}", world.name)), "shop.wasm");
        let label = format!("{{group={group:?}");
        let mut series = Vec::new();
        eventually("the new group's series, and no other's", || {
            let text = watched.get("/metrics").1;
            series = text.lines().filter(|it| it.contains("{group=")).map(String::from).collect();
            series.len() == 86 && series.iter().all(|line| line.contains(&label))
        });
    }
}
