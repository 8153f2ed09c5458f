//! Handlers are deterministic, and one that misbehaves costs at most its own event.

mod calls;
mod groups;
mod loading;
pub mod shortcut;
pub mod unruly;
