//! The one integration binary. `tests/run` starts the services that it needs.

mod authoring;
mod batches;
mod chaos;
mod consumption;
mod debezium;
mod demo;
mod dev;
mod failures;
mod formats;
mod inspection;
mod languages;
mod offsets;
mod once;
mod outages;
mod projects;
mod recipes;
mod relay;
mod reload;
mod replay;
mod retention;
mod sandbox;
mod sdk;
mod settings;
mod support;
mod trials;
mod values;
