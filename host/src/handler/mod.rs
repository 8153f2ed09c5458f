//! An event in, writes out.
//!
//! A [`Plugin`] is a handler that is ready to run as one group, and its [`Runner`] turns each event
//! into writes. Start there, and go on to `wasm/`, which runs WebAssembly handlers. Another kind of
//! handler would be a folder beside that one, and [`Plugin::runner`] would choose between them.
//!
//! The other files decide which plugins run: `folder.rs` loads the plugins folder, `watch.rs`
//! follows it, `subscription.rs` checks what a plugin asks for, and `deployment.rs` picks one for
//! each group. Every call here blocks, so make it from a plain or a `spawn_blocking` thread.

mod deployment;
mod folder;
mod subscription;
mod wasm;
mod watch;
mod write_builder;

pub use deployment::{Deployment, scan};
pub use subscription::FAILS_TO_SUBSCRIBE;
pub use wasm::{Runner, Runtime, THREAD_STACK};
pub use watch::watch;

use crate::{
    model::{Message, Subscription},
    settings::GroupSettings,
};

/// One version of one plugin file, ready to run as one group.
pub struct Plugin {
    pub file: String,
    /// The first 12 hex digits of the file's SHA-256.
    pub version: String,
    /// What the plugin asked for, with the operator's overrides applied.
    pub subscription: Subscription,
    pub settings: GroupSettings,
    handler: wasm::WasmHandler,
}

/// Why a handler gave no writes for an event.
#[derive(Debug, thiserror::Error)]
pub enum HandleError {
    /// The handler failed on this event, which becomes a dead letter with this reason.
    #[error("{}", .0.full())]
    Event(Message),
    /// The host could not run the handler, for lack of memory, say. The event is to be tried again.
    #[error(transparent)]
    Host(anyhow::Error),
}

/// How each event gets the state of a fresh instance, from the fastest way to the slowest.
#[derive(Debug, PartialEq)]
pub enum FreshState {
    /// One instance is restored to a snapshot from after its start-up.
    Restored,
    /// One instance is restored to a snapshot from before its start-up, for this reason.
    Restarted(String),
    /// Each event gets a new instance, for this reason.
    NewInstance(String),
}

impl Plugin {
    pub fn fresh_state(&self) -> FreshState {
        self.runner().fresh_state()
    }

    /// A runner for the events of one batch. This waits while the pool of instances is full.
    pub fn runner(&self) -> Runner<'_> {
        Runner::new(&self.handler)
    }
}
