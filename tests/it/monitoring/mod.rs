//! Tests what a host tells its operator: `/metrics`, `/healthz`, `/readyz` and the log.

mod counts;
mod deployment;
mod endpoints;
mod logs;
pub mod scrape;
mod states;

use crate::support::{Host, World, events::ITEMS};
use scrape::Watched;

fn world(partitions: i32) -> World {
    World::new(ITEMS, partitions).with_puppet("items")
}

/// A host on a port of its own.
fn start(world: &World, arguments: &[&str]) -> Watched {
    Watched::new(Host::spawn(world.command(arguments).args(["--listen", "0"])), &world.name)
}
