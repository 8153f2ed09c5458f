//! Tests many groups under a low limit on open files.

use std::{os::unix::process::CommandExt, process::Command};

use rustix::process::{Resource, Rlimit, setrlimit};

use crate::support::{Host, Message, Ran, World, events::ITEMS, eventually_eq, guest};

const GROUPS: usize = 20;

fn limited(world: &World, soft: u64, hard: u64) -> Command {
    let mut command = world.command(&["run"]);
    let limit = Rlimit { current: Some(soft), maximum: Some(hard) };
    // SAFETY: it makes one system call, and allocates nothing.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
    command
}

#[test]
fn soft_limit_is_raised_and_a_low_hard_one_is_named_at_start_and_at_a_reload() {
    let world = World::new(ITEMS, 1);
    (0..GROUPS).for_each(|n| world.add_puppet(&format!("{}-{n}", world.name), "items"));
    let late = format!("{}-late", world.name);
    world.add_group(&late, "late.wasm");
    world.configure(&format!("groups.{late}.settings.tables = 'items'"));

    let refusal = Ran::of(&mut limited(&world, 128, 128))
        .fails(2, &["20 groups need up to", "may have only 128", "ulimit -Hn"]);
    let needed = refusal.stderr.split("need up to ").nth(1).unwrap().split(' ').next().unwrap();

    let host = Host::spawn(&mut limited(&world, 128, needed.parse().unwrap()));
    world.send([Message::put(1, 1, 1)]);
    eventually_eq("each group's event", || world.db.count("semel.processed_event"), GROUPS);

    world.install(&guest("puppet"), "late.wasm");
    host.wait_for_log("21 groups need up to");
    let is_shown = || world.run(&["status"]).ok().contains("late.wasm is refused: 21 groups");
    eventually_eq("the refusal in `status`", is_shown, true);
    world.send([Message::put(2, 1, 2)]);
    eventually_eq("the next event", || world.db.count("semel.processed_event"), 2 * GROUPS);
    assert!(!host.stop().contains("Too many open files"));
}
