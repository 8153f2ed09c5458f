//! The one integration binary. `tests/run` starts the services that it needs.

mod demo;
mod once;
mod support;
