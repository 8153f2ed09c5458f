//! Tests that handlers are deterministic, and that one which misbehaves fails only its own event.

mod calls;
mod groups;
mod loading;
pub mod shortcut;
pub mod unruly;
