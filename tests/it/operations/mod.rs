//! An operator's routine jobs, most of them with two hosts under traffic.

mod erase;
mod pause;
mod repair;
mod reset;
mod retire;
mod settings;

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
};

use serde_json::{Value, json};

use crate::support::{Host, Message, Ran, World, block_on, eventually};

const ORDERS: &str = "CREATE TABLE orders (id bigint PRIMARY KEY, total bigint CHECK (total >= 0), \
    status text, version bigint);";
/// The orders that [`under_traffic`] writes, one in each partition.
const BUSY: [i64; 2] = [1_000, 1_001];

/// A world with two partitions, whose first group writes `orders`.
fn world() -> World {
    World::new(ORDERS, 2).with_puppet("orders")
}

/// Starts two hosts, and waits until each has a partition.
fn two_hosts(world: &World) -> [Host; 2] {
    let hosts = [world.start(), world.start()];
    eventually("a partition each", || hosts.iter().all(|it| world.report(it)["partitions"] == 1));
    hosts
}

/// The write of the README's handler: an upsert with `newer`.
fn newer(order: i64, version: i64, mut values: Value) -> Value {
    values["version"] = version.into();
    let is_newer = json!([["version", "less-than", version, "skip-event"]]);
    json!({ "upsert": "orders", "key": { "id": order }, "values": values, "if": is_newer })
}

/// An event with that write. Its id is `ORDER.VERSION`, and its key `order-ORDER`.
fn saved(order: i64, version: i64, values: Value) -> Message {
    event(order, version, json!([newer(order, version, values)]))
}

fn event(order: i64, version: i64, writes: Value) -> Message {
    let message = Message::writes(format!("{order}.{version}"), writes);
    message.key(format!("order-{order}")).partition((order % 2) as i32)
}

/// Runs a job while versions of the [`BUSY`] orders arrive, of which only the first has a total.
/// Returns how many events were sent.
fn under_traffic(world: &World, job: impl FnOnce()) -> usize {
    struct StopOnDrop<'a>(&'a AtomicBool);
    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let stop = StopOnDrop(&is_over);
        let sender = scope.spawn(|| {
            world.send(BUSY.map(|order| saved(order, 1, json!({ "total": order }))));
            let versions = (2..).take_while(|_| !is_over.load(SeqCst)).inspect(|&version| {
                world.send(
                    BUSY.map(|it| saved(it, version, json!({ "status": version.to_string() }))),
                );
                // This paces the traffic, and waits for nothing.
                thread::sleep(std::time::Duration::from_millis(25));
            });
            BUSY.len() * (1 + versions.count())
        });
        eventually("the traffic to apply", || {
            world.db.count("orders WHERE id >= 1000 AND version > 1") == 2
        });
        job();
        drop(stop);
        sender.join().unwrap()
    })
}

/// Waits until the group has applied more events.
#[track_caller]
fn expect_progress(world: &World) {
    let before = world.db.count("semel.claim");
    eventually("more events to apply", || world.db.count("semel.claim") > before + 4);
}

fn status(world: &World) -> Value {
    world.run(&["status", "--json"]).json()
}

/// Runs a command that is killed at a failpoint.
#[track_caller]
fn kill_at(world: &World, failpoint: &str, arguments: &[&str]) {
    let ran = Ran::of(world.command(arguments).env("FAILPOINTS", format!("{failpoint}=return")));
    assert_eq!(ran.code, None, "{ran:?}");
}

/// Rewrites `semel.toml` in place, as an editor does.
fn edit_settings(world: &World, edit: impl FnOnce(String) -> String) {
    let path = world.path("semel.toml");
    fs::write(&path, edit(fs::read_to_string(&path).unwrap())).unwrap();
}
