//! The page, the metrics and the health checks.

mod metrics;
mod page;
mod readiness;
mod server;

pub use readiness::Readiness;
pub use server::Server;
