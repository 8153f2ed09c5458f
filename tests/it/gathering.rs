//! Tests that the next batch is gathered while one commits, up to its limits.

use crate::{
    sandbox::unruly::{EFFECT, labelled, message, new_world},
    support::{Host, Message, Session, World, eventually, eventually_eq},
};

/// A host whose one lane is stuck in a transaction until the session ends.
fn stuck() -> (World, Host, Session) {
    let world = new_world(EFFECT, 1);
    world.set("lanes = 1").set("batch_size = 5000").configure("log = 'debug'");
    install(&world, 1);
    let host = world.start();
    let mut lock = world.db.session();
    lock.rows("BEGIN; INSERT INTO effect VALUES ('0')");
    world.send([message(0, "ok", "")]);
    eventually_eq("the lane to wait", || world.db.blocked(), 1);
    (world, host, lock)
}

fn install(world: &World, version: usize) {
    let plugin = labelled(&format!("version={version};group={0};topic={0}", world.name));
    world.install_bytes(&plugin, "shop.wasm");
}

fn logging(id: usize) -> Message {
    message(id, "flood-log", "1")
}

/// An event is counted a moment before it joins the batch.
fn handled(host: &Host) -> usize {
    host.log().matches("flood 0").count()
}

/// The number of events in each transaction.
fn batches(world: &World) -> Vec<usize> {
    world.drain();
    let sizes = "SELECT count(*) FROM effect GROUP BY xmin::text ORDER BY min(id::int)";
    world.db.rows(sizes).iter().map(|size| size.parse().unwrap()).collect()
}

#[test]
fn batch_grows_to_its_size_and_each_event_is_handled_once() {
    let (world, host, lock) = stuck();
    world.send((1..=7_000).map(logging));
    host.wait_for_log("the next batch is full");
    assert_eq!(handled(&host), 5_000);
    drop(lock);

    let sizes = batches(&world);
    assert_eq!(sizes[..2], [1, 5_000]);
    assert_eq!((sizes.iter().sum(), handled(&host)), (7_001, 7_000));
}

#[test]
fn batch_of_large_records_ends_at_16_mib() {
    let (world, host, lock) = stuck();
    world.send((1..=100).map(|id| logging(id).header("padding", vec![b'x'; 256 << 10])));
    host.wait_for_log("the next batch is full");
    drop(lock);

    let sizes = batches(&world);
    assert_eq!((&sizes[..2], sizes.iter().sum()), (&[1, 64][..], 101));
}

#[test]
fn reload_halfway_leaves_no_write_of_the_old_version_in_the_batch() {
    let (world, host, lock) = stuck();
    world.send((1..=10).map(logging));
    eventually_eq("the first half", || handled(&host), 10);
    let old = world.report(&host)["version"].clone();
    install(&world, 2);
    eventually("the reload", || world.report(&host)["version"] != old);
    world.send((11..=20).map(logging));
    eventually_eq("the second half", || handled(&host), 20);
    world.send([logging(21)]);
    eventually_eq("the second half to have joined the batch", || handled(&host), 21);
    drop(lock);

    let sizes = batches(&world);
    assert!(matches!(sizes[..], [1, 21] | [1, 20, 1]), "{sizes:?}");
    assert_eq!(world.db.rows("SELECT DISTINCT version FROM effect WHERE id <> '0'"), ["2"]);
}
