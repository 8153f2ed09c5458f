//! Runs WebAssembly handlers in a sandbox. This is the only folder that uses Wasmtime.
//!
//! A file's bytes come in through `compile.rs`. After that an event comes in and writes go out
//! through `runner.rs`, which is the file to read first. The sandboxed code is called the *guest*:
//! `guest.rs` and `wasi.rs` are the functions that it may call, and `limits.rs` stops it when it
//! takes too much. `snapshot/` gives each event a fresh state without a new instance.

mod cache;
mod compile;
mod contract;
mod contract_0_1;
mod failure;
mod guest;
mod limits;
mod output;
mod runner;
mod runtime;
mod snapshot;
mod wasi;

use std::sync::Arc;

pub use compile::{Code, Priority, compile, version_of};
use guest::GuestConfig;
pub use runner::Runner;
pub use runtime::{Runtime, THREAD_STACK};

use crate::settings::GroupSettings;

/// A compiled component, and what it may do as one group.
pub struct WasmHandler {
    pub code: Code,
    config: Arc<GuestConfig>,
    instances: snapshot::InstanceCache,
}

impl WasmHandler {
    pub fn new(code: &Code, group: &str, tables: &[String], settings: &GroupSettings) -> Self {
        let config =
            GuestConfig { group: group.into(), tables: tables.into(), settings: settings.clone() };
        Self {
            code: code.clone(),
            config: Arc::new(config),
            instances: snapshot::InstanceCache::default(),
        }
    }
}
