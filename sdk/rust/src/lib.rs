//! Write semel handlers in Rust.
//!
//! Name the subscription with [`handler!`], read the [`Event`], and record writes with
//! [`upsert`], [`insert`] and [`update`]. The host commits them once the handler returns `Ok`.
//! Outside WebAssembly, the module `testing` stands in for the host.

#[cfg(all(feature = "arena", target_family = "wasm", not(target_feature = "atomics")))]
mod arena;
mod comparison;
mod error;
mod event;
#[cfg(target_family = "wasm")]
mod host;
#[cfg(not(target_family = "wasm"))]
pub mod testing;
mod value;
mod write;

pub use comparison::{
    Comparison, at_least, at_most, equals, greater_than, less_than, none_of, not_equals, one_of,
};
pub use error::{Error, Result};
pub use event::Event;
#[cfg(target_family = "wasm")]
#[doc(hidden)]
pub use host::{bindings, run};
pub use serde_json::{self, json};
#[cfg(not(target_family = "wasm"))]
use testing::host;
pub use value::{Decimal, Timestamp, Value};
pub use write::{Fallback, Insert, Update, Upsert, insert, update, upsert};

/// A UUID that depends only on the event's id and `name`: the key for a new row or an outgoing
/// event.
pub fn derive_id(name: &str) -> String {
    host::derive_id(name)
}

/// A setting that the operator gave this plugin.
pub fn setting(name: &str) -> Option<String> {
    host::setting(name)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum Level {
    Debug,
    Info,
    Warn,
    Error,
}

/// Writes to semel's log.
pub fn log(level: Level, message: &str) {
    host::log(level, message);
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
        #[cfg(not(target_family = "wasm"))]
        const _: fn(&$crate::Event) -> $crate::Result = |event| {
            // Only the host reads the subscription, but its constants should not look unused.
            let _ = (&$group, $(&$topic,)* $(&$table,)*);
            $crate::testing::call($handle, event)
        };

        #[cfg(target_family = "wasm")]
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
