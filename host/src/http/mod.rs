//! A host's HTTP front, and the only user of axum. Requests come in, and the page (`page/`), the
//! metrics (`metrics/`) and the health checks go out. Whatever needs the database is asked of
//! `operate/`. Start with `server.rs`.

mod metrics;
mod page;
mod readiness;
mod server;

use std::sync::Arc;

use tokio::sync::watch::Receiver;

pub use server::Server;

use crate::{model::report::HostReport, settings::Settings, store::Store};

/// What a host shares with its HTTP server.
pub struct HostState {
    /// The settings that are in force.
    pub settings: Receiver<Arc<Settings>>,
    pub store: Store,
    /// The host's own latest report.
    pub report: Receiver<HostReport>,
    pub readiness: readiness::Readiness,
}

impl HostState {
    pub fn settings(&self) -> Arc<Settings> {
        self.settings.borrow().clone()
    }
}
