//! Talking to either database: connections, statements over sets of rows, and errors.

mod address;
mod copy;
mod error;
mod migrate;
mod pool;
mod postgres;
mod query;
mod servers;
mod session;
mod tls;
mod wire;

pub use copy::CopyData;
pub use error::{DbError, DbErrorKind};
pub use migrate::{is_migrated, migrate};
pub use pool::{Dialect, Pool};
pub use query::{Query, Row};
pub use session::Session;
pub use wire::{Binary, Moment, PgInstant, PgUuid};

pub fn quote(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}
