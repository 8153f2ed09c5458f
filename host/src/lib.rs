//! The semel host. The library exists for the binary and its tests, and is no stable API.

mod backoff;
pub mod cli;
pub mod decode;
pub mod group;
pub mod handler;
pub mod host;
pub mod http;
mod http_client;
mod logging;
pub mod model;
pub mod operate;
pub mod outbox;
pub mod pipeline;
pub mod project;
mod redis_client;
pub mod registry;
pub mod settings;
pub mod source;
pub mod store;
