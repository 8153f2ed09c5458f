//! A host's HTTP front, and the only user of axum. Requests come in, and the page (`page/`), the
//! metrics (`metrics/`) and the health checks go out. Whatever needs the database is asked of
//! `operate/`. Start with `server.rs`.

mod metrics;
mod page;
mod readiness;
mod server;

pub use readiness::Readiness;
pub use server::Server;
