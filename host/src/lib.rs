//! The semel host. The library exists for the binary and its tests, and is no stable API.

pub mod decode;
pub mod model;
pub mod plugin;
pub mod project;
pub mod settings;
pub mod store;
