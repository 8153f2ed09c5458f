//! An event in, writes out.
//!
//! A [`Plugin`] is a handler that is ready to run as one group, and its [`Runner`] turns each event
//! into writes. Start there, and go on to `wasm/`, which runs WebAssembly handlers, or to `mirror/`,
//! the built-in handler that copies records into rows.
//!
//! The other files decide which plugins run: `folder.rs` loads the plugins folder, `watch.rs`
//! follows it, `subscription.rs` checks what a plugin asks for, and `deployment.rs` picks one for
//! each group. Every call here blocks, so make it from a plain or a `spawn_blocking` thread.

mod deployment;
mod folder;
mod mirror;
mod subscription;
mod wasm;
mod watch;
mod write_builder;

pub use deployment::{Deployment, PluginCheck, scan, section_of};
pub use subscription::FAILS_TO_SUBSCRIBE;
pub use wasm::{Runtime, THREAD_STACK};
pub use watch::{Watcher, watch};

use crate::{
    model::{Event, Message, Subscription, Writes},
    settings::GroupSettings,
};

/// One version of one plugin file, or the mirror, ready to run as one group.
pub struct Plugin {
    /// The file's name, or `mirror`.
    pub file: String,
    /// The first 12 hex digits of the SHA-256 of the file, or of the mirror's settings.
    pub version: String,
    /// What the plugin asked for, with the operator's overrides applied.
    pub subscription: Subscription,
    pub settings: GroupSettings,
    /// None for the mirror.
    handler: Option<wasm::WasmHandler>,
}

/// Runs a plugin over the events of one batch, one after the other.
pub enum Runner<'a> {
    Wasm(Box<wasm::Runner<'a>>),
    Mirror(mirror::Runner<'a>),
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
    /// It is the mirror, which keeps no state.
    BuiltIn,
    /// One instance is restored to a snapshot from after its start-up.
    Restored,
    /// One instance is restored to a snapshot from before its start-up, for this reason.
    Restarted(String),
    /// Each event gets a new instance, for this reason.
    NewInstance(String),
}

impl Plugin {
    pub fn is_mirror(&self) -> bool {
        self.handler.is_none()
    }

    pub fn fresh_state(&self) -> FreshState {
        self.handler.as_ref().map_or(FreshState::BuiltIn, |it| wasm::Runner::new(it).fresh_state())
    }

    /// A runner for the events of one batch. This waits while the pool of instances is full.
    pub fn runner(&self) -> Runner<'_> {
        match &self.handler {
            Some(handler) => Runner::Wasm(wasm::Runner::new(handler).into()),
            None => Runner::Mirror(mirror::Runner::new(&self.settings)),
        }
    }
}

impl Runner<'_> {
    /// Whether the next event runs in a restored snapshot.
    pub fn takes_shortcut(&self) -> bool {
        matches!(self, Self::Wasm(runner) if runner.takes_shortcut())
    }

    pub fn handle(&mut self, event: &Event) -> Result<Writes, HandleError> {
        match self {
            Self::Wasm(runner) => runner.handle(event),
            Self::Mirror(runner) => runner.handle(event).map_err(HandleError::Event),
        }
    }
}
