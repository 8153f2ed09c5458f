//! Write semel handlers in Rust.
//!
//! Name the subscription with [`handler!`], read the [`Event`], and record writes with
//! [`upsert`], [`insert`] and [`update`]. The host commits them once the handler returns `Ok`.

#[cfg(all(feature = "arena", target_family = "wasm", not(target_feature = "atomics")))]
mod arena;
mod error;
mod event;
mod value;
mod write;

pub use bindings::semel::handler::{
    db::Fallback,
    host::{Level, derive_id, log, setting},
};
pub use error::{Error, Result};
pub use event::Event;
pub use serde_json::{self, json};
pub use value::{Decimal, Timestamp, Value};
pub use write::{
    Comparison, Insert, Update, Upsert, at_least, at_most, equals, greater_than, insert, less_than,
    none_of, not_equals, one_of, update, upsert,
};

#[doc(hidden)]
pub mod bindings {
    wit_bindgen::generate!({
        path: "../../wit",
        world: "handler",
        ownership: Borrowing { duplicate_if_necessary: false },
        pub_export_macro: true,
    });
}

/// Exports a `fn(&Event) -> Result` as the plugin's handler.
///
/// ```ignore
/// semel::handler!(handle, group = "order-service", topics = ["orders"], tables = ["orders"]);
/// ```
#[macro_export]
macro_rules! handler {
    (
        $handle:expr,
        group = $group:expr,
        topics = [$($topic:expr),* $(,)?],
        tables = [$($table:expr),* $(,)?] $(,)?
    ) => {
        const _: () = {
            struct Plugin;

            impl $crate::bindings::Guest for Plugin {
                fn subscribe() -> $crate::bindings::Subscription {
                    $crate::bindings::Subscription {
                        group: $group.into(),
                        topics: ::std::vec![$($topic.into()),*],
                        tables: ::std::vec![$($table.into()),*],
                    }
                }

                fn handle(event: $crate::bindings::Event) -> ::std::result::Result<(), String> {
                    $crate::run(event, $handle)
                }
            }

            $crate::bindings::export!(Plugin with_types_in $crate::bindings);
        };
    };
}

#[doc(hidden)]
pub fn run(event: bindings::Event, handle: impl FnOnce(&Event) -> Result) -> Result<(), String> {
    // Without WASI there is no stderr for a panic's message, and its trap carries none.
    if cfg!(target_os = "unknown") {
        std::panic::set_hook(Box::new(|panic| log(Level::Error, &panic.to_string())));
    }
    handle(&Event(event)).map_err(|error| error.to_string())
}
