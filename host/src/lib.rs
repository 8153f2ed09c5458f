//! The semel host. The library exists for the binary and its tests, and is no stable API.

pub mod admin;
pub mod cli;
mod continuity;
pub mod decode;
pub mod group;
pub mod host;
pub mod kafka;
mod logging;
pub mod model;
mod open_files;
pub mod outbox;
mod patience;
pub mod pipeline;
pub mod plugin;
pub mod project;
mod replay;
mod retention;
pub mod settings;
pub mod store;
mod text;
