//! Talking to either database: connections, statements over sets of rows, and errors.

mod fault;
mod migrate;
mod pool;
mod postgres;
mod query;
mod session;

pub use fault::{Blame, Fault};
pub use migrate::{is_migrated, migrate};
pub use pool::{Dialect, Pool};
pub use query::{Moment, Query, Row};
pub use session::Session;

pub fn quote(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}
