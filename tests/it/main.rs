//! The one integration binary. `tests/run` starts the services that it needs.

mod batches;
mod chaos;
mod consumption;
mod demo;
mod failures;
mod offsets;
mod once;
mod outages;
mod settings;
mod support;
