//! What an operator can ask or do, each written once for both `cli/` and `http/`.
//!
//! An operation takes a store, settings and plain arguments, and returns plain data. It prints
//! nothing. Each has a file or a folder named after its command, and `trial/` is `semel test`.
//! Start with `status/` for one that reads, and `skip.rs` for one that acts on a running host.
//!
//! `actions.rs`, `forget.rs`, `groups.rs`, `retained.rs` and `tables.rs` hold the steps that several
//! commands take. `removal.rs` and `totals.rs` serve a running host, and have no command.

mod actions;
pub mod ddl;
pub mod dead;
pub mod erase;
mod forget;
pub mod groups;
pub mod outbox;
pub mod pause;
pub mod prune;
pub mod removal;
pub mod repair;
pub mod replay;
pub mod reset;
pub mod resume;
mod retained;
pub mod retire;
pub mod send;
pub mod skip;
pub mod status;
pub mod tables;
pub mod totals;
pub mod trace;
pub mod trial;
pub mod verify;

/// A function that a long operation calls with the number of events that are done, and the total.
/// The total is 0 if it is not known.
pub trait Progress: Fn(u64, u64) {}

impl<F: Fn(u64, u64)> Progress for F {}
