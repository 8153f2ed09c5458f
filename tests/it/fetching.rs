//! Tests fetching: the limit on the memory that it takes, and a client that falls silent.

use std::{fs, ops::Range};

use crate::support::{Host, Message, World, events::ITEMS, eventually, kafka};

/// Each takes a megabyte, and about 150 bytes in Kafka.
fn send_compressible(world: &World, ids: Range<i64>) {
    let producer = world.kafka.producer(&[("compression.type", "zstd")]);
    let message = Message::body(format!(r#"{{"writes":[],"pad":"{}"}}"#, "x".repeat(1_000_000)));
    for first in ids.step_by(50) {
        let messages =
            (first..first + 50).map(|id| message.clone().header("event_id", id.to_string()));
        kafka::send(&producer, &world.name, messages);
    }
}

/// In MiB.
fn peak(process: &Host) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.pid())).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.trim().strip_suffix(" kB")?.parse::<u64>().ok()? / 1_024)
}

#[test]
fn backlog_of_compressible_records_is_not_held_at_once_by_a_host_or_a_command() {
    let count = std::env::var("TEST_RECORDS").map_or(800, |count| count.parse().unwrap());
    let world = World::new(ITEMS, 1).with_puppet("items");
    // The plugin is compiled by then, and ordinary records have been seen.
    world.send((0..100).map(|n| Message::put(format!("small-{n}"), n, n)));
    world.consume();
    world.send((100..200).map(|n| Message::put(format!("small-{n}"), n, n)));
    send_compressible(&world, 0..count);

    let mut verify = Host::spawn(&mut world.command(&["verify", "--group", &world.name]));
    let mut command = None;
    eventually("the command to end", || {
        command = command.max(peak(&verify));
        verify.has_exited()
    });
    assert!(verify.log().contains(&format!("{} records", count + 200)), "{}", verify.log());
    let host = world.start();
    while world.db.count("semel.claim") < count as usize + 200 {
        let before = world.db.count("semel.claim");
        eventually("the host to go on", || {
            let now = world.db.count("semel.claim");
            now > before || now == count as usize + 200
        });
    }
    let peaks = [command.unwrap(), peak(&host).unwrap()];
    println!("peaks of the command and the host: {peaks:?} MiB");
    assert!(peaks.iter().all(|peak| *peak < 500), "{peaks:?} MiB");
}

#[test]
fn partition_that_the_client_silently_stops_fetching_is_read_again() {
    let world = World::new(ITEMS, 1).with_puppet("items");
    world.send([Message::put(1, 1, 1)]);
    let _host =
        Host::spawn(world.command(&["run"]).env("FAILPOINTS", "client_falls_silent=1*return"));
    world.drain();
    world.send([Message::put(2, 2, 2)]);
    world.drain();
    assert_eq!(world.db.count("items"), 2);
}
