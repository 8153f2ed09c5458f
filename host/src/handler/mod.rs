//! Runs handlers in their sandbox, and follows the plugins folder. The only user of wasmtime.
//!
//! Every call here blocks: make it from a plain or a `spawn_blocking` thread.

mod cache;
mod compile;
mod contract;
mod deployment;
mod direct;
mod draft;
mod folder;
mod guest;
mod limits;
mod output;
mod runner;
mod runtime;
mod subscription;
mod wasi;
mod watch;

use std::sync::Arc;

pub use deployment::{Deployment, scan};
pub use runner::{HandleError, Runner};
pub use runtime::{Runtime, THREAD_STACK};
pub use subscription::FAILS_TO_SUBSCRIBE;
pub use watch::watch;

use crate::{model::Subscription, settings::GroupSettings};

/// One version of one file, ready to run as one group.
pub struct Plugin {
    pub file: String,
    /// The first 12 hex digits of the file's SHA-256.
    pub version: String,
    /// After the operator's overrides.
    pub subscription: Subscription,
    pub settings: GroupSettings,
    code: compile::Code,
    terms: Arc<guest::GuestConfig>,
}

impl Plugin {
    /// A runner for one batch. Waits while the pool is full.
    pub fn runner(&self) -> Runner<'_> {
        Runner::new(&self.code, &self.terms)
    }
}
